//! Evaluation of what the conformance cases do not cover.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{context, expr};
use crate::{Context, Expr, Root, Scope, Template, Unavailable, format};

fn sample() -> Context {
    context(json!({
        "prompt": "why is größe slow?", "run_id": "r1", "item": {"a key": 7}, "index": 1,
        "loop": {"iteration": 2, "max": 3, "feedback": "again"},
        "inputs": {"id": 1234567890123456789_u64, "one": 1.0},
        "values": {"files": "steps.a.outputs.files", "joined": "join(values.files)"},
        "steps": {
            "a": {"output": {"files": ["x", "y"]}, "text": "done", "previous": {"output": {"n": 1}, "text": "first"}},
            "skip": {"status": "skipped"},
            "fail": {"status": "failed"},
        },
    }))
}

/// Hands out copies, as a host does for data that it does not keep as JSON.
struct Copies(Context);

impl Scope for Copies {
    fn get(&self, root: &Root) -> Result<Cow<'_, Value>, Unavailable> {
        self.0.get(root).map(|value| Cow::Owned(value.into_owned()))
    }

    fn value(&self, name: &str) -> Option<&Expr> {
        self.0.value(name)
    }
}

#[test]
fn operators_functions_and_paths_give_their_values() {
    let (borrowing, copying) = (sample(), Copies(sample()));
    for (source, expected) in [
        ("1 < 2 && 2 <= 2 && 2.5 > 2 && -1 >= -1.0", json!(true)),
        ("2 < 2 || 3 <= 2 || 2 > 2 || 1 >= 2", json!(false)),
        ("paseo.inputs.id == 1234567890123456789 && paseo.inputs.id > 1234567890123456788", json!(true)),
        ("paseo.item['a key']", json!(7)),
        ("values.files[paseo.index]", json!("y")),
        ("values.files[paseo.inputs.one]", json!("y")),
        ("values.files[2] ?? values.files['0'] ?? 'none'", json!("none")),
        ("{'x': 1}[values.files[0]]", json!(1)),
        ("{'x': 1}[paseo.inputs.absent] ?? 2", json!(2)),
        ("contains(paseo.prompt, 'slow') && !contains(paseo.prompt, 'Slow')", json!(true)),
        ("contains([1, 2], paseo.inputs.one) && !contains(['ab'], 'a')", json!(true)),
        ("contains(paseo.item, 'a key') && !contains(paseo.item, 'a')", json!(true)),
        ("startsWith(paseo.prompt, 'why') && endsWith(paseo.prompt, '?')", json!(true)),
        ("startsWith(paseo.prompt, '?') || endsWith(paseo.prompt, 'why')", json!(false)),
        ("contains(null, '') || startsWith(null, '') || length(null) || join(null)", json!("")),
        ("length('größe')", json!(5)),
        ("length(values.files) == 2 && length(paseo.item)", json!(1)),
        ("values.joined", json!("x,y")),
        ("join([1.5, null, 'a', ['b']], ' | ')", json!("1.5 | null | a | [\"b\"]")),
        ("toJSON('a\"b')", json!("\"a\\\"b\"")),
        ("steps.skip.status", json!("skipped")),
        ("steps.skip.text ?? steps.a.text", json!("done")),
        ("length(steps.skip.outputs.list) ?? 0", json!(0)),
        ("steps.a.previous", json!({"status": "succeeded", "outputs": {"n": 1}, "text": "first"})),
        ("steps.fail.previous.outputs.n ?? steps.a.previous.outputs.n", json!(1)),
        ("paseo.loop.iteration < paseo.loop.max && paseo.loop.feedback", json!("again")),
        ("paseo.run.id", json!("r1")),
    ] {
        assert_eq!(*expr(source).eval(&borrowing).unwrap(), expected, "{source}");
        assert_eq!(*expr(source).eval(&copying).unwrap(), expected, "{source}");
    }
}

#[test]
fn results_are_borrowed() {
    let scope = sample();
    for source in ["steps.a.outputs.files[0]", "values.files", "steps.skip.text ?? 'a'", "1 < 2 && !paseo.item"] {
        assert!(matches!(expr(source).eval(&scope).unwrap(), Cow::Borrowed(_)), "{source}");
    }
}

#[test]
fn errors_name_the_path() {
    let messages = [
        "steps.skip.outputs.x",
        "steps.fail.outputs.x ?? 1",
        "steps.a.outputs.owner.name",
        "steps.a.outputs.files[2]",
        "steps.fail.previous.text",
        "paseo.item[steps.a.text]",
        "paseo.context.slack",
        "values.unknown ?? 1",
        "(1 < paseo.inputs.absent) ?? 1",
        "steps.a.text >= 'a'",
        "contains(paseo.prompt, paseo.index)",
        "length(paseo.index)",
        "join(steps.a.text)",
    ]
    .map(|source| expr(source).test(&sample()).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn numbers_print_as_in_ecmascript() {
    let printed = "4,0,0.25,100000000000000000000,1e+21,0.000001,1e-7,1234567890123456789";
    let numbers = json!([4.0, -0.0, 0.25, 1e20, 1e21, 1e-6, 1e-7, 1234567890123456789_u64]);
    assert_eq!(format(&numbers), format!("[{printed}]"));
    let scope = context(json!({"item": numbers}));
    assert_eq!(*expr("join(paseo.item)").eval(&scope).unwrap(), printed);
}

#[test]
fn a_failed_render_leaves_the_buffer_as_it_was() {
    let mut out = String::from("kept ");
    Template::parse("a ${{ steps.skip.text }}").unwrap().render_into(&sample(), &mut out).unwrap_err();
    Template::parse("${{ steps.a.text }}").unwrap().render_into(&sample(), &mut out).unwrap();
    assert_eq!(out, "kept done");
}

#[test]
fn a_bad_context_is_refused() {
    let refusal = |document| serde_json::from_value::<Context>(document).unwrap_err().to_string();
    assert!(refusal(json!({"input": {}})).starts_with("unknown field `input`"));
    assert!(refusal(json!({"values": {"a": "1 ="}})).starts_with("in `values.a`: "));
    assert_eq!(
        refusal(json!({"values": {"a": "values.c", "b": "values.c", "c": "true || values.b"}})),
        "values read each other in a cycle: b -> c -> b"
    );
}

#[test]
fn the_examples_in_the_manual_are_right() {
    let between = |text: &'static str, start, end| text.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let section = between(include_str!("../../../docs/expressions.md"), "## Examples", "## Finite");
    let scope: Context = serde_json::from_str(between(section, "```json", "```")).unwrap();
    let rows: Vec<_> = section.lines().filter_map(|row| row.strip_prefix("| `")?.strip_suffix("` |")).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let (source, value) = row.split_once("` | `").unwrap();
        assert_eq!(expr(&source.replace("\\|", "|")).eval(&scope).unwrap().to_string(), value);
    }
}
