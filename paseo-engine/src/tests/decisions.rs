//! Who may decide, and what their vote is bound to.

use serde_json::json;

use super::harness::*;
use crate::testing::Act;
use crate::*;

fn review(decision: &str) -> String {
    format!(
        "roles: {{team: [mira, sam, release-bot], leads: [kim]}}
steps:
  - {{id: work, prompt: 'Do it. ${{{{ paseo.loop.feedback }}}}', environment: shared}}
  - {{id: test, kind: command, run: [check], environment: shared}}
  - {{id: ok, kind: decision, title: Ship?, body: '${{{{ steps.work.text }}}} ${{{{ steps.test.outputs.stdout }}}}', role: team, {decision}}}
  - {{id: after, prompt: x}}"
    )
}

fn approve(person: &str) -> Ballot {
    Ballot::new("ok", person, Outcome::Approve)
}

#[tokio::test(start_paused = true)]
async fn a_quorum_is_of_distinct_people_in_the_role() {
    let host = Host::new(&review("approvals: 2")).await;
    let run = host.go("").await.id;
    host.vote(run, approve("slack:U1").note("fine")).await.unwrap();
    for twice in ["mira", "MIRA", "github:Mira-Dev", "slack:U1"] {
        assert_eq!(refusal(host.vote(run, approve(twice)).await), Refusal::AlreadyVoted("mira".into()));
    }
    assert!(matches!(refusal(host.vote(run, approve("kim")).await), Refusal::NotAVoter { .. }));
    assert!(matches!(refusal(host.vote(run, approve("release-bot")).await), Refusal::ServiceAccount(_)));
    assert_eq!(
        refusal(host.vote(run, Ballot::new("ok", "sam", Outcome::RequestChanges)).await),
        Refusal::NoSuchOutcome(Outcome::RequestChanges)
    );
    for (person, waiting) in [("mira", 0), ("sam", 1), ("kim", 0)] {
        assert_eq!(host.inbox(Some(person), None, 10).await.unwrap().len(), waiting);
    }
    let run = host.decide(run, "ok", "sam", Outcome::Approve).await;
    assert_eq!(outputs(&run, "ok"), json!({ "outcome": "approve", "note": "fine", "voters": ["mira", "sam"] }));
    assert_eq!(run.status, RunStatus::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn an_unmapped_sender_is_one_person_and_a_stranger_cannot_borrow_a_name() {
    let host = Host::new(
        "on: github.issue_created\nfilters: {from_users: [lee, mira-dev, ash]}\nsteps: [{id: ok, kind: decision, title: Go?, approvals: 2, allow_requester: false}]",
    )
    .await;
    let run = host.rest(host.deliver(Event::new("github.issue_created", "").sender("ash")).await).await.id;
    assert_eq!(refusal(host.vote(run, approve("github:ash")).await), Refusal::Requester("ash".into()));
    host.vote(run, approve("github:lee")).await.unwrap();
    assert!(matches!(refusal(host.vote(run, approve("lee")).await), Refusal::AlreadyVoted(_)));
    for stranger in ["github:mira", "slack:lee"] {
        assert!(matches!(refusal(host.vote(run, approve(stranger)).await), Refusal::NotAVoter { .. }));
    }
    assert_eq!(host.decide(run, "ok", "slack:U1", Outcome::Approve).await.status, RunStatus::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn one_person_rejects_or_cancels() {
    for (outcome, status, steps) in [
        (Outcome::Reject, RunStatus::Halted, "work:succeeded test:succeeded ok:rejected after:skipped"),
        (Outcome::Cancel, RunStatus::Cancelled, "work:succeeded test:succeeded ok:cancelled after:cancelled"),
    ] {
        let host = Host::new(&review("approvals: 2, loop_to: work")).await;
        let run = host.go("").await.id;
        host.vote(run, approve("mira")).await.unwrap();
        let run = host.decide(run, "ok", "sam", outcome).await;
        assert_eq!((run.status, statuses(&run).as_str()), (status, steps));
        assert_eq!(refusal(host.vote(run.id, approve("sam")).await), Refusal::Ended(status));
    }
}

#[tokio::test(start_paused = true)]
async fn after_rework_the_approver_sees_new_results_and_old_votes_are_void() {
    let host = Host::new(&review("approvals: 2, loop_to: work")).await;
    let prints = |stdout: &str| Ok(CommandOutput { stdout: stdout.into(), ..CommandOutput::default() });
    host.script
        .agent("work", ["v1", "v2"].map(|text| Act::finish().saying(text)))
        .command("test", [prints("tests of v1"), prints("tests of v2")]);
    let run = host.go("").await.id;
    let first = host.vote(run, approve("mira")).await.unwrap();
    host.vote(run, Ballot::new("ok", "sam", Outcome::RequestChanges).note("Add tests.")).await.unwrap();
    let second = host.rest(run).await.open_requests().next().cloned().unwrap();
    assert_eq!(
        (first.body.as_str(), second.body.as_str(), second.votes.len()),
        ("v1 tests of v1", "v2 tests of v2", 0)
    );
    assert_eq!(host.script.record().prompts("work"), ["Do it. ", "Do it. Add tests."]);
    let old_button = Ballot { digest: Some(first.digest), ..approve("mira") };
    assert_eq!(refusal(host.vote(run, old_button).await), Refusal::Stale);
}

#[tokio::test(start_paused = true)]
async fn the_third_rejection_halts() {
    let host = Host::new(&review("loop_to: work, on_reject: rework")).await;
    let run = host.go("").await.id;
    for end in
        [(RunStatus::Waiting, "decision"), (RunStatus::Waiting, "decision"), (RunStatus::Halted, "loop_exhausted")]
    {
        assert_eq!(ending(&host.decide(run, "ok", "sam", Outcome::Reject).await), end);
    }
    assert_eq!(host.launched(), "work work work");
}

#[tokio::test(start_paused = true)]
async fn a_changed_checkout_voids_the_votes_and_asks_again() {
    let host = Host::new(&review("approvals: 2")).await;
    host.script.checkout("first");
    let run = host.go("").await.id;
    host.vote(run, approve("mira")).await.unwrap();
    host.script.checkout("tampered");
    assert_eq!(refusal(host.vote(run, approve("sam")).await), Refusal::Stale);
    let request = host.vote(run, approve("sam")).await.unwrap();
    assert_eq!(
        (request.is_open(), request.votes.len(), request.snapshot.unwrap().commit.as_str()),
        (true, 1, "tampered")
    );
}

#[tokio::test(start_paused = true)]
async fn files_that_changed_after_their_tests_are_not_shown_as_tested() {
    let host = Host::new(&review("approvals: 1")).await;
    host.script.checkout("tested");
    let run = host.go("").await.id;
    for (files, warnings) in [("edited", 1), ("edited again", 1), ("tested", 0)] {
        host.script.checkout(files);
        assert_eq!(refusal(host.vote(run, approve("mira")).await), Refusal::Stale);
        let view = host.rest(run).await;
        assert_eq!(view.open_requests().next().unwrap().body.matches("for older files").count(), warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overdue_request_is_escalated_once_and_then_expires() {
    let host = Host::new(&review("due: 1d, escalate_to: leads")).await;
    let (rescued, expired) = (host.go("").await.id, host.go("").await.id);
    pass(minutes(25 * 60)).await;
    assert_eq!(host.decide(rescued, "ok", "kim", Outcome::Approve).await.status, RunStatus::Succeeded);
    let run = host.wait(expired).await.unwrap();
    assert_eq!(
        (ending(&run), run.updated_at.since(run.created_at).as_secs()),
        ((RunStatus::Halted, "expired"), 2 * 86_400)
    );
}

#[tokio::test(start_paused = true)]
async fn an_expired_request_cannot_be_approved_even_if_no_host_saw_it_expire() {
    let host = Host::new(&review("due: 1h")).await;
    let run = host.go("").await.id;
    host.shutdown().await;
    pass(minutes(60)).await;
    let command_line = host.beside(|builder| builder.adopt(false)).await;
    assert_eq!(refusal(command_line.vote(run, approve("mira")).await), Refusal::Expired);
    command_line.resume(run).await.unwrap();
    assert_eq!(command_line.rest(run).await.status, RunStatus::Halted);
}

#[tokio::test(start_paused = true)]
async fn a_first_step_decision_survives_a_restart_and_a_new_run_has_its_own() {
    let mut host = Host::new("steps: [{id: ok, kind: decision, title: Go?}, {id: work, prompt: x}]").await;
    let paused = host.go("same").await.id;
    host.restart(minutes(1)).await;
    let new = host.go("same").await.id;
    assert_eq!(host.resume(paused).await.unwrap().status, RunStatus::Waiting);
    assert_eq!(host.decide(paused, "ok", "mira", Outcome::Approve).await.status, RunStatus::Succeeded);
    assert_eq!((host.rest(new).await.status, host.launched().as_str()), (RunStatus::Waiting, "work"));
}

#[tokio::test(start_paused = true)]
async fn parallel_decisions_are_apart_and_any_process_may_vote() {
    let host = Host::new("steps: [{id: a, kind: decision, title: Go?}, {id: b, kind: decision, title: Go?, after: []}, {id: work, prompt: x, after: [a, b]}]").await;
    let run = host.go("").await;
    let digests: Vec<_> = run.open_requests().map(|request| request.digest.clone()).collect();
    let command_line = host.beside(|builder| builder.adopt(false)).await;
    let crossed = Ballot { digest: Some(digests[0].clone()), ..Ballot::new("b", "mira", Outcome::Approve) };
    assert_eq!(refusal(command_line.vote(run.id, crossed).await), Refusal::Stale);
    assert_eq!(
        statuses(&command_line.decide(run.id, "a", "mira", Outcome::Approve).await),
        "a:succeeded b:waiting work:pending"
    );
    assert_eq!(command_line.decide(run.id, "b", "mira", Outcome::Approve).await.status, RunStatus::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn an_inbox_finds_its_few_runs_among_many_that_differ_only_in_who_may_vote() {
    let host = Host::new(&review("approvals: 2")).await;
    let mut runs = Vec::new();
    for _ in 0..100 {
        runs.push(host.go("").await.id);
    }
    for (index, &run) in runs.iter().enumerate() {
        host.vote(run, approve(if index % 45 == 0 { "sam" } else { "mira" })).await.unwrap();
    }
    let inbox = host.inbox(Some("mira"), None, 5).await.unwrap();
    assert_eq!(inbox.iter().map(|request| request.run).collect::<Vec<_>>(), [runs[90], runs[45], runs[0]]);
}

#[tokio::test(start_paused = true)]
async fn a_long_run_that_waits_at_every_step_hears_of_each_vote_wherever_it_is_cast() {
    let steps: String = (0..40).map(|n| format!("  - {{id: d{n}, kind: decision, title: Go?}}\n")).collect();
    let host = Host::new(&format!("steps:\n{steps}")).await;
    let other = host.beside(|builder| builder.adopt(false)).await;
    let run = host.go("").await.id;
    for n in 0..40 {
        let (voter, bystander) = if n % 3 == 0 { (&other, &host) } else { (&host, &other) };
        voter.decide(run, &format!("d{n}"), "mira", Outcome::Approve).await;
        let open: Vec<_> =
            bystander.inbox(Some("mira"), None, 9).await.unwrap().into_iter().map(|it| it.step).collect();
        assert_eq!(open, Vec::from_iter((n < 39).then(|| format!("d{}", n + 1))));
        settle().await;
    }
    assert_eq!(other.view(run).await.unwrap().status, RunStatus::Succeeded);
}
