//! Parsing: trees, spans, stored forms and messages.

use std::fmt::Write as _;

use super::expr;
use crate::{BinaryOp, Context, Expr, Key, NodeKind, Part, Root, StepField, SyntaxError, Template};

#[test]
fn the_normal_form_shows_how_it_parsed() {
    for (source, normal) in [
        ("((1<2))==(3>=4)", "1 < 2 == 3 >= 4"),
        ("1<(2==3)", "1 < (2 == 3)"),
        ("(1||2)||(3||4)", "1 || 2 || (3 || 4)"),
        ("!(paseo.item[paseo.index])", "!paseo.item[paseo.index]"),
        ("(!paseo.item)[0]", "(!paseo.item)[0]"),
        ("steps['a'] . outputs[\"b\"]['a key'][1.0]", "steps.a.outputs.b['a key'][1]"),
        ("(paseo.context).a", "(paseo.context)['a']"),
        ("values.true.null", "values.true.null"),
        ("paseo.connections.37north-gh.token", "paseo.connections['37north-gh'].token"),
        ("$<< 2>1>>", "2 > 1"),
        ("$<< '>>' >>", "'>>'"),
        ("${{{'a':{'a':1,'a':-0.0}}}}", r#"{"a":{"a":0}}"#),
        ("join ( [ ] , '\\'' )", r#"join([], "'")"#),
    ] {
        assert_eq!(expr(source).node().to_string(), normal);
    }
}

#[test]
fn spans_count_bytes_from_the_start_of_the_template() {
    let source = "größe: $<< ('é' || paseo.inputs.a ) == steps.sort.outputs.files[ 0 ] >>!";
    let template = Template::parse(source).unwrap();
    let [Part::Text(_), Part::Expr(marker), Part::Text(_)] = template.parts() else { panic!("{template:?}") };
    assert_eq!(&source[marker.span().range()], &source[9..source.len() - 1]);
    assert_eq!(&source[marker.node().span.range()], marker.as_str());

    let NodeKind::Binary { op: BinaryOp::Eq, left, .. } = &marker.node().kind else { panic!("{marker}") };
    assert_eq!(&source[left.span.range()], "'é' || paseo.inputs.a");
    let paths: Vec<_> = template.paths().collect();
    let written: Vec<_> = paths.iter().map(|p| (&source[p.span.range()], &source[p.name_span.range()])).collect();
    assert_eq!(written, [("paseo.inputs.a", "a"), ("steps.sort.outputs.files[ 0 ]", "sort")]);
    assert_eq!(paths[1].root, Root::Step { id: "sort".into(), field: StepField::Outputs });
    let segments: Vec<_> = paths[1].segments.iter().map(|s| (s.key.clone(), &source[s.span.range()])).collect();
    assert_eq!(segments, [(Key::Name("files".into()), "files"), (Key::Index(0), "0")]);
}

#[test]
fn paths_include_computed_keys_and_arguments() {
    let parsed = expr("false && join(values.a[paseo.index], paseo.prompt)");
    let paths: Vec<_> = parsed.paths().map(ToString::to_string).collect();
    assert_eq!(paths, ["values.a", "paseo.index", "paseo.prompt"]);
}

#[test]
fn equality_ignores_spacing_and_markers_only() {
    assert_eq!(expr("paseo.inputs.a==1"), expr(" $<< (paseo.inputs['a']) == 1.0 >>\r\n"));
    assert_ne!(expr("paseo.inputs.a==1"), expr("paseo.inputs.a!=1"));
    assert_ne!(expr("paseo.item[0]"), expr("paseo.item['0']"));
    assert_eq!(Template::parse("a ${{1}}").unwrap(), Template::parse("a $<< 1 >>").unwrap());
}

#[test]
fn the_stored_form_is_the_source() {
    assert_eq!(serde_json::to_value(expr("${{ 1  == 1 }}")).unwrap(), "1  == 1");
    assert_eq!(serde_json::to_value(Template::parse("a $<<1>>").unwrap()).unwrap(), "a $<<1>>");
    assert_eq!(serde_json::to_value(Template::literal("${{ a }}")).unwrap(), "${{ '${{' }} a }}");
    assert!(serde_json::from_str::<Expr>(r#""1 ==""#).unwrap_err().to_string().contains("after `==`"));
}

#[test]
fn templates_tell_their_shape() {
    let shape = |source| {
        let template = Template::parse(source).unwrap();
        (template.as_literal().map(str::to_owned), template.as_expr().map(Expr::to_string))
    };
    assert_eq!(shape(""), (Some(String::new()), None));
    assert_eq!(shape("a $<< '$<<' >> b >>"), (Some("a $<< b >>".into()), None));
    assert_eq!(shape("${{ 'a' }}"), (None, Some("'a'".into())));
    assert_eq!(shape("${{ 1 }}\n"), (None, None));
    let tags = Template::parse("<$<<1>>> $$<< 2 >> {${{ 3 }}}").unwrap();
    assert_eq!(tags.render(&Context::default()).unwrap(), "<1> $2 {3}");
}

#[test]
fn an_angle_opener_that_names_no_data_is_text() {
    let context: Context = serde_json::from_value(serde_json::json!({"prompt": "hi"})).unwrap();
    let flood = "$<<\\\"".repeat(50_000);
    for prose in [
        "costs $<<5*3=15>>15",
        "cat $<<< 'x'",
        "$<<amount>>",
        "$<<order.total>>",
        "$<<",
        "$<< it's in the steps.",
        &flood,
    ] {
        let template = Template::parse(&format!("{prose} ${{{{ paseo.prompt }}}} $<< paseo.prompt >>")).unwrap();
        assert_eq!(template.render(&context).unwrap(), format!("{prose} hi hi"));
    }
    for slip in
        ["paseo.promt >>", "pasoe.prompt >>", "inputs.a >>", "prompt >>", "\n values.a", "lenght(steps['a'].text) >>"]
    {
        assert!(Template::parse(&format!("$<< {slip}")).is_err(), "{slip}");
    }
}

fn underlined(source: &str, error: &SyntaxError, out: &mut String) {
    let (before, width) = (source[..error.span.start].chars().count(), source[error.span.range()].chars().count());
    writeln!(out, "{source}\n{}{} {error}", " ".repeat(before), "^".repeat(width.max(1))).unwrap();
}

#[test]
fn messages_tell_the_fix() {
    let expressions = r#"secrets.token
github.event.issue
inputs.area
step.a.outputs.x
foo.bar
billing
True
prompt
steps.a.output.x
steps.a.area
steps.a
steps.a.previous.output.x
steps[paseo.item].status
paseo.input.area
paseo.weather
paseo.loop.iterations
paseo.execution
paseo.inputs.
paseo.inputs.größe
paseo.prompt.length
paseo.item.0
paseo.item[-1]
paseo.item[]
paseo.item.join(',')
paseo.index = 3
paseo.index === 3
paseo.index => 3
true & false
true | false
true and false
not paseo.item
1 in [1]
true ? 1 : 2
paseo.index + 1
paseo.item == two words
paseo.item == “a”
true &&
true && && false
!
(true
true)
'open
"C:\dir"
007
1.2.3
1e999
[1,]
[1 2]
[paseo.item]
{a: 1}
{1: 1}
{'a' 1}
startswith('a', 'b')
fromJSON('1')
length(1, 2)
${{ true }} && ${{ true }}
true && ${{ true }}"#;
    let templates = [
        "a ${{ }} b",
        "a ${{ 1 } b",
        "a $<< paseo.prompt }} b",
        "${{ 1 and ${{ 2 }}",
        "${{ 1 so it's",
        "$<< (values.a >>",
    ];
    let mut out = String::new();
    for source in expressions.lines().chain(["1\u{a0}== 1"]) {
        underlined(source, &Expr::parse(source).unwrap_err(), &mut out);
    }
    for source in templates {
        underlined(source, &Template::parse(source).unwrap_err(), &mut out);
    }
    insta::assert_snapshot!(out);
}
