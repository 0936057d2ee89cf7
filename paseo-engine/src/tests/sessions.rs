//! What steps and runs share: sessions and worktrees.

use super::harness::*;
use crate::testing::Act;
use crate::*;

fn resumed(host: &Host) -> Vec<Option<Resume>> {
    host.script.record().launches.into_iter().map(|(_, launch)| launch.resume).collect()
}

fn session(step: &str) -> Option<Resume> {
    Some(Resume::Session(format!("session of {step}")))
}

#[tokio::test(start_paused = true)]
async fn a_step_continues_another_only_on_the_same_provider_and_says_when_it_cannot() {
    let host = Host::new(
        "inputs: {skip: {type: boolean, default: false}}
steps: [{id: a, prompt: x, if: '!paseo.inputs.skip'}, {id: b, prompt: x, session: a, fallback: spare}]",
    )
    .await;
    host.script.agent("b", [Act::fail(Failure::new(FailureClass::Auth, "bad key")), Act::finish()]);
    host.go("").await;
    let skipped = host.go("skip=true").await;
    assert_eq!(resumed(&host), [None, session("a"), None, None]);
    assert!(skipped.steps[1].executions[0].notes[0].contains("starts a new one"));
}

#[tokio::test(start_paused = true)]
async fn runs_of_one_conversation_take_turns_with_its_session_and_worktree() {
    let host = Host::new("on: slack.mention\nfilters: {from_users: [U1]}\nsteps: [{id: a, prompt: x, session: conversation, environment: thread}]").await;
    host.script.agent("a", [Act::finish().after(minutes(5))]);
    let elsewhere = Event { conversation: Some("thread-2".into()), ..mention("") };
    let runs = [host.deliver(mention("")).await, host.deliver(mention("")).await, host.deliver(elsewhere).await];
    let mut launches = Vec::new();
    for run in runs {
        launches.push(host.rest(run).await.steps.remove(0).executions.remove(0));
    }
    assert_eq!(resumed(&host), [None, None, session("a")]);
    assert!(launches[1].started_at >= launches[0].ended_at.unwrap());
    assert_eq!(launches[0].checkout, launches[1].checkout);
    assert_ne!(launches[0].checkout, launches[2].checkout);
}

#[tokio::test(start_paused = true)]
async fn a_worktree_lasts_a_step_or_a_run() {
    let step = |id, environment| format!("{{id: {id}, prompt: x, environment: {environment}}}");
    let host = Host::new(&format!(
        "steps: [{}, {}, {}, {}]",
        step("a", "tree"),
        step("b", "tree"),
        step("c", "shared"),
        step("d", "shared")
    ))
    .await;
    host.go("").await;
    host.go("").await;
    let launches = host.script.record().launches;
    let checkouts: std::collections::BTreeSet<_> = launches.iter().map(|(_, launch)| &launch.place.checkout).collect();
    assert_eq!((checkouts.len(), &launches[2].1.place.checkout), (6, &launches[3].1.place.checkout));
    assert_eq!(launches[0].1.place.new_branch, Some(format!("work/{}", launches[0].0.id)));
}
