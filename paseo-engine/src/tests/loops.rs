//! Gates and rewinds.

use super::harness::*;
use crate::testing::Act;
use crate::*;

const FIX: &str = "
steps:
  - id: fix
    prompt:
      - text: \"${{ paseo.loop.iteration }}/${{ paseo.loop.max }} [${{ paseo.loop.feedback }}] ${{ steps.test.previous.outputs.exit_code ?? '-' }}\"
  - {id: test, kind: command, run: [check], allow_failure: true}
  - {id: green, kind: gate, gate: 'steps.test.outputs.exit_code == 0', feedback: '${{ steps.test.outputs.stdout }}', loop_to: fix, sleep: 5m}";

fn exits(exit_code: i32, stdout: &str) -> Result<CommandOutput, Failure> {
    Ok(CommandOutput { exit_code, stdout: stdout.into(), ..CommandOutput::default() })
}

#[tokio::test(start_paused = true)]
async fn a_gate_rewinds_with_feedback_and_judges_the_last_pass() {
    let host = Host::new(FIX).await;
    host.script.command("test", [exits(1, "red"), exits(2, "still red"), exits(0, "")]);
    let run = host.go("").await;
    assert_eq!((run.status, run.steps[0].pass, run.steps[0].executions.len()), (RunStatus::Succeeded, 3, 3));
    assert_eq!(host.script.record().prompts("fix"), ["1/3 [] -", "2/3 [red] 1", "3/3 [still red] 2"]);
    assert_eq!(run.updated_at.since(run.created_at).as_secs(), 600);
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_never_passes_is_exhausted_unless_a_person_allows_more() {
    let host = Host::new(FIX).await;
    host.script.command("test", [exits(1, "red")]);
    assert_eq!(
        (ending(&host.go("").await), host.launched().as_str()),
        ((RunStatus::Failed, "gate_exhausted"), "fix fix fix")
    );

    let host = Host::new(&format!("on_failure: {{gate_exhausted: escalate}}{FIX}")).await;
    host.script.command("test", [exits(1, "red")]);
    let run = host.go("").await.id;
    assert_eq!(host.decide(run, "green", "mira", Outcome::Approve).await.status, RunStatus::Waiting);
    assert_eq!(
        ending(&host.decide(run, "green", "mira", Outcome::Reject).await),
        (RunStatus::Failed, "gate_exhausted")
    );
    assert_eq!(host.launched(), "fix fix fix fix");
}

#[tokio::test(start_paused = true)]
async fn a_missing_check_command_fails_at_once_and_uses_no_pass() {
    let host = Host::new(FIX).await;
    host.script.command("test", [Err(Failure::could_not_run("no such program"))]);
    assert_eq!((ending(&host.go("").await), host.launched().as_str()), ((RunStatus::Failed, "could_not_run"), "fix"));
}

#[tokio::test(start_paused = true)]
async fn a_rewind_stops_running_descendants_before_anything_starts_again() {
    let (host, mut agents) = stage(
        "
steps:
  - {id: draft, prompt: x}
  - {id: side, prompt: x}
  - {id: ask, kind: decision, title: Side?, after: [draft]}
  - {id: judge, kind: decision, title: Good?, after: [draft], loop_to: draft}",
    )
    .await;
    let run = host.begin("").await;
    agents.recv().await.unwrap().exit.send(Ending::Result(serde_json::Value::Null).into()).unwrap();
    let side = agents.recv().await.unwrap();
    let late = side.execution.tools().await.unwrap();
    settle().await;
    host.vote(run, Ballot::new("judge", "mira", Outcome::RequestChanges)).await.unwrap();
    assert_eq!(side.execution.stopping().await, Stop::Aborted);
    assert!(matches!(refusal(late.finish(None).await), Refusal::ExecutionOver(_)));
    assert_eq!(host.inbox(None, None, 10).await.unwrap(), []);
    assert!(agents.is_empty());
    drop(side);
    let again = agents.recv().await.unwrap();
    assert_eq!((again.execution.identity().step.as_str(), again.execution.identity().pass), ("draft", 2));
}

#[tokio::test(start_paused = true)]
async fn a_prompt_file_is_read_again_at_each_launch_and_stays_text() {
    let host = Host::new(
        "steps: [{id: work, prompt: [{text: 'Do:'}, {file: task.md}]}, {id: again, kind: gate, gate: 'paseo.loop.iteration == 2', loop_to: work}]",
    )
    .await;
    host.script.file("task.md", "first").agent("work", [Act::finish().after(minutes(1))]);
    let run = host.begin("").await;
    settle().await;
    host.script.file("task.md", "${{ second }}");
    host.rest(run).await;
    assert_eq!(host.script.record().prompts("work"), ["Do:\nfirst", "Do:\n${{ second }}"]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_from_the_start_of_a_loop_forgets_the_passes_that_people_added() {
    let host = Host::new(&format!("on_failure: {{gate_exhausted: escalate}}{FIX}")).await;
    host.script.command("test", [exits(1, "red")]);
    let run = host.go("").await.id;
    host.decide(run, "green", "mira", Outcome::Approve).await;
    host.decide(run, "green", "mira", Outcome::Reject).await;
    host.retry(run, Some("fix")).await.unwrap();
    host.rest(run).await;
    assert_eq!(host.script.record().prompts("fix").len(), 4 + 3);
}
