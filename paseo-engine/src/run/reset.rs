//! Ending steps and undoing that: the part of applying entries that follows the graph.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::journal::{End, Rewind, StepRef, Verdict, Why};
use super::state::{Lap, News, Node, Run, SlotState, Visit};
use crate::status::StepStatus;

impl Run {
    /// Ends a step, and stops whatever is still going on inside it.
    pub(super) fn end_step(&mut self, step: StepRef, end: &End) {
        if self.node(step).end.is_some() {
            return;
        }
        let not_needed = || End::new(StepStatus::Cancelled, Why::new(End::NOT_NEEDED, "another step finished first"));
        for child in self.children(step) {
            self.end_step(child, &if end.succeeded() { not_needed() } else { end.clone() });
        }
        for slot in (0..self.node(step).slots.len()).map(|item| step.slot(item)) {
            match self.slot(slot).state {
                SlotState::Done(_) => continue,
                SlotState::Working(job) if self.job(job).is_open() => {
                    self.decide_job(job).abandoned = true;
                    self.counts.abandoned += 1;
                }
                SlotState::Asking { .. } => self.close_request(slot, Verdict::Withdrawn),
                SlotState::Calling(frame) => self.stop_frame(frame, end),
                _ => {}
            }
            self.set_slot(slot, SlotState::Done(end.clone()));
        }
        self.node_mut(step).end = Some(end.clone());
        self.count_step(step, 1);
    }

    pub(super) fn stop_frame(&mut self, frame: u32, end: &End) {
        self.steps_of(frame).for_each(|step| self.end_step(step, end));
    }

    /// Tells a step's successors, parent and frame that it has ended (1) or no longer has (-1).
    fn count_step(&mut self, step: StepRef, sign: i32) {
        self.forget_lineage(step);
        let frame = &mut self.frames[step.frame()];
        let workflow = &self.program.workflows[frame.workflow];
        for &next in workflow.successors(step.index()) {
            let unmet = &mut frame.nodes[next].unmet;
            *unmet = unmet.saturating_add_signed(-sign);
            if *unmet == 0 {
                self.agenda.insert(Visit::Step(step.sibling(next)));
            }
        }
        if let Some(parent) = workflow.steps[step.index()].parent {
            let succeeded = frame.nodes[step.index()].end.as_ref().is_some_and(End::succeeded);
            frame.nodes[parent].ended += sign;
            frame.nodes[parent].succeeded += sign * i32::from(succeeded);
            self.agenda.insert(Visit::Step(step.sibling(parent)));
        }
        frame.unsettled = frame.unsettled.saturating_add_signed(-sign as isize);
        if frame.unsettled == 0 {
            self.agenda.insert(Visit::Frame(step.0));
        }
        self.news.push(News::Step(step));
    }

    fn unsettle(&mut self, step: StepRef) {
        if self.node(step).end.is_some() {
            self.count_step(step, -1);
            let node = self.node_mut(step);
            (node.end, node.outputs, node.text) = (None, None, None);
        }
        self.agenda.insert(Visit::Step(step));
    }

    pub(super) fn rewind(&mut self, Rewind { from, to, judgement }: Rewind) {
        let mut steps = self.workflow(from.frame()).descendants(to as usize);
        steps.push(to as usize);
        let steps: Vec<_> = steps.into_iter().map(|index| from.sibling(index)).collect();
        let lap = judgement.map(|(outputs, feedback)| {
            let max = self.rewind_limit(from) + 1;
            let judge = self.node_mut(from);
            judge.rewinds += 1;
            let lap = Lap { iteration: judge.rewinds + 1, max, feedback: feedback.into() };
            for &step in &steps {
                let node = self.node_mut(step);
                node.previous =
                    node.end.as_ref().map(|end| previous(end.status, node.outputs.as_deref(), node.text.as_deref()));
            }
            self.node_mut(from).previous = Some(previous(StepStatus::Rejected, Some(&outputs), None));
            Arc::new(lap)
        });
        self.reset(&steps);
        if lap.is_some() {
            for step in steps {
                self.node_mut(step).lap = lap.clone();
            }
        }
    }

    /// How often a step may rewind the run.
    pub(super) fn rewind_limit(&self, step: StepRef) -> u32 {
        self.step(step).kind.rewind().map_or(0, |rewind| rewind.max).saturating_add(self.node(step).extra_rewinds)
    }

    /// Stops these steps, and puts them in their next pass.
    fn reset(&mut self, steps: &[StepRef]) {
        let rewound = End::new(StepStatus::Cancelled, Why::new("rewound", ""));
        for &step in steps {
            self.end_step(step, &rewound);
        }
        for &step in steps {
            self.unsettle(step);
        }
        for &step in steps {
            let old = std::mem::take(self.node_mut(step));
            let Node { resets, previous, lap, rewinds, extra_rewinds, session, unmet, .. } = old;
            *self.node_mut(step) =
                Node { resets: resets + 1, previous, lap, rewinds, extra_rewinds, session, unmet, ..Node::default() };
        }
    }

    /// Makes an ended run go on. Finished work is kept, apart from `from` and what follows it.
    pub(super) fn reopen(&mut self, from: Option<usize>) {
        let workflow = Arc::clone(self.workflow(0));
        self.ending = None;
        self.wall_deadline = workflow.limits.wall_clock.map(|limit| self.updated_at + limit);
        (self.locks.held, self.locks.queued, self.notices.told_started) = (0, false, false);
        self.locks.round += 1;
        if let Some(from) = from {
            let parents: Vec<_> = workflow.outwards(from).skip(1).collect();
            let roots = parents.iter().flat_map(|&parent| workflow.successors(parent)).copied().chain([from]);
            let steps: BTreeSet<_> =
                roots.flat_map(|root| workflow.descendants(root).into_iter().chain([root])).collect();
            let steps: Vec<_> = steps.into_iter().map(|index| StepRef(0, index as u32)).collect();
            self.reset(&steps);
            for step in steps {
                let node = self.node_mut(step);
                (node.rewinds, node.extra_rewinds) = (0, 0);
            }
            for parent in parents.into_iter().rev() {
                self.revive(StepRef(0, parent as u32));
            }
        }
        self.revive_frame(0);
    }

    fn revive_frame(&mut self, frame: u32) {
        let workflow = Arc::clone(self.workflow(frame as usize));
        self.frames[frame as usize].deadline = self.worked + workflow.max_runtime;
        self.agenda.insert(Visit::Frame(frame));
        for (_, index) in workflow.steps.iter().zip(0..).filter(|(step, _)| step.parent.is_none()) {
            self.revive_unless_fine(StepRef(frame, index));
        }
    }

    fn revive_unless_fine(&mut self, step: StepRef) {
        if self.node(step).end.as_ref().is_some_and(|end| !end.is_fine()) {
            self.revive(step);
        }
    }

    /// Takes a step up again in the same pass, keeping its items and children that succeeded.
    fn revive(&mut self, step: StepRef) {
        self.unsettle(step);
        let began = self.node(step).began;
        for child in self.children(step) {
            if began { self.revive_unless_fine(child) } else { self.revive(child) }
        }
        for slot in (0..self.node(step).slots.len()).map(|item| step.slot(item)) {
            let state = self.slot_mut(slot);
            if matches!(&state.state, SlotState::Done(end) if !end.succeeded()) {
                (state.interruptions, state.replies, state.delivered, state.fallback) = (0, 0, 0, false);
                (state.failures, state.outputs) = (state.failures + 1, None);
                let frame = state.frame;
                self.set_slot(slot, frame.map_or(SlotState::Queued, SlotState::Calling));
                frame.into_iter().for_each(|frame| self.revive_frame(frame));
            }
        }
    }
}

fn previous(status: StepStatus, outputs: Option<&Value>, text: Option<&str>) -> Box<Value> {
    Box::new(json!({ "status": status, "outputs": outputs, "text": text.unwrap_or_default() }))
}
