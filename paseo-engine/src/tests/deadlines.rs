//! The run's, the step's and the idle clock.

use super::harness::*;
use crate::testing::Act;
use crate::*;

const TWO: &str =
    "max_runtime: 1h\nsteps: [{id: a, prompt: x, max_runtime: 40m, idle_timeout: 5m}, {id: b, prompt: x}]";

fn took(run: &RunView) -> u64 {
    run.updated_at.since(run.created_at).as_secs() / 60
}

#[tokio::test(start_paused = true)]
async fn each_deadline_has_its_own_reason_and_time() {
    let cases = [
        (
            Act::finish().after(minutes(6)).silently(),
            (RunStatus::Failed, "step_idle_timeout"),
            "a:timed_out b:skipped",
            5,
        ),
        (Act::finish().after(minutes(41)), (RunStatus::Failed, "step_hard_timeout"), "a:timed_out b:skipped", 40),
        (Act::finish().after(minutes(39)), (RunStatus::TimedOut, "whole_run_timeout"), "a:succeeded b:timed_out", 60),
    ];
    for (act, end, steps, after) in cases {
        let host = Host::new(TWO).await;
        host.script.agent("a", [act.clone()]).agent("b", [act]);
        let run = host.go("").await;
        assert_eq!((ending(&run), statuses(&run).as_str(), took(&run)), (end, steps, after));
    }
}

#[tokio::test(start_paused = true)]
async fn activity_moves_the_idle_deadline_and_a_late_finish_is_refused() {
    let (host, mut agents) = stage(TWO).await;
    let run = host.begin("").await;
    let agent = agents.recv().await.unwrap();
    let tools = agent.execution.tools().await.unwrap();
    for _ in 0..3 {
        pass(minutes(4)).await;
        agent.execution.activity(Activity::Other);
    }
    assert_eq!(agent.execution.stopping().await, Stop::Aborted);
    assert!(matches!(refusal(tools.finish(None).await), Refusal::ExecutionOver(_)));
    agent.exit.send(Ending::Result(serde_json::Value::Null).into()).unwrap();
    let run = host.rest(run).await;
    assert_eq!((ending(&run), took(&run)), ((RunStatus::Failed, "step_idle_timeout"), 17));
}

#[tokio::test(start_paused = true)]
async fn a_parent_is_not_idle_while_its_children_work() {
    let main = "steps: [{id: both, kind: parallel, steps: [{id: sub, kind: call, workflow: slow}, {id: own, prompt: x, idle_timeout: 1m}]}]";
    let host = Host::with(plan(main, &[("slow", "steps: [{id: work, prompt: x}]")]), |builder| builder).await;
    host.script.agent("sub/work", [Act::finish().after(minutes(50))]).agent("own", [Act::finish().after(minutes(50))]);
    assert_eq!(host.go("").await.status, RunStatus::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_person_counts_only_against_the_wall_clock() {
    let host = Host::new("max_runtime: 10m\nlimits: {wall_clock: 7d}\nsteps: [{id: ask, kind: decision, title: Go?}, {id: work, prompt: x}]").await;
    host.script.agent("work", [Act::finish().after(minutes(9))]);
    let (answered, forgotten) = (host.go("").await.id, host.go("").await.id);
    pass(minutes(6 * 24 * 60)).await;
    assert_eq!(host.decide(answered, "ask", "mira", Outcome::Approve).await.status, RunStatus::Succeeded);
    let run = host.wait(forgotten).await.unwrap();
    assert_eq!((ending(&run), took(&run)), ((RunStatus::TimedOut, "wall_clock_timeout"), 7 * 24 * 60));
    assert_eq!(host.inbox(None, None, 10).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_will_not_stop_is_dropped() {
    let (host, mut agents) = stage(TWO).await;
    let run = host.begin("").await;
    let agent = agents.recv().await.unwrap();
    host.cancel(run).await.unwrap();
    let run = host.wait(run).await.unwrap();
    assert_eq!((run.status, statuses(&run).as_str()), (RunStatus::Cancelled, "a:cancelled b:cancelled"));
    assert!(agent.exit.is_closed());
}
