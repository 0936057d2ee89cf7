//! `paseo-flow schema`

use anyhow::Result;
use paseo_config::{Catalogue, FileKind, json_schema};

use crate::exit::Exit;
use crate::terminal;

/// Print a JSON Schema of the workflow format, for editors
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow schema > .paseo/schema.json
  paseo-flow schema workflow

Then start a workflow file with: # yaml-language-server: $schema=../schema.json")]
pub(crate) struct Args {
    /// The kind of file [default: one schema for all three]
    kind: Option<Kind>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Hub,
    Workflow,
    Trigger,
}

impl Args {
    pub(super) fn run(self) -> Result<Exit> {
        let kind = self.kind.map(|kind| match kind {
            Kind::Hub => FileKind::Hub,
            Kind::Workflow => FileKind::Workflow,
            Kind::Trigger => FileKind::Trigger,
        });
        terminal::json(&json_schema(kind, &Catalogue::default()));
        Ok(Exit::Success)
    }
}
