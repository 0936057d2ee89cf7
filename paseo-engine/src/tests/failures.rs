//! `on_failure`, quotas and fallbacks.

use async_trait::async_trait;

use super::harness::*;
use crate::testing::Act;
use crate::*;

#[tokio::test(start_paused = true)]
async fn ending_a_turn_is_not_a_result_and_retries_stop_at_max_attempts() {
    for (policy, launches, seconds) in
        [("{}", 1, 0), ("{no_result: retry}", 3, 0), ("{no_result: retry_backoff}", 3, 15)]
    {
        let host =
            Host::new(&format!("limits: {{max_attempts: 3}}\non_failure: {policy}\nsteps: [{{id: a, prompt: x}}]"))
                .await;
        host.script.agent("a", [Act::give_up().saying("All done!")]);
        let run = host.go("").await;
        assert_eq!((ending(&run), run.steps[0].attempt), ((RunStatus::Failed, "no_result"), launches));
        assert_eq!(run.updated_at.since(run.created_at).as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_pauses_the_provider_for_all_runs_and_uses_no_attempt_or_working_time() {
    let mut host = Host::new(
        "max_runtime: 10m\nlimits: {max_attempts: 2}\non_failure: {quota: retry}\nsteps: [{id: a, prompt: x}]",
    )
    .await;
    let renewed = host.now() + minutes(300);
    let spent = |until| Act::fail(Failure::quota("usage limit reached", until));
    host.script.agent("a", [spent(Some(renewed)), Act::finish(), spent(None), spent(None), spent(None), Act::finish()]);
    let first = host.begin("").await;
    settle().await;
    host.restart(minutes(1)).await;
    let second = host.begin("").await;
    pass(minutes(290)).await;
    for run in [first, second] {
        let run = host.view(run).await.unwrap();
        assert_eq!((ending(&run), run.steps[0].until), ((RunStatus::Waiting, "quota"), Some(renewed)));
    }
    assert_eq!(host.launched(), "a");
    for run in [first, second] {
        assert_eq!(host.rest(run).await.status, RunStatus::Succeeded);
    }
}

#[tokio::test(start_paused = true)]
async fn the_fallback_agent_is_tried_once() {
    let host = Host::new("steps: [{id: a, prompt: x, fallback: spare}]").await;
    host.script.agent("a", [Act::fail(Failure::new(FailureClass::Auth, "bad key"))]);
    assert_eq!(ending(&host.go("").await), (RunStatus::Failed, "auth"));
    let providers: Vec<_> =
        host.script.record().launches.iter().map(|(_, launch)| launch.agent.provider.clone()).collect();
    assert_eq!(providers, ["codex", "claude"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_command_says_why_and_may_suspend_the_run() {
    let host = Host::new("steps: [{id: a, kind: command, run: make, on_failure: {command_failed: suspend}}]").await;
    let failed = CommandOutput { exit_code: 2, stderr: "no rule\n".into(), ..CommandOutput::default() };
    host.script.command("a", [Ok(failed), Ok(CommandOutput::default())]);
    let run = host.go("").await;
    assert_eq!(
        (run.status, run.message.as_deref()),
        (RunStatus::Suspended, Some("the command exited with 2. no rule"))
    );
    host.resume(run.id).await.unwrap();
    assert_eq!(host.rest(run.id).await.status, RunStatus::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_needs_what_the_host_lacks_is_refused_at_launch() {
    for (step, says) in [
        ("github: {connection: gh, repositories: [a/b]}", "`github` block"),
        ("env: {TOKEN: '${{ paseo.connections.gh.token }}'}", "paseo.connections.gh.token"),
        ("environment: laptop", "daemon `laptop`"),
    ] {
        let host = Host::new(&format!("steps: [{{id: a, prompt: x, {step}}}]")).await;
        let run = host.go("").await;
        assert_eq!((ending(&run), host.launched().as_str()), ((RunStatus::Failed, "could_not_run"), ""));
        assert!(run.message.unwrap().contains(says));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panicking_adapter_fails_only_its_own_step() {
    struct Touchy;

    #[async_trait]
    impl AgentRunner for Touchy {
        async fn run(&self, launch: Launch, _: Execution) -> AgentExit {
            assert_ne!(&*launch.prompt, "panic");
            Ending::Result(serde_json::Value::Null).into()
        }
    }

    let host =
        Host::with(plan("steps: [{id: a, prompt: '${{ paseo.prompt }}'}]", &[]), |builder| builder.runner(Touchy))
            .await;
    let (panicked, fine) = tokio::join!(host.go("panic"), host.go("fine"));
    assert_eq!((ending(&panicked), fine.status), ((RunStatus::Failed, "agent_error"), RunStatus::Succeeded));
}

#[tokio::test(start_paused = true)]
async fn a_host_without_a_machine_rejects_the_run_before_any_agent_is_paid_for() {
    for last in ["kind: command, run: [make]", "prompt: [{file: notes.md}]"] {
        let (plan, script) =
            (plan(&format!("steps: [{{id: a, prompt: x}}, {{id: b, {last}}}]"), &[]), testing::Script::new());
        let engine = Engine::builder(plan, store::MemoryStore::new()).runner(script.clone()).start().await.unwrap();
        let run = engine.run(Start::new("main", "")).await.unwrap();
        assert_eq!((ending(&run), script.record().launches.len()), ((RunStatus::Rejected, "no_machine"), 0));
    }
}
