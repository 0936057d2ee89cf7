//! Nodes that have lost their lease without knowing it, and writes to the store that land late.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::harness::*;
use crate::store::*;
use crate::testing::{Act, Script, VirtualClock};
use crate::*;

type Answer<T> = Result<T, StoreError>;

const ONE: &str = "steps: [{id: a, prompt: x}]";

#[derive(Default)]
struct Faults {
    /// The next admission or append is reported lost, and is stored this much later.
    late: Option<Duration>,
    failing_reads: u32,
    appends_hang: bool,
    records_hang: bool,
    /// The node hears of no change, not even of its own death.
    deaf: bool,
}

#[derive(Clone, Default)]
struct Unreliable(MemoryStore, Arc<Mutex<Faults>>);

impl Unreliable {
    async fn engine(&self, main: &str, adjust: impl FnOnce(Builder) -> Builder) -> Engine {
        adjust(Engine::builder(plan(main, &[]), self.clone()).clock(VirtualClock::new())).start().await.unwrap()
    }

    async fn write<T: Send + 'static>(&self, write: impl Future<Output = Answer<T>> + Send + 'static) -> Answer<T> {
        let Some(delay) = self.1.lock().late.take() else { return write.await };
        tokio::spawn(async move { (pass(delay).await, write.await) });
        Err(StoreError::unavailable("no answer"))
    }

    /// Read from the index, since asking the engine would wake the run.
    async fn statuses(&self) -> Vec<RunStatus> {
        self.0.runs(&RunQuery::default()).await.unwrap().iter().map(|run| run.status).collect()
    }
}

#[async_trait]
impl Store for Unreliable {
    async fn changed(&self, node: NodeId) -> Change {
        let change = self.0.changed(node).await;
        while self.1.lock().deaf {
            pass(minutes(1)).await;
        }
        change
    }

    async fn admit(&self, admission: Admission) -> Answer<Admitted> {
        let store = self.0.clone();
        self.write(async move { store.admit(admission).await }).await
    }

    async fn append(&self, append: Append) -> Answer<()> {
        while self.1.lock().appends_hang {
            pass(minutes(1)).await;
        }
        let store = self.0.clone();
        self.write(async move { store.append(append).await }).await
    }

    async fn journal(&self, run: RunId, from: u64) -> Answer<Option<Journal>> {
        let failing = self.1.lock().failing_reads;
        self.1.lock().failing_reads = failing.saturating_sub(1);
        if failing > 0 { Err(StoreError::unavailable("no answer")) } else { self.0.journal(run, from).await }
    }

    async fn join(&self) -> Answer<NodeId> {
        self.0.join().await
    }

    async fn leave(&self, node: NodeId) -> Answer<()> {
        self.0.leave(node).await
    }

    async fn claim(&self, node: NodeId, run: Option<RunId>) -> Answer<Vec<(RunId, Summary)>> {
        self.0.claim(node, run).await
    }

    async fn due(&self, node: NodeId, now: Time) -> Answer<Vec<RunId>> {
        self.0.due(node, now).await
    }

    async fn plan(&self, digest: &str) -> Answer<Option<Vec<u8>>> {
        self.0.plan(digest).await
    }

    async fn runs(&self, query: &RunQuery) -> Answer<Vec<RunListing>> {
        self.0.runs(query).await
    }

    async fn dropped(&self, before: Option<RunId>, limit: usize) -> Answer<Vec<DroppedEvent>> {
        self.0.dropped(before, limit).await
    }

    async fn record(&self, space: &str, key: &str) -> Answer<Option<String>> {
        while self.1.lock().records_hang {
            pass(minutes(1)).await;
        }
        self.0.record(space, key).await
    }

    async fn records(&self, space: &str) -> Answer<Vec<(String, String)>> {
        self.0.records(space).await
    }

    async fn swap(&self, space: &str, key: &str, expected: Option<&str>, new: Option<&str>) -> Answer<bool> {
        self.0.swap(space, key, expected, new).await
    }

    async fn forget_run(&self, run: RunId, position: u64) -> Answer<bool> {
        self.0.forget_run(run, position).await
    }

    async fn forget_events(&self, before: Time) -> Answer<()> {
        self.0.forget_events(before).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_admission_lands_late_is_started() {
    let store = Unreliable::default();
    let engine = store.engine(ONE, |builder| builder.runner(Script::new())).await;
    *store.1.lock() = Faults { late: Some(Duration::from_secs(2)), failing_reads: 1, ..Faults::default() };
    engine.start(Start::new("main", "")).await.unwrap_err();
    pass(minutes(2)).await;
    assert_eq!(store.statuses().await, [RunStatus::Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_vote_that_lands_late_does_not_leave_its_run_standing() {
    let store = Unreliable::default();
    let main = "roles: {team: [sam]}\nsteps: [{id: ok, kind: decision, title: Go?, role: team}, {id: a, prompt: x}]";
    let engine = store.engine(main, |builder| builder.runner(Script::new())).await;
    let run = engine.start(Start::new("main", "")).await.unwrap();
    store.1.lock().late = Some(Duration::from_secs(2));
    engine.vote(run, Ballot::new("ok", "sam", Outcome::Approve)).await.unwrap_err();
    pass(minutes(2)).await;
    assert_eq!(store.statuses().await, [RunStatus::Waiting], "a later commit has ruled the vote out");
}

#[tokio::test(start_paused = true)]
async fn a_result_outlasts_a_short_failure_of_the_store() {
    let (store, (runner, mut agents)) = (Unreliable::default(), Puppets::new());
    let engine = store.engine(ONE, |builder| builder.runner(runner)).await;
    let run = engine.start(Start::new("main", "")).await.unwrap();
    let agent = agents.recv().await.unwrap();
    let tools = agent.execution.tools().await.unwrap();
    *store.1.lock() = Faults { late: Some(minutes(60)), failing_reads: 3, ..Faults::default() };
    tools.finish(None).await.unwrap();
    drop(agent);
    assert_eq!(engine.wait(run).await.unwrap().status, RunStatus::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_fenced_does_not_launch_an_execution_again() {
    let (store, script) = (Unreliable::default(), Script::new());
    script.agent("a", [Act::give_up().after(Duration::from_secs(5)), Act::finish()]);
    let engine = store.engine(ONE, |builder| builder.runner(script.clone())).await;
    let run = engine.start(Start::new("main", "")).await.unwrap();
    store.1.lock().deaf = true;
    store.0.kill(engine.node());
    pass(minutes(1)).await;
    engine.view(run).await.unwrap();
    settle().await;
    assert_eq!(script.record().launches.len(), 1);

    store.1.lock().deaf = false;
    assert_eq!(engine.wait(run).await.unwrap().status, RunStatus::Succeeded);
}

#[tokio::test(start_paused = true)]
async fn an_agent_is_stopped_when_the_lease_is_lost_though_the_store_hangs() {
    let (store, (runner, mut agents)) = (Unreliable::default(), Puppets::new());
    let engine = store.engine(ONE, |builder| builder.runner(runner)).await;
    engine.start(Start::new("main", "")).await.unwrap();
    let agent = agents.recv().await.unwrap();
    store.1.lock().appends_hang = true;
    agent.execution.note("this is being stored");
    settle().await;
    store.0.kill(engine.node());
    assert_eq!(tokio::time::timeout(Duration::from_secs(1), agent.execution.stopping()).await, Ok(Stop::Shutdown));
}

#[tokio::test(start_paused = true)]
async fn an_inherited_agent_that_is_cancelled_is_recovered_though_its_session_cannot_be_read() {
    let (store, (runner, mut agents)) = (Unreliable::default(), Puppets::new());
    let main = "steps: [{id: a, prompt: x, session: conversation}]";
    let engine = store.engine(main, |builder| builder.runner(runner)).await;
    let start = Start { conversation: Some("thread".into()), ..Start::new("main", "") };
    let run = engine.start(start).await.unwrap();
    let agent = agents.recv().await.unwrap();
    store.1.lock().records_hang = true;
    store.0.kill(engine.node());
    agent.execution.stopping().await;
    drop(agent);
    settle().await;
    engine.cancel(run).await.unwrap();
    assert!(tokio::time::timeout(minutes(1), agents.recv()).await.unwrap().unwrap().recovered);
}

#[tokio::test(start_paused = true)]
async fn an_ended_run_that_is_put_back_on_a_lock_keeps_nobody_out() {
    for policy in ["queue", "skip", "replace"] {
        let host = Host::new(&format!("concurrency: {{key: one, policy: {policy}}}\n{ONE}")).await;
        host.script.agent("a", [Act::finish().after(minutes(1))]);
        let (run, locks) = (host.begin("").await, host.records("engine.locks"));
        settle().await;
        let (key, queue) = locks.all::<Value>().await.unwrap().remove(0);
        host.wait(run).await.unwrap();
        locks.put(&key, &queue).await.unwrap();

        let next = host.begin("").await;
        pass(minutes(2)).await;
        assert_eq!(host.view(next).await.unwrap().status, RunStatus::Succeeded, "{policy}");
    }
}

/// An action whose calls the test answers. One whose answer is dropped panics.
struct Asked(mpsc::UnboundedSender<oneshot::Sender<Result<Value, AdapterError>>>);

#[async_trait]
impl Action for Asked {
    async fn perform(&self, _: Write) -> Result<Value, AdapterError> {
        let (answer, answered) = oneshot::channel();
        self.0.send(answer).unwrap();
        answered.await.unwrap_or_else(|_| std::panic::resume_unwind(Box::new("a planned panic")))
    }
}

const ASK: &str = "roles: {team: [sam]}\nsteps:\n- {id: ok, kind: decision, title: Go?, role: team}";
const WRITE: &str = "kind: write, action: git.push, after: [ok], requires_decision: ok, effect_key: k, with: {branch: '${{ paseo.run.id }}'}";

async fn approved(engine: &Engine) -> RunId {
    let run = engine.start(Start::new("main", "")).await.unwrap();
    engine.vote(run, Ballot::new("ok", "sam", Outcome::Approve)).await.unwrap();
    run
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_writer_panicked_passes_to_another_step_of_its_run() {
    let (store, (action, mut calls)) = (Unreliable::default(), mpsc::unbounded_channel());
    let main = format!("{ASK}\n- {{id: one, {WRITE}}}\n- {{id: two, {WRITE}}}");
    let engine = store.engine(&main, |builder| builder.action("git.push", Asked(action))).await;
    let run = approved(&engine).await;
    drop(calls.recv().await);
    let second = tokio::time::timeout(minutes(1), calls.recv()).await.unwrap().unwrap();
    second.send(Ok(json!("pushed"))).unwrap();
    assert_eq!(statuses(&engine.wait(run).await.unwrap()), "ok:succeeded one:failed two:succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_deposed_writer_does_not_free_a_key_that_its_successor_may_have_used() {
    let (store, (action, mut calls)) = (Unreliable::default(), mpsc::unbounded_channel());
    let (main, action) = (format!("{ASK}\n- {{id: one, {WRITE}}}"), Arc::new(Asked(action)));
    let deposed = store.engine(&main, |builder| builder.action("git.push", action.clone())).await;
    let run = approved(&deposed).await;
    let stale_call = calls.recv().await.unwrap();
    store.1.lock().deaf = true;
    store.0.kill(deposed.node());

    let engine = store.engine(&main, |builder| builder.action("git.push", action)).await;
    calls.recv().await.unwrap().send(Err(AdapterError::Transient("no answer".into()))).unwrap();
    engine.wait(run).await.unwrap();
    stale_call.send(Err(AdapterError::Permanent("refused".into()))).unwrap();
    settle().await;

    let other = approved(&engine).await;
    settle().await;
    assert!(calls.is_empty(), "other content was written under the key");
    assert!(engine.wait(other).await.unwrap().message.unwrap().contains("already used for other content"));
}
