//! Order, branches, fan-out and calls.

use serde_json::json;

use super::harness::*;
use crate::testing::Act;
use crate::*;

fn broken() -> Act {
    Act::fail(Failure::new(FailureClass::AgentError, "it broke"))
}

fn started(run: &RunView, step: &str) -> u64 {
    run.step(step).unwrap().executions[0].started_at.since(run.created_at).as_secs() / 60
}

const DIAMOND: &str = "
steps:
  - {id: slow, prompt: x}
  - {id: quick, prompt: x, after: []}
  - {id: next, prompt: x}
  - {id: join, prompt: x, after: [slow, next]}";

#[tokio::test(start_paused = true)]
async fn a_step_starts_the_moment_that_it_is_ready() {
    let host = Host::new(DIAMOND).await;
    host.script.agent("slow", [Act::finish().after(minutes(30))]).agent("quick", [Act::finish().after(minutes(1))]);
    let run = host.go("").await;
    assert_eq!((started(&run, "next"), started(&run, "join")), (1, 30));
}

#[tokio::test(start_paused = true)]
async fn a_failure_skips_its_descendants_and_other_branches_finish() {
    let host = Host::new(DIAMOND).await;
    host.script.agent("slow", [Act::finish().after(minutes(30))]).agent("quick", [broken(), Act::finish()]);
    let run = host.go("").await;
    assert_eq!(statuses(&run), "slow:succeeded quick:failed next:skipped join:skipped");
    assert_eq!(run.steps[3].reason.as_deref(), Some("dependency_failed"));
    assert_eq!(
        (ending(&run), run.message.as_deref()),
        ((RunStatus::Failed, "agent_error"), Some("step `quick`: it broke"))
    );

    host.retry(run.id, None).await.unwrap();
    assert_eq!(host.rest(run.id).await.status, RunStatus::Succeeded);
    assert_eq!(host.launched(), "slow quick quick next join");
    assert!(matches!(refusal(host.retry(run.id, None).await), Refusal::NotRetryable(_)));
    host.retry(run.id, Some("next")).await.unwrap();
    host.rest(run.id).await;
    assert_eq!(host.launched(), "slow quick quick next join next join");
}

fn parallel(join: &str) -> String {
    let child = |id| format!("{{id: {id}, prompt: x, output: {{schema: {{type: string}}}}}}");
    format!(
        "steps:\n  - {{id: both, kind: parallel, join: {join}, steps: [{}, {}]}}\n  - {{id: sum, prompt: \"${{{{ steps.both.outputs }}}} ${{{{ steps.b.outputs ?? 'none' }}}}\"}}",
        child("a"),
        child("b")
    )
}

#[tokio::test(start_paused = true)]
async fn a_parallel_waits_for_all_or_for_the_first_success() {
    for (join, steps, prompt, at) in [
        ("all", "both:succeeded a:succeeded b:succeeded sum:succeeded", r#"{"a":"A","b":"B"} B"#, 20),
        ("any", "both:succeeded a:succeeded b:cancelled sum:succeeded", r#"{"a":"A"} none"#, 5),
    ] {
        let host = Host::new(&parallel(join)).await;
        host.script
            .agent("a", [Act::output(json!("A")).after(minutes(5))])
            .agent("b", [Act::output(json!("B")).after(minutes(20))]);
        let run = host.go("").await;
        assert_eq!(
            (statuses(&run).as_str(), run.steps[3].prompt.as_deref(), started(&run, "sum")),
            (steps, Some(prompt), at)
        );
    }
    for (join, status) in [("all", RunStatus::Failed), ("any", RunStatus::Succeeded)] {
        let host = Host::new(&parallel(join)).await;
        host.script.agent("a", [broken()]).agent("b", [Act::output(json!("B")).after(minutes(20))]);
        assert_eq!(host.go("").await.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn retrying_from_inside_a_parallel_keeps_its_other_children() {
    let host = Host::new(&parallel("all")).await;
    host.script.agent("a", [Act::output(json!("A"))]).agent("b", [Act::output(json!("B")), Act::output(json!("C"))]);
    let run = host.go("").await.id;
    host.retry(run, Some("b")).await.unwrap();
    assert_eq!(host.rest(run).await.steps[3].prompt.as_deref(), Some(r#"{"a":"A","b":"C"} C"#));
    assert_eq!(host.launched(), "a b sum b sum");
}

const EACH: &str = "
steps:
  - {id: list, prompt: x, output: {schema: {}}}
  - id: each
    for_each: steps.list.outputs
    max_items: 4
    max_parallel: 2
    prompt: '${{ paseo.index }}=${{ paseo.item }}'
    output: {schema: {type: number}}";

#[tokio::test(start_paused = true)]
async fn items_run_a_few_at_a_time_and_give_a_list_in_order() {
    let host = Host::new(EACH).await;
    host.script.agent("list", [Act::output(json!(["a", "b", "c"]))]);
    host.script.agent("each", [(1, 9), (2, 1), (3, 1)].map(|(n, takes)| Act::output(json!(n)).after(minutes(takes))));
    let run = host.go("").await;
    assert_eq!(
        (outputs(&run, "each"), host.script.record().prompts("each")),
        (json!([1, 2, 3]), vec!["0=a", "1=b", "2=c"])
    );
    assert_eq!(run.steps[1].executions[2].started_at.since(run.created_at).as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_list_may_be_empty_but_not_too_long_or_no_list() {
    for (list, end) in [
        (json!([]), (RunStatus::Succeeded, "")),
        (json!([1, 2, 3, 4, 5]), (RunStatus::Failed, "too_many_items")),
        (json!("abc"), (RunStatus::Failed, "expression_error")),
    ] {
        let host = Host::new(EACH).await;
        host.script.agent("list", [Act::output(list)]);
        assert_eq!((ending(&host.go("").await), host.launched().as_str()), (end, "list"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_item_stops_new_ones_and_a_retry_keeps_those_that_succeeded() {
    let host = Host::new(EACH).await;
    host.script.agent("list", [Act::output(json!(["a", "b", "c"]))]);
    host.script.agent("each", [Act::output(json!(1)).after(minutes(1)), broken(), Act::output(json!(2))]);
    let run = host.go("").await;
    assert_eq!(run.message.as_deref(), Some("step `each`: item 1: it broke"));
    host.retry(run.id, None).await.unwrap();
    assert_eq!(outputs(&host.rest(run.id).await, "each"), json!([1, 2, 2]));
    assert_eq!(host.script.record().prompts("each"), ["0=a", "1=b", "1=b", "2=c"]);
}

const REVIEW: (&str, &str) = (
    "review",
    "inputs: {file: {type: string, required: true}}
values: {verdict: steps.read.outputs}
steps: [{id: read, prompt: '${{ paseo.inputs.file }}', output: {schema: {}}}, {id: ok, kind: decision, title: Fine?}]",
);

#[tokio::test(start_paused = true)]
async fn each_call_has_its_own_inputs_and_decisions_and_gives_its_values() {
    let main = "steps: [{id: all, kind: call, workflow: review, for_each: \"['a.rs', 'b.rs']\", max_parallel: 2, with: {file: '${{ paseo.item }}'}}]";
    let host = Host::with(plan(main, &[REVIEW]), |builder| builder).await;
    host.script
        .agent("all[0]/read", [Act::output(json!("good"))])
        .agent("all[1]/read", [broken(), Act::output(json!("bad"))]);
    let run = host.go("").await.id;
    assert_eq!(host.decide(run, "all[0]/ok", "mira", Outcome::Approve).await.status, RunStatus::Failed);
    host.retry(run, None).await.unwrap();
    host.rest(run).await;
    let run = host.decide(run, "all[1]/ok", "mira", Outcome::Approve).await;
    assert_eq!(outputs(&run, "all"), json!([{ "verdict": "good" }, { "verdict": "bad" }]));
    assert_eq!(host.script.record().prompts("all[0]/read"), ["a.rs"]);
    assert_eq!(host.script.record().prompts("all[1]/read"), ["b.rs", "b.rs"]);
}

#[tokio::test(start_paused = true)]
async fn a_command_gets_agents_text_as_data_and_may_give_a_checked_value() {
    let host = Host::new(
        "
steps:
  - {id: say, prompt: x}
  - {id: count, kind: command, run: [wc, '${{ steps.say.text }}'], stdin: '${{ steps.say.text }}', output: {schema: {type: integer}}}",
    )
    .await;
    let prints = |stdout: &str| Ok(CommandOutput { stdout: stdout.into(), ..CommandOutput::default() });
    host.script
        .agent("say", [Act::finish().saying("it's; $(done)")])
        .command("count", [prints("3\n"), prints("three"), prints("3.5")]);
    assert_eq!(outputs(&host.go("").await, "count"), json!(3));
    let (_, command) = host.script.record().commands.remove(0);
    assert_eq!(
        (command.line, command.stdin.as_deref()),
        (CommandLine::Argv(vec!["wc".into(), "it's; $(done)".into()]), Some("it's; $(done)"))
    );
    for _ in 0..2 {
        assert_eq!(ending(&host.go("").await), (RunStatus::Failed, "no_result"));
    }
}
