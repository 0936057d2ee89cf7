//! Finds where an expression ends, and enforces the limits that make it safe to hand to a recursive parser.

use super::Marker;
use super::explain::ONE_MARKER;
use crate::{MAX_EXPRESSION_BYTES, MAX_NESTING, Span, SyntaxError};

/// The span of the marker that opens at `start`, or else of the bare expression from there to the end.
///
/// Within it, strings are closed and brackets match.
pub(super) fn extent(source: &str, start: usize, marker: Option<Marker>) -> Result<Span, SyntaxError> {
    let bytes = source.as_bytes();
    let body = start + marker.map_or(0, |marker| marker.open.len());
    let error = |at: usize, length: usize, message: String| Err(SyntaxError::new(Span::new(at, at + length), message));
    let unclosed_bracket = |at: usize| {
        let (open, close) = (char::from(bytes[at]), char::from(closer(bytes[at])));
        error(at, 1, format!("this `{open}` is never closed; add `{close}`"))
    };
    let unclosed_marker = |Marker { open, close }| {
        let escape = format!("{open} '{open}' {close}");
        error(
            start,
            open.len(),
            format!("this `{open}` is never closed; add `{close}`, or write `{escape}` for the text itself"),
        )
    };

    let mut brackets: Vec<usize> = Vec::new();
    let mut at = body;
    loop {
        if at - body > MAX_EXPRESSION_BYTES {
            let message = format!("the expression is longer than the limit of {} KiB", MAX_EXPRESSION_BYTES >> 10);
            return error(start, source.floor_char_boundary(at) - start, message);
        }
        let rest = &bytes[at..];
        let closes_bracket = brackets.last().is_some_and(|&open| rest.first() == Some(&closer(bytes[open])));
        let end = match marker {
            Some(marker) if rest.is_empty() || Marker::opening(rest).is_some() => return unclosed_marker(marker),
            Some(Marker { close, .. }) => {
                (!closes_bracket && rest.starts_with(close.as_bytes())).then_some(close.len())
            }
            None if Marker::opening(rest).is_some() => return error(at, 3, ONE_MARKER.into()),
            None => rest.is_empty().then_some(0),
        };
        if let Some(length) = end {
            return brackets.last().map_or(Ok(Span::new(start, at + length)), |&open| unclosed_bracket(open));
        }
        match rest[0] {
            quote @ (b'\'' | b'"') => match string_length(rest) {
                Some(length) => at += length - 1,
                // With no closer ahead either, this is more likely prose after a marker that was left open.
                None => match marker {
                    Some(marker) if !source[at..].contains(marker.close) => return unclosed_marker(marker),
                    _ => return error(at, 1, format!("this string is never closed; add `{}`", char::from(quote))),
                },
            },
            b'(' | b'[' | b'{' if brackets.len() == MAX_NESTING => {
                return error(
                    at,
                    1,
                    format!("brackets nest deeper than the limit of {MAX_NESTING}; move a part to `values`"),
                );
            }
            b'(' | b'[' | b'{' => brackets.push(at),
            _ if closes_bracket => drop(brackets.pop()),
            stray @ (b')' | b']' | b'}') => {
                return match (brackets.last(), marker) {
                    (Some(&open), _) => unclosed_bracket(open),
                    (None, Some(marker)) if stray == b'}' => unclosed_marker(marker),
                    _ => error(at, 1, format!("this `{}` closes nothing; remove it", char::from(stray))),
                };
            }
            // Stopping here keeps a template of many `$<<\"`, which are text, from being read to its end for each.
            b'\\' => return error(at, 1, "a backslash can only be used inside a string; remove it".into()),
            _ => {}
        }
        at += 1;
    }
}

fn closer(open: u8) -> u8 {
    match open {
        b'(' => b')',
        b'[' => b']',
        _ => b'}',
    }
}

/// The length of the string literal that opens `text`, with its quotes.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    while *text.get(at)? != text[0] {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}
