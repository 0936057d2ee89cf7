//! Text to syntax trees: `scan` bounds the text, the grammar gives it a shape, and `build` gives it a meaning.

mod build;
mod explain;
mod roots;
mod scan;

use pest::Parser as _;

use crate::{Expr, Span, SyntaxError};

#[derive(pest_derive::Parser)]
#[grammar = "parse/grammar.pest"]
struct Grammar;

/// The delimiters of an expression in a template.
#[derive(Clone, Copy)]
pub(crate) struct Marker {
    pub(crate) open: &'static str,
    close: &'static str,
}

impl Marker {
    pub(crate) const ALL: [Self; 2] = [Self { open: "${{", close: "}}" }, Self { open: "$<<", close: ">>" }];

    /// The marker that opens this text.
    fn opening(text: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|marker| text.starts_with(marker.open.as_bytes()))
    }

    /// The first opener at or after `from`, and where it is.
    pub(crate) fn find(source: &str, from: usize) -> Option<(usize, Self)> {
        let mut dollars = source[from..].match_indices('$').map(|(offset, _)| from + offset);
        dollars.find_map(|at| Some((at, Self::opening(&source.as_bytes()[at..])?)))
    }

    /// Whether `text`, which starts with this opener and does not parse, was never meant as a marker.
    pub(crate) fn is_prose(self, text: &str) -> bool {
        let rest = &text[self.open.len()..];
        let rest = &rest[..Self::find(rest, 0).map_or(rest.len(), |(next, _)| next)];
        let line = rest.trim_start().lines().next().unwrap_or_default();
        let inside = line.split(self.close).next().unwrap_or(line);
        self.open == "$<<" && !line.starts_with(self.close) && !roots::names_data(inside)
    }
}

/// Parses a whole text as one expression, bare or in a marker.
pub(crate) fn expression(source: &str) -> Result<Expr, SyntaxError> {
    let source = source.trim_end();
    let start = source.len() - source.trim_start().len();
    let Some(opened) = Marker::opening(&source.as_bytes()[start..]) else {
        return parse(source, scan::extent(source, start, None)?);
    };
    let expr = marker(source, start, opened)?;
    match source[expr.span().end..].trim_start() {
        "" => Ok(expr),
        rest => Err(SyntaxError::new(Span::new(source.len() - rest.len(), source.len()), explain::ONE_MARKER)),
    }
}

/// Parses the marker that opens at `start`. The expression's span tells where it ends.
pub(crate) fn marker(source: &str, start: usize, marker: Marker) -> Result<Expr, SyntaxError> {
    parse(source, scan::extent(source, start, Some(marker))?)
}

fn parse(source: &str, span: Span) -> Result<Expr, SyntaxError> {
    let mut pairs =
        Grammar::parse(Rule::source, &source[span.range()]).map_err(|error| explain::mismatch(source, span, &error))?;
    let (node, text) = build::tree(build::next(&mut pairs), span.start)?;
    Ok(Expr::new(&source[text.range()], node, span))
}
