//! Text with expressions in it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::eval::Evaluator;
use crate::json::format_into;
use crate::parse::{self, Marker};
use crate::{EvalError, Expr, MAX_RENDERED_BYTES, NodeKind, Path, Scope, SyntaxError};

/// Text with any number of `${{ }}` or `$<< >>` markers, which yields a string.
///
/// It prints and serializes as it was written. Two templates are equal if their parts are. Cloning is cheap.
///
/// ```
/// use paseo_expr::{Context, Template};
///
/// let context: Context = serde_json::from_str(r#"{"inputs": {"name": "Ann"}}"#)?;
/// assert_eq!(Template::parse("Hello, ${{ paseo.inputs.name }}.")?.render(&context)?, "Hello, Ann.");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Template(Arc<Parsed>);

struct Parsed {
    source: Box<str>,
    parts: Box<[Part]>,
}

/// A piece of a [`Template`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    /// Text that is copied as it is. It is never empty, nor next to other text.
    Text(String),
    /// A marker. Its spans count from the start of the template.
    Expr(Expr),
}

/// Room reserved for each marker's value, so that most renders allocate once.
const TYPICAL_VALUE_BYTES: usize = 16;

impl Template {
    /// Parses a template. `${{ '${{' }}` and `${{ '$<<' }}` are the way to write an opener, and count as text.
    ///
    /// Paseo Hub knows only `${{`, so a `$<<` that opens no valid expression and names no data is text too.
    ///
    /// # Errors
    ///
    /// A marker is empty, is not closed, or holds no valid expression.
    pub fn parse(source: &str) -> Result<Self, SyntaxError> {
        let mut parts = Vec::new();
        let mut done = 0;
        while let Some((start, marker)) = Marker::find(source, done) {
            push_text(&mut parts, &source[done..start]);
            let expr = match parse::marker(source, start, marker) {
                Ok(expr) => expr,
                Err(_) if marker.is_prose(&source[start..]) => {
                    push_text(&mut parts, marker.open);
                    done = start + marker.open.len();
                    continue;
                }
                Err(error) => return Err(error),
            };
            done = expr.span().end;
            match escaped_opener(&expr) {
                Some(opener) => push_text(&mut parts, opener),
                None => parts.push(Part::Expr(expr)),
            }
        }
        push_text(&mut parts, &source[done..]);
        Ok(Self(Arc::new(Parsed { source: source.into(), parts: parts.into() })))
    }

    /// A template that renders as exactly this text, even if it looks like it has markers.
    pub fn literal(text: impl Into<String>) -> Self {
        let text = text.into();
        let source = text.replace("${{", "${{ '${{' }}").replace("$<<", "${{ '$<<' }}");
        let parts = (!text.is_empty()).then_some(Part::Text(text)).into_iter().collect();
        Self(Arc::new(Parsed { source: source.into(), parts }))
    }

    /// Replaces each marker with its value, as [`format`](crate::format) prints it. Values are never scanned for markers.
    ///
    /// # Errors
    ///
    /// A marker fails as in [`Expr::eval`], or the result exceeds [`MAX_RENDERED_BYTES`].
    pub fn render(&self, scope: &dyn Scope) -> Result<String, EvalError> {
        let size = |part: &Part| match part {
            Part::Text(text) => text.len(),
            Part::Expr(_) => TYPICAL_VALUE_BYTES,
        };
        let mut out = String::with_capacity(self.parts().iter().map(size).sum());
        self.render_into(scope, &mut out)?;
        Ok(out)
    }

    /// Appends what [`render`](Self::render) returns to `out`.
    ///
    /// # Errors
    ///
    /// As for `render`; `out` is then left as it was. The size limit counts what `out` already holds, so it also bounds
    /// text that is put together from several templates.
    pub fn render_into(&self, scope: &dyn Scope, out: &mut String) -> Result<(), EvalError> {
        let start = out.len();
        self.append(scope, out).inspect_err(|_| out.truncate(start))
    }

    fn append(&self, scope: &dyn Scope, out: &mut String) -> Result<(), EvalError> {
        let mut evaluator = Evaluator::new(scope);
        for part in self.parts() {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Expr(expr) => format_into(&*evaluator.eval(expr.node())?, out),
            }
            if out.len() > MAX_RENDERED_BYTES {
                return Err(EvalError::TooLarge);
            }
        }
        Ok(())
    }

    /// The text, if the template has no markers.
    pub fn as_literal(&self) -> Option<&str> {
        match self.parts() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The expression, if the template is exactly one marker and nothing else.
    pub fn as_expr(&self) -> Option<&Expr> {
        match self.parts() {
            [Part::Expr(expr)] => Some(expr),
            _ => None,
        }
    }

    /// The template as it was written.
    pub fn as_str(&self) -> &str {
        &self.0.source
    }

    /// Its text and markers, in order.
    pub fn parts(&self) -> &[Part] {
        &self.0.parts
    }

    /// The expression of each marker, in order.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.parts().iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Expr(expr) => Some(expr),
        })
    }

    /// Every path written in it, in source order. Reads of `values` are listed, not followed.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.exprs().flat_map(Expr::paths)
    }
}

fn push_text(parts: &mut Vec<Part>, text: &str) {
    match parts.last_mut() {
        Some(Part::Text(last)) => last.push_str(text),
        _ if text.is_empty() => {}
        _ => parts.push(Part::Text(text.to_owned())),
    }
}

fn escaped_opener(expr: &Expr) -> Option<&'static str> {
    let NodeKind::Literal(value) = &expr.node().kind else { return None };
    Marker::ALL.into_iter().map(|marker| marker.open).find(|open| value == open)
}

impl Default for Template {
    fn default() -> Self {
        Self::literal("")
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Template {}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Template({:?})", self.as_str())
    }
}

impl FromStr for Template {
    type Err = SyntaxError;

    fn from_str(source: &str) -> Result<Self, SyntaxError> {
        Self::parse(source)
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
