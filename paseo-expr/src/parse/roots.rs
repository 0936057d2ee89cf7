//! Decides what a dotted name refers to.

use std::vec;

use super::explain::{alternatives, nearest, suggest};
use crate::path::is_name_char;
use crate::{Function, Key, LoopField, Path, Root, Segment, Span, StepField, SyntaxError};

const NAMESPACES: [&str; 3] = ["paseo", "steps", "values"];
const PASEO: [&str; 9] = ["prompt", "inputs", "context", "execution", "run", "loop", "item", "index", "connections"];
const STEP_FIELDS: [StepField; 4] = [StepField::Outputs, StepField::Status, StepField::Text, StepField::Previous];
const LOOP_FIELDS: [LoopField; 3] = [LoopField::Iteration, LoopField::Max, LoopField::Feedback];

/// The path that starts with the word `head` and goes on through `segments` to the end of `span`.
pub(super) fn path(head: &str, segments: Vec<Segment>, span: Span) -> Result<Path, SyntaxError> {
    let head_span = Span::new(span.start, span.start + head.len());
    if !NAMESPACES.contains(&head) {
        return Err(SyntaxError::new(head_span, unknown_head(head, segments.is_empty())));
    }
    let mut reader = Reader { rest: segments.into_iter(), read: head.to_owned(), span: head_span, name_span: None };
    let root = reader.root(head)?;
    let name_span = reader.name_span.unwrap_or(reader.span);
    let segments = reader.rest.as_slice().to_vec();
    match (&root, segments.first()) {
        (_, None) | (Root::Context | Root::Item | Root::Value(_) | Root::Step { field: StepField::Outputs, .. }, _) => {
        }
        (Root::Step { field: StepField::Previous, .. }, _) => {
            reader.one_of(["outputs", "status", "text"], |name| name)?;
        }
        (_, Some(extra)) => {
            let fix = match &extra.key {
                Key::Name(name) if name == "length" => format!("write `length({root})`"),
                key => format!("remove `{key}`"),
            };
            return Err(SyntaxError::new(extra.span, format!("`{root}` is not an object or a list; {fix}")));
        }
    }
    Ok(Path { root, segments, span, name_span })
}

/// Whether text that does not parse has a path in it, or a slip for one.
pub(super) fn names_data(text: &str) -> bool {
    let is_head = |word| nearest(word, &NAMESPACES).or_else(|| nearest(word, &PASEO)).is_some();
    let mut words = text.split(|c| !is_name_char(c) && c != '.' && c != '[');
    PASEO.contains(&text.trim())
        || words.any(|word| {
            word.split_once(['.', '[']).is_some_and(|(head, rest)| {
                head.len() < 16 && is_head(head) && (!rest.is_empty() || word.ends_with('['))
            })
        })
}

fn unknown_head(head: &str, alone: bool) -> String {
    if alone {
        let literal = match head.to_lowercase().as_str() {
            "true" | "yes" => Some("true"),
            "false" | "no" => Some("false"),
            "null" | "none" | "nil" | "undefined" => Some("null"),
            _ => None,
        };
        return match literal {
            Some(literal) => format!("unknown name `{head}`; write `{literal}`, or `'{head}'` for the text"),
            None if PASEO.contains(&head) => {
                format!("unknown name `{head}`; write `paseo.{head}`, or `'{head}'` for the text")
            }
            None if Function::ALL.map(Function::name).contains(&head) => {
                format!("`{head}` is a function; write `{head}(…)`")
            }
            None => {
                format!("unknown name `{head}`; write `'{head}'` for the text, or a path such as `paseo.inputs.{head}`")
            }
        };
    }
    let fix = match (head, nearest(head, &NAMESPACES), nearest(head, &PASEO)) {
        ("secrets" | "env", ..) => {
            "expressions cannot read secrets or variables; give a step a credential in its `env`, with `paseo.connections.<slug>.<name>`".into()
        }
        ("github" | "slack" | "discord" | "event", ..) => "the event's data is under `paseo.context`".into(),
        (_, Some(namespace), _) => format!("did you mean `{namespace}`?"),
        (_, _, Some(field)) => format!("did you mean `paseo.{field}`?"),
        _ => format!("a path starts with {}", alternatives(&NAMESPACES)),
    };
    format!("unknown name `{head}`; {fix}")
}

/// Takes the segments that make up a root.
struct Reader {
    rest: vec::IntoIter<Segment>,
    /// What was taken so far, for messages.
    read: String,
    span: Span,
    name_span: Option<Span>,
}

impl Reader {
    fn root(&mut self, head: &str) -> Result<Root, SyntaxError> {
        Ok(match head {
            "values" => Root::Value(self.name("a value's name")?),
            "steps" => Root::Step { id: self.name("a step's id")?, field: self.one_of(STEP_FIELDS, StepField::name)? },
            _ => match self.one_of(PASEO, |name| name)? {
                "prompt" => Root::Prompt,
                "context" => Root::Context,
                "item" => Root::Item,
                "index" => Root::Index,
                "inputs" => Root::Input(self.name("an input's name")?),
                "execution" => self.one_of(["id"], |name| name).map(|_| Root::ExecutionId)?,
                "run" => self.one_of(["id"], |name| name).map(|_| Root::RunId)?,
                "loop" => Root::Loop(self.one_of(LOOP_FIELDS, LoopField::name)?),
                _ => Root::Connection {
                    slug: self.name("a connection's slug")?,
                    name: self.name("a credential's name")?,
                },
            },
        })
    }

    /// Takes a name that the workflow declares.
    fn name(&mut self, what: &str) -> Result<String, SyntaxError> {
        match self.rest.next() {
            Some(Segment { key: Key::Name(name), span }) => {
                self.name_span.get_or_insert(span);
                self.advance(&name, span);
                Ok(name)
            }
            _ => Err(self.incomplete(what)),
        }
    }

    /// Takes a name that the language defines.
    fn one_of<T: Copy, const N: usize>(
        &mut self,
        fields: [T; N],
        name_of: fn(T) -> &'static str,
    ) -> Result<T, SyntaxError> {
        let names = fields.map(name_of);
        let Some(Segment { key: Key::Name(name), span }) = self.rest.next() else {
            return Err(self.incomplete(&alternatives(&names)));
        };
        let Some(position) = names.iter().position(|known| *known == name) else {
            let fix = if names.contains(&"outputs") && nearest(&name, &names).is_none() {
                format!("did you mean `{}.outputs{}`?", self.read, Key::Name(name.clone()))
            } else {
                suggest(&name, &names)
            };
            return Err(SyntaxError::new(span, format!("`{}` has no field `{name}`; {fix}", self.read)));
        };
        self.advance(&name, span);
        Ok(fields[position])
    }

    fn advance(&mut self, name: &str, span: Span) {
        self.read.extend([".", name]);
        self.span = self.span.to(span);
    }

    fn incomplete(&self, what: &str) -> SyntaxError {
        SyntaxError::new(self.span, format!("`{}` must be followed by a dot and {what}", self.read))
    }
}
