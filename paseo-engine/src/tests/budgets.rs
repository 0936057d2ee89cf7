//! One ledger for a run.

use super::harness::*;
use crate::testing::Act;
use crate::*;

fn failing_at(dollars: f64) -> Act {
    Act::fail(Failure::new(FailureClass::AgentError, "it broke")).costing(dollars)
}

#[tokio::test(start_paused = true)]
async fn no_retry_restart_or_resume_escapes_a_budget() {
    let mut host = Host::new("limits: {max_attempts: 9}\non_failure: {agent_error: retry, budget_exceeded: suspend}\nsteps: [{id: a, prompt: x, budget_usd: 1}]").await;
    host.script.agent("a", [failing_at(0.4)]);
    let run = host.go("").await;
    assert_eq!((ending(&run), run.cost_usd), ((RunStatus::Suspended, "budget_exceeded"), Some(1.2)));
    host.restart(minutes(1)).await;
    host.resume(run.id).await.unwrap();
    assert_eq!(host.rest(run.id).await.status, RunStatus::Suspended);
    host.cancel(run.id).await.unwrap();
    host.wait(run.id).await.unwrap();
    host.retry(run.id, Some("a")).await.unwrap();
    assert_eq!(host.rest(run.id).await.status, RunStatus::Suspended);
    let offered: Vec<_> = host.script.record().launches.iter().map(|(_, launch)| launch.budget_usd).collect();
    assert_eq!(offered, [Some(1.0), Some(0.6), Some(0.2)]);
}

#[tokio::test(start_paused = true)]
async fn loops_and_calls_share_the_ledger() {
    let main = "limits: {budget_usd: 1, max_loop: 9}\nsteps: [{id: sub, kind: call, workflow: inner}, {id: again, kind: gate, gate: 'false', loop_to: sub}]";
    let host = Host::with(plan(main, &[("inner", "steps: [{id: work, prompt: x}]")]), |builder| builder).await;
    host.script.agent("sub/work", [Act::finish().costing(0.5)]);
    let run = host.go("").await;
    assert_eq!((ending(&run), run.cost_usd), ((RunStatus::Failed, "budget_exceeded"), Some(1.0)));
    let executions = &run.step("sub/work").unwrap().executions;
    assert_eq!(executions.len(), 2);
    assert_ne!(executions[0].id, executions[1].id);
}

#[tokio::test(start_paused = true)]
async fn every_agent_on_a_budget_is_stopped_as_soon_as_it_is_overspent() {
    let priced = "agent: {provider: codex, price: {input: 1, output: 10}}";
    let (host, mut agents) = stage(&format!(
        "limits: {{budget_usd: 2}}\nsteps: [{{id: a, prompt: x, {priced}}}, {{id: b, prompt: x, after: [], {priced}}}]"
    ))
    .await;
    let run = host.begin("").await;
    let (a, b) = (agents.recv().await.unwrap(), agents.recv().await.unwrap());
    a.execution.usage(Usage { input_tokens: 1_000_000, output_tokens: 0, cost_usd: None });
    b.execution.usage(Usage { input_tokens: 0, output_tokens: 100_001, cost_usd: None });
    assert_eq!((a.execution.stopping().await, b.execution.stopping().await), (Stop::Aborted, Stop::Aborted));
    drop((a, b));
    assert_eq!(ending(&host.rest(run).await), (RunStatus::Failed, "budget_exceeded"));
}

#[tokio::test(start_paused = true)]
async fn unknown_cost_is_not_zero() {
    let (host, agents) = stage("steps: [{id: free, prompt: x}, {id: a, prompt: x, budget_usd: 1}]").await;
    let run = host.go("").await;
    assert_eq!((ending(&run), agents.is_empty()), ((RunStatus::Rejected, "unknown_cost"), true));
    assert!(run.message.unwrap().contains("`price`"));
}

#[tokio::test(start_paused = true)]
async fn a_person_may_allow_the_budget_once_more() {
    let host = Host::new("roles: {owners: [sam]}\nsteps: [{id: a, prompt: x, budget_usd: 1, on_failure: {budget_exceeded: {escalate: owners}}}]").await;
    host.script.agent("a", [Act::finish().costing(1.5), Act::finish().costing(0.9)]);
    let run = host.go("").await.id;
    assert!(matches!(
        refusal(host.vote(run, Ballot::new("a", "mira", Outcome::Approve)).await),
        Refusal::NotAVoter { .. }
    ));
    let run = host.decide(run, "a", "sam", Outcome::Approve).await;
    assert_eq!((run.status, run.cost_usd), (RunStatus::Succeeded, Some(2.4)));
    assert_eq!(host.script.record().launches[1].1.budget_usd, Some(1.0));
}
