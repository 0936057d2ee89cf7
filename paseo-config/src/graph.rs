//! A workflow as a diagram.

use crate::plan::{Join, Step, StepKind, Workflow};

/// A language for diagrams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GraphFormat {
    /// A Mermaid flowchart, which GitHub draws in Markdown.
    Mermaid,
    /// Graphviz.
    Dot,
}

#[derive(Clone, Copy)]
enum Outline {
    Box,
    Rounded,
    Hexagon,
    Slanted,
}

struct Vertex {
    name: String,
    lines: Vec<String>,
    outline: Outline,
}

struct Edge {
    from: String,
    to: String,
    /// A rewind has a label, and is drawn dashed.
    rewind: Option<String>,
}

/// The longest line of a label, in characters.
const LABEL_WIDTH: usize = 60;

/// Draws a workflow: its events, its steps with their conditions, their order, and its loops.
///
/// ```
/// use paseo_config::{GraphFormat, Plan, graph};
///
/// let plan = Plan::from_files([
///     (".paseo/hub.yml", "{}"),
///     (".paseo/workflows/ask.yml", "{name: ask, steps: [{id: go, kind: decision, title: Go?}]}"),
/// ])?;
/// assert!(graph(&plan.workflows()[0], GraphFormat::Mermaid).contains("start --> s0"));
/// # Ok::<(), paseo_config::Diagnostics>(())
/// ```
pub fn graph(workflow: &Workflow, format: GraphFormat) -> String {
    let (vertices, edges) = lay_out(workflow);
    let mut out = match format {
        GraphFormat::Mermaid => "flowchart TD\n".to_owned(),
        GraphFormat::Dot => format!("digraph \"{}\" {{\n", workflow.name),
    };
    for vertex in vertices {
        out += &format!("    {}\n", format.vertex(&vertex));
    }
    for edge in edges {
        out += &format!("    {}\n", format.edge(&edge));
    }
    if format == GraphFormat::Dot {
        out += "}\n";
    }
    out
}

/// Vertices are named by position, because an id such as `end` is a keyword in Mermaid.
fn lay_out(workflow: &Workflow) -> (Vec<Vertex>, Vec<Edge>) {
    let entry = |step: usize| format!("s{step}");
    let exit = |step: usize| {
        if matches!(workflow.steps[step].kind, StepKind::Parallel(_)) { format!("j{step}") } else { entry(step) }
    };
    let edge = |from, to| Edge { from, to, rewind: None };
    let title = [workflow.name.clone()].into_iter().chain(workflow.on.iter().cloned()).collect();
    let mut vertices = vec![Vertex { name: "start".to_owned(), lines: title, outline: Outline::Rounded }];
    let mut edges = Vec::new();
    for (index, step) in workflow.steps.iter().enumerate() {
        let outline = match step.kind {
            StepKind::Decision(_) | StepKind::Gate(_) => Outline::Hexagon,
            StepKind::Write(_) => Outline::Slanted,
            StepKind::Parallel(_) => Outline::Rounded,
            _ => Outline::Box,
        };
        vertices.push(Vertex { name: entry(index), lines: label(step), outline });
        if let StepKind::Parallel(parallel) = &step.kind {
            let join = if parallel.join == Join::Any { "any" } else { "all" };
            vertices.push(Vertex { name: exit(index), lines: vec![join.to_owned()], outline });
        }
        if step.after.is_empty() {
            edges.push(edge(step.parent.map_or("start".to_owned(), entry), entry(index)));
        }
        edges.extend(step.after.iter().map(|&earlier| edge(exit(earlier), entry(index))));
        if let Some(parent) = step.parent.filter(|_| workflow.successors(index).is_empty()) {
            edges.push(edge(exit(index), exit(parent)));
        }
        if let Some(rewind) = step.kind.rewind() {
            edges.push(Edge {
                from: entry(index),
                to: entry(rewind.to),
                rewind: Some(format!("back, at most {}", rewind.max)),
            });
        }
    }
    (vertices, edges)
}

fn label(step: &Step) -> Vec<String> {
    let detail = match &step.kind {
        StepKind::Agent(agent) => {
            let names = agent.agent.choices().map(|agent| agent.name.as_deref().unwrap_or(&agent.provider));
            Some(names.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(" or "))
        }
        StepKind::Decision(decision) => decision.role.clone(),
        StepKind::Gate(gate) => Some(gate.gate.as_str().to_owned()),
        StepKind::Write(write) => Some(write.action.clone()),
        StepKind::Call(call) => Some(call.workflow.clone()),
        StepKind::Command(_) | StepKind::Parallel(_) => None,
    };
    let kind = step.kind.name();
    let lines = [
        Some(step.stage.as_ref().map_or(step.id.clone(), |stage| format!("{} ({stage})", step.id))),
        Some(detail.map_or(kind.to_owned(), |detail| format!("{kind}: {}", detail.trim()))),
        step.for_each.as_ref().map(|each| format!("for each {}", each.items.as_str().trim())),
        step.condition.as_ref().map(|condition| format!("if {}", condition.as_str().trim())),
    ];
    lines.into_iter().flatten().collect()
}

impl GraphFormat {
    fn vertex(self, Vertex { name, lines, outline }: &Vertex) -> String {
        let lines: Vec<_> = lines.iter().map(|line| self.escape(line)).collect();
        let (open, close, shape) = match outline {
            Outline::Box => ("[", "]", "shape=box"),
            Outline::Rounded => ("([", "])", "shape=box, style=rounded"),
            Outline::Hexagon => ("{{", "}}", "shape=hexagon"),
            Outline::Slanted => ("[/", "/]", "shape=parallelogram"),
        };
        match self {
            Self::Mermaid => format!("{name}{open}\"{}\"{close}", lines.join("<br>")),
            Self::Dot => format!("{name} [label=\"{}\", {shape}];", lines.join("\\n")),
        }
    }

    fn edge(self, Edge { from, to, rewind }: &Edge) -> String {
        match (self, rewind) {
            (Self::Mermaid, None) => format!("{from} --> {to}"),
            (Self::Mermaid, Some(label)) => format!("{from} -. \"{label}\" .-> {to}"),
            (Self::Dot, None) => format!("{from} -> {to};"),
            (Self::Dot, Some(label)) => format!("{from} -> {to} [label=\"{label}\", style=dashed, constraint=false];"),
        }
    }

    /// One line of a label, shortened, and with nothing in it that the format would read as markup.
    fn escape(self, line: &str) -> String {
        let mut escaped = String::new();
        for (count, c) in line.chars().enumerate() {
            match (self, c) {
                _ if count == LABEL_WIDTH => return escaped + "…",
                _ if c.is_control() => escaped.push(' '),
                (Self::Mermaid, '"' | '#' | '&' | '<' | '>' | '`' | '*' | '%' | '$' | '\\') => {
                    escaped += &format!("#{};", u32::from(c))
                }
                (Self::Dot, '"' | '\\') => escaped.extend(['\\', c]),
                (Self::Dot, '&') => escaped += "&amp;",
                _ => escaped.push(c),
            }
        }
        escaped
    }
}
