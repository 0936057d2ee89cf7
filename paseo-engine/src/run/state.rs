//! A run's state, and what can be read off it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use paseo_config::{AgentStep, Step, StepKind, Workflow};
use serde_json::{Map, Value};

use super::journal::{End, Ending, Halt, Hold, JobId, Lock, Origin, SlotRef, StepRef, Tell, Why, Work};
use super::ledger::Ledger;
use super::lineage::Lineage;
use super::program::Program;
use super::request::{Asking, Request};
use crate::adapter::Usage;
use crate::clock::Time;
use crate::digest::Digest;
use crate::id::{ExecutionId, NodeId, RunId};
use crate::status::RunStatus;
use crate::store::Summary;

pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) program: Arc<Program>,
    pub(crate) origin: Arc<Origin>,
    /// How many commits have been applied.
    pub(crate) position: u64,
    /// The node that made the last takeover.
    pub(crate) holder: Option<NodeId>,
    pub(crate) ending: Option<Ending>,
    pub(super) updated_at: Time,
    pub(super) context: Option<Arc<Value>>,
    pub(super) frames: Vec<Frame>,
    pub(super) jobs: Vec<Job>,
    pub(super) requests: Vec<Request>,
    /// Delivered replies, with the agent's job.
    pub(super) replies: Vec<(JobId, String)>,
    pub(super) ledger: Ledger,
    pub(super) locks: Locks,
    pub(super) notices: Notices,

    /// Working time up to `mark`. Deadlines other than `wall_clock` and `due` are on this clock.
    pub(super) worked: Duration,
    pub(super) mark: Time,
    pub(super) wall_deadline: Option<Time>,

    // The rest follows from the above. It is kept so that each change costs the same in a run of any size.
    pub(super) open: BTreeSet<JobId>,
    pub(super) asking: Asking,
    pub(super) deadlines: BTreeSet<(Duration, JobId)>,
    pub(super) timers: BTreeSet<(Time, SlotRef)>,
    pub(super) counts: Counts,
    /// What may be able to move. Looking at something that cannot is harmless.
    pub(super) agenda: BTreeSet<Visit>,

    /// Jobs whose tasks may need starting or stopping.
    pub(crate) touched: Vec<JobId>,
    /// What subscribers have not been told.
    pub(super) news: Vec<News>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Visit {
    Step(StepRef),
    Slot(SlotRef),
    Frame(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum News {
    Step(StepRef),
    Reply(usize),
    Note(JobId, usize),
    Request(u32),
}

/// How many items are in each state that matters to the run as a whole.
#[derive(Debug, Default)]
pub(super) struct Counts {
    pub(super) working: i32,
    pub(super) asking: i32,
    pub(super) suspended: i32,
    /// Held until a time.
    pub(super) timed: i32,
    /// Open jobs that wait for a daemon or a slot.
    pub(super) blocked: i32,
    /// Open jobs whose item no longer wants them. Nothing starts until they have stopped.
    pub(super) abandoned: i32,
}

#[derive(Debug, Default)]
pub(super) struct Locks {
    pub(super) needed: Vec<Lock>,
    /// How often the run has been retried. Each round takes its locks anew.
    pub(super) round: u32,
    pub(super) held: usize,
    pub(super) queued: bool,
    /// Some lock's record may name this run.
    pub(super) engaged: bool,
    /// A job is acquiring or releasing.
    pub(super) busy: bool,
}

#[derive(Debug, Default)]
pub(super) struct Notices {
    pub(super) waiting: VecDeque<Tell>,
    pub(super) sending: bool,
    pub(super) told_started: bool,
}

/// One use of a workflow: the run's own, or a call.
pub(super) struct Frame {
    /// Its position in the program.
    pub(super) workflow: usize,
    pub(super) caller: Option<SlotRef>,
    /// What the names of its steps start with.
    pub(super) path: String,
    pub(super) inputs: Map<String, Value>,
    pub(super) nodes: Vec<Node>,
    pub(super) unsettled: usize,
    pub(super) deadline: Duration,
}

/// A step within a frame.
#[derive(Default)]
pub(super) struct Node {
    /// How often it has been reset.
    pub(super) resets: u32,
    pub(super) began: bool,
    pub(super) end: Option<End>,
    pub(super) outputs: Option<Arc<Value>>,
    pub(super) text: Option<Arc<str>>,
    pub(super) previous: Option<Box<Value>>,
    /// The rewind that began this pass.
    pub(super) lap: Option<Arc<Lap>>,
    /// How often it has rewound the run, and how many more rewinds people have allowed it.
    pub(super) rewinds: u32,
    pub(super) extra_rewinds: u32,
    /// Its latest job that reported a session, in any pass.
    pub(super) session: Option<JobId>,
    pub(super) slots: Vec<Slot>,

    /// Steps of its `after` that have not ended.
    pub(super) unmet: u32,
    /// Of its items or children: how many are under way, have ended, and have succeeded.
    pub(super) active: i32,
    pub(super) ended: i32,
    pub(super) succeeded: i32,
    /// No item before this one is queued.
    pub(super) cursor: usize,
    /// Its own, once a later step has needed it.
    pub(super) lineage: Option<Lineage>,
}

#[derive(Debug)]
pub(super) struct Lap {
    pub(super) iteration: u32,
    pub(super) max: u32,
    pub(super) feedback: Value,
}

#[derive(Default)]
pub(super) struct Slot {
    pub(super) item: Value,
    pub(super) state: SlotState,
    /// Launches and requests so far.
    pub(super) attempt: u32,
    pub(super) failures: u32,
    pub(super) interruptions: u32,
    pub(super) waits: u32,
    pub(super) fallback: bool,
    /// Replies delivered or in flight. They carry over an interruption, so that a crash does not double an answer.
    pub(super) replies: u32,
    pub(super) delivered: u32,
    /// A delivery failed, and may have arrived all the same.
    pub(super) undelivered: bool,
    /// Its latest execution or write, request and call.
    pub(super) job: Option<JobId>,
    pub(super) request: Option<u32>,
    pub(super) frame: Option<u32>,
    pub(super) outputs: Option<Arc<Value>>,
}

#[derive(Debug, Default)]
pub(super) enum SlotState {
    /// Waits for its turn under `max_parallel`.
    #[default]
    Queued,
    /// Has its turn, and is to be started again.
    Ready,
    Working(JobId),
    Held(Box<Hold>),
    Asking {
        request: u32,
        due: Option<Time>,
    },
    Calling(u32),
    Done(End),
}

pub(crate) struct Job {
    pub(crate) work: Box<Work>,
    /// For an agent or a command.
    pub(crate) execution: Option<ExecutionId>,
    pub(crate) pass: u32,
    pub(crate) attempt: u32,
    pub(crate) closed_at: Option<Time>,
    /// An earlier holder opened it.
    pub(crate) inherited: bool,
    pub(crate) abandoned: bool,
    pub(crate) halt: Option<Halt>,
    pub(crate) output: Option<Arc<Value>>,
    pub(crate) fault: Option<Why>,
    /// The request that allowed a write. Its decision may be rewound while the job is still open.
    pub(super) approval: Option<u32>,
    pub(super) opened_at: Time,
    pub(super) deadline: Option<Duration>,
    pub(super) text: Option<Arc<str>>,
    pub(super) usage: Option<Usage>,
    pub(crate) session: Option<String>,
    pub(super) notes: Vec<String>,
    pub(super) waiting: Option<String>,
    pub(super) later_tokens: Vec<String>,
}

impl Job {
    pub(crate) fn is_open(&self) -> bool {
        self.closed_at.is_none()
    }

    /// Whether it may still give a result.
    pub(crate) fn is_wanted(&self) -> bool {
        self.is_open() && !self.abandoned && self.halt.is_none() && self.output.is_none()
    }
}

impl Run {
    /// A run to which nothing has happened yet.
    pub(crate) fn new(id: RunId, program: Arc<Program>, origin: Arc<Origin>) -> Self {
        let mut run = Self {
            id,
            position: 0,
            holder: None,
            ending: None,
            updated_at: id.created_at(),
            context: origin.context.clone(),
            frames: Vec::with_capacity(1),
            jobs: Vec::new(),
            requests: Vec::new(),
            replies: Vec::new(),
            ledger: Ledger::default(),
            locks: Locks::default(),
            notices: Notices::default(),
            worked: Duration::ZERO,
            mark: id.created_at(),
            wall_deadline: program.root().limits.wall_clock.map(|limit| id.created_at() + limit),
            open: BTreeSet::new(),
            asking: Asking::default(),
            deadlines: BTreeSet::new(),
            timers: BTreeSet::new(),
            counts: Counts::default(),
            agenda: BTreeSet::new(),
            touched: Vec::new(),
            news: Vec::new(),
            program,
            origin,
        };
        run.add_frame(0, None, run.origin.inputs.clone());
        run
    }

    pub(super) fn workflow(&self, frame: usize) -> &Arc<Workflow> {
        &self.program.workflows[self.frames[frame].workflow]
    }

    pub(crate) fn step(&self, step: StepRef) -> &Step {
        &self.workflow(step.frame()).steps[step.index()]
    }

    pub(super) fn steps_of(&self, frame: u32) -> impl Iterator<Item = StepRef> + use<> {
        (0..self.frames[frame as usize].nodes.len() as u32).map(move |index| StepRef(frame, index))
    }

    pub(crate) fn agent_step(&self, step: StepRef) -> Option<&AgentStep> {
        match &self.step(step).kind {
            StepKind::Agent(agent) => Some(agent),
            _ => None,
        }
    }

    pub(super) fn node(&self, step: StepRef) -> &Node {
        &self.frames[step.frame()].nodes[step.index()]
    }

    pub(super) fn node_mut(&mut self, step: StepRef) -> &mut Node {
        &mut self.frames[step.frame()].nodes[step.index()]
    }

    pub(super) fn slot(&self, slot: SlotRef) -> &Slot {
        &self.node(slot.step()).slots[slot.item()]
    }

    pub(super) fn slot_mut(&mut self, slot: SlotRef) -> &mut Slot {
        &mut self.node_mut(slot.step()).slots[slot.item()]
    }

    pub(crate) fn job(&self, job: JobId) -> &Job {
        &self.jobs[job.0 as usize]
    }

    pub(super) fn job_mut(&mut self, job: JobId) -> &mut Job {
        &mut self.jobs[job.0 as usize]
    }

    /// A job that another state of this run had, which this one may not have reached.
    pub(crate) fn find_job(&self, job: JobId) -> Option<&Job> {
        self.jobs.get(job.0 as usize)
    }

    pub(crate) fn open_jobs(&self) -> impl Iterator<Item = JobId> {
        self.open.iter().copied()
    }

    /// The step's id, or its path if it is in a called workflow.
    pub(crate) fn name(&self, step: StepRef) -> String {
        [self.frames[step.frame()].path.as_str(), &self.step(step).id].concat()
    }

    /// The [name](Self::name) of its step, and its place in a `for_each` list.
    pub(super) fn item_name(&self, slot: SlotRef) -> String {
        let name = self.name(slot.step());
        match self.item_number(slot) {
            Some(item) => format!("{name}[{item}]"),
            None => name,
        }
    }

    pub(crate) fn item_number(&self, slot: SlotRef) -> Option<u32> {
        self.step(slot.step()).for_each.as_ref().map(|_| slot.2)
    }

    /// A hash of the item in its current pass, to derive ids and keys from.
    pub(super) fn digest_of(&self, purpose: &str, slot: SlotRef) -> Digest {
        let SlotRef(frame, step, item) = slot;
        let resets = self.node(slot.step()).resets;
        Digest::new(purpose).bytes(self.id.as_bytes()).number(frame).number(step).number(item).number(resets)
    }

    /// The id of the item's next launch.
    pub(super) fn next_execution(&self, slot: SlotRef) -> ExecutionId {
        ExecutionId::from_hash(self.digest_of("execution", slot).number(self.slot(slot).attempt).finish())
    }

    /// The frame and those that called it, outwards.
    pub(super) fn callers(&self, frame: usize) -> impl Iterator<Item = &Frame> {
        std::iter::successors(Some(&self.frames[frame]), |frame| Some(&self.frames[frame.caller?.step().frame()]))
    }

    /// The step and the calls that it is inside of, outwards.
    pub(super) fn calls_around(&self, step: StepRef) -> impl Iterator<Item = StepRef> {
        std::iter::successors(Some(step), |step| Some(self.frames[step.frame()].caller?.step()))
    }

    pub(super) fn worked_at(&self, now: Time) -> Duration {
        if self.counts.working > 0 { self.worked + now.since(self.mark) } else { self.worked }
    }

    /// The lock that it is waiting to be given.
    pub(crate) fn next_lock(&self) -> Option<&Lock> {
        self.locks.needed.get(self.locks.held)
    }

    pub(crate) fn locks(&self) -> &[Lock] {
        &self.locks.needed
    }

    pub(crate) fn is_writing(&self, slot: SlotRef) -> bool {
        self.open_jobs().any(|job| matches!(*self.job(job).work, Work::Write { slot: writer, .. } if writer == slot))
    }

    pub(crate) fn lock_round(&self) -> u32 {
        self.locks.round
    }

    /// Whether the run has no more use for the locks of `round`. Once that is so, it stays so.
    pub(crate) fn is_done_with_locks(&self, round: u32) -> bool {
        round < self.locks.round || round == self.locks.round && self.ending.is_some() && self.counts.abandoned == 0
    }

    /// Whether steps are kept from starting.
    pub(super) fn is_paused(&self) -> bool {
        self.ending.is_some() || self.counts.abandoned > 0 || self.next_lock().is_some()
    }

    pub(crate) fn status(&self) -> RunStatus {
        let Counts { working, blocked, asking, suspended, timed, abandoned } = self.counts;
        match &self.ending {
            Some(ending) => ending.status,
            None if self.locks.queued => RunStatus::Waiting,
            None if working > blocked || abandoned > 0 || !self.agenda.is_empty() => RunStatus::Running,
            None if asking + timed + blocked > 0 => RunStatus::Waiting,
            None if suspended > 0 => RunStatus::Suspended,
            None => RunStatus::Running,
        }
    }

    /// Whether anything is left to do.
    pub(crate) fn is_live(&self) -> bool {
        self.ending.is_none() || !self.open.is_empty() || self.locks.engaged || !self.notices.waiting.is_empty()
    }

    /// Whether only a vote or a resume can move it.
    pub(crate) fn needs_person(&self) -> bool {
        self.open.is_empty()
            && self.agenda.is_empty()
            && self.counts.timed == 0
            && self.counts.asking + self.counts.suspended > 0
    }

    /// When the holder must next take a turn, with or without an input.
    pub(crate) fn next_wake(&self) -> Option<Time> {
        if self.ending.is_some() {
            return None;
        }
        let run_deadline = self.frames[0].deadline;
        let deadline = self.deadlines.first().map_or(run_deadline, |(deadline, _)| run_deadline.min(*deadline));
        let working = (self.counts.working > 0).then(|| self.mark + deadline.saturating_sub(self.worked));
        [working, self.wall_deadline, self.timers.first().map(|(time, _)| *time)].into_iter().flatten().min()
    }

    /// Its entry in the store's index. One that a guest writes calls the holder.
    pub(crate) fn summary(&self, by_holder: bool) -> Summary {
        let busy = !self.open.is_empty();
        Summary {
            status: self.status(),
            live: self.is_live() || !by_holder,
            busy,
            asking: self.audience(),
            // A busy run is in its holder's memory, so its deadlines need cost no writes.
            wake_at: if by_holder { self.next_wake().filter(|_| !busy) } else { Some(Time::default()) },
        }
    }
}
