//! The finite-choice proof: every string that an authority field can become is listed at load.

use std::ops::Range;

use paseo_expr::{ChoiceError, Domain, Expr, LoopField, MAX_RENDERED_BYTES, Part, Path, Root, Template};
use serde_json::Value;

use super::code::Word;
use super::{Facts, Field, Reader};
use crate::diagnostic::Code;
use crate::limits;
use crate::yaml::Node;

/// What one step can know of the data.
struct StepDomain<'f, 'a> {
    facts: &'f Facts<'a>,
    step: Option<usize>,
}

impl Domain for StepDomain<'_, '_> {
    fn possible(&self, path: &Path) -> Option<Vec<Value>> {
        let mut possible = self.facts.type_of(path, self.step).ok()?.possible()?;
        if let Root::Input(name) = &path.root {
            let input = self.facts.inputs.get(name)?;
            if !input.required && input.default.is_none() && !self.facts.pinned.contains_key(name) {
                possible.push(Value::Null);
            }
        }
        Some(possible)
    }

    fn value(&self, name: &str) -> Option<&Expr> {
        self.facts.values.expr(name)
    }

    fn items(&self) -> Option<&Expr> {
        self.facts.outline.steps[self.step?].for_each.as_ref()
    }
}

impl Facts<'_> {
    /// The template in an authority field of `step`, and everything that it can give.
    pub(crate) fn prove(&self, node: Node<'_>, step: usize) -> Option<(Template, Vec<String>)> {
        let template = self.template(node, Reader::new(step, Field::Other))?;
        let entry = &self.outline.steps[step];
        let choices = match template.as_literal() {
            Some(literal) => vec![literal.to_owned()],
            None if self.choices.get() > limits::ALL_CHOICES => return None,
            None => match template.choices(&StepDomain { facts: self, step: Some(step) }, entry.condition.as_ref()) {
                Ok(choices) => choices,
                // The broken `if` may have been the guard.
                Err(ChoiceError::Null { .. }) if entry.node.get("if").is_some() && entry.condition.is_none() => {
                    return None;
                }
                Err(error) => {
                    report_unproved(node, &error);
                    return None;
                }
            },
        };
        let key = node.key();
        if choices.is_empty() || choices.iter().any(|choice| choice.trim().is_empty()) {
            node.report(Code::EmptyAuthority, format!("`{key}` can be empty")).help("remove the empty choice");
        } else if choices.iter().any(|choice| choice.contains(char::is_control)) {
            node.report(Code::InvalidValue, format!("`{key}` can hold a line break or another control character"))
                .help("write it on one line, or in a block that starts with `>-`");
        } else {
            return self.count_choices(node, choices.len()).then_some((template, choices));
        }
        None
    }

    /// Adds to the workflow's choices, and says whether they are still within the limit.
    pub(crate) fn count_choices(&self, node: Node<'_>, count: usize) -> bool {
        let before = self.choices.replace(self.choices.get() + count);
        let within = self.choices.get() <= limits::ALL_CHOICES;
        if !within && before <= limits::ALL_CHOICES {
            let message = format!(
                "the steps of this workflow have more than {} choices of agent and environment",
                limits::ALL_CHOICES
            );
            node.report(Code::LimitExceeded, message);
        }
        within
    }

    pub(super) fn value_choices(&self, name: &str) -> Option<Vec<Value>> {
        let value = self.values.get(name)?;
        value.choices.get_or_init(|| value.expr.as_ref()?.choices(&StepDomain { facts: self, step: None }).ok()).clone()
    }

    /// What a marker of `step` can give, unless that can be text from outside the files.
    fn pieces(&self, marker: &Expr, step: usize) -> Option<Vec<String>> {
        let from_engine = |path: &Path| {
            matches!(path.root, Root::RunId | Root::Index | Root::Loop(LoopField::Iteration | LoopField::Max))
        };
        match marker.choices(&StepDomain { facts: self, step: Some(step) }) {
            Ok(values) if !values.is_empty() => {
                Some(values.iter().map(|value| paseo_expr::format(value).into_owned()).collect())
            }
            // An id or a counter is open, but means no more to a program than any other number.
            _ => marker.paths().all(from_engine).then(|| vec!["0".to_owned()]),
        }
    }

    /// The first marker of a template of `step` that can give text from outside the files.
    pub(crate) fn untrusted(&self, template: &Template, step: usize) -> Option<Range<usize>> {
        template.exprs().find(|marker| self.pieces(marker, step).is_none()).map(|marker| marker.span().range())
    }

    /// What an argument of `step` can be. From where that is too much to list, it counts as untrusted.
    pub(crate) fn word(&self, template: &Template, step: usize) -> Word {
        let mut words = vec![String::new()];
        let mut longest = 0;
        for part in template.parts() {
            let pieces = match part {
                Part::Text(text) => Some(vec![text.clone()]),
                Part::Expr(expr) => self.pieces(expr, step),
            };
            longest += pieces.iter().flatten().map(String::len).max().unwrap_or(0);
            let fits = |count: usize| count <= limits::CHOICES && count.saturating_mul(longest) <= MAX_RENDERED_BYTES;
            match pieces.filter(|pieces| fits(words.len() * pieces.len())).as_deref() {
                Some([only]) => words.iter_mut().for_each(|word| *word += only),
                Some(pieces) => {
                    words = words
                        .iter()
                        .flat_map(|start| pieces.iter().map(move |piece| format!("{start}{piece}")))
                        .collect();
                }
                None => {
                    let prefix = if let [only] = &words[..] { only.clone() } else { String::new() };
                    let marker =
                        if let Part::Expr(expr) = part { expr.span().range() } else { 0..template.as_str().len() };
                    return Word::Untrusted { prefix, marker };
                }
            }
        }
        Word::Known(words)
    }
}

fn report_unproved(node: Node<'_>, error: &ChoiceError) {
    let key = node.key();
    let (code, message, help) = match error {
        ChoiceError::Open(origin) => {
            let help = match origin.path.root {
                Root::Input(_) => "give the input `choices`",
                Root::Step { .. } | Root::Item => "give that field an `enum` or a `const` in the step's schema",
                _ => "compare it, and choose between literals",
            };
            (Code::OpenAuthority, format!("`{key}` must come from a finite set, but {error}"), help)
        }
        ChoiceError::Untrusted(_) => (
            Code::OpenAuthority,
            format!("`{key}` must come from a finite set, but {error}"),
            "use an input with `choices`, or an earlier step whose output is an `enum`",
        ),
        ChoiceError::Null { .. } => (
            Code::EmptyAuthority,
            format!("`{key}` can be null"),
            "add a `default` or a `??`, make the input `required`, or test it in the step's `if`",
        ),
        ChoiceError::TooMany | ChoiceError::Cycle { .. } => {
            (Code::LimitExceeded, error.to_string(), "use fewer markers or choices")
        }
    };
    match error.span() {
        Some(span) => node.report_within(span.range(), code, message),
        None => node.report(code, message),
    }
    .help(help);
}
