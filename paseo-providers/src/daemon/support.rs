//! What the tests of both runners share.

use std::time::Duration;

use paseo_config::Plan;
use paseo_engine::{Engine, RunId, RunView, Start, StepStatus};

/// Long enough for a machine under heavy load. Only a failing test waits it out.
const PATIENCE: Duration = Duration::from_secs(60);

/// A plan whose workflow `w` has these steps, and `extra` keys. Its environments are all on the daemon `box`.
pub(crate) fn plan(steps: &str, extra: &str) -> Plan {
    let hub = "
environments:
  box: {kind: daemon, daemon: box, cwd: /repo}
  own: {kind: daemon, daemon: box, cwd: /repo, worktree: {mode: branch-off, newBranch: 'hub/${{ paseo.execution.id }}', base: main}}
  shared: {kind: daemon, daemon: box, cwd: /repo, worktree: {mode: checkout-pr, prNumber: 7, scope: run}}
";
    let workflow =
        format!("name: w\ndefaults: {{environment: box, agent: {{provider: claude}}}}\nsteps: {steps}\n{extra}");
    Plan::from_files([(".paseo/hub.yml", hub), (".paseo/workflows/w.yml", &workflow)]).unwrap()
}

pub(crate) async fn start(engine: &Engine) -> RunId {
    engine.start(Start::new("w", "")).await.unwrap()
}

pub(crate) async fn ended(engine: &Engine, run: RunId) -> RunView {
    let Ok(view) = tokio::time::timeout(PATIENCE, engine.wait(run)).await else {
        panic!("the run did not end: {:#?}", engine.view(run).await)
    };
    view.unwrap()
}

/// Waits until a step of the run waits for a reason that contains `why`.
pub(crate) async fn waits_for(engine: &Engine, run: RunId, why: &str) {
    eventually(why, async || {
        let steps = engine.view(run).await.unwrap().steps;
        steps.iter().any(|step| {
            step.status == StepStatus::Waiting && step.message.as_ref().is_some_and(|said| said.contains(why))
        })
    })
    .await;
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, polling).await.is_ok(), "gave up waiting for: {what}");
}

/// Moves tokio's time on, and with it a [`VirtualClock`](paseo_engine::testing::VirtualClock). Time cannot stay paused
/// in these tests, since it would run ahead of their sockets.
pub(crate) async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// The reason and message of a run's first step.
pub(crate) fn why(view: &RunView) -> (&str, &str) {
    let step = &view.steps[0];
    (step.reason.as_deref().unwrap_or_default(), step.message.as_deref().unwrap_or_default())
}
