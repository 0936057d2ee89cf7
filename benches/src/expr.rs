//! Nanoseconds to parse and evaluate a condition and to render a 1 KB template, beside minijinja on the same data.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::ensure;
use minijinja::value::Serde;
use paseo_expr::{Context, Expr, Template};
use serde_json::json;

const CONDITION: &str = "steps.classify.outputs.repo == 'project' && paseo.inputs.repo != null";
const JINJA_CONDITION: &str = "steps.classify.outputs.repo == 'project' and paseo.inputs.repo != none";

/// Nanoseconds per call, over about 20 ms.
fn sample<T>(operation: &mut impl FnMut() -> T) -> f64 {
    let (began, mut calls) = (Instant::now(), 0_u32);
    while began.elapsed() < Duration::from_millis(20) {
        for _ in 0..100 {
            black_box(operation());
        }
        calls += 100;
    }
    began.elapsed().as_secs_f64() * 1e9 / f64::from(calls)
}

/// The medians of 15 samples of each, taken in turns so that a change in the machine's load falls on both.
fn race<A, B>(mut ours: impl FnMut() -> A, mut theirs: impl FnMut() -> B) -> [f64; 2] {
    let samples: (Vec<_>, Vec<_>) = (0..15).map(|_| (sample(&mut ours), sample(&mut theirs))).unzip();
    [samples.0, samples.1].map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    })
}

pub(crate) fn measure() -> anyhow::Result<()> {
    let outputs = json!({"repo": "project", "n": 1});
    let inputs = json!({"repo": "project", "title": "Fix the flaky test"});
    let text = "Read the task, change the code, run the tests and report back. ".repeat(4);
    let jinja_source = format!(
        "{text}{{{{ steps.classify.outputs.repo }}}}{text}{{{{ paseo.inputs.title }}}}\
         {text}{{{{ steps.classify.outputs.n }}}}{text}"
    );
    let source = jinja_source.replace("{{", "${{");

    let context: Context =
        serde_json::from_value(json!({"steps": {"classify": {"output": outputs}}, "inputs": inputs}))?;
    let (condition, template) = (Expr::parse(CONDITION)?, Template::parse(&source)?);

    let data = json!({"steps": {"classify": {"outputs": outputs}}, "paseo": {"inputs": inputs}});
    let data = minijinja::Value::from(Serde(&data));
    let jinja = minijinja::Environment::new();
    let jinja_condition = jinja.compile_expression(JINJA_CONDITION)?;
    let jinja_template = jinja.template_from_str(&jinja_source)?;

    let expected = format!("{text}project{text}Fix the flaky test{text}1{text}");
    ensure!(*condition.eval(&context)? == true, "our condition does not hold");
    ensure!(jinja_condition.eval(&data)?.is_true(), "minijinja's condition does not hold");
    ensure!(template.render(&context)? == expected, "we rendered the wrong text");
    ensure!(jinja_template.render(&data)? == expected, "minijinja rendered the wrong text");

    let parse = race(|| Expr::parse(black_box(CONDITION)), || jinja.compile_expression(black_box(JINJA_CONDITION)));
    let template_parse =
        race(|| Template::parse(black_box(&source)), || jinja.template_from_str(black_box(&jinja_source)));
    let eval =
        race(|| black_box(&condition).eval(black_box(&context)), || black_box(&jinja_condition).eval(black_box(&data)));
    let render = race(
        || black_box(&template).render(black_box(&context)),
        || black_box(&jinja_template).render(black_box(&data)),
    );

    let mut result = json!({"rendered_bytes": expected.len()});
    for (name, [ours, theirs]) in
        [("parse", parse), ("template_parse", template_parse), ("eval", eval), ("render", render)]
    {
        result[format!("paseo_{name}_ns")] = ours.round().into();
        result[format!("minijinja_{name}_ns")] = theirs.round().into();
        result[format!("{name}_speedup")] = ((theirs / ours * 100.0).round() / 100.0).into();
    }
    crate::report(&result);
    Ok(())
}
