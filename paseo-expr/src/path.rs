//! The data that an expression can name.

use std::fmt;

use serde_json::Value;

use crate::Span;
use crate::tree::write_quoted;

/// Where a path starts: the unit of data that a [`Scope`](crate::Scope) supplies.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Root {
    /// `paseo.prompt`
    Prompt,
    /// `paseo.context`
    Context,
    /// `paseo.execution.id`
    ExecutionId,
    /// `paseo.run.id`
    RunId,
    /// `paseo.inputs.<name>`
    Input(String),
    /// `values.<name>`
    Value(String),
    /// `steps.<id>.<field>`
    Step {
        /// The step's id.
        id: String,
        /// What is read of it.
        field: StepField,
    },
    /// `paseo.loop.<field>`
    Loop(LoopField),
    /// `paseo.item`
    Item,
    /// `paseo.index`
    Index,
    /// `paseo.connections.<slug>.<name>`
    Connection {
        /// The connection.
        slug: String,
        /// The credential that it issues.
        name: String,
    },
}

/// What can be read of a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StepField {
    /// Its state, as a string.
    Status,
    /// Its result.
    Outputs,
    /// The agent's final message.
    Text,
    /// `{status, outputs, text}` of the pass before, or `null` in the first.
    Previous,
}

/// What can be read of the enclosing loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LoopField {
    /// The number of the current pass.
    Iteration,
    /// The loop's cap.
    Max,
    /// Why the last pass was sent back.
    Feedback,
}

impl StepField {
    /// The field as it is written.
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Outputs => "outputs",
            Self::Text => "text",
            Self::Previous => "previous",
        }
    }
}

impl LoopField {
    /// The field as it is written.
    pub fn name(self) -> &'static str {
        match self {
            Self::Iteration => "iteration",
            Self::Max => "max",
            Self::Feedback => "feedback",
        }
    }
}

/// A root and the constant keys that walk into it. Equality ignores spans.
#[derive(Debug, Clone, Eq)]
#[non_exhaustive]
pub struct Path {
    /// What the scope supplies.
    pub root: Root,
    /// The keys after the root: `files` and `0` in `steps.a.outputs.files[0]`.
    pub segments: Vec<Segment>,
    /// The whole path.
    pub span: Span,
    /// The input's or value's name, the step's id or the connection's slug. For other roots, the whole root.
    pub name_span: Span,
}

/// One step into an object or list. Equality ignores the span.
#[derive(Debug, Clone, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// The member that is read.
    pub key: Key,
    /// The name or literal, without the dot or brackets around it.
    pub span: Span,
}

/// A constant key. `.name` and `['name']` are the same key.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Key {
    /// A key of an object.
    Name(String),
    /// A position in a list, from zero.
    Index(usize),
}

impl Key {
    #[inline]
    pub(crate) fn read<'v>(&self, value: &'v Value) -> Option<&'v Value> {
        match self {
            Self::Name(name) => value.get(name),
            Self::Index(position) => value.get(position),
        }
    }
}

impl Path {
    /// Follows the segments from the root's value.
    #[inline]
    pub(crate) fn walk<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        self.segments.iter().try_fold(root, |value, segment| segment.key.read(value))
    }
}

impl PartialEq for Path {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root && self.segments == other.segments
    }
}

impl std::hash::Hash for Path {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.root.hash(state);
        self.segments.iter().for_each(|segment| segment.key.hash(state));
    }
}

impl PartialEq for Segment {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Prints a name after a dot if it can stand there, and in brackets otherwise.
struct Member<'a>(&'a str);

impl fmt::Display for Member<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && self.0.chars().all(is_name_char) {
            return write!(f, ".{}", self.0);
        }
        f.write_str("[")?;
        write_quoted(f, self.0)?;
        f.write_str("]")
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prompt => f.write_str("paseo.prompt"),
            Self::Context => f.write_str("paseo.context"),
            Self::ExecutionId => f.write_str("paseo.execution.id"),
            Self::RunId => f.write_str("paseo.run.id"),
            Self::Input(name) => write!(f, "paseo.inputs{}", Member(name)),
            Self::Value(name) => write!(f, "values{}", Member(name)),
            Self::Step { id, field } => write!(f, "steps{}.{}", Member(id), field.name()),
            Self::Loop(field) => write!(f, "paseo.loop.{}", field.name()),
            Self::Item => f.write_str("paseo.item"),
            Self::Index => f.write_str("paseo.index"),
            Self::Connection { slug, name } => write!(f, "paseo.connections{}{}", Member(slug), Member(name)),
        }
    }
}

/// Prints the key as it follows a path: `.name`, `['a key']` or `[0]`.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => Member(name).fmt(f),
            Self::Index(position) => write!(f, "[{position}]"),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.fmt(f)?;
        self.segments.iter().try_for_each(|segment| segment.key.fmt(f))
    }
}
