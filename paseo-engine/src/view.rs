//! Runs as hosts and people see them.

use std::sync::Arc;

use paseo_config::Agent;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::adapter::{Snapshot, Usage};
use crate::clock::Time;
use crate::id::{ExecutionId, RunId};
use crate::status::{Outcome, RunStatus, StepStatus};

/// A run at one moment.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunView {
    /// Its id.
    pub id: RunId,
    /// The workflow's name.
    pub workflow: String,
    /// Its state.
    pub status: RunStatus,
    /// A short code for why it waits or did not succeed.
    pub reason: Option<String>,
    /// The same, in a sentence.
    pub message: Option<String>,
    /// The event that started it, unless it was started by hand.
    pub event: Option<String>,
    /// Who started it.
    pub requester: Option<String>,
    /// `paseo.prompt`.
    pub prompt: String,
    /// Its inputs, with defaults filled in.
    pub inputs: Map<String, Value>,
    /// `paseo.context`, if it came with the event or a step has needed it.
    pub context: Option<Arc<Value>>,
    /// The replies that were delivered, in order.
    pub replies: Vec<String>,
    /// Dollars spent, or `None` if no agent has told.
    pub cost_usd: Option<f64>,
    /// When it was created.
    pub created_at: Time,
    /// When it last changed.
    pub updated_at: Time,
    /// How many commits it has. It grows with every change.
    pub position: u64,
    /// Its steps in file order, each `call` followed by the steps that it called.
    pub steps: Vec<StepView>,
}

impl RunView {
    /// The step with this id.
    pub fn step(&self, id: &str) -> Option<&StepView> {
        self.steps.iter().find(|step| step.id == id)
    }

    /// What people are being asked now.
    pub fn open_requests(&self) -> impl Iterator<Item = &RequestView> {
        self.steps.iter().flat_map(|step| &step.requests).filter(|request| request.is_open())
    }
}

/// A step of a run, in its current pass.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepView {
    /// Its id; inside a called workflow, a path such as `review/lint` or `review[2]/lint`.
    pub id: String,
    /// Its `kind`.
    pub kind: &'static str,
    /// Its `stage`.
    pub stage: Option<String>,
    /// The steps that it follows.
    pub after: Vec<String>,
    /// The `parallel` or `call` step that holds it.
    pub parent: Option<String>,
    /// Its state.
    pub status: StepStatus,
    /// A short code for why it waits or did not succeed.
    pub reason: Option<String>,
    /// The same, in a sentence.
    pub message: Option<String>,
    /// When its wait ends.
    pub until: Option<Time>,
    /// Its pass, from 1. A rewind starts the next.
    pub pass: u32,
    /// How often it has been launched in this pass.
    pub attempt: u32,
    /// The environment of its latest launch.
    pub environment: Option<String>,
    /// The agent of its latest launch.
    pub agent: Option<Arc<Agent>>,
    /// The prompt of its latest launch.
    pub prompt: Option<Arc<str>>,
    /// Its result.
    pub outputs: Option<Arc<Value>>,
    /// The agent's final message.
    pub text: Option<Arc<str>>,
    /// Every launch, over all passes and items.
    pub executions: Vec<ExecutionView>,
    /// Everything that it has asked of people, over all passes.
    pub requests: Vec<RequestView>,
}

/// One launch of an agent or command.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ExecutionView {
    /// Its id.
    pub id: ExecutionId,
    /// Its place in a `for_each` list.
    pub item: Option<u32>,
    /// The step's pass.
    pub pass: u32,
    /// Its number among the launches of that pass and item, from 1.
    pub attempt: u32,
    /// Its environment.
    pub environment: String,
    /// The worktree that it used, as in [`Place::checkout`](crate::Place::checkout).
    pub checkout: Option<String>,
    /// Its agent.
    pub agent: Option<Arc<Agent>>,
    /// Its prompt.
    pub prompt: Option<Arc<str>>,
    /// When it was launched.
    pub started_at: Time,
    /// When it stopped.
    pub ended_at: Option<Time>,
    /// Its result.
    pub outputs: Option<Arc<Value>>,
    /// The agent's final message.
    pub text: Option<Arc<str>>,
    /// A short code for why it has no result.
    pub reason: Option<String>,
    /// The same, in a sentence.
    pub message: Option<String>,
    /// The replies that it delivered.
    pub replies: Vec<String>,
    /// What it used.
    pub usage: Option<Usage>,
    /// What its runner had to say, such as that a session was gone.
    pub notes: Vec<String>,
}

/// Something that people are asked to decide: a `decision` step, or whether to go on after a failure.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RequestView {
    /// The run.
    pub run: RunId,
    /// Its workflow.
    pub workflow: String,
    /// The step to name in a [`Ballot`].
    pub step: String,
    /// Its number within the run.
    pub number: u32,
    /// Its title. It may hold agents' text.
    pub title: String,
    /// Its body, likewise.
    pub body: String,
    /// Identifies exactly what is being decided.
    pub digest: String,
    /// The checkout that is being decided on.
    pub snapshot: Option<Snapshot>,
    /// Who may vote now, as the workflow names them.
    pub voters: Vec<String>,
    /// The outcomes that it takes.
    pub outcomes: Vec<Outcome>,
    /// How many people must approve.
    pub approvals: u32,
    /// The votes so far.
    pub votes: Vec<Vote>,
    /// When it was asked.
    pub asked_at: Time,
    /// When it is escalated or expires.
    pub due: Option<Time>,
    /// Whether its first `due` has passed.
    pub escalated: bool,
    /// How it ended: an [`Outcome`]'s word, `expired` or `withdrawn`.
    pub closed: Option<&'static str>,
}

impl RequestView {
    /// Whether it still takes votes.
    pub fn is_open(&self) -> bool {
        self.closed.is_none()
    }
}

/// A recorded vote.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vote {
    /// Who voted.
    pub person: String,
    /// For what.
    pub outcome: Outcome,
    /// What they added.
    pub note: Option<String>,
    /// Who or what entered it, such as an operating-system user.
    pub entered_by: Option<String>,
    /// When.
    pub at: Time,
}

/// A vote to [record](crate::Engine::vote). The host vouches that `person` cast it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ballot {
    /// The step that asks.
    pub step: String,
    /// A person's name, or an identity such as `slack:U1`.
    pub person: String,
    /// What they decide.
    pub outcome: Outcome,
    /// What they add. It becomes `paseo.loop.feedback` if the run rewinds.
    pub note: Option<String>,
    /// The digest of what they were shown. Without one, the vote is for what is being asked now.
    pub digest: Option<String>,
    /// Who or what enters it.
    pub entered_by: Option<String>,
}

impl Ballot {
    /// `person`'s vote on `step`.
    pub fn new(step: impl Into<String>, person: impl Into<String>, outcome: Outcome) -> Self {
        Self { step: step.into(), person: person.into(), outcome, note: None, digest: None, entered_by: None }
    }

    /// Adds a note.
    #[must_use]
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.note = Some(note.into());
        self
    }
}
