//! Holding what came of a case to what it expects.

use paseo_config::cases::Case;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::Mismatch;
use super::play::Played;

/// The unchanged lines that a diff shows around each change.
const CONTEXT: usize = 3;

/// The keys that hold any JSON, in which nothing is a pattern or may be left out.
const DATA: [&str; 2] = ["outputs", "with"];

pub(super) fn judge(case: &Case, played: Played) -> Vec<Mismatch> {
    let (observed, why) = match (&played.history, &played.dropped) {
        (Some(history), _) => (history.observed(), history.run.view().message),
        (None, Some(dropped)) => {
            let observed = json!({ "status": "dropped", "reason": dropped.reason, "path": [], "replies": [], "writes": [], "cost": 0 });
            (observed, dropped.unmatched.first().map(|unmatched| unmatched.why.clone()))
        }
        (None, None) => return played.problems,
    };
    let mut mismatches = Vec::new();
    let status = case.expect.get("status").cloned().unwrap_or_else(|| "succeeded".into());
    if let Some(mut mismatch) = differs("status", &status, &observed["status"]) {
        mismatch.message.extend(why.map(|why| format!(": {why}")));
        mismatches.push(mismatch);
    }
    for (key, expected) in &case.expect {
        let same_path = || {
            let path: Vec<_> = expected.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            played.history.as_ref().is_some_and(|history| history.took(&path))
        };
        match (key.as_str(), expected) {
            ("status", _) => {}
            ("path", _) if same_path() => {}
            ("steps", Value::Object(steps)) => {
                for (id, fields) in steps {
                    for (key, expected) in fields.as_object().into_iter().flatten() {
                        // The steps of a call that never began are not on the run at all.
                        let absent = match key.as_str() {
                            "status" => "pending".into(),
                            "reason" | "outputs" => Value::Null,
                            _ => json!([]),
                        };
                        let actual = observed["steps"][id].get(key).unwrap_or(&absent);
                        mismatches.extend(differs(&format!("steps.{id}.{key}"), expected, actual));
                    }
                }
            }
            _ => mismatches.extend(differs(key, expected, &observed[key])),
        }
    }
    mismatches.extend(played.problems);
    mismatches
}

fn differs(place: &str, expected: &Value, actual: &Value) -> Option<Mismatch> {
    let seen = as_expected(place.rsplit('.').next().unwrap_or(place), expected, actual);
    let mismatch = || Mismatch { message: format!("`{place}` differs"), diff: diff(expected, &seen) };
    (!paseo_expr::equal(expected, &seen)).then(mismatch)
}

/// `actual`, written the way `expected` is wherever it fits that, so that a diff shows only what is wrong.
fn as_expected(key: &str, expected: &Value, actual: &Value) -> Value {
    match (expected, actual) {
        _ if DATA.contains(&key) => actual.clone(),
        (Value::Array(expected), Value::Array(actual)) => {
            let items = actual.iter().enumerate();
            items
                .map(|(at, item)| {
                    expected.get(at).map_or_else(|| item.clone(), |expected| as_expected(key, expected, item))
                })
                .collect()
        }
        // One pattern stands for every item, of which there must be some.
        (_, Value::Array(items)) => {
            let seen: Vec<_> = items.iter().map(|item| as_expected(key, expected, item)).collect();
            match seen.first() {
                Some(first) if seen.iter().all(|item| item == first) => first.clone(),
                _ => seen.into(),
            }
        }
        (Value::Object(_), Value::String(text)) => {
            let parts = |key| match &expected[key] {
                Value::Array(parts) => parts.iter().filter_map(Value::as_str).collect(),
                part => Vec::from_iter(part.as_str()),
            };
            let fits = parts("contains").iter().all(|part| text.contains(part))
                && !parts("lacks").iter().any(|part| text.contains(part));
            if fits { expected } else { actual }.clone()
        }
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().map(|(key, field)| (key.clone(), as_expected(key, field, &actual[key]))).collect()
        }
        _ => actual.clone(),
    }
}

fn diff(expected: &Value, actual: &Value) -> String {
    let [expected, actual] = [expected, actual].map(|value| serde_yaml::to_string(value).expect("JSON is YAML"));
    let diff = TextDiff::from_lines(&expected, &actual);
    let hunks = diff.grouped_ops(CONTEXT).into_iter().map(|hunk| {
        let lines = hunk.iter().flat_map(|op| diff.iter_changes(op)).map(|change| {
            let sign = match change.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            format!("{sign} {}", change.value())
        });
        lines.collect::<String>()
    });
    hunks.collect::<Vec<_>>().join("  ...\n")
}
