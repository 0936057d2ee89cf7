//! The recorded cases in `tests/conformance/expressions.jsonl`, with each marker.

use serde_json::{Value, json};

use crate::{Context, Expr, Template, equal};

fn outcome(case: &Value) -> Value {
    let context: Context = serde_json::from_value(case["context"].clone()).unwrap();
    let result = match (case["expression"].as_str(), case["template"].as_str()) {
        (Some(source), _) => Expr::parse(source).map(|expr| expr.eval(&context).map(|value| value.into_owned())),
        (_, source) => Template::parse(source.unwrap()).map(|template| template.render(&context).map(Value::from)),
    };
    match result {
        Ok(Ok(value)) => json!({"value": value}),
        Ok(Err(_)) => json!({"error": "unavailable"}),
        Err(_) => json!({"error": "syntax"}),
    }
}

/// Swaps the markers of a source, leaving alone the strings and objects inside them.
fn with_angles(source: &str) -> String {
    let (mut out, mut rest) = (String::new(), source);
    let (mut inside, mut quoted, mut braces) = (false, false, 0);
    while let Some(c) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix("${{").filter(|_| !inside) {
            (out, rest, inside) = (out + "$<<", after, true);
        } else if let Some(after) = rest.strip_prefix("}}").filter(|_| inside && !quoted && braces == 0) {
            (out, rest, inside) = (out + ">>", after, false);
        } else {
            match c {
                '\'' if inside => quoted = !quoted,
                '{' if inside && !quoted => braces += 1,
                '}' if inside && !quoted => braces -= 1,
                _ => {}
            }
            out.push(c);
            rest = &rest[c.len_utf8()..];
        }
    }
    out
}

/// What this language makes of the cases that Hub refuses or reads as text.
fn extension(name: &str) -> Value {
    match name {
        "less-than" | "function-call" => json!({"value": true}),
        "index" => json!({"value": "a.rs"}),
        "whole-outputs" => json!({"value": {"area": "search"}}),
        "step-status" => json!({"value": "succeeded"}),
        "path-into-context" => json!({"value": {"thread": {"messages": [], "status": "not_applicable"}}}),
        "template-other-delimiters" => json!({"value": "billing"}),
        _ => json!({"error": "syntax"}),
    }
}

#[test]
fn every_case_passes_with_either_marker() {
    let lines = include_str!("../../../tests/conformance/expressions.jsonl").lines();
    assert_eq!(lines.clone().count(), 151);
    for line in lines {
        let case: Value = serde_json::from_str(line).unwrap();
        let name = case["name"].as_str().unwrap();
        let expected = if case["superset_ok"] == true { extension(name) } else { case["expect"].clone() };
        let key = if case["template"].is_string() { "template" } else { "expression" };
        let source = case[key].as_str().unwrap();
        let mut sources = vec![source.to_owned(), with_angles(source)];
        if key == "expression" && !source.contains("${{") {
            sources.extend([format!("${{{{ {source} }}}}"), format!("$<< {source} >>"), format!("$<<{source}>>")]);
        }
        for source in sources {
            let mut case = case.clone();
            case[key] = source.as_str().into();
            let actual = outcome(&case);
            assert!(equal(&actual, &expected), "{name}: {source:?} gave {actual}, not {expected}");
        }
    }
}
