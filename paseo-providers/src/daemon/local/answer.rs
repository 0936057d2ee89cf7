//! Taking a result out of an agent's final message.

use paseo_config::{Schema, Violation};
use serde_json::{Deserializer, Value};

/// What an agent without the hub's tools is told after its prompt.
pub(super) fn instructions(schema: Option<&Schema>, may_reply: bool) -> String {
    let mut text = String::from("\n\nYou have no `hub` tools here. Your final message ends this step.");
    if may_reply {
        text.push_str(" It is delivered as your reply.");
    }
    if let Some(schema) = schema {
        let schema = schema.json();
        text.push_str(&format!(
            " End it with your result, as JSON that fits this schema, and nothing after it:\n{schema}"
        ));
    }
    text
}

/// The words of a message and the result that ends it, or else what is wrong, for the agent.
pub(super) fn read<'a>(message: &'a str, schema: Option<&Schema>) -> Result<(&'a str, Value), String> {
    let Some(schema) = schema else {
        return if message.trim().is_empty() {
            Err("there was no final message".into())
        } else {
            Ok((message, Value::Null))
        };
    };
    let (words, result) = split(message).ok_or("the final message did not end with JSON")?;
    schema
        .validate(&result)
        .map(|()| (words, result))
        .map_err(|violations| format!("the JSON does not fit the schema:{}", Violation::list("", &violations)))
}

/// JSON elsewhere in a message may be an example or a quotation, so only a value that ends it counts.
fn split(message: &str) -> Option<(&str, Value)> {
    let text = message.trim_end().trim_end_matches('`').trim_end();
    let last_line = text.rfind('\n').map_or(0, |end| end + 1);
    let mut from = 0;
    let (start, value) = loop {
        let Some(start) = text[from..].find(['{', '[']).map(|offset| from + offset) else {
            break (last_line, serde_json::from_str(&text[last_line..]).ok()?);
        };
        let mut values = Deserializer::from_str(&text[start..]).into_iter();
        from = start + 1;
        if let Some(Ok(value)) = values.next() {
            from = start + values.byte_offset();
            if from == text.len() {
                break (start, value);
            }
        }
    };
    let words = text[..start].trim_end();
    Some((words.strip_suffix("```json").unwrap_or(words).trim_end_matches('`').trim_end(), value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_result_is_the_json_that_ends_the_message() {
        let done = || json!({ "done": true });
        for (message, found) in [
            (r#"{"done":true}"#, Some(("", done()))),
            ("All green.\r\n\r\n```json\r\n{\r\n  \"done\": true\r\n}\r\n```\r\n", Some(("All green.", done()))),
            (r#"Not {"done":false} but {x} [1] `{"done":true}`"#, Some((r#"Not {"done":false} but {x} [1]"#, done()))),
            ("The count [sic]:\n42", Some(("The count [sic]:", json!(42)))),
            (r#"I was asked for {"done":true} and cannot say."#, None),
            (r#"{"done":true"#, None),
            ("", None),
        ] {
            assert_eq!(split(message), found, "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_words_before_it_hide_the_result(words in r#"[a-c{}\[\]":,é` \n]{0,30}"#, reason in r#"[a-c{}"`\n]{0,9}"#) {
            let result = json!({ "reason": reason, "more": [{ "done": false }] });
            let message = format!("{words}\n```json\n{result:#}\n```");
            prop_assert_eq!(split(&message).map(|found| found.1), Some(result));
        }
    }
}
