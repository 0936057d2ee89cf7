//! The `[[workflow: {…}]]` directive, with which any agent can propose a workflow in plain text.

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use crate::diagnostic::{Code, Diagnostics, File};
use crate::limits;

const OPENER: &str = "[[workflow:";
const CLOSER: &str = "]]";
/// What diagnostics call the text that holds a directive.
pub(super) const FILE: &str = "directive";

/// A workflow as an agent proposed it. [`Loader::draft`](crate::Loader::draft) makes a draft of it.
#[derive(Debug, Clone)]
pub struct Directive {
    span: Range<usize>,
    pub(super) definition: Definition,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) description: Option<String>,
    pub(super) input_label: Option<String>,
    pub(super) stages: Vec<Stage>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Stage {
    pub(super) id: String,
    pub(super) name: Option<String>,
    #[serde(default)]
    pub(super) kind: StageKind,
    #[serde(default)]
    pub(super) after: Vec<String>,
    pub(super) agent: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) title: Option<String>,
    pub(super) body: Option<String>,
    pub(super) approvals: Option<u32>,
    pub(super) on_reject: Option<OnReject>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum StageKind {
    #[default]
    Agent,
    /// A human approval, which is a decision in our format.
    Gate,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum OnReject {
    Halt,
    RetryFrom(String),
}

impl Directive {
    /// Every directive in a text, in order. One that cannot be read is the reason why, with its line in the text.
    pub fn find(text: &str) -> Vec<Result<Self, Diagnostics>> {
        let mut found = Vec::new();
        let mut from = 0;
        while let Some(start) = text[from..].find(OPENER).map(|at| from + at) {
            from = start + OPENER.len();
            let body = text[from..].trim_start();
            if !body.starts_with('{') {
                continue;
            }
            if found.len() == limits::DIRECTIVES {
                let message = format!("this text has more than {} directives", limits::DIRECTIVES);
                found.push(Err(Diagnostics::single(FILE, Code::LimitExceeded, message)));
                break;
            }
            let parsed = Self::parse(text, start, text.len() - body.len());
            from = parsed.as_ref().map_or(from, |directive| directive.span.end);
            found.push(parsed);
        }
        found
    }

    /// The bytes of the text that it takes up, brackets included.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// The name that its author gave it.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    fn parse(text: &str, start: usize, body: usize) -> Result<Self, Diagnostics> {
        let window = &text[body..text.floor_char_boundary(body + limits::DIRECTIVE_BYTES)];
        let mut values = serde_json::Deserializer::from_str(window).into_iter();
        match values.next() {
            Some(Ok(definition)) => {
                let end = body + values.byte_offset();
                let rest = text[end..].trim_start().strip_prefix(CLOSER);
                let rest = rest.ok_or_else(|| {
                    refuse(text, end - 1, Code::InvalidDirective, "a directive ends with `]]` after its JSON")
                })?;
                Ok(Self { span: start..text.len() - rest.len(), definition })
            }
            Some(Err(error)) if error.is_eof() && body + window.len() < text.len() => {
                let message = format!("this directive is larger than {} MiB", limits::DIRECTIVE_BYTES >> 20);
                Err(refuse(text, start, Code::LimitExceeded, &message))
            }
            Some(Err(error)) => {
                let line: usize = window.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
                let message = error.to_string();
                let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
                Err(refuse(text, body + line + error.column().saturating_sub(1), Code::InvalidDirective, message))
            }
            None => Err(refuse(text, start, Code::InvalidDirective, "this directive is empty")),
        }
    }
}

fn refuse(text: &str, at: usize, code: Code, message: &str) -> Diagnostics {
    // A file drops carriage returns, which moves every offset after one.
    let before = File::new(FILE, &Arc::from(&text[..text.floor_char_boundary(at)])).text.len();
    let file = File::new(FILE, &Arc::from(text));
    file.report_at(code, message, || (String::new(), Some(before..before + 1)));
    file.take_problems().into_iter().collect()
}
