//! What each field may read.

use paseo_expr::{Key, LoopField, Path, Root, StepField};

use super::outline::Sort;
use super::{Facts, Site};
use crate::diagnostic::Code;

/// The field that holds an expression, and the step that it belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    pub(crate) step: Option<usize>,
    pub(crate) field: Field,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    /// A definition under `values`. Where it may be used is checked at each use.
    Value,
    /// Evaluated when the run is created.
    ConcurrencyKey,
    /// Evaluated once, before there is an item.
    Condition,
    /// The list of a `for_each`.
    Items,
    Prompt,
    Title,
    /// An argument of a write, which this decision must cover.
    Write(usize),
    Other,
}

impl Reader {
    pub(crate) fn new(step: usize, field: Field) -> Self {
        Self { step: Some(step), field }
    }
}

/// A code, a message and the fix.
type Refusal = (Code, String, String);

impl Facts<'_> {
    /// Says whether `reader` may read `path`, and reports why not.
    pub(super) fn check_read(&self, site: Site<'_>, path: &Path, reader: Reader) -> bool {
        if !self.check_declared(site, path) {
            return false;
        }
        let refusal = match &path.root {
            Root::Value(name) => {
                self.values.get(name).into_iter().flat_map(|value| &value.positional).find_map(|root| {
                    let (code, message, help) = self.refusal(root, reader)?;
                    Some((code, format!("{message}, and `{}` reads `{root}`", path.root), help))
                })
            }
            root => self.refusal(root, reader).or_else(|| self.missing_result(path)),
        };
        let Some((code, message, help)) = refusal else { return true };
        site.report(path.span.range(), code, message).help(help);
        false
    }

    fn check_declared(&self, site: Site<'_>, path: &Path) -> bool {
        let undeclared = |code, what: &str, name: &str| {
            site.report(path.name_span.range(), code, format!("workflow `{}` has no {what} `{name}`", self.name))
        };
        match &path.root {
            Root::Input(name) => {
                if self.inputs.lacks(name) {
                    undeclared(Code::UnknownInput, "input", name)
                        .help("declare it under `inputs`")
                        .suggest(name, self.inputs.names());
                }
                self.inputs.get(name).is_some()
            }
            Root::Value(name) => {
                if self.values.get(name).is_none() && !self.values.has_gaps {
                    undeclared(Code::UnknownValue, "value", name)
                        .help("declare it under `values`")
                        .suggest(name, self.values.names());
                }
                self.values.expr(name).is_some()
            }
            Root::Step { id, .. } => {
                let Some(step) = self.outline.find(id) else {
                    if !self.outline.has_gaps {
                        undeclared(Code::UnknownStep, "step", id).suggest(id, self.outline.ids());
                    }
                    return false;
                };
                let entry = &self.outline.steps[step];
                entry.sort != Sort::Unknown && entry.node.get("output").is_some() == entry.schema.is_some()
            }
            _ => true,
        }
    }

    fn refusal(&self, root: &Root, reader: Reader) -> Option<Refusal> {
        let here =
            |help: &str| Some((Code::UnavailableHere, format!("`{root}` is not available here"), help.to_owned()));
        let uncovered = |decision: usize, help: &str| {
            let message = format!("decision `{}` does not cover `{root}`", self.outline.steps[decision].id);
            Some((Code::UncoveredWrite, message, help.to_owned()))
        };
        match (root, reader.field, reader.step) {
            (Root::Context, field, _) if field != Field::Prompt => here("only a prompt can read it, and only directly"),
            (Root::ExecutionId, field, _) if field != Field::Title => {
                here("only `newBranch` and an agent's `title` can read it; `paseo.run.id` can be read anywhere")
            }
            (Root::Connection { .. }, ..) => here("a connection's secret can only be a whole marker in `env`"),
            (Root::Step { .. } | Root::Loop(_) | Root::Item | Root::Index, Field::ConcurrencyKey, _) => {
                here("the key is worked out before any step runs")
            }
            (Root::Item | Root::Index, Field::Condition | Field::Items, _) => {
                here("`if` and `for_each` are evaluated once, before there is an item")
            }
            (Root::Item | Root::Index, _, Some(step)) if self.outline.steps[step].node.get("for_each").is_none() => {
                here("only a step with `for_each` has an item")
            }
            (
                Root::Loop(LoopField::Feedback) | Root::Step { field: StepField::Previous, .. },
                Field::Write(decision),
                _,
            ) => uncovered(decision, "an approval is of this pass only"),
            (Root::Step { id, field }, _, Some(step)) => {
                let read = self.outline.find(id)?;
                let outline = &self.outline;
                let of_last_pass = || {
                    *field == StepField::Previous
                        && (read == step || outline.has_gaps || outline.share_a_loop(read, step))
                };
                if !outline.is_ancestor(read, step) && !of_last_pass() {
                    let (message, help) = outline.not_before(read, step);
                    let help =
                        if *field == StepField::Previous { "no `loop_to` repeats both steps".to_owned() } else { help };
                    return Some((Code::NotAnAncestor, message, help));
                }
                match reader.field {
                    Field::Write(decision) if read != decision && !outline.is_ancestor(read, decision) => uncovered(
                        decision,
                        &format!("run `{id}` before the decision, so that its result is approved too"),
                    ),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn missing_result(&self, path: &Path) -> Option<Refusal> {
        let Root::Step { id, field } = &path.root else { return None };
        let entry = &self.outline.steps[self.outline.find(id)?];
        let field = match (field, path.segments.first().map(|segment| &segment.key)) {
            (StepField::Previous, Some(Key::Name(name))) => name,
            _ => field.name(),
        };
        let (message, help) = match field {
            "outputs" if entry.sort == Sort::Agent && entry.schema.is_none() => {
                ("declares no `output`", format!("give it an `output.schema`, or read `steps.{id}.text`"))
            }
            "text" if entry.sort != Sort::Agent => {
                ("is not an agent, so it has no `text`", format!("read `steps.{id}.outputs`"))
            }
            _ => return None,
        };
        Some((Code::NoOutput, format!("step `{id}` {message}"), help))
    }
}
