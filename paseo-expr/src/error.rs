//! What can go wrong in parsing and in evaluation.

use crate::{MAX_RENDERED_BYTES, Span};

/// Text that is not a valid expression or template.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct SyntaxError {
    /// What is wrong and how to fix it.
    pub message: String,
    /// The offending bytes of the parsed text. It is empty where something is missing.
    pub span: Span,
}

impl SyntaxError {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        Self { message: message.into(), span }
    }
}

/// Why an expression has no value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EvalError {
    /// A path reads a step that was skipped. `??` recovers from this.
    #[error("`{path}` is unavailable: the step was skipped; give it a default with `??`")]
    Skipped {
        /// The path as a whole.
        path: String,
    },
    /// A key or position does not exist. `??` recovers from this.
    #[error("`{path}` is unavailable: {reason}; give it a default with `??`")]
    Missing {
        /// The path as a whole.
        path: String,
        /// Which part of it is absent.
        reason: String,
    },
    /// The scope cannot supply a path, for instance because its step is pending or has failed.
    #[error("`{path}` is unavailable: {reason}")]
    Unavailable {
        /// The path as a whole.
        path: String,
        /// The scope's explanation.
        reason: String,
    },
    /// An operator or function was given a type that it does not take.
    #[error("`{operation}` needs {expected}, but `{operand}` is {found}")]
    Type {
        /// The operator or function.
        operation: &'static str,
        /// The expression that has the wrong type.
        operand: String,
        /// What would have been accepted.
        expected: &'static str,
        /// The type that it has.
        found: &'static str,
    },
    /// Values are defined in terms of each other.
    #[error("values read each other in a cycle: {}", names.join(" -> "))]
    Cycle {
        /// The names along the cycle, with the first repeated at the end.
        names: Vec<String>,
    },
    /// The text would exceed [`MAX_RENDERED_BYTES`].
    #[error("the text would be larger than the limit of {} MiB", MAX_RENDERED_BYTES >> 20)]
    TooLarge,
}
