//! What a step's ancestors have made, which is what people approve when they are asked about it.
//!
//! Each step's lineage is worked out from those of the steps directly before it, and kept until one of them changes.
//! So a result is hashed once, however many decisions follow it.

use paseo_config::WorktreeScope;

use super::journal::{JobId, StepRef};
use super::state::Run;
use crate::digest::Digest;

/// Some steps and all of their ancestors.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lineage {
    /// Of their outputs and texts.
    pub(super) digest: [u8; 16],
    checkout: Option<(Checkout, JobId)>,
}

/// Where an execution on this machine worked, from the least to the most likely to hold the run's work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Checkout {
    Project,
    OwnWorktree,
    SharedWorktree,
}

impl Lineage {
    /// The execution whose checkout a decision is about: the latest on this machine, in a worktree if there is one.
    pub(super) fn checkout(self) -> Option<JobId> {
        self.checkout.map(|(_, job)| job)
    }
}

impl Run {
    /// The lineage of the steps before this one, in its own frame and in those that called it.
    pub(super) fn lineage_before(&mut self, step: StepRef) -> Lineage {
        let mut before = Vec::new();
        for step in self.calls_around(step) {
            let workflow = self.workflow(step.frame());
            let after = workflow.outwards(step.index()).flat_map(|outer| &workflow.steps[outer].after);
            before.extend(after.map(|&earlier| step.sibling(earlier)));
        }
        let mut pending = before.clone();
        while let Some(step) = pending.pop() {
            if self.node(step).lineage.is_some() {
                continue;
            }
            let mut sources = self.children(step);
            sources.extend(self.step(step).after.iter().map(|&earlier| step.sibling(earlier)));
            let node = self.node(step);
            if sources.iter().any(|&source| self.node(source).lineage.is_none()) {
                pending.push(step);
                pending.extend(sources);
            } else {
                let own = Digest::new("step").json(&node.outputs).bytes(node.text.as_deref().unwrap_or_default());
                self.node_mut(step).lineage = Some(self.joined(own, self.best_checkout(step), &sources));
            }
        }
        self.joined(Digest::new("ancestors"), None, &before)
    }

    fn joined(&self, mut digest: Digest, mut checkout: Option<(Checkout, JobId)>, steps: &[StepRef]) -> Lineage {
        for &step in steps {
            let lineage = self.node(step).lineage.expect("earlier steps are worked out first");
            (digest, checkout) = (digest.bytes(lineage.digest), checkout.max(lineage.checkout));
        }
        Lineage { digest: digest.finish(), checkout }
    }

    /// Among the executions of a step, and of the workflows that it called.
    fn best_checkout(&self, step: StepRef) -> Option<(Checkout, JobId)> {
        let slots = &self.node(step).slots;
        let own = slots.iter().filter_map(|slot| {
            let place = self.place(slot.job?).filter(|place| place.daemon.is_none())?;
            let checkout = match place.environment.worktree.as_ref().map(|tree| tree.scope) {
                None => Checkout::Project,
                Some(WorktreeScope::Step) => Checkout::OwnWorktree,
                Some(WorktreeScope::Run | WorktreeScope::Conversation) => Checkout::SharedWorktree,
            };
            Some((checkout, slot.job?))
        });
        let called = slots.iter().filter_map(|slot| slot.frame).flat_map(|frame| self.steps_of(frame));
        own.chain(called.filter_map(|step| self.best_checkout(step))).max()
    }

    /// Forgets every lineage that holds this step, which has ended or been taken up again.
    pub(super) fn forget_lineage(&mut self, step: StepRef) {
        let frame = &mut self.frames[step.frame()];
        let workflow = &self.program.workflows[frame.workflow];
        let (mut next, mut pending) = (Some(step.index()), Vec::new());
        while let Some(index) = next {
            if frame.nodes[index].lineage.take().is_some() {
                pending.extend(workflow.successors(index).iter().copied().chain(workflow.steps[index].parent));
            }
            next = pending.pop();
        }
    }
}
