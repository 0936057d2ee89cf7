//! Input at and past each limit. The tests run unoptimized on a test thread's 2 MiB stack.

use std::borrow::Cow;
use std::cell::Cell;

use serde_json::{Value, json};

use super::{Declared, context, expr};
use crate::{
    ChoiceError, Context, EvalError, Expr, MAX_DEPTH, MAX_EXPRESSION_BYTES, MAX_NESTING, MAX_RENDERED_BYTES, Root,
    Scope, Template, Unavailable,
};

fn nested(open: &str, close: &str, levels: usize) -> String {
    format!("{}0{}", open.repeat(levels), close.repeat(levels))
}

#[test]
fn every_kind_of_depth_works_at_its_limit_and_is_refused_past_it() {
    for (open, close, limit) in [
        ("(", ")", MAX_NESTING),
        ("[", "]", MAX_NESTING),
        ("{'a':", "}", MAX_NESTING),
        ("length(toJSON(", "))", MAX_NESTING / 2),
        ("[0][", "]", MAX_NESTING),
        ("0 ?? 0 || 0 && 0 == 0 < !(", ")", MAX_NESTING),
        ("!", "", MAX_DEPTH - 1),
        ("0||", "", MAX_DEPTH - 1),
        ("0==", "", MAX_DEPTH - 1),
    ] {
        let deepest = expr(&nested(open, close, limit));
        let value = deepest.eval(&Context::default()).unwrap().into_owned();
        assert!(deepest.choices(&Declared::default()).unwrap().contains(&value), "{open}");
        assert_eq!(expr(&deepest.node().clone().to_string()), deepest);
        for levels in [limit + 1, 2_000, 1_000_000] {
            let error = Expr::parse(&nested(open, close, levels)).unwrap_err();
            assert!(error.message.contains("than the limit"), "{open}: {error}");
        }
    }
    assert!(Expr::parse(&format!("[]{}", "[0]".repeat(2_000))).unwrap_err().message.contains("than the limit"));
}

#[test]
fn length_is_limited_per_expression() {
    let string = |bytes: usize| format!("'{}'", "a".repeat(bytes - 2));
    let marker = format!("${{{{{}}}}}", string(MAX_EXPRESSION_BYTES));
    assert_eq!(Template::parse(&marker.repeat(2)).unwrap().parts().len(), 2);
    assert!(Expr::parse(&string(MAX_EXPRESSION_BYTES + 1)).unwrap_err().message.contains("64 KiB"));
    assert!(Expr::parse(&"é".repeat(MAX_EXPRESSION_BYTES)).unwrap_err().message.contains("64 KiB"));
}

/// `v0` is `first`, and each further value is `step` with `X` for the one before.
fn chain(first: &str, step: &str, length: usize) -> Value {
    let source = |n: usize| n.checked_sub(1).map_or(first.into(), |n| step.replace('X', &format!("values.v{n}")));
    (0..=length).map(|n| (format!("v{n}"), source(n))).collect()
}

/// A scope that checks nothing in advance, and counts the definitions that are looked up.
struct Counting(Declared, Cell<usize>);

impl Scope for Counting {
    fn get(&self, _: &Root) -> Result<Cow<'_, Value>, Unavailable> {
        Err(Unavailable::Skipped)
    }

    fn value(&self, name: &str) -> Option<&Expr> {
        self.1.set(self.1.get() + 1);
        self.0.values.get(name)
    }
}

#[test]
fn a_long_chain_of_values_works_out_each_once() {
    let last = expr("values.v3000");
    for (first, step, expected) in [("'a'", "X && X", Some(json!("a"))), ("steps.a.text", "X ?? X", None)] {
        let scope = Counting(Declared::new(json!({}), &chain(first, step, 3000)), Cell::new(0));
        assert_eq!(last.eval(&scope).ok().map(Cow::into_owned), expected);
        assert!(scope.1.get() <= 2 * 3001, "{} lookups", scope.1.get());
        let choices = Template::parse("${{ values.v3000 }}").unwrap().choices(&scope.0, Some(&last));
        assert_eq!(choices.ok(), expected.map(|_| vec!["a".to_owned()]));
    }
    let values = chain("null", "X ?? X", 3000);
    let guarded = Template::parse("${{ values.v3000 }}").unwrap();
    assert!(guarded.choices(&Declared::new(json!({}), &values), Some(&expr("values.v0"))).unwrap().is_empty());
    assert!(!last.test(&context(json!({"values": values}))).unwrap());
}

#[test]
fn a_cycle_in_any_scope_is_an_error() {
    let scope = Counting(Declared::new(json!({}), &chain("values.v2", "X", 2)), Cell::new(0));
    let names = ["v0", "v2", "v1", "v0"].map(String::from).to_vec();
    assert_eq!(expr("values.v1 ?? 1").test(&scope), Err(EvalError::Cycle { names }));
}

#[test]
fn text_cannot_grow_without_bound() {
    let values = chain("'a'", "join([1, 2, 3], X)", 100);
    assert_eq!(expr("values.v100").test(&context(json!({"values": values}))), Err(EvalError::TooLarge));
    let values = chain("'a'", "join([1, 2, 3, 4, 5, 6, 7, 8, 9], X)", 100);
    assert_eq!(expr("values.v100").choices(&Declared::new(json!({}), &values)), Err(ChoiceError::TooMany));

    let scope = context(json!({"prompt": "a".repeat(MAX_RENDERED_BYTES / 2)}));
    let twice = "${{ paseo.prompt }}".repeat(2);
    assert_eq!(Template::parse(&twice).unwrap().render(&scope).unwrap().len(), MAX_RENDERED_BYTES);
    assert_eq!(Template::parse(&(twice + "!")).unwrap().render(&scope), Err(EvalError::TooLarge));
}
