//! Properties over generated input, from a fixed seed.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};
use serde_json::{Value, json};

use super::{Declared, context, expr};
use crate::{BinaryOp, Context, Expr, Node, Template, equal};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or a different run.
fn check<S: Strategy>(strategy: S, property: impl Fn(S::Value) -> TestCaseResult) {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    config.cases *= 8;
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(7);
    }
    if let Err(failure) = TestRunner::new(config).run(&strategy, property) {
        panic!("{failure}");
    }
}

fn words(text: &'static str) -> impl Strategy<Value = String> + Clone {
    select(text.split(' ').collect::<Vec<_>>()).prop_map(String::from)
}

/// Valid source text with these leaves.
fn source(leaf: impl Strategy<Value = String> + 'static) -> BoxedStrategy<String> {
    let grown = leaf.prop_recursive(4, 12, 2, |inner| {
        let symbol = select(BinaryOp::ALL.map(BinaryOp::symbol).to_vec());
        let forms = words(
            "!A !(A) (A)[0] (A).k (A)[(B)??0] (A)??(B) (A)&&(B) (A)||(B) contains(A,B) startsWith(A,B) endsWith(A,B) \
             length(A) join(A) join(A,B) toJSON(A)",
        );
        prop_oneof![
            1 => (inner.clone(), symbol, inner.clone()).prop_map(|(a, op, b)| format!("{a} {op} {b}")),
            2 => (forms, inner.clone(), inner).prop_map(|(form, a, b)| {
                form.chars().map(|c| if c == 'A' { a.clone() } else if c == 'B' { b.clone() } else { c.into() }).collect()
            }),
        ]
    });
    grown.boxed()
}

fn check_spans(source: &str, node: &Node) {
    assert_eq!(expr(&source[node.span.range()]).node(), node);
    // The key after a dot is a name in the source, and a string in the tree.
    node.children().filter(|child| !source[..child.span.start].ends_with('.')).for_each(|c| check_spans(source, c));
}

#[test]
fn printing_then_parsing_gives_it_back() {
    let string = || any::<String>().prop_map(|text| Value::from(text).to_string());
    let leaf = prop_oneof![
        words(
            "null true 1e21 -0 18446744073709551616 9223372036854775808.0 [1.0,{'}}':'>>'}] '\\\\\\'\\n' paseo.prompt \
             paseo.run.id paseo.execution.id paseo.loop.max paseo.index steps.a-b.previous.text steps.null.status \
             paseo.connections.1a.token values.x[3]"
        ),
        string(),
        string().prop_map(|key| format!("steps[{key}].outputs[{key}]")),
        any::<f64>().prop_filter("finite", |n| n.is_finite()).prop_map(|n| format!("{n:e}")),
        any::<i64>().prop_map(|n| n.to_string()),
    ];
    check(source(leaf), |source| {
        let parsed = expr(&source);
        let normal = parsed.node().to_string();
        let stored = serde_json::to_string(&parsed).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Expr>(&stored).unwrap(), &parsed);
        for text in [parsed.to_string(), format!("${{{{{normal}}}}}"), format!("$<<{normal}>>"), normal] {
            prop_assert_eq!(&expr(&text), &parsed);
        }
        check_spans(&source, parsed.node());
        Ok(())
    });
}

fn soup() -> impl Strategy<Value = String> {
    let token = prop_oneof![
        8 => words(
            "${{ }} $<< >> $ { } < > ( ) [ ] ' \" \\ , : . ! = == ?? && || - 0 1e 'a' true paseo steps values .a \
             .inputs .outputs .previous paseo.item length( join( é \u{a0} \n"
        ),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(token, 0..10).prop_map(|tokens| tokens.concat())
}

#[test]
fn no_input_panics() {
    let damaged = (source(words("1 'é' paseo.item steps.a.outputs.b {'k':[1]}")), any::<usize>(), 0..3_usize, soup());
    let damaged = damaged.prop_map(|(source, at, cut, noise)| {
        let start = source.floor_char_boundary(at % source.len());
        let noise: String = noise.chars().take(cut * 2).collect();
        format!("{}{noise}{}", &source[..start], &source[source.ceil_char_boundary(start + cut)..])
    });
    let scope = context(json!({"item": [1, "a"]}));
    check(prop_oneof![soup(), damaged], |text| {
        for source in [format!("é${{{{{text}}}}}"), format!("$<<{text}>>"), text] {
            let as_expr = Expr::parse(&source).map(|parsed| {
                drop((parsed.eval(&scope), parsed.choices(&Declared::default())));
                assert_eq!(expr(&parsed.node().to_string()), parsed);
            });
            let as_template = Template::parse(&source).map(|parsed| drop(parsed.render(&scope)));
            for error in [as_expr.err(), as_template.err()].into_iter().flatten() {
                prop_assert!(source.get(error.span.range()).is_some(), "{:?} in {:?}", error, source);
            }
        }
        Ok(())
    });
}

#[test]
fn literal_text_survives_being_stored() {
    check(soup(), |text| {
        let literal = Template::literal(&text);
        let stored: Template = serde_json::from_value(serde_json::to_value(&literal).unwrap()).unwrap();
        prop_assert_eq!(&stored, &literal);
        prop_assert_eq!(stored.render(&Context::default()).unwrap(), text);
        Ok(())
    });
}

#[test]
fn an_evaluated_value_is_in_the_analysed_set() {
    let pool = json!([null, false, true, 0, 1, 1.0, 2.5, "", "k", "kk", [], ["k", 1], {"k": "v"}, {"k": [0]}]);
    let value = select(pool.as_array().unwrap().clone());
    // The first of each list is the one that the run sees.
    let declared = || prop::collection::vec(value.clone(), 1..4);
    let data = "null false 0 1 '' 'k' ['k',0] {'k':null,'kk':[1]} paseo.inputs.a paseo.inputs.open steps.s.outputs.k";
    let reader = || source(prop_oneof![3 => words(data), 1 => words("values.v values.v.k paseo.item paseo.index")]);
    let world = (declared(), declared(), value.clone(), 0..3, 0..2_usize);
    let (evaluated, all) = (Cell::new(0), Cell::new(0));

    check((reader(), reader(), source(words(data)), world), |(first, second, v, (a, k, open, state, index))| {
        let step = match state {
            0 => json!({"output": {"k": k[0]}}),
            1 => json!({"output": {}}),
            _ => json!({"status": "skipped"}),
        };
        let (values, items) = (json!({"v": v}), json!(["k", [0]]));
        let scope = context(json!({
            "inputs": {"a": a[0], "open": open}, "steps": {"s": step}, "values": values,
            "item": items[index], "index": index,
        }));
        let domain = Declared::new(json!({"paseo.inputs.a": a, "steps.s.outputs.k": k}), &values);
        let domain = Declared { items: Some(expr(&items.to_string())), ..domain };

        let parsed = expr(&first);
        all.set(all.get() + 1);
        if let (Ok(value), Ok(set)) = (parsed.eval(&scope), parsed.choices(&domain)) {
            prop_assert!(set.iter().any(|choice| equal(choice, &value)), "{} is not in {:?}", value, set);
            evaluated.set(evaluated.get() + 1);
        }
        let template = Template::parse(&format!("${{{{ {first} }}}}-$<< {second} >>")).unwrap();
        if let (Ok(text), Ok(set)) = (template.render(&scope), template.choices(&domain, None)) {
            prop_assert!(set.contains(&text), "{} is not in {:?}", text, set);
        }
        Ok(())
    });
    assert!(evaluated.get() * 5 > all.get(), "only {evaluated:?} of {all:?} cases had a value and a finite set");
}
