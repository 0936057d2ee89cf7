//! Restarts, lost leases and damaged runs.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret as _, SecretString};

use super::harness::*;
use crate::store::{Append, Store as _};
use crate::testing::Act;
use crate::*;

const TWO: &str =
    "max_runtime: 30m\nsteps: [{id: a, prompt: x}, {id: b, prompt: x, allow_outputs: [{type: slack.reply}]}]";

#[tokio::test(start_paused = true)]
async fn an_interrupted_agent_starts_again_and_downtime_is_not_working_time() {
    let mut host = Host::new(TWO).await;
    host.script.agent("b", [Act::finish().after(minutes(20))]);
    let run = host.begin("").await;
    pass(minutes(1)).await;
    host.restart(minutes(600)).await;
    let run = host.rest(run).await;
    assert_eq!((run.status, host.launched().as_str()), (RunStatus::Succeeded, "a b b"));
    assert_eq!(run.steps[1].executions[0].reason.as_deref(), Some("interrupted"));
    host.restart(minutes(1)).await;
    assert_eq!(host.view(run.id).await.unwrap(), run);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_adopts_nothing_takes_over_the_run_that_it_resumed_when_the_holder_goes() {
    let host = Host::new(TWO).await;
    host.script.agent("b", [Act::finish().after(minutes(20))]);
    let (resumed, watched) = (host.begin("").await, host.begin("").await);
    pass(minutes(1)).await;
    let command_line = host.beside(|builder| builder.adopt(false)).await;
    command_line.resume(resumed).await.unwrap();
    command_line.view(watched).await.unwrap();
    host.shutdown().await;
    pass(minutes(25)).await;
    let status = async |run| command_line.view(run).await.unwrap().status;
    assert_eq!((status(resumed).await, status(watched).await), (RunStatus::Succeeded, RunStatus::Running));
}

#[tokio::test(start_paused = true)]
async fn an_agent_is_launched_again_three_times_at_most() {
    let mut host = Host::new(TWO).await;
    host.script.agent("a", [Act::finish().after(minutes(20))]);
    let run = host.begin("").await;
    for _ in 0..4 {
        settle().await;
        host.restart(minutes(1)).await;
    }
    assert_eq!(
        (ending(&host.rest(run).await), host.launched().as_str()),
        ((RunStatus::Failed, "agent_interrupted"), "a a a a")
    );
}

#[tokio::test(start_paused = true)]
async fn a_stored_result_and_a_sent_reply_are_not_repeated() {
    let (host, mut agents) = stage(TWO).await;
    let run = host.begin("").await;
    let a = agents.recv().await.unwrap();
    a.execution.tools().await.unwrap().finish(None).await.unwrap();
    host.store.kill(host.node());
    assert_eq!(a.execution.stopping().await, Stop::Shutdown);
    drop(a);
    let ended = agents.recv().await.unwrap();
    assert!(ended.recovered && ended.execution.is_finished());
    ended.exit.send(Ending::Interrupted.into()).unwrap();

    let b = agents.recv().await.unwrap();
    b.execution.tools().await.unwrap().reply("the answer").await.unwrap();
    host.store.kill(host.node());
    b.execution.stopping().await;
    settle().await;
    assert!(agents.is_empty(), "nothing starts while the old agent is there");
    drop(b);
    agents.recv().await.unwrap().exit.send(Ending::Interrupted.into()).unwrap();
    let again = agents.recv().await.unwrap();
    let tools = again.execution.tools().await.unwrap();
    refusal(tools.reply("the answer").await);
    tools.finish(None).await.unwrap();
    drop(again);
    assert_eq!(host.rest(run).await.replies, ["the answer"]);
}

#[tokio::test(start_paused = true)]
async fn an_agent_on_a_daemon_is_picked_up_with_its_token_intact() {
    let (mut runner, mut agents) = Puppets::new();
    runner.survives = true;
    let host = Host::with(plan("steps: [{id: a, prompt: x, environment: laptop}]", &[]), |builder| {
        builder.daemons(runner.clone())
    })
    .await;
    let run = host.begin("").await;
    let Puppet { launch, execution, exit, .. } = agents.recv().await.unwrap();
    execution.set_waiting(Some("daemon `laptop` is offline".into()));
    settle().await;
    assert_eq!(host.view(run).await.unwrap().status, RunStatus::Waiting);
    tokio::join!(host.shutdown(), async { drop((execution.stopping().await, exit)) });
    let host = host.beside(|builder| builder.daemons(runner)).await;
    let again = agents.recv().await.unwrap();
    assert_eq!(again.execution.id(), execution.id());
    host.hub_tools(execution.id(), again.launch.token.expose_secret()).await.unwrap();
    host.hub_tools(execution.id(), launch.token.expose_secret()).await.unwrap().finish(None).await.unwrap();
    drop(again);
    assert_eq!(host.rest(run).await.steps[0].executions.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_command_waits_for_a_person_unless_it_is_repeatable() {
    struct Endless;

    #[async_trait::async_trait]
    impl Machine for Endless {
        async fn command(&self, _: Command, execution: Execution) -> Result<CommandOutput, Failure> {
            execution.stopping().await;
            Ok(CommandOutput { exit_code: 143, ..CommandOutput::default() })
        }
        async fn recover(&self, _: Execution) {}
        async fn snapshot(&self, _: &Place) -> Result<Option<Snapshot>, Failure> {
            Ok(None)
        }
        async fn read(&self, _: &str) -> Result<String, Failure> {
            Ok(String::new())
        }
    }

    for (repeatable, end) in
        [(false, (RunStatus::Suspended, "command_interrupted")), (true, (RunStatus::Succeeded, ""))]
    {
        let plan = plan(&format!("steps: [{{id: a, kind: command, run: deploy, repeatable: {repeatable}}}]"), &[]);
        let mut host = Host::with(plan, |builder| builder.machine(Endless)).await;
        let run = host.begin("").await;
        settle().await;
        host.restart(minutes(1)).await;
        assert_eq!(ending(&host.rest(run).await), end);
        host.resume(run).await.unwrap();
        assert_eq!((host.rest(run).await.status, host.script.record().commands.len()), (RunStatus::Succeeded, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn another_process_cancels_a_run_but_never_takes_it_from_a_live_holder() {
    let (host, mut agents) = stage(TWO).await;
    let run = host.begin("").await;
    let agent = agents.recv().await.unwrap();
    let other = host.beside(|builder| builder).await;
    other.resume(run).await.unwrap();
    settle().await;
    assert_eq!(other.launched(), "");
    other.cancel(run).await.unwrap();
    assert_eq!(agent.execution.stopping().await, Stop::Aborted);
    drop(agent);
    assert_eq!(other.wait(run).await.unwrap().status, RunStatus::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_run_stops_no_other() {
    for damage in ["not json", "{\"at\":1}\n{\"closed\":99}"] {
        let mut host = Host::new("steps: [{id: ok, kind: decision, title: Go?}]").await;
        let (damaged, fine) = (host.go("").await, host.go("").await.id);
        let append =
            Append { run: damaged.id, position: damaged.position, holder: None, commit: damage.into(), summary: None };
        host.store.append(append).await.unwrap();
        host.restart(minutes(1)).await;
        assert!(matches!(host.view(damaged.id).await, Err(Error::Corrupt { .. })));
        assert_eq!(host.inbox(None, None, 10).await.unwrap().len(), 1);
        assert_eq!(host.decide(fine, "ok", "mira", Outcome::Approve).await.status, RunStatus::Succeeded);
    }
}

#[tokio::test(start_paused = true)]
async fn an_inherited_agent_whose_secrets_cannot_be_issued_is_stopped() {
    struct Vault;

    #[async_trait::async_trait]
    impl Credentials for Vault {
        async fn grant(&self, _: CredentialRequest) -> Result<BTreeMap<String, SecretString>, AdapterError> {
            Ok(BTreeMap::new())
        }
        async fn value(&self, _: ExecutionId, _: &str, _: &str) -> Result<SecretString, AdapterError> {
            Ok("secret".into())
        }
        async fn revoke(&self, _: ExecutionId) {}
    }

    let (mut runner, mut agents) = Puppets::new();
    runner.survives = true;
    let main = "steps: [{id: a, prompt: x, environment: laptop, env: {KEY: '${{ paseo.connections.gh.token }}'}}]";
    let host = Host::with(plan(main, &[]), |builder| builder.daemons(runner.clone()).credentials(Vault)).await;
    let run = host.begin("").await;
    let Puppet { execution, exit, .. } = agents.recv().await.unwrap();
    tokio::join!(host.shutdown(), async { drop((execution.stopping().await, exit)) });
    let host = host.beside(|builder| builder.daemons(runner)).await;
    settle().await;
    assert_eq!(agents.try_recv().unwrap().execution.stopping().await, Stop::Aborted);
    assert_eq!(ending(&host.rest(run).await), (RunStatus::Failed, "could_not_run"));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_adopts_nothing_takes_back_its_own_run_and_never_one_that_it_only_watched() {
    let host = Host::with(plan("steps: [{id: a, prompt: x}]", &[]), |builder| builder.adopt(false)).await;
    host.script.agent("a", [testing::Act::finish().after(minutes(5))]);
    let watcher = host.beside(|builder| builder.adopt(false)).await;
    let (watched, own) = (host.begin("").await, watcher.begin("").await);
    let engine = watcher.engine.clone();
    tokio::spawn(async move { engine.wait(watched).await });
    settle().await;
    host.store.kill(watcher.node());
    settle().await;
    host.shutdown().await;
    pass(minutes(10)).await;
    let status = async |run| watcher.view(run).await.unwrap().status;
    assert_eq!((status(own).await, status(watched).await), (RunStatus::Succeeded, RunStatus::Running));
}
