//! Runs that must not overlap.

use super::harness::*;
use crate::testing::Act;
use crate::*;

/// Starts a run of ten minutes for each key, a minute apart, on alternating nodes. Gives how and when each ended.
async fn race(policy: &str, keys: &[&str]) -> Vec<(RunStatus, u64)> {
    let host = Host::new(&format!("max_runtime: 11m\nconcurrency: {{key: '${{{{ paseo.prompt }}}}', policy: {policy}}}\nsteps: [{{id: a, prompt: x}}]")).await;
    let nodes = [&host, &host.beside(|builder| builder).await];
    host.script.agent("a", [Act::finish().after(minutes(10))]);
    let (began, mut runs, mut ends) = (host.now(), Vec::new(), Vec::new());
    for (key, node) in keys.iter().zip(nodes.iter().cycle()) {
        runs.push(node.begin(key).await);
        pass(minutes(1)).await;
    }
    for run in runs {
        let run = host.wait(run).await.unwrap();
        ends.push((run.status, run.updated_at.since(began).as_secs() / 60));
    }
    assert_eq!(host.records("engine.locks").all::<serde_json::Value>().await.unwrap(), []);
    ends
}

#[tokio::test(start_paused = true)]
async fn runs_with_one_key_queue_are_skipped_or_replace_each_other() {
    use RunStatus::{Cancelled, Succeeded};
    let keys = ["x", "x", "y", "x"];
    assert_eq!(race("queue", &keys).await, [(Succeeded, 10), (Succeeded, 20), (Succeeded, 12), (Succeeded, 30)]);
    assert_eq!(race("skip", &keys).await, [(Succeeded, 10), (Cancelled, 1), (Succeeded, 12), (Cancelled, 3)]);
    assert_eq!(race("replace", &keys).await, [(Cancelled, 1), (Cancelled, 3), (Succeeded, 12), (Succeeded, 13)]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_survives_a_restart_and_a_cancel_in_its_middle() {
    let mut host = Host::new("concurrency: {key: one}\nsteps: [{id: ok, kind: decision, title: Go?}]").await;
    let runs = [host.go("").await.id, host.begin("").await, host.begin("").await];
    settle().await;
    assert_eq!(ending(&host.view(runs[2]).await.unwrap()), (RunStatus::Waiting, "queued"));
    host.restart(minutes(1)).await;
    host.cancel(runs[1]).await.unwrap();
    host.decide(runs[0], "ok", "mira", Outcome::Approve).await;
    assert_eq!(ending(&host.rest(runs[2]).await), (RunStatus::Waiting, "decision"));
}
