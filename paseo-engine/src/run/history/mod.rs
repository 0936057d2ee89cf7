//! A run's whole past, read from its journal: what came of it, and what the world did to bring that about.

mod observe;
mod recount;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use paseo_config::cases::{self, Intervention, Operation};
use paseo_config::{PromptBlock, StepKind};

use super::journal::{Entry, Halt, JobId, Report, SlotRef, StepRef, Verdict, Work, read_origin};
use super::program::Program;
use super::state::{Job, Run, SlotState};
use crate::clock::Time;
use crate::error::Error;
use crate::id::RunId;
use crate::status::Outcome;
use crate::store::Store;
use crate::view::RequestView;

pub(crate) struct History {
    pub(crate) run: Run,
    past: Past,
}

/// What a run's state does not keep.
#[derive(Default)]
struct Past {
    /// The steps that began, in order.
    path: Vec<StepRef>,
    /// By job.
    marks: Vec<Marks>,
    files: BTreeMap<String, Vec<String>>,
    operator: Vec<Intervention>,
    /// Requests that were asked again because the checkout had changed, each with the request that it replaced.
    replaced: BTreeMap<u32, u32>,
    /// Approvals whose checkout had changed by the time of the write.
    outdated: BTreeSet<u32>,
    cancelled_by_vote: bool,
}

/// Moments of a job, in the run's working time, which leaves downtime out.
#[derive(Default)]
struct Marks {
    opened: Duration,
    /// When it last reported a cost or replied, while it was still wanted.
    acted: Option<Duration>,
    /// When it was found idle.
    idle: Option<Duration>,
    closed: Option<Duration>,
    /// Its cost when it was no longer wanted, if it reported more after that.
    timely_cost: Option<Option<f64>>,
    /// Whether a budget over it was spent when it closed.
    overspent: bool,
    /// How long its quota was waited for.
    quota_wait: Option<Duration>,
    no_credentials: Option<String>,
}

impl History {
    pub(crate) async fn read(store: &dyn Store, id: RunId) -> Result<Self, Error> {
        let corrupt = |problem: String| Error::Corrupt { run: id, problem };
        let commits = store.journal(id, 0).await?.ok_or(Error::UnknownRun(id))?.commits;
        let origin = read_origin(commits.first().map_or(&[], Vec::as_slice)).map_err(corrupt)?;
        let stored = store.plan(&origin.plan).await?.ok_or_else(|| corrupt("its pinned plan is missing".into()))?;
        let program = Program::read(&origin.plan, &stored).map_err(corrupt)?;
        let (mut run, mut past) = (Run::new(id, Arc::new(program), origin), Past::default());
        crate::driver::guarded(id, || {
            commits.iter().try_for_each(|commit| run.replay_watched(commit, |run, entry| past.note(run, entry)))
        })?;
        Ok(Self { run, past })
    }

    /// The workflow and position of each step that began.
    pub(crate) fn reached(&self) -> impl Iterator<Item = (&str, usize)> {
        self.past.path.iter().map(|step| (self.run.workflow(step.frame()).name.as_str(), step.index()))
    }
}

impl Past {
    fn note(&mut self, run: &Run, entry: &Entry) {
        let (now, worked) = (run.updated_at, run.worked_at(run.updated_at));
        match entry {
            Entry::Began(step) | Entry::BeganEach(step, _) => self.path.push(*step),
            Entry::Opened(work) => {
                self.marks.push(Marks { opened: worked, ..Marks::default() });
                match &**work {
                    Work::Agent { slot, prompt, .. } => {
                        for (path, text) in run.files_in(*slot, prompt).unwrap_or_default() {
                            self.files.entry(path).or_default().push(text);
                        }
                    }
                    Work::Reply { of, .. } => self.of(*of).acted = Some(worked),
                    _ => {}
                }
            }
            Entry::Replied(job, _) => self.of(*job).acted = Some(worked),
            Entry::Reported(job, Report::Usage(_)) if run.job(*job).is_wanted() => self.of(*job).acted = Some(worked),
            Entry::Reported(job, Report::Usage(_)) => {
                self.of(*job).timely_cost.get_or_insert(run.job(*job).usage.and_then(|usage| usage.cost_usd));
            }
            Entry::Halted(job, Halt::Idle) => self.of(*job).idle = Some(worked),
            Entry::Closed(job) => {
                let left = run.job(*job).work.slot().and_then(|slot| run.budget_left(slot.step()));
                let marks = self.of(*job);
                (marks.closed, marks.overspent) = (Some(worked), left.is_some_and(|left| left < 0.0));
            }
            Entry::Held(slot, hold) => match (run.slot(*slot).job, hold.why.reason.as_str()) {
                (Some(job), "quota") => self.of(job).quota_wait = hold.until.map(|until| until.since(now)),
                (Some(job), "missing_credentials") => self.of(job).no_credentials = Some(hold.why.message.clone()),
                _ => {}
            },
            Entry::Asked(slot, _) => {
                if let SlotState::Asking { request, .. } = run.slot(*slot).state {
                    self.replaced.insert(run.requests.len() as u32, request);
                }
            }
            Entry::Rewound(rewind) => {
                if let StepKind::Write(write) = &run.step(rewind.from).kind {
                    let decision = run.node(rewind.from.sibling(write.requires_decision));
                    self.outdated.extend(decision.slots.first().and_then(|slot| slot.request));
                }
            }
            Entry::Answered(_, Verdict::Decided(Outcome::Cancel)) => self.cancelled_by_vote = true,
            Entry::Ended(ending) if ending.why.as_ref().is_some_and(|why| why.reason == "cancelled") => {
                let by_vote = std::mem::take(&mut self.cancelled_by_vote);
                if !by_vote {
                    self.operated(run, Operation::Cancel, None);
                }
            }
            Entry::Resumed(slot) if matches!(&run.slot(*slot).state, SlotState::Held(hold) if hold.until.is_none()) => {
                // One resume lets every suspended step go on, so it is noted at the last of them.
                let is_last = run.counts.suspended == 1;
                if is_last {
                    self.operated(run, Operation::Resume, None);
                }
            }
            Entry::Reopened(from) => {
                self.operated(run, Operation::Retry, from.map(|from| run.step(StepRef(0, from)).id.clone()));
            }
            _ => {}
        }
    }

    fn of(&mut self, job: JobId) -> &mut Marks {
        &mut self.marks[job.0 as usize]
    }

    fn operated(&mut self, run: &Run, operation: Operation, from: Option<String>) {
        self.operator.push(Intervention { operation, at: cases::Time(run.age()), from });
    }

    /// Whether a request was replaced, which voided its votes.
    fn is_void(&self, request: u32) -> bool {
        self.replaced.values().any(|&old| old == request)
    }
}

impl Run {
    /// The time from its start to its last change.
    pub(crate) fn age(&self) -> Duration {
        self.updated_at.since(self.id.created_at())
    }

    #[cfg(test)]
    pub(crate) fn working_time(&self) -> Duration {
        self.worked
    }

    pub(crate) fn has_suspended(&self) -> bool {
        self.counts.suspended > 0
    }

    /// Its requests from number `first` on, open or not.
    pub(crate) fn requests_from(&self, first: u32) -> impl Iterator<Item = RequestView> {
        (first..self.requests.len() as u32).map(|number| self.view_request(number))
    }

    /// The path and text of each `file` block of a prompt that is being launched. The journal has only the whole.
    fn files_in(&self, slot: SlotRef, prompt: &str) -> Option<Vec<(String, String)>> {
        let blocks = &self.agent_step(slot.step()).filter(|step| step.reads_files())?.prompt;
        let (mut paths, mut between, mut text) = (Vec::new(), Vec::new(), String::new());
        for (index, block) in blocks.iter().enumerate() {
            text.extend((index > 0).then_some('\n'));
            match block {
                PromptBlock::Text(template) => template.render_into(&self.slot_scope(slot), &mut text).ok()?,
                PromptBlock::File(path) => {
                    paths.push(path.clone());
                    between.push(std::mem::take(&mut text));
                }
            }
        }
        let mut rest = prompt.strip_prefix(between.first()?)?.strip_suffix(&text)?;
        let mut files = Vec::new();
        for separator in &between[1..] {
            let (file, after) = rest.split_once(separator)?;
            files.push(file.to_owned());
            rest = after;
        }
        Some(paths.into_iter().zip(files.into_iter().chain([rest.to_owned()])).collect())
    }
}

impl History {
    /// Agents, commands and writes, each step's by call, pass and item, so that the order does not depend on timing.
    fn efforts(&self) -> Vec<(JobId, SlotRef)> {
        let jobs = (0..).map(JobId).zip(&self.run.jobs);
        let is_effort = |work: &Work| matches!(work, Work::Agent { .. } | Work::Command { .. } | Work::Write { .. });
        let mut efforts: Vec<_> =
            jobs.filter(|(_, job)| is_effort(&job.work)).filter_map(|(id, job)| Some((id, job.work.slot()?))).collect();
        efforts.sort_by_key(|&(id, slot)| (slot.step(), self.run.job(id).pass, slot.item()));
        efforts
    }

    /// Jobs in the order in which they closed, and then the open ones. Of writes with one key, the first made it.
    fn jobs_as_closed(&self) -> Vec<(JobId, &Job)> {
        let mut jobs: Vec<_> = (0..).map(JobId).zip(&self.run.jobs).collect();
        jobs.sort_by_key(|(_, job)| (job.is_open(), job.closed_at));
        jobs
    }

    /// When a request was first asked, however often it has been replaced since.
    fn first_asked(&self, request: u32) -> Time {
        let first = std::iter::successors(Some(request), |request| self.past.replaced.get(request).copied()).last();
        self.run.requests[first.unwrap_or(request) as usize].asked_at
    }
}
