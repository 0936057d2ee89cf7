//! One commit in the making.

use std::sync::Arc;

use super::input::{Answer, Input};
use super::journal::{Author, Ending, Entry, Halt, Header, JobId, Report, Work};
use super::state::{Run, SlotState};
use crate::clock::Time;
use crate::digest::Digest;
use crate::error::Refusal;
use crate::id::{ExecutionId, NodeId, RunId};
use crate::people::People;
use crate::status::RunStatus;

/// What the host knows that the run does not.
pub(crate) struct Context {
    pub(crate) people: People,
    /// This process's secret, from which the tokens of its executions derive. It is never stored.
    pub(crate) secret: [u8; 32],
}

impl Context {
    /// An execution's token. It names the run, so that any node can find the hash to compare it with.
    pub(crate) fn token(&self, run: RunId, execution: ExecutionId) -> String {
        let mut token = [0; 32];
        token[..16].copy_from_slice(run.as_bytes());
        token[16..].copy_from_slice(&Digest::new("token").bytes(self.secret).bytes(execution.as_bytes()).finish());
        hex::encode(token)
    }

    /// The run that a token claims to be for.
    pub(crate) fn run_of(token: &str) -> Option<RunId> {
        token.get(..32)?.parse().ok()
    }

    pub(super) fn token_hash(token: &str) -> String {
        Digest::new("token hash").bytes(token).hex()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Holds the lease, and so starts whatever can start.
    Holder(NodeId),
    /// Only records facts.
    Guest,
}

/// Decides what follows from inputs, and changes the run as it goes. If its commit is then not stored, the run must be
/// thrown away and read again.
pub(crate) struct Turn<'a> {
    pub(super) run: &'a mut Run,
    pub(super) context: &'a Context,
    pub(super) now: Time,
    author: Author,
    commit: Vec<u8>,
}

impl<'a> Turn<'a> {
    /// Begins a turn, in which deadlines that have passed come before any input.
    pub(crate) fn new(run: &'a mut Run, context: &'a Context, role: Role, now: Time) -> Self {
        let author = match role {
            Role::Guest => Author::Guest,
            Role::Holder(node) if run.holder == Some(node) => Author::Holder,
            Role::Holder(node) => Author::Takeover(node),
        };
        let mut turn = Self { now: now.max(run.updated_at), run, context, author, commit: Vec::new() };
        if matches!(author, Author::Takeover(_)) {
            turn.begin();
            turn.rekey();
        }
        turn.expire();
        turn
    }

    pub(crate) fn handle(&mut self, input: &Input) -> Result<Answer, Refusal> {
        match input {
            Input::Closed(job, result) if self.is_open(*job) => self.close(*job, result),
            Input::Report(job, report) if self.is_open(*job) => self.report(*job, report),
            Input::Idle(job) if self.is_open(*job) && self.run.job(*job).is_wanted() => {
                self.emit(Entry::Halted(*job, Halt::Idle));
            }
            Input::Closed(..) | Input::Report(..) | Input::Idle(_) => {}
            Input::Finish(job, output) => self.finish_execution(*job, output)?,
            Input::Reply(job, content) => return self.reply(*job, content),
            Input::Vote(ballot, checkout) => return self.vote(ballot, checkout.as_ref()).map(Answer::Request),
            Input::Cancel(message) => self.cancel(message)?,
            Input::Resume => self.resume(),
            Input::Retry(from) => self.retry(from.as_deref())?,
            Input::Grant(key, round) => self.grant(key, *round),
        }
        Ok(Answer::Done)
    }

    /// Starts whatever can start, and gives the commit if anything changed.
    pub(crate) fn finish(mut self) -> Option<Vec<u8>> {
        if self.holds() {
            self.advance();
        }
        (!self.commit.is_empty()).then_some(self.commit)
    }

    /// Makes sure that this turn has a commit, even an empty one.
    pub(crate) fn begin(&mut self) {
        if self.commit.is_empty() {
            let origin = (self.run.position == 0).then(|| Arc::clone(&self.run.origin));
            let header = Header { at: self.now, by: self.author, origin };
            self.commit.reserve(512);
            serde_json::to_writer(&mut self.commit, &header).expect("a header serializes");
            self.run.begin_commit(&header);
        }
    }

    pub(super) fn emit(&mut self, entry: Entry) {
        self.begin();
        self.commit.push(b'\n');
        serde_json::to_writer(&mut self.commit, &entry).expect("an entry serializes");
        self.run.apply(entry);
    }

    pub(super) fn open(&mut self, work: Work) -> JobId {
        self.emit(Entry::Opened(Box::new(work)));
        JobId(self.run.jobs.len() as u32 - 1)
    }

    pub(super) fn holds(&self) -> bool {
        self.author != Author::Guest
    }

    fn is_open(&self, job: JobId) -> bool {
        self.run.open.contains(&job)
    }

    pub(super) fn token_hash(&self, execution: ExecutionId) -> String {
        Context::token_hash(&self.context.token(self.run.id, execution))
    }

    /// An agent on a daemon may never have been created, and then needs a token that this process knows.
    fn rekey(&mut self) {
        for id in self.run.open_jobs().collect::<Vec<_>>() {
            let job = self.run.job(id);
            if let (Work::Agent { .. }, Some(execution)) = (&*job.work, job.execution) {
                self.emit(Entry::Rekeyed(id, self.token_hash(execution)));
            }
        }
    }

    fn expire(&mut self) {
        if self.run.ending.is_some() {
            return;
        }
        let timed_out = |reason, message| Entry::Ended(Ending::new(RunStatus::TimedOut, reason, message));
        if self.run.wall_deadline.is_some_and(|deadline| self.now >= deadline) {
            return self.emit(timed_out("wall_clock_timeout", "the run passed its `wall_clock`"));
        }
        // A guest cannot tell working time from downtime.
        if self.holds() {
            let worked = self.run.worked_at(self.now);
            if worked >= self.run.frames[0].deadline {
                return self.emit(timed_out("whole_run_timeout", "the run passed its `max_runtime`"));
            }
            while let Some(&(_, job)) = self.run.deadlines.first().filter(|(deadline, _)| worked >= *deadline) {
                self.emit(Entry::Halted(job, Halt::Deadline));
            }
        }
        while let Some(&(time, slot)) = self.run.timers.first().filter(|(time, _)| self.now >= *time) {
            match self.run.slot(slot).state {
                SlotState::Asking { .. } => self.overdue(slot, time),
                _ => self.emit(Entry::Resumed(slot)),
            }
        }
    }

    fn report(&mut self, id: JobId, report: &Report) {
        let job = self.run.job(id);
        let known = match report {
            Report::Waiting(why) => job.waiting == *why || !job.is_wanted(),
            Report::Session(session) => job.session.as_ref() == Some(session),
            Report::Note(note) => job.notes.last() == Some(note),
            Report::Usage(_) => false,
        };
        if known {
            return;
        }
        let step = job.work.slot().map(|slot| slot.step());
        self.emit(Entry::Reported(id, report.clone()));
        let overspent = |run: &Run, step| run.budget_left(step).is_some_and(|left| left < 0.0);
        if matches!(report, Report::Usage(_)) && step.is_some_and(|step| overspent(self.run, step)) {
            // Other agents may draw on the same budget.
            for id in self.run.open_jobs().collect::<Vec<_>>() {
                let job = self.run.job(id);
                if matches!(&*job.work, Work::Agent { slot, .. } if job.is_wanted() && overspent(self.run, slot.step()))
                {
                    self.emit(Entry::Halted(id, Halt::Budget));
                }
            }
        }
    }
}
