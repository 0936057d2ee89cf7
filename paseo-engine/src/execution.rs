//! A runner's line to the engine while an agent or command works.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::adapter::Usage;
use crate::clock::Time;
use crate::driver::{Mailbox, Message};
use crate::engine::Engine;
use crate::id::{ExecutionId, RunId};
use crate::issued::Issued;
use crate::run::{Input, JobId, Report};
use crate::tools::HubTools;
use crate::update::{Activity, Update};

/// One launch of an agent or command, as its runner sees it. Clones share it.
#[derive(Clone)]
pub struct Execution(Arc<Inner>);

struct Inner {
    engine: Engine,
    mailbox: Mailbox,
    job: JobId,
    identity: Identity,
    signal: watch::Sender<Signal>,
    last_activity: AtomicU64,
    tools_listed: AtomicBool,
    session: Mutex<Option<String>>,
    issued: Issued,
}

/// Which execution this is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// The id, which is derived from the rest.
    pub id: ExecutionId,
    /// The run.
    pub run: RunId,
    /// The step, as in [`StepView::id`](crate::StepView::id).
    pub step: String,
    /// Its place in a `for_each` list.
    pub item: Option<u32>,
    /// The step's pass, from 1.
    pub pass: u32,
    /// Its number among the launches of that pass and item, from 1.
    pub attempt: u32,
}

/// Why a runner must stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The agent has its result, and has had its time to end its turn.
    Finished,
    /// Its work is no longer wanted: a deadline, a spent budget, a rewind or a cancel.
    Aborted,
    /// This host is going away. An agent that [survives a restart](crate::AgentRunner::survives_restart) is left
    /// working.
    Shutdown,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Signal {
    pub(crate) finished: bool,
    pub(crate) stop: Option<Stop>,
    pub(crate) busy: bool,
    pub(crate) waiting: bool,
}

impl Execution {
    pub(crate) fn new(engine: Engine, mailbox: Mailbox, job: JobId, identity: Identity) -> Self {
        Self(Arc::new(Inner {
            last_activity: engine.now().as_millis().into(),
            tools_listed: false.into(),
            session: Mutex::default(),
            issued: Issued::default(),
            signal: watch::Sender::default(),
            engine,
            mailbox,
            job,
            identity,
        }))
    }

    /// Its id.
    pub fn id(&self) -> ExecutionId {
        self.0.identity.id
    }

    /// Its run, step, item, pass and attempt.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// The engine that launched it.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// The hub's tools, for a runner that offers them to the agent itself.
    ///
    /// # Errors
    ///
    /// If the execution is over or the store fails.
    pub async fn tools(&self) -> Result<HubTools, crate::Error> {
        let job = self.0.job;
        HubTools::open(self.engine(), self.identity().run, move |_| Some(job)).await
    }

    /// Whether the agent has asked this process for the list of the hub's tools.
    pub fn tools_listed(&self) -> bool {
        self.0.tools_listed.load(Ordering::Relaxed)
    }

    /// Whether the agent's result has been stored.
    pub fn is_finished(&self) -> bool {
        self.signal().finished
    }

    /// Completes when the agent's result has been stored, by whichever node.
    pub async fn finished(&self) {
        self.until(|signal| signal.finished).await;
    }

    /// Completes when the runner must stop.
    pub async fn stopping(&self) -> Stop {
        self.until(|signal| signal.stop.is_some()).await.stop.unwrap_or(Stop::Aborted)
    }

    /// Shows a sign of life, which restarts the idle clock. A notice that a request is being retried is not one.
    pub fn activity(&self, mut activity: Activity) {
        self.touch();
        if let Activity::Text(text) | Activity::Tool(text) = &mut activity {
            self.issued().mask(text);
            let Identity { run, step, .. } = self.identity();
            self.engine().publish(|| Update::Activity { run: *run, step: step.clone(), activity });
        }
    }

    /// Stops the idle clock while the agent is known to be working in silence, as on a long command.
    pub fn set_busy(&self, busy: bool) {
        self.touch();
        self.change(|signal| signal.busy = busy);
    }

    /// Shows the step as waiting, for a daemon or a free slot, or as working again. The idle clock stands meanwhile.
    pub fn set_waiting(&self, why: Option<String>) {
        self.touch();
        self.change(|signal| signal.waiting = why.is_some());
        self.report(Report::Waiting(why));
    }

    /// Records all that this execution has used so far. Call it after each model request: budgets are enforced here.
    pub fn usage(&self, usage: Usage) {
        self.report(Report::Usage(Usage {
            cost_usd: usage.cost_usd.filter(|cost| cost.is_finite() && *cost >= 0.0),
            ..usage
        }));
    }

    /// Records what a later launch needs to [continue](crate::Resume::Session) this session. The last one counts.
    pub fn session(&self, session: impl Into<String>) {
        let session = session.into();
        *self.0.session.lock() = Some(session.clone());
        self.report(Report::Session(session));
    }

    /// Records something that people should know, such as that a session was gone.
    pub fn note(&self, text: impl Into<String>) {
        let mut text = text.into();
        self.issued().mask(&mut text);
        self.report(Report::Note(text));
    }

    fn report(&self, report: Report) {
        self.send(Input::Report(self.0.job, report));
    }

    pub(crate) fn report_idle(&self) {
        self.send(Input::Idle(self.0.job));
    }

    /// What is sent after the run has let go of this execution is lost, and was too late anyway.
    fn send(&self, input: Input) {
        let _ = self.0.mailbox.send(Message::Input(input, None));
    }

    pub(crate) fn issued(&self) -> &Issued {
        &self.0.issued
    }

    pub(crate) fn last_session(&self) -> Option<String> {
        self.0.session.lock().clone()
    }

    pub(crate) fn touch(&self) {
        self.0.last_activity.store(self.engine().now().as_millis(), Ordering::Relaxed);
    }

    pub(crate) fn last_activity(&self) -> Time {
        Time::from_millis(self.0.last_activity.load(Ordering::Relaxed))
    }

    pub(crate) fn mark_tools_listed(&self) {
        self.0.tools_listed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn signal(&self) -> Signal {
        *self.0.signal.borrow()
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Signal)) {
        self.0.signal.send_if_modified(|signal| {
            let before = *signal;
            change(signal);
            *signal != before
        });
    }

    /// The first reason to stop is the one that counts.
    pub(crate) fn stop(&self, why: Stop) {
        self.change(|signal| signal.stop = signal.stop.or(Some(why)));
    }

    pub(crate) async fn until(&self, condition: impl FnMut(&Signal) -> bool) -> Signal {
        *self.0.signal.subscribe().wait_for(condition).await.expect("the sender is in `self`")
    }
}

impl std::fmt::Debug for Execution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.identity().fmt(f)
    }
}
