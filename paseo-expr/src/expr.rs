//! A parsed expression.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::eval::Evaluator;
use crate::{EvalError, Node, Path, Root, Scope, Span, SyntaxError, parse, truthy};

/// An expression that yields a JSON value, as in `if` and `values`.
///
/// It prints and serializes as it was written, without the marker. Two expressions are equal if their trees are, so
/// spacing and the kind of marker do not count. Cloning is cheap.
///
/// ```
/// use paseo_expr::{Context, Expr};
///
/// let depth = Expr::parse("paseo.inputs.depth ?? 2")?;
/// assert_eq!(*depth.eval(&Context::default())?, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Expr(Arc<Parsed>);

struct Parsed {
    text: Box<str>,
    node: Node,
    span: Span,
    reads_values: bool,
}

impl Expr {
    /// Parses an expression that is bare, or wrapped in one `${{ }}` or `$<< >>`.
    ///
    /// # Errors
    ///
    /// The text is not one valid expression, or it is past a limit of length or depth.
    pub fn parse(source: &str) -> Result<Self, SyntaxError> {
        parse::expression(source)
    }

    pub(crate) fn new(text: &str, node: Node, span: Span) -> Self {
        let reads_values = node.paths().any(|path| matches!(path.root, Root::Value(_)));
        Self(Arc::new(Parsed { text: text.into(), node, span, reads_values }))
    }

    /// Evaluates the expression. The result borrows from it or from the scope where it can.
    ///
    /// # Errors
    ///
    /// A path is unavailable, an operand has the wrong type, values form a cycle, or functions build too much text.
    pub fn eval<'a>(&'a self, scope: &'a dyn Scope) -> Result<Cow<'a, Value>, EvalError> {
        Ok(Evaluator::new(scope).eval(self.node())?.into_cow())
    }

    /// Evaluates the expression as a condition; see [`truthy`].
    ///
    /// # Errors
    ///
    /// As for [`eval`](Self::eval).
    pub fn test(&self, scope: &dyn Scope) -> Result<bool, EvalError> {
        Ok(truthy(&*Evaluator::new(scope).eval(self.node())?))
    }

    /// The root of the syntax tree.
    pub fn node(&self) -> &Node {
        &self.0.node
    }

    /// Where it is in the parsed text, its marker included.
    pub fn span(&self) -> Span {
        self.0.span
    }

    /// The expression as it was written, without its marker.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// Every path written in it, in source order. Reads of `values` are listed, not followed.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.node().paths()
    }

    pub(crate) fn reads_values(&self) -> bool {
        self.0.reads_values
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.node() == other.node()
    }
}

impl Eq for Expr {}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expr({:?})", self.as_str())
    }
}

impl FromStr for Expr {
    type Err = SyntaxError;

    fn from_str(source: &str) -> Result<Self, SyntaxError> {
        Self::parse(source)
    }
}

impl Serialize for Expr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
