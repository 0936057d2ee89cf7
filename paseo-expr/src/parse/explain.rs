//! Puts a failure of the grammar into words that tell the fix.

use pest::error::{Error, ErrorVariant, InputLocation};

use super::{Marker, Rule};
use crate::path::is_name_char;
use crate::{BinaryOp, Span, SyntaxError};

pub(super) const ONE_MARKER: &str =
    "this is one expression, not a template: put all of it inside a single marker, or use no marker";

/// Explains why the text at `span` does not match. Its strings and brackets are known to be closed.
pub(super) fn mismatch(source: &str, span: Span, error: &Error<Rule>) -> SyntaxError {
    let ErrorVariant::ParsingError { positives: expected, .. } = &error.variant else {
        return SyntaxError::new(span, "the expression is too complex to parse here; move a part to `values`");
    };
    let body = match Marker::opening(&source.as_bytes()[span.range()]) {
        Some(marker) => Span::new(span.start + marker.open.len(), span.end - marker.close.len()),
        None => span,
    };
    let (InputLocation::Pos(offset) | InputLocation::Span((offset, _))) = error.location;
    let at = (span.start + offset).clamp(body.start, body.end);
    let (before, rest) = (source[body.start..at].trim_end(), &source[at..body.end]);
    if before.is_empty() && rest.is_empty() {
        return SyntaxError::new(span, "the expression is empty; write a path such as `paseo.prompt`, or a literal");
    }

    let token = first_token(rest);
    let found = if token.is_empty() { String::new() } else { format!(", found `{token}`") };
    let last_word = &before[before.trim_end_matches(|c| is_name_char(c) || c == '.').len()..];
    let wants_operator = expected.contains(&Rule::operator);
    let message = match token {
        _ if before.ends_with('.') => format!("expected a name after `.`{found}; other keys are written `['a key']`"),
        "=" if before.ends_with('=') => "write `==` or `!=`; they never convert between types".into(),
        "=" if wants_operator => "`=` does not compare; write `==`".into(),
        "&" if wants_operator => "write `&&` for \"and\"".into(),
        "|" if wants_operator => {
            "write `||` for \"or\"; there are no filters, only functions such as `length(x)`".into()
        }
        "?" if wants_operator => "there is no `? :`; write `condition && a || b`, or `a ?? b` for a default".into(),
        "+" | "-" | "*" | "/" | "%" => {
            "there is no arithmetic; to join text, put markers side by side in a template".into()
        }
        "‘" | "’" | "“" | "”" | "`" => format!("{token} does not quote a string; use straight quotes, ' or \""),
        "(" if wants_operator => "only functions can be called; write `length(x)`, not `x.length()`".into(),
        ")" | "]" | "}" if before.ends_with(',') => format!("remove the comma before `{token}`"),
        _ if token.starts_with(|c: char| !c.is_ascii_graphic() && !c.is_alphanumeric()) => {
            let code = token.chars().next().map_or(0, u32::from);
            format!("the character U+{code:04X} can only be used inside a string; remove it")
        }
        _ if wants_operator && !token.is_ascii() => {
            format!("a name has only ASCII letters, digits, `_` and `-`{found}; other keys are written `['a key']`")
        }
        _ if wants_operator && last_word == "not" => "write `!` for \"not\"".into(),
        _ if wants_operator && token.eq_ignore_ascii_case("and") => "write `&&` for \"and\"".into(),
        _ if wants_operator && token.eq_ignore_ascii_case("or") => "write `||` for \"or\"".into(),
        "in" if wants_operator => "there is no `in`; write `contains(list, item)`".into(),
        _ if wants_operator => {
            format!("expected an operator{found}; is an operator, a comma or a pair of quotes missing?")
        }
        _ if expected.contains(&Rule::colon) => format!("expected `:` after the key{found}"),
        _ if expected.contains(&Rule::entry) => format!("expected a key in quotes{found}"),
        _ => match BinaryOp::ALL.map(BinaryOp::symbol).into_iter().find(|symbol| before.ends_with(symbol)) {
            Some(symbol) => format!("expected a value after `{symbol}`{found}"),
            None => format!("expected a value{found}"),
        },
    };
    SyntaxError::new(Span::new(at, at + token.len()), message)
}

/// An operator, a word, or else one character.
fn first_token(text: &str) -> &str {
    if let Some(symbol) = ["??", "||", "&&", "==", "!="].into_iter().find(|symbol| text.starts_with(symbol)) {
        return symbol;
    }
    match text.chars().next() {
        Some(first) if first.is_alphanumeric() || first == '_' => {
            text.split(|c: char| !c.is_alphanumeric() && !is_name_char(c)).next().unwrap_or(text)
        }
        first => &text[..first.map_or(0, char::len_utf8)],
    }
}

/// The candidate that `name` is most likely a slip for.
pub(super) fn nearest<'c>(name: &str, candidates: &[&'c str]) -> Option<&'c str> {
    let name = name.to_lowercase();
    let distances = candidates.iter().map(|&known| (strsim::osa_distance(&name, &known.to_lowercase()), known));
    distances.min().filter(|(distance, known)| *distance <= (known.len() / 3).max(1)).map(|(_, known)| known)
}

/// "did you mean" with the nearest candidate, or else all of them.
pub(super) fn suggest(name: &str, candidates: &[&str]) -> String {
    match nearest(name, candidates) {
        Some(known) => format!("did you mean `{known}`?"),
        None => format!("use {}", alternatives(candidates)),
    }
}

pub(super) fn alternatives(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("`{}` or `{last}`", others.join("`, `")),
        _ => format!("`{}`", names.concat()),
    }
}
