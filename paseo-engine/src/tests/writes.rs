//! A write happens once, and only as approved.

use serde_json::json;

use super::harness::*;
use crate::*;

const SHIP: &str = "
run_as: release-bot
inputs: {ask: {type: boolean, default: true}, branch: {type: string, default: fix}}
steps:
  - {id: work, prompt: x, environment: shared}
  - {id: ok, kind: decision, title: Ship?, if: paseo.inputs.ask}
  - {id: push, kind: write, action: git.push, requires_decision: ok, effect_key: issue-8, with: {branch: '${{ paseo.inputs.branch }}'}}";

async fn approved(host: &Host, message: &str) -> RunView {
    host.decide(host.go(message).await.id, "ok", "mira", Outcome::Approve).await
}

#[tokio::test(start_paused = true)]
async fn a_write_happens_once_for_its_key_across_runs() {
    let host = Host::new(SHIP).await;
    host.script.checkout("approved");
    let (first, second) = tokio::join!(approved(&host, ""), approved(&host, ""));
    assert_eq!(
        (outputs(&first, "push"), outputs(&second, "push")),
        (json!({ "branch": "fix" }), json!({ "branch": "fix" }))
    );
    let other = approved(&host, "branch=other").await;
    assert!(other.message.unwrap().contains("already used for other content"));
    let [write] = &host.script.record().writes[..] else { panic!("not one write") };
    assert_eq!(
        (write.run_as.as_deref(), write.snapshot.as_ref().unwrap().commit.as_str()),
        (Some("release-bot"), "approved")
    );
}

#[tokio::test(start_paused = true)]
async fn a_skipped_decision_is_not_an_approval() {
    let host = Host::new(SHIP).await;
    let run = host.go("ask=false").await;
    assert_eq!(ending(&run), (RunStatus::Failed, "not_approved"));
    host.retry(run.id, Some("push")).await.unwrap();
    assert_eq!(
        (ending(&host.rest(run.id).await), host.script.record().writes.len()),
        ((RunStatus::Failed, "not_approved"), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn without_credentials_it_suspends_and_a_checkout_changed_meanwhile_is_asked_about_again() {
    let mut host = Host::new(SHIP).await;
    host.script.checkout("approved").fail_next(AdapterError::Credentials("no token".into()));
    let run = approved(&host, "").await;
    assert_eq!(ending(&run), (RunStatus::Suspended, "missing_credentials"));
    host.script.checkout("tampered");
    host.restart(minutes(600)).await;
    host.resume(run.id).await.unwrap();
    assert_eq!(
        (statuses(&host.rest(run.id).await).as_str(), host.script.record().writes.len()),
        ("work:succeeded ok:waiting push:pending", 0)
    );
    assert!(host.rest(run.id).await.open_requests().all(|request| request.body.contains("for older files")));
    assert_eq!(host.decide(run.id, "ok", "mira", Outcome::Approve).await.status, RunStatus::Succeeded);
    assert_eq!(
        (host.script.record().writes[0].snapshot.clone().unwrap().commit.as_str(), host.launched().as_str()),
        ("tampered", "work")
    );
}

#[tokio::test(start_paused = true)]
async fn a_transient_failure_is_retried_with_the_same_key() {
    let host =
        Host::new(&format!("limits: {{max_attempts: 2}}\non_failure: {{connector_unavailable: retry_backoff}}{SHIP}"))
            .await;
    host.script.fail_next(AdapterError::Transient("502".into()));
    let run = approved(&host, "").await;
    assert_eq!((run.status, run.steps[2].attempt, host.script.record().writes.len()), (RunStatus::Succeeded, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_could_never_write_is_refused_before_it_costs_anything() {
    for (from, to, reason) in [
        ("release-bot", "retired-bot", "unknown_account"),
        ("release-bot", "mira", "unknown_account"),
        ("git.push", "git.shove", "unknown_action"),
    ] {
        let host = Host::new(&SHIP.replace(from, to)).await;
        assert_eq!((ending(&host.go("").await), host.launched().as_str()), ((RunStatus::Rejected, reason), ""));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_rewound_before_it_begins_is_not_made() {
    let again = "{id: again, kind: gate, gate: 'paseo.loop.iteration == 2', after: [ok], loop_to: work}";
    let host = Host::new(&format!("{SHIP}\n  - {again}")).await;
    host.script.checkout("first");
    let run = approved(&host, "").await;
    assert_eq!((run.status, host.script.record().writes.len()), (RunStatus::Waiting, 0));
    host.decide(run.id, "ok", "mira", Outcome::Approve).await;
    assert_eq!(host.script.record().writes[0].snapshot.as_ref().unwrap().commit, "first");
}

#[tokio::test(start_paused = true)]
async fn an_approval_after_rework_is_of_the_new_results_on_every_node() {
    let steps = "
steps:
  - {id: first, prompt: x}
  - id: both
    kind: parallel
    steps: [{id: left, prompt: x, environment: tree}, {id: right, prompt: x}]
  - {id: last, prompt: x}
  - {id: ok, kind: decision, title: Ship?, loop_to: first}
  - {id: push, kind: write, action: git.push, requires_decision: ok, with: {branch: fix}}";
    let mut host = Host::new(steps).await;
    host.script.checkout("files").agent("left", ["v1", "v2", "v3"].map(|text| testing::Act::finish().saying(text)));
    let run = host.go("").await.id;
    // While it is watched, the run stays in memory with what it has worked out about the first pass.
    tokio::spawn({
        let engine = host.engine.clone();
        async move { engine.next(run, u64::MAX).await }
    });
    host.decide(run, "ok", "mira", Outcome::RequestChanges).await;
    host.cancel(run).await.unwrap();
    host.wait(run).await.unwrap();
    host.retry(run, Some("left")).await.unwrap();
    host.rest(run).await;
    host.restart(minutes(1)).await;
    let run = host.decide(run, "ok", "mira", Outcome::Approve).await;
    assert_eq!((run.status, run.step("ok").unwrap().requests.len()), (RunStatus::Succeeded, 3));
}
