//! What happens to a run as a whole: starting, waiting for locks, cancelling, resuming and retrying.

use std::collections::BTreeSet;

use paseo_config::{ConcurrencyPolicy, StepKind};

use super::journal::{Ending, Entry, Lock, StepRef, Work};
use super::state::SlotState;
use super::turn::Turn;
use crate::digest::Digest;
use crate::error::Refusal;
use crate::status::RunStatus;

impl Turn<'_> {
    /// A run's first input. It is rejected if the host has found a reason.
    pub(crate) fn start(&mut self, rejection: Option<Ending>) {
        match rejection.map_or_else(|| self.locks(), Err) {
            Ok(locks) if locks.is_empty() => {}
            Ok(locks) => self.emit(Entry::Needs(locks)),
            Err(rejection) => self.emit(Entry::Ended(rejection)),
        }
    }

    /// Its concurrency key, then its shared worktrees and sessions in one order, so that no two runs wait for each other.
    fn locks(&self) -> Result<Vec<Lock>, Ending> {
        let (run, program) = (&*self.run, &self.run.program);
        let scope = run.frame_scope(0);
        let mut locks = Vec::new();
        if let Some(concurrency) = &program.root().concurrency {
            let key = (concurrency.key.render(&scope)).map_err(|error| {
                Ending::new(RunStatus::Rejected, "expression_error", format!("`concurrency.key`: {error}"))
            })?;
            let key = Digest::new("concurrency").bytes(&program.root().name).bytes(key).hex();
            locks.push(Lock { key, policy: concurrency.policy });
        }
        let mut shared = BTreeSet::new();
        if let Some(conversation) = &run.origin.conversation {
            let worktrees = program.conversation_worktrees.iter();
            shared.extend(worktrees.map(|name| Digest::new("worktree").bytes(name).bytes(conversation).hex()));
        }
        for &(workflow, step) in &program.lasting_sessions {
            let workflow = &program.workflows[workflow];
            // A key that depends on a step's result cannot be known yet, and goes without a lock.
            if let StepKind::Agent(step) = &workflow.steps[step].kind
                && let Ok(Some(key)) = run.lasting_session(&step.session, &scope)
            {
                shared.insert(Digest::new("session").bytes(&workflow.name).bytes(key).hex());
            }
        }
        locks.extend(shared.into_iter().map(|key| Lock { key, policy: ConcurrencyPolicy::Queue }));
        Ok(locks)
    }

    /// Opens the jobs that belong to no step.
    pub(super) fn keep_house(&mut self) {
        let locks = &self.run.locks;
        let work = match self.run.ending {
            _ if locks.busy => None,
            None => self.run.next_lock().filter(|_| !locks.queued).map(|_| Work::Acquire(locks.held as u32)),
            Some(_) => (locks.engaged && self.run.counts.abandoned == 0).then_some(Work::Release),
        };
        if let Some(work) = work {
            self.open(work);
        }
        if let Some(notice) = self.run.notices.waiting.front().filter(|_| !self.run.notices.sending) {
            self.open(Work::Notice(notice.clone()));
        }
    }

    /// The answer to the job that asked for lock number `lock`, which may have been granted meanwhile.
    pub(super) fn acquired(&mut self, lock: u32, acquired: bool) {
        let waiting = self.run.ending.is_none() && self.run.locks.held == lock as usize;
        match self.run.next_lock().filter(|_| waiting).map(|lock| lock.policy) {
            None => {}
            Some(_) if acquired => self.emit(Entry::Granted),
            Some(ConcurrencyPolicy::Skip) => {
                let message = "another run has the same concurrency key";
                self.emit(Entry::Ended(Ending::new(RunStatus::Cancelled, "concurrency_skipped", message)));
            }
            Some(_) => self.emit(Entry::Queued),
        }
    }

    pub(super) fn grant(&mut self, key: &str, round: u32) {
        let current = self.run.ending.is_none() && self.run.locks.round == round;
        if current && self.run.next_lock().is_some_and(|lock| lock.key == key) {
            self.emit(Entry::Granted);
        }
    }

    pub(super) fn cancel(&mut self, message: &str) -> Result<(), Refusal> {
        match self.run.status() {
            RunStatus::Cancelled => {}
            status if status.has_ended() => return Err(Refusal::Ended(status)),
            _ => self.emit(Entry::Ended(Ending::new(RunStatus::Cancelled, "cancelled", message))),
        }
        Ok(())
    }

    pub(super) fn resume(&mut self) {
        let mut suspended = Vec::new();
        for (frame, at) in self.run.frames.iter().zip(0..) {
            for (node, index) in frame.nodes.iter().zip(0..) {
                let slots = node.slots.iter().enumerate();
                let held =
                    slots.filter(|(_, slot)| matches!(&slot.state, SlotState::Held(hold) if hold.until.is_none()));
                suspended.extend(held.map(|(item, _)| StepRef(at, index).slot(item)));
            }
        }
        suspended.into_iter().for_each(|slot| self.emit(Entry::Resumed(slot)));
    }

    pub(super) fn retry(&mut self, from: Option<&str>) -> Result<(), Refusal> {
        let index = |id: &str| self.run.workflow(0).step_index(id).ok_or_else(|| Refusal::UnknownStep(id.to_owned()));
        let from = from.map(index).transpose()?;
        let objection = match self.run.status() {
            status if !status.has_ended() => "it has not ended",
            RunStatus::Rejected => "it was rejected, so start a new one",
            RunStatus::Succeeded if from.is_none() => "it succeeded, so name the step to start from",
            _ if self.run.counts.abandoned > 0 || self.run.locks.engaged => "it is still stopping",
            _ => {
                self.emit(Entry::Reopened(from.map(|from| from as u32)));
                return Ok(());
            }
        };
        Err(Refusal::NotRetryable(objection))
    }
}
