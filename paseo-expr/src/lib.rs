//! The expressions and templates of paseo-flow workflows: parse once, then evaluate or analyse.
//!
//! An [`Expr`] yields a JSON value, and a [`Template`] is text with expressions in `${{ }}` or `$<< >>` markers. Both
//! read their data from a [`Scope`], which a host implements over its own state; [`Context`] is a ready-made one.
//!
//! ```
//! use paseo_expr::{Context, Expr, Template};
//!
//! let context: Context = serde_json::from_value(serde_json::json!({
//!     "steps": {"sort": {"status": "succeeded", "output": {"area": "billing", "files": ["a.rs", "b.rs"]}}},
//! }))?;
//!
//! let condition = Expr::parse("length(steps.sort.outputs.files) > 1")?;
//! assert!(condition.test(&context)?);
//!
//! let prompt = Template::parse("Ask ${{ paseo.inputs.team ?? steps.sort.outputs.area }}.")?;
//! assert_eq!(prompt.render(&context)?, "Ask billing.");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate does no I/O and knows no workflow. Whether an input is declared, or a step comes before its reader, is
//! for the caller to check: [`Expr::node`] is the syntax tree, [`Expr::paths`] lists what is read, and
//! [`Template::choices`] proves that a field can only become one of a few strings.

mod choices;
mod context;
mod error;
mod eval;
mod expr;
mod json;
mod limits;
mod operators;
mod parse;
mod path;
mod template;
mod tree;
mod values;

pub use choices::{ChoiceError, Domain, Origin};
pub use context::Context;
pub use error::{EvalError, SyntaxError};
pub use eval::{Scope, Unavailable};
pub use expr::Expr;
pub use json::{equal, format, truthy};
pub use limits::{MAX_COMBINATIONS, MAX_DEPTH, MAX_EXPRESSION_BYTES, MAX_NESTING, MAX_RENDERED_BYTES};
pub use operators::{BinaryOp, Function};
pub use path::{Key, LoopField, Path, Root, Segment, StepField};
pub use template::{Part, Template};
pub use tree::{Node, NodeKind, Span};

#[cfg(test)]
mod tests;
