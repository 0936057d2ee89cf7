//! One scripted host, and short ways to write workflows and read runs.

use std::ops::Deref;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::store::MemoryStore;
use crate::testing::{Script, VirtualClock};
use crate::*;

const HUB: &str = "
environments:
  here: {kind: local}
  tree: {kind: local, worktree: {mode: branch-off, newBranch: 'work/${{ paseo.execution.id }}'}}
  shared: {kind: local, worktree: {mode: branch-off, newBranch: work, scope: run}}
  thread: {kind: local, worktree: {mode: branch-off, newBranch: work, scope: conversation}}
  laptop: {kind: daemon, daemon: laptop, cwd: /code}
agents:
  coder: {provider: codex}
  spare: {provider: claude}
";

/// A plan whose first workflow is `main`, and whose steps default to the agent `coder` in the environment `here`.
pub(super) fn plan(main: &str, others: &[(&str, &str)]) -> Plan {
    let files = std::iter::once(("main", main)).chain(others.iter().copied()).map(|(name, body)| {
        let text = format!("name: {name}\ndefaults: {{environment: here, agent: coder}}\n{body}");
        (format!(".paseo/workflows/{name}.yml"), text)
    });
    let files: Vec<_> = files.chain([(".paseo/hub.yml".into(), HUB.into())]).collect();
    Plan::from_files(files).unwrap_or_else(|problems| panic!("{problems}"))
}

pub(super) fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

pub(super) async fn pass(duration: Duration) {
    tokio::time::sleep(duration).await;
}

/// Lets everything happen that takes no time.
pub(super) async fn settle() {
    pass(Duration::from_millis(100)).await;
}

pub(super) fn mention(text: &str) -> Event {
    let mut event = Event::new("slack.mention", text).sender("U1").reply_to("chat", json!("thread-1"));
    event.conversation = Some("thread-1".into());
    event
}

/// Each step as `id:status`.
pub(super) fn statuses(run: &RunView) -> String {
    run.steps.iter().map(|step| format!("{}:{}", step.id, step.status)).collect::<Vec<_>>().join(" ")
}

pub(super) fn outputs(run: &RunView, step: &str) -> Value {
    run.step(step).unwrap().outputs.as_deref().cloned().unwrap_or_default()
}

pub(super) fn ending(run: &RunView) -> (RunStatus, &str) {
    (run.status, run.reason.as_deref().unwrap_or_default())
}

pub(super) fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> Refusal {
    match result {
        Err(Error::Refused(refusal)) => refusal,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

pub(super) struct Host {
    pub(super) engine: Engine,
    pub(super) script: Script,
    pub(super) store: MemoryStore,
    clock: VirtualClock,
}

impl Deref for Host {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Host {
    pub(super) async fn new(main: &str) -> Self {
        Self::with(plan(main, &[]), |builder| builder).await
    }

    pub(super) async fn with(plan: Plan, adjust: impl FnOnce(Builder) -> Builder) -> Self {
        Self::assemble(plan, Script::new(), MemoryStore::new(), VirtualClock::new(), adjust).await
    }

    /// Another process on the same store.
    pub(super) async fn beside(&self, adjust: impl FnOnce(Builder) -> Builder) -> Self {
        Self::assemble(self.plan(), self.script.clone(), self.store.clone(), self.clock.clone(), adjust).await
    }

    pub(super) async fn restart(&mut self, downtime: Duration) {
        self.shutdown().await;
        pass(downtime).await;
        *self = self.beside(|builder| builder).await;
        settle().await;
    }

    async fn assemble(
        plan: Plan,
        script: Script,
        store: MemoryStore,
        clock: VirtualClock,
        adjust: impl FnOnce(Builder) -> Builder,
    ) -> Self {
        let people = People::default().person("mira", ["slack:U1", "github:mira-dev"]).unwrap();
        let builder = Engine::builder(plan, store.clone())
            .runner(script.clone())
            .machine(script.clone())
            .output("chat", script.clone())
            .action("git.push", script.clone())
            .people(people.account("release-bot", true).unwrap().account("retired-bot", false).unwrap())
            .clock(clock.clone());
        Self { engine: adjust(builder).start().await.unwrap(), script, store, clock }
    }

    pub(super) async fn begin(&self, message: &str) -> RunId {
        let mut start = Start::new("main", message);
        start.requester = Some("mira".into());
        self.start(start).await.unwrap()
    }

    /// Runs `main` until it ends or needs a person.
    pub(super) async fn go(&self, message: &str) -> RunView {
        self.rest(self.begin(message).await).await
    }

    pub(super) async fn rest(&self, run: RunId) -> RunView {
        self.wait_for_person(run).await.unwrap()
    }

    pub(super) async fn deliver(&self, event: Event) -> RunId {
        self.submit(event).await.unwrap().runs[0]
    }

    pub(super) async fn decide(&self, run: RunId, step: &str, person: &str, outcome: Outcome) -> RunView {
        self.vote(run, Ballot::new(step, person, outcome)).await.unwrap();
        self.rest(run).await
    }

    /// The steps whose agents were launched, in order.
    pub(super) fn launched(&self) -> String {
        self.script.record().launches.iter().map(|(identity, _)| &*identity.step).collect::<Vec<_>>().join(" ")
    }
}

/// A runner whose agents the test plays itself. An agent's turn lasts until its [`Puppet`] is dropped.
#[derive(Clone)]
pub(super) struct Puppets {
    sender: mpsc::UnboundedSender<Puppet>,
    pub(super) survives: bool,
}

pub(super) struct Puppet {
    pub(super) launch: Launch,
    pub(super) execution: Execution,
    pub(super) recovered: bool,
    pub(super) exit: oneshot::Sender<AgentExit>,
}

impl Puppets {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Puppet>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, survives: false }, receiver)
    }

    async fn play(&self, launch: Launch, execution: Execution, recovered: bool) -> AgentExit {
        let (exit, exited) = oneshot::channel();
        let _ = self.sender.send(Puppet { launch, execution, recovered, exit });
        exited.await.unwrap_or_else(|_| Ending::TurnOver.into())
    }
}

#[async_trait]
impl AgentRunner for Puppets {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        self.play(launch, execution, false).await
    }

    async fn recover(&self, launch: Launch, execution: Execution) -> AgentExit {
        self.play(launch, execution, true).await
    }

    fn survives_restart(&self) -> bool {
        self.survives
    }

    fn metering(&self, _: &paseo_config::Agent) -> Metering {
        Metering::Tokens
    }
}

/// A host whose agents are puppets.
pub(super) async fn stage(main: &str) -> (Host, mpsc::UnboundedReceiver<Puppet>) {
    let (runner, puppets) = Puppets::new();
    (Host::with(plan(main, &[]), |builder| builder.runner(runner)).await, puppets)
}
