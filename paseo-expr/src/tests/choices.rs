//! The finite-choice analysis.

use serde_json::{Value, json};

use super::{Declared, expr};
use crate::{ChoiceError, Template};

fn domain() -> Declared {
    let paths = json!({
        "paseo.inputs.tier": ["small", "large"],
        "paseo.inputs.maybe": ["a", "b", null],
        "paseo.inputs.n": [1, 2],
        "paseo.inputs.many": (0..100).collect::<Vec<_>>(),
        "steps.pick.outputs.area": ["shop"],
    });
    let values = json!({
        "maybe": "paseo.inputs.maybe", "given": "values.maybe != null",
        "open": "paseo.inputs.text", "outer": "'a' && values.open",
        "sudo": "paseo.prompt == 'sudo'", "table": "{'k': {'m': 1}}", "cycle": "values.cycle",
    });
    Declared::new(paths, &values)
}

fn strings(template: &str, guard: Option<&str>) -> Result<Vec<String>, ChoiceError> {
    Template::parse(template).unwrap().choices(&domain(), guard.map(expr).as_ref())
}

#[test]
fn finite_sets_are_listed() {
    for (source, expected) in [
        ("paseo.inputs.maybe ?? 'c'", json!(["a", "b", "c"])),
        ("paseo.inputs.tier ?? 'never'", json!(["small", "large"])),
        ("steps.pick.outputs.area ?? 'skipped'", json!(["shop", "skipped"])),
        ("(steps.pick.outputs.area == 'shop') ?? 'skipped'", json!([true, "skipped"])),
        ("(steps.pick.outputs.area ?? 'a') ?? 'never'", json!(["shop", "a"])),
        ("paseo.inputs.tier == 'huge' && 'a' || 'b'", json!(["b"])),
        ("paseo.inputs.text == 'x' && 'a' || 'b'", json!(["a", "b"])),
        ("!paseo.inputs.text", json!([true, false])),
        ("paseo.inputs.n < 3", json!([true])),
        ("length(paseo.inputs.text) > 3", json!([true, false])),
        ("startsWith(paseo.inputs.text, 'a')", json!([true, false])),
        ("paseo.inputs.many == paseo.inputs.many", json!([true, false])),
        ("length(paseo.inputs.tier)", json!([5])),
        ("join(['a', 'b'], paseo.inputs.maybe)", json!(["aab", "abb"])),
        ("{'small': 's', 'huge': 'h'}[paseo.inputs.tier] ?? 'other'", json!(["s", "other"])),
        ("['a', 'b'][paseo.inputs.text]", json!(["a", "b"])),
        ("values.table.k.m", json!([1])),
        ("values.table.x ?? 2", json!([2])),
    ] {
        assert_eq!(Value::from(expr(source).choices(&domain()).unwrap()), expected, "{source}");
    }
    assert_eq!(
        strings("${{ paseo.inputs.tier }}-${{ paseo.inputs.n }}", None).unwrap(),
        ["small-1", "small-2", "large-1", "large-2"]
    );
}

#[test]
fn an_open_path_that_can_reach_the_result_is_blamed() {
    for source in ["true || X", "X ?? 'a'", "toJSON(X)", "length(X)", "join(['a', 'b'], X)", "X && X"] {
        let source = source.replace('X', "paseo.inputs.text");
        let Err(ChoiceError::Open(origin)) = expr(&source).choices(&domain()) else { panic!("{source}") };
        assert_eq!((&source[origin.span.range()], origin.value), ("paseo.inputs.text", None));
    }
    let source = "v-${{ paseo.inputs.text == 1 || values.outer }}";
    let Err(ChoiceError::Open(origin)) = strings(source, None) else { panic!() };
    assert_eq!(origin.path.to_string(), "paseo.inputs.text");
    assert_eq!((&source[origin.span.range()], origin.value.as_deref()), ("values.outer", Some("open")));
}

#[test]
fn any_dependence_on_the_prompt_or_context_is_refused() {
    for source in [
        "${{ values.sudo && 'a' || 'b' }}",
        "${{ true || paseo.prompt }}",
        "${{ ['a', 'b'][length(paseo.prompt)] }}",
        "${{ contains(paseo.context.github.item.title, 'x') }}",
        "${{ paseo.inputs.text }}${{ !paseo.context }}",
    ] {
        assert!(matches!(strings(source, Some("values.sudo")), Err(ChoiceError::Untrusted(_))), "{source}");
    }
}

#[test]
fn null_is_dropped_only_from_a_marker_that_the_guard_reads() {
    for (marker, guard) in [("paseo.inputs.maybe", "values.given"), ("values.maybe", "paseo.inputs.maybe")] {
        assert_eq!(strings(&format!("v-${{{{ {marker} }}}}"), Some(guard)).unwrap(), ["v-a", "v-b"]);
    }
    let source = "${{ values.maybe }}$<< paseo.inputs.n == 1 || null >>";
    for (guard, blamed) in [
        (None, "${{ values.maybe }}"),
        (Some("paseo.inputs.n"), "${{ values.maybe }}"),
        (Some("values.given"), "$<< paseo.inputs.n == 1 || null >>"),
    ] {
        let Err(ChoiceError::Null { span }) = strings(source, guard) else { panic!("{guard:?}") };
        assert_eq!(&source[span.range()], blamed);
    }
}

#[test]
fn an_item_is_as_trusted_as_its_list() {
    let choices = |items, source| expr(source).choices(&Declared { items: Some(expr(items)), ..domain() });
    assert_eq!(choices("[{'m': 'a'}, {'m': 'b'}, {}]", "paseo.item.m ?? 'c'").unwrap(), ["a", "b", "c"]);
    assert_eq!(choices("['a', 'b']", "paseo.index").unwrap(), [0, 1]);
    assert!(matches!(choices("steps.pick.outputs.list", "paseo.item"), Err(ChoiceError::Open(_))));
    assert!(matches!(choices("paseo.item", "paseo.item"), Err(ChoiceError::Open(_))));
    assert!(matches!(choices("values.sudo && [1] || [2]", "paseo.item == 1"), Err(ChoiceError::Untrusted(_))));
}

#[test]
fn too_many_combinations_and_cycles_are_refused() {
    assert_eq!(strings(&"${{ paseo.inputs.n }}".repeat(12), None).unwrap().len(), 4096);
    assert_eq!(strings(&"${{ paseo.inputs.n }}".repeat(13), None), Err(ChoiceError::TooMany));
    assert!(matches!(strings("${{ !values.cycle }}", None), Err(ChoiceError::Cycle { .. })));
}
