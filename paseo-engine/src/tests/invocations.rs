//! Inputs and prompts, against Hub's recorded answers and as properties.

use indexmap::IndexMap;
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::harness::*;
use crate::*;

#[derive(Deserialize)]
struct Case {
    name: String,
    inputs: IndexMap<String, Value>,
    message: String,
    mention: Option<String>,
    expect: Value,
}

fn router(inputs: &impl serde::Serialize) -> Router {
    let inputs = serde_json::to_string(inputs).unwrap();
    let workflow =
        format!("on: slack.mention\nfilters: {{from_users: [U1]}}\ninputs: {inputs}\nsteps: [{{id: a, prompt: x}}]");
    Router::new(&plan(&workflow, &[]))
}

#[test]
fn every_recorded_invocation_is_read_as_hub_reads_it() {
    let cases = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/conformance/invocations.jsonl"))
        .unwrap();
    assert_eq!(cases.lines().count(), 50);
    for case in cases.lines().map(|line| serde_json::from_str::<Case>(line).unwrap()) {
        let mut event = mention(&case.message);
        if let Some(mention) = case.mention.filter(|mention| case.message.split_whitespace().next() == Some(mention)) {
            let start = case.message.find(&mention).unwrap();
            event.address = Address::Mention(start..start + mention.len());
        }
        let answer = match router(&case.inputs).route(&event).matches.remove(0).invocation {
            Ok(invocation) => json!({ "prompt": invocation.prompt, "inputs": invocation.inputs }),
            Err(error) => json!({ "rejected": error.code(), "input": error.input }),
        };
        assert_eq!(answer, case.expect, "{}", case.name);
    }
}

#[test]
fn any_message_gives_declared_inputs_and_the_end_of_itself() {
    let router =
        router(&json!({ "n": {"type": "number"}, "s": {"type": "string"}, "c": {"type": "string", "choices": ["é"]} }));
    let config = ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    };
    proptest!(config, |(text in "([nsc]=|[ \n\u{a0}]|[0-9.é=-]|\\PC){0,16}", start in 0..20usize, length in 0..5usize, chat: bool)| {
        let mut event = mention(&text);
        if chat {
            event.address = Address::Mention(start..start + length);
        }
        if let Some(Ok(invocation)) = router.route(&event).matches.pop().map(|found| found.invocation) {
            prop_assert!(chat || text.ends_with(&invocation.prompt));
            prop_assert!(!invocation.prompt.starts_with(char::is_whitespace));
            prop_assert!(invocation.inputs.get("n").is_none_or(Value::is_number));
            prop_assert!(invocation.inputs.get("c").is_none_or(|choice| choice == "é"));
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_bad_input_gives_a_rejected_run_that_says_what_is_allowed() {
    let host =
        Host::new("inputs: {area: {type: string, choices: [billing, search]}}\nsteps: [{id: a, prompt: x}]").await;
    let run = host.go("area=payroll go").await;
    assert_eq!(ending(&run), (RunStatus::Rejected, "invalid_choice"));
    assert_eq!(run.message.unwrap(), "input `area` cannot be \"payroll\": it takes one of: billing, search");
    assert_eq!(host.launched(), "");
}

#[tokio::test(start_paused = true)]
async fn inputs_from_a_form_may_hold_spaces_and_are_checked_alike() {
    let host =
        Host::new("inputs: {title: {type: string}}\nsteps: [{id: a, prompt: '${{ paseo.inputs.title }}'}]").await;
    let start = |name: &str, value: Value| {
        let mut start = Start::new("main", "");
        start.inputs.insert(name.into(), value);
        host.run(start)
    };
    assert_eq!(start("title", json!("two words")).await.unwrap().steps[0].prompt.as_deref(), Some("two words"));
    assert_eq!(ending(&start("title", json!(3)).await.unwrap()), (RunStatus::Rejected, "invalid_type"));
    assert_eq!(ending(&start("titel", json!("x")).await.unwrap()), (RunStatus::Rejected, "unknown_input"));
}

#[test]
fn a_connection_or_marker_binds_only_the_events_that_have_one() {
    for filter in ["connection: work", "pattern: deploy", "contains: deploy"] {
        let router = Router::new(&plan(
            &format!(
                "on: [slack.mention, manual.run, schedule.tick]\ncron: 0 9 * * *
filters: {{from_users: [U1], {filter}}}\nsteps: [{{id: a, prompt: x}}]"
            ),
            &[],
        ));
        let starts = |name: &str, text: &str, sender: &str, connection: Option<&str>| {
            let mut event = Event::new(name, text);
            event.sender.values.push(sender.into());
            (event.trusted, event.connection) = (name == "schedule.tick", connection.map(Into::into));
            !router.route(&event).matches.is_empty()
        };
        assert!(starts("schedule.tick", "", "", None), "{filter}");
        assert!(starts("manual.run", "hello", "U1", None), "{filter}");
        assert!(!starts("manual.run", "hello", "U2", None), "{filter}");
        assert!(starts("slack.mention", "deploy it", "U1", Some("work")), "{filter}");
        assert!(!starts("slack.mention", "hello", "U1", Some("home")), "{filter}");
    }
}
