//! Which files must be measured before they are parsed.
//!
//! `serde_yaml` holds a whole document's events before we see one, and each token costs it as much as there are open
//! brackets. Measuring is a whole pass of another parser, so it is kept for files that a glance cannot clear.

use crate::limits;

/// With no more brackets open than this, the parser's work on a token stays small.
const HARMLESS_DEPTH: usize = 1024;

pub(super) fn might_be_huge(text: &str) -> bool {
    // Each of these makes two values at most, and nothing else makes one.
    let marks = || text.bytes().filter(|byte| b",:-?[{".contains(byte)).count();
    text.len() > HARMLESS_DEPTH
        && (bracket_depth(text) > HARMLESS_DEPTH || text.len() > limits::VALUES && marks() > limits::VALUES)
}

/// No less than the most brackets that the parser has open at once.
///
/// Only a parser knows whether an opener is text, so each one counts. Inside a real one, a closer is text only in a
/// string, a comment or a tag. So wherever one of those might start, the brackets that are open stay so for good,
/// unless it is plainly a string and is followed to its end.
fn bracket_depth(text: &str) -> usize {
    let (mut depth, mut unclosable, mut most) = (0, 0, 0);
    // Its quote, and the two counts where it began.
    let mut string = None;
    let mut escaped = false;
    for (at, byte) in text.bytes().enumerate() {
        match (byte, string) {
            // A marker is text, or else ends the parse.
            (b'{', _) if text[..at].ends_with('$') || text[..at].ends_with("${") => {}
            (b'[' | b'{', _) => (depth, most) = (depth + 1, most.max(depth + 1)),
            (b']' | b'}', _) if depth > unclosable => depth -= 1,
            (b'"' | b'\'', None) if starts_a_value(&text[..at]) => {
                (string, unclosable) = (Some((byte, depth, unclosable)), depth);
            }
            (_, Some((quote, depth_then, unclosable_then))) if byte == quote && !(escaped && quote == b'"') => {
                (string, unclosable) = (None, if depth == depth_then { unclosable_then } else { depth });
            }
            (b'"' | b'\'' | b'#' | b'!', _) => unclosable = depth,
            _ => {}
        }
        escaped = byte == b'\\' && !escaped;
    }
    most
}

/// Whether, inside brackets, what follows this text starts a value.
fn starts_a_value(before: &str) -> bool {
    let solid = before.trim_end_matches([' ', '\n']);
    solid.ends_with(['[', '{', ',']) || solid.ends_with(':') && solid.len() < before.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use serde_yaml::Value;

    use super::*;

    #[test]
    fn a_long_file_of_shallow_steps_is_not_measured() {
        let steps = r#"
  - {id: a, prompt: 'Read ${{ steps.b.outputs[0] }}', output: {schema: {required: [n]}}} # It's [short].
  - id: b
    if: ${{ paseo.inputs.size != 'small' }}
    prompt: |
      Don't stop, "ever" [1].
    output: {"schema": {"type": "object", "title": "A \"b\"\n", "enum": [{"a": ["]"]}]}}"#;
        assert!(!might_be_huge(&steps.repeat(2_000)));
    }

    fn lists_deep(value: &Value) -> usize {
        match value {
            Value::Sequence(items) => 1 + items.iter().map(lists_deep).max().unwrap_or(0),
            Value::Mapping(entries) => entries.values().map(lists_deep).max().unwrap_or(0),
            Value::Tagged(tagged) => lists_deep(&tagged.value),
            _ => 0,
        }
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn no_closer_that_is_text_hides_an_open_bracket(
            lead in select(&["", "[", ": '", ": \"", "[ '", "] #"][..]),
            items in prop::collection::vec(select(&[
                "']',", "\"]\",", "'it''s ]',", "\"\\\"]\",", "\"\\\\\", ']',", "'\\', \"]\",", "it's,", "a\",", "a:'b,",
                "a 'b,", "&a ']',", "!<]> a,", "# ]\n", "# , '\n", "# [\n", "'[',", "', ',", "\"', \",", "'\"',", "k: ']',",
                "{\"k\":\"]\"},", "'${{',", "'}}',", "[],", "[", "[",
            ][..]), 0..40),
        ) {
            let open = 1 + items.iter().filter(|item| **item == "[").count();
            let text = format!("a: |\n {lead}\nb: [{}{}", items.join(" "), "]".repeat(open));
            prop_assert!(bracket_depth(&text) >= lists_deep(&serde_yaml::from_str(&text)?), "{text}");
        }
    }
}
