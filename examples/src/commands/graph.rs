//! `paseo-flow graph`

use anyhow::Result;
use paseo_config::{GraphFormat, graph};
use serde_json::json;

use crate::exit::Exit;
use crate::options::Options;
use crate::project::workflow;

/// Draw workflows as Mermaid or DOT
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow graph review-gate
  paseo-flow graph core-dev --format dot | dot -Tsvg > core-dev.svg")]
pub(crate) struct Args {
    /// The workflow [default: each of them, one drawing after another]
    workflow: Option<String>,

    /// The language to write
    #[arg(long, value_enum, default_value_t = Format::Mermaid)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Mermaid,
    Dot,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let plan = options.project()?.plan()?;
        let workflows = match &self.workflow {
            Some(name) => std::slice::from_ref(workflow(&plan, name)?),
            None => plan.workflows(),
        };
        let format = match self.format {
            Format::Mermaid => GraphFormat::Mermaid,
            Format::Dot => GraphFormat::Dot,
        };
        let graphs: Vec<_> = workflows.iter().map(|workflow| graph(workflow, format)).collect();
        let named =
            workflows.iter().zip(&graphs).map(|(workflow, graph)| json!({ "workflow": workflow.name, "graph": graph }));
        options.print(&named.collect::<Vec<_>>(), || graphs.join("\n").trim_end().to_owned());
        Ok(Exit::Success)
    }
}
