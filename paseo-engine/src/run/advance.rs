//! Moving along the graph: each step begins the moment that it is ready.

use std::sync::Arc;

use paseo_config::{CallStep, FailureClass, GateStep, Join, Step, StepKind};
use serde_json::{Value, json};

use super::journal::{Again, End, Ending, Entry, Hold, Rewind, SlotRef, StepRef, Why};
use super::settle::Fault;
use super::state::{SlotState, Visit};
use super::turn::Turn;
use crate::adapter::Failure;
use crate::invocation;
use crate::status::{RunStatus, StepStatus};

/// How many rewinds one commit may hold. A loop with no job in it would otherwise spin to its limit, however high.
const REWINDS_A_TURN: u32 = 100;

impl Turn<'_> {
    pub(super) fn advance(&mut self) {
        while !self.run.is_paused()
            && let Some(visit) = self.run.agenda.pop_first()
        {
            match visit {
                Visit::Step(step) => self.visit_step(step),
                Visit::Frame(frame) => self.visit_frame(frame),
                Visit::Slot(slot) => {
                    let state = self.run.node(slot.step()).slots.get(slot.item()).map(|slot| &slot.state);
                    if matches!(state, Some(SlotState::Ready)) {
                        self.start_slot(slot);
                    }
                }
            }
        }
        self.keep_house();
    }

    fn visit_step(&mut self, at: StepRef) {
        let (node, step) = (self.run.node(at), self.run.step(at));
        let parent_waits = step.parent.is_some_and(|parent| !self.run.node(at.sibling(parent)).began);
        if node.end.is_some() || node.unmet > 0 || parent_waits {
            return;
        }
        if !node.began {
            let entry = self.entrance(at, step).unwrap_or_else(|fault| Entry::Settled(at, fault.end));
            return self.emit(entry);
        }
        if let StepKind::Parallel(parallel) = &step.kind {
            if parallel.join == Join::Any && node.succeeded > 0 {
                self.emit(Entry::Settled(at, End::SUCCEEDED));
            } else if node.ended as usize == parallel.children.len() {
                let end = self.worst(self.run.children(at).into_iter());
                self.emit(Entry::Settled(at, end));
            }
            return;
        }
        // After one item has failed, those under way finish and no more begin.
        let more = node.cursor < node.slots.len() && node.ended == node.succeeded;
        if more && (node.active as usize) < step.for_each.as_ref().map_or(1, |each| each.max_parallel) {
            let (slot, several) = (at.slot(node.cursor), node.slots.len() > 1);
            self.start_slot(slot);
            if several {
                self.run.agenda.insert(Visit::Step(at));
            }
        } else if node.active == 0 {
            let failed = node.slots.iter().enumerate().find_map(|(item, slot)| match &slot.state {
                SlotState::Done(end) if !end.succeeded() => Some(blame(end, &format!("item {item}"))),
                _ => None,
            });
            self.emit(Entry::Settled(at, failed.unwrap_or(End::SUCCEEDED)));
        }
    }

    /// Whether a step whose predecessors have ended begins, and with which items.
    fn entrance(&self, at: StepRef, step: &Step) -> Result<Entry, Fault> {
        let skip = |reason, message| Ok(Entry::Settled(at, End::new(StepStatus::Skipped, Why::new(reason, message))));
        let failed = |&&earlier: &&usize| !self.run.node(at.sibling(earlier)).end.as_ref().is_some_and(End::is_fine);
        if step.after.iter().find(failed).is_some() {
            return skip("dependency_failed", "a step before it did not succeed");
        }
        let scope = self.run.step_scope(at);
        if let Some(condition) = &step.condition
            && !condition.test(&scope)?
        {
            return skip(End::CONDITION_FALSE, "");
        }
        let Some(each) = &step.for_each else { return Ok(Entry::Began(at)) };
        match each.items.eval(&scope)?.into_owned() {
            Value::Array(items) if items.len() <= each.max_items => Ok(Entry::BeganEach(at, items)),
            Value::Array(items) => Err(Fault::fatal(
                "too_many_items",
                format!("`for_each` gave {} items, and `max_items` is {}", items.len(), each.max_items),
            )),
            other => Err(Fault::expression(format!(
                "`for_each` must give a list, not {}",
                crate::excerpt::start(&other.to_string(), 60)
            ))),
        }
    }

    /// How a group of ended steps ended: as the first that failed, else the first that people stopped.
    fn worst(&self, steps: impl Iterator<Item = StepRef>) -> End {
        let ends = steps.filter_map(|step| Some((step, self.run.node(step).end.as_ref()?)));
        let causes = ends.filter(|(_, end)| !end.succeeded() && end.status != StepStatus::Skipped);
        causes
            .min_by_key(|(_, end)| !matches!(end.status, StepStatus::Failed | StepStatus::TimedOut))
            .map_or(End::SUCCEEDED, |(step, end)| blame(end, &format!("step `{}`", self.run.step(step).id)))
    }

    fn visit_frame(&mut self, at: u32) {
        let frame = &self.run.frames[at as usize];
        let workflow = self.run.workflow(at as usize);
        if frame.unsettled > 0 {
            return;
        }
        let outermost = workflow.steps.iter().zip(0..).filter(|(step, _)| step.parent.is_none());
        let end = self.worst(outermost.map(|(_, index)| StepRef(at, index)));
        let Some(caller) = frame.caller else {
            let status = match end.status {
                StepStatus::Succeeded => RunStatus::Succeeded,
                StepStatus::Rejected | StepStatus::Expired => RunStatus::Halted,
                _ => RunStatus::Failed,
            };
            return self.emit(Entry::Ended(Ending { status, why: end.why.map(|why| *why) }));
        };
        let state = self.run.node(caller.step()).slots.get(caller.item()).map(|slot| &slot.state);
        if matches!(state, Some(SlotState::Calling(frame)) if *frame == at) {
            let scope = self.run.frame_scope(at as usize);
            let values = workflow.values.iter().filter(|_| end.succeeded());
            let values =
                values.map(|(name, value)| (name.clone(), value.eval(&scope).unwrap_or_default().into_owned()));
            let values = Arc::new(values.collect());
            self.emit(Entry::Gave(caller, end, values));
        }
    }

    /// Starts an item, or fails it. Either way it is no longer queued or ready.
    fn start_slot(&mut self, slot: SlotRef) {
        let workflow = Arc::clone(self.run.workflow(slot.step().frame()));
        let started = match &workflow.steps[slot.step().index()].kind {
            StepKind::Agent(step) => self.start_agent(slot, step, None),
            StepKind::Command(step) => self.start_command(slot, step),
            StepKind::Decision(step) => self.start_decision(slot, step),
            StepKind::Gate(step) => self.judge_gate(slot, step),
            StepKind::Write(step) => self.start_write(slot, step),
            StepKind::Call(step) => self.start_call(slot, step),
            StepKind::Parallel(_) => Ok(()),
        };
        if let Err(fault) = started {
            self.fail(slot, fault);
        }
    }

    fn start_call(&mut self, slot: SlotRef, call: &CallStep) -> Result<(), Fault> {
        let program = &self.run.program;
        let callee = (program.index_of(&call.workflow))
            .ok_or_else(|| Fault::fatal("unknown_workflow", format!("there is no workflow `{}`", call.workflow)))?;
        let given = call.with.evaluate(&self.run.slot_scope(slot))?;
        let inputs = invocation::bind(&program.workflows[callee].inputs, &given)
            .map_err(|error| Fault::fatal(error.code(), &error))?;
        self.emit(Entry::Called(slot, inputs));
        Ok(())
    }

    fn judge_gate(&mut self, slot: SlotRef, gate: &GateStep) -> Result<(), Fault> {
        let scope = self.run.slot_scope(slot);
        let judged = |passed: bool| Arc::new(json!({ "passed": passed }));
        if gate.gate.test(&scope)? {
            self.emit(Entry::Gave(slot, End::SUCCEEDED, judged(true)));
            return Ok(());
        }
        let feedback = gate.feedback.as_ref().map(|feedback| feedback.render(&scope)).transpose()?.unwrap_or_default();
        let rewinds = self.run.node(slot.step()).rewinds;
        let Some(rewind) = gate.rewind.filter(|_| rewinds < self.run.rewind_limit(slot.step())) else {
            let said = crate::excerpt::end(feedback.trim(), 1000);
            let message = format!("the gate did not pass in {} tries. {said}", rewinds + 1);
            return Err(Failure::new(FailureClass::GateExhausted, message.trim_end()).into());
        };
        let pause = gate
            .sleep
            .or((rewinds % REWINDS_A_TURN == REWINDS_A_TURN - 1).then_some(std::time::Duration::from_millis(1)));
        if let Some(pause) = pause.filter(|_| self.run.slot(slot).waits == 0) {
            self.emit(Entry::Again(slot, Again::Waited));
            let why = Why::new("sleeping", "the gate sleeps before the next pass");
            self.emit(Entry::Held(slot, Hold { why, until: Some(self.now + pause), working: true }));
        } else {
            let judgement = Some((judged(false), feedback));
            self.emit(Entry::Rewound(Box::new(Rewind { from: slot.step(), to: rewind.to as u32, judgement })));
        }
        Ok(())
    }
}

/// The end of something inside, as the end of what holds it.
fn blame(end: &End, culprit: &str) -> End {
    let why = end.why.as_ref().map(|why| match why.message.as_str() {
        "" => Why::new(&why.reason, format!("{culprit} ended as {}", end.status)),
        message => Why::new(&why.reason, format!("{culprit}: {message}")),
    });
    End { status: end.status, why: why.map(Box::new) }
}
