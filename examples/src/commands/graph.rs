//! `paseo-flow graph`

use std::fmt::Write;

use anyhow::Result;
use paseo_config::{Step, StepKind, Workflow};
use serde_json::json;

use crate::exit::Exit;
use crate::options::Options;
use crate::project::workflow;

/// Draw workflows as Mermaid or DOT
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow graph review-gate
  paseo-flow graph --format dot | dot -Tsvg > workflows.svg")]
pub(crate) struct Args {
    /// The workflow [default: all of them]
    workflow: Option<String>,

    /// The language to write
    #[arg(long, value_enum, default_value_t = Format::Mermaid)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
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
        let mut drawing = Drawing { format: self.format, text: String::new() };
        drawing.line(0, "flowchart TD", "digraph workflows {");
        for (number, workflow) in workflows.iter().enumerate() {
            drawing.workflow(&format!("w{number}"), workflow);
        }
        drawing.line(0, "", "}");
        options.print(&json!({ "format": self.format, "graph": drawing.text }), || drawing.text.trim_end());
        Ok(Exit::Success)
    }
}

/// Nodes are numbered, because a step may be called `end` or `node`. Labels hold only identifiers and our own words.
struct Drawing {
    format: Format,
    text: String,
}

impl Drawing {
    fn line(&mut self, depth: usize, mermaid: &str, dot: &str) {
        let line = match self.format {
            Format::Mermaid => mermaid,
            Format::Dot => dot,
        };
        if !line.is_empty() {
            let _ = writeln!(self.text, "{}{line}", "  ".repeat(depth));
        }
    }

    fn workflow(&mut self, id: &str, workflow: &Workflow) {
        let name = &workflow.name;
        self.line(1, &format!("subgraph {id} [\"{name}\"]"), &format!("subgraph cluster_{id} {{ label=\"{name}\""));
        for (index, step) in workflow.steps.iter().enumerate() {
            let label = label(step);
            let (open, close, shape) = match step.kind {
                StepKind::Decision(_) => ("{{", "}}", "hexagon"),
                StepKind::Gate(_) => ("{", "}", "diamond"),
                StepKind::Write(_) => ("[(", ")]", "cylinder"),
                StepKind::Parallel(_) => ("([", "])", "ellipse"),
                StepKind::Agent(_) | StepKind::Command(_) | StepKind::Call(_) => ("[", "]", "box"),
            };
            self.line(
                2,
                &format!("{id}s{index}{open}\"{label}\"{close}"),
                &format!("{id}s{index} [label=\"{label}\", shape={shape}]"),
            );
        }
        for (index, step) in workflow.steps.iter().enumerate() {
            let mut sources: Vec<_> = step.after.iter().flat_map(|&before| last_steps(workflow, before)).collect();
            if sources.is_empty() {
                sources.extend(step.parent);
            }
            for from in sources {
                self.line(2, &format!("{id}s{from} --> {id}s{index}"), &format!("{id}s{from} -> {id}s{index}"));
            }
            if let Some(rewind) = step.kind.rewind() {
                let (to, label) = (rewind.to, format!("back, at most {}", rewind.max));
                self.line(
                    2,
                    &format!("{id}s{index} -. \"{label}\" .-> {id}s{to}"),
                    &format!("{id}s{index} -> {id}s{to} [label=\"{label}\", style=dashed, constraint=false]"),
                );
            }
        }
        self.line(1, "end", "}");
    }
}

/// Where the arrows out of a step start: for a parallel, at the ends of its branches.
fn last_steps(workflow: &Workflow, index: usize) -> Vec<usize> {
    match &workflow.steps[index].kind {
        StepKind::Parallel(parallel) => {
            let ends = parallel.children.iter().filter(|&&child| workflow.successors(child).is_empty());
            ends.flat_map(|&child| last_steps(workflow, child)).collect()
        }
        _ => vec![index],
    }
}

fn label(step: &Step) -> String {
    let kind = match &step.kind {
        StepKind::Agent(_) => None,
        StepKind::Call(call) => Some(format!("call {}", call.workflow)),
        StepKind::Parallel(parallel) if parallel.join == paseo_config::Join::Any => Some("parallel, any".to_owned()),
        kind => Some(kind.name().to_owned()),
    };
    let marks = [kind, step.for_each.as_ref().map(|_| "for each".into()), step.condition.as_ref().map(|_| "if".into())];
    let marks: Vec<_> = marks.into_iter().flatten().collect();
    if marks.is_empty() { step.id.clone() } else { format!("{} ({})", step.id, marks.join(", ")) }
}
