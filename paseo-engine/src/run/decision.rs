//! Asking people, counting their votes, and the writes that an approval guards.

use std::sync::Arc;

use paseo_config::{DecisionStep, FailureClass, WriteStep};
use serde_json::json;

use super::journal::{Again, Ask, End, Ending, Entry, JobId, Rewind, SlotRef, StepRef, Verdict, Why, Work};
use super::launch::render;
use super::request::Request;
use super::settle::Fault;
use super::state::Run;
use super::turn::Turn;
use crate::adapter::{Place, Snapshot};
use crate::clock::Time;
use crate::error::Refusal;
use crate::status::{Outcome, RunStatus, StepStatus};
use crate::view::{Ballot, Vote};

const LONGEST_NOTE: usize = 64 * 1024;
/// Opens the body of a request that would otherwise show new files beside old results as if they went together.
const OUTDATED: &str =
    "The checkout has changed since the steps before this one ran: their results are for older files.\n\n";

impl Turn<'_> {
    pub(super) fn start_decision(&mut self, slot: SlotRef, step: &DecisionStep) -> Result<(), Fault> {
        let Some(of) = self.run.lineage_before(slot.step()).checkout() else { return self.ask(slot, step, None) };
        self.open(Work::Snapshot { slot, of });
        Ok(())
    }

    pub(super) fn ask(
        &mut self,
        slot: SlotRef,
        step: &DecisionStep,
        checkout: Option<(JobId, Snapshot)>,
    ) -> Result<(), Fault> {
        let scope = self.run.slot_scope(slot);
        let ask = Ask {
            title: step.title.render(&scope)?,
            body: render(step.body.as_ref(), &scope)?.unwrap_or_default(),
            digest: String::new(),
            due: step.due.map(|due| self.now + due),
            checkout,
            failure: None,
            role: step.role.clone(),
        };
        self.put(slot, ask);
        Ok(())
    }

    /// Opens a request, in place of any that the item has open.
    fn put(&mut self, slot: SlotRef, mut ask: Ask) {
        let shown_before = |(of, now): &(JobId, Snapshot)| {
            let mut shown = self.run.requests.iter().filter_map(|request| request.ask.checkout.as_ref());
            shown.find(|(earlier, _)| earlier == of).map(|(_, first)| first.tree != now.tree)
        };
        if let Some(changed) = ask.checkout.as_ref().and_then(shown_before) {
            let body = ask.body.strip_prefix(OUTDATED).unwrap_or(&ask.body);
            ask.body = [if changed { OUTDATED } else { "" }, body].concat();
        }
        ask.digest = self.run.digest_of_ask(slot, &ask, self.run.requests.len() as u32);
        self.emit(Entry::Asked(slot, Box::new(ask)));
    }

    /// Asks whether to go on after a failure.
    pub(super) fn escalate(&mut self, slot: SlotRef, role: Option<String>, class: FailureClass, end: End) {
        let offer = match class {
            FailureClass::BudgetExceeded => "Allow its budget once more?",
            FailureClass::GateExhausted => "Allow one more pass?",
            _ => "Try it again?",
        };
        let ask = Ask {
            title: format!("Step `{}` failed with {}. {offer}", self.run.name(slot.step()), class.as_str()),
            body: end.why.as_ref().map(|why| why.message.clone()).unwrap_or_default(),
            digest: String::new(),
            due: None,
            checkout: None,
            failure: Some((class, end)),
            role,
        };
        self.put(slot, ask);
    }

    pub(super) fn overdue(&mut self, slot: SlotRef, due: Time) {
        let request = self.run.slot(slot).request.map(|request| &self.run.requests[request as usize]);
        let step = request.filter(|request| !request.escalated).and_then(|request| self.run.decision(request));
        match step.filter(|step| step.escalate_to.is_some()).and_then(|step| step.due) {
            Some(again) => self.emit(Entry::Escalated(slot, due + again)),
            None => {
                self.emit(Entry::Answered(slot, Verdict::Expired));
                self.emit(Entry::Done(
                    slot,
                    End::new(StepStatus::Expired, Why::new("expired", "nobody decided in time")),
                ));
            }
        }
    }

    /// Records a vote, and gives the number of its request. `checkout` is the checkout as it is now.
    pub(super) fn vote(&mut self, ballot: &Ballot, checkout: Option<&Snapshot>) -> Result<u32, Refusal> {
        let number = self.run.request_for(ballot)?;
        let request = &self.run.requests[number as usize];
        let slot = request.slot;
        let person = self.run.check_voter(request, &self.context.people, &ballot.person, ballot.outcome)?.to_owned();
        if !self.run.outcomes(request).contains(&ballot.outcome) {
            return Err(Refusal::NoSuchOutcome(ballot.outcome));
        }
        if ballot.note.as_ref().is_some_and(|note| note.len() > LONGEST_NOTE) {
            return Err(Refusal::TooLarge(format!("a note may have {LONGEST_NOTE} bytes at most")));
        }
        if let (Some((of, shown)), Some(now)) = (&request.ask.checkout, checkout)
            && !shown.covers(now)
        {
            let (mut ask, escalated) = (request.ask.clone(), request.escalated);
            ask.checkout = Some((*of, now.clone()));
            let second_due = ask.due.filter(|_| escalated);
            self.put(slot, ask);
            second_due.into_iter().for_each(|due| self.emit(Entry::Escalated(slot, due)));
            return Err(Refusal::Stale);
        }
        let decisive =
            ballot.outcome != Outcome::Approve || request.votes.len() + 1 >= self.run.quorum(request) as usize;
        let Ballot { outcome, note, entered_by, .. } = ballot.clone();
        self.emit(Entry::Voted(slot, Vote { person, outcome, note, entered_by, at: self.now }));
        if decisive {
            self.emit(Entry::Answered(slot, Verdict::Decided(outcome)));
            let entry = self.run.consequence(&self.run.requests[number as usize], outcome);
            self.emit(entry);
        }
        Ok(number)
    }

    pub(super) fn start_write(&mut self, slot: SlotRef, step: &WriteStep) -> Result<(), Fault> {
        let decision = slot.step().sibling(step.requires_decision);
        let Some((number, request)) = self.run.approval(decision) else {
            let message = format!("`{}` was not approved in this pass", self.run.step(decision).id);
            return Err(Fault::fatal("not_approved", message));
        };
        let (asked, ask) = (request.slot, request.ask.clone());
        if self.run.digest_of_ask(asked, &ask, number) != ask.digest {
            self.ask_again(slot, step);
            return Ok(());
        }
        let scope = self.run.slot_scope(slot);
        let with = step.with.evaluate(&scope)?;
        let key = render(step.effect_key.as_ref(), &scope)?.unwrap_or_else(|| self.run.digest_of("write", slot).hex());
        self.open(Work::Write { slot, key, with });
        Ok(())
    }

    /// Goes back to a write's decision, because what it approved has changed.
    pub(super) fn ask_again(&mut self, slot: SlotRef, step: &WriteStep) {
        // A decision inside a parallel is asked again with the whole parallel, unless the write is in there too.
        let apart = self.run.workflow(slot.step().frame()).apart_from(step.requires_decision, slot.step().index());
        let to = apart.last().unwrap_or(step.requires_decision) as u32;
        self.emit(Entry::Rewound(Box::new(Rewind { from: slot.step(), to, judgement: None })));
    }
}

impl Run {
    /// Identifies all that request `number` shows. No two requests share one, so an old button cannot answer a new request.
    fn digest_of_ask(&mut self, slot: SlotRef, ask: &Ask, number: u32) -> String {
        let commit = ask.checkout.as_ref().map_or("", |(_, snapshot)| &snapshot.commit);
        let shown = self.digest_of("request", slot).number(number).bytes(&ask.title).bytes(&ask.body).bytes(commit);
        shown.bytes(self.lineage_before(slot.step()).digest).hex()
    }

    /// The request by which a decision was approved in its current pass.
    pub(super) fn approval(&self, decision: StepRef) -> Option<(u32, &Request)> {
        let node = self.node(decision);
        let number = node.slots.first()?.request.filter(|_| node.end.as_ref().is_some_and(End::succeeded))?;
        let request = &self.requests[number as usize];
        (request.verdict == Some(Verdict::Decided(Outcome::Approve))).then_some((number, request))
    }

    /// The checkout that a write's decision approved, and where it is.
    pub(crate) fn approved_checkout(&self, write: JobId) -> Option<(Place, Snapshot)> {
        let request = &self.requests[self.job(write).approval? as usize];
        let (of, snapshot) = request.ask.checkout.as_ref()?;
        Some((self.place(*of)?, snapshot.clone()))
    }

    pub(crate) fn run_as(&self, slot: SlotRef) -> Option<&String> {
        self.callers(slot.step().frame()).find_map(|frame| self.program.workflows[frame.workflow].run_as.as_ref())
    }

    /// What a request that has just been decided leads to.
    fn consequence(&self, request: &Request, outcome: Outcome) -> Entry {
        let slot = request.slot;
        let deciding = || request.votes.iter().filter(|vote| vote.outcome == outcome);
        let voters: Vec<_> = deciding().map(|vote| vote.person.as_str()).collect();
        let note = deciding().filter_map(|vote| vote.note.as_deref()).collect::<Vec<_>>().join("\n");
        let said = |verb: &str| format!("{} {verb}. {note}", voters.join(", ")).trim_end().to_owned();
        let outputs = Arc::new(json!({ "outcome": outcome, "note": note, "voters": voters }));
        let rework = self
            .decision(request)
            .and_then(|step| step.rewind.filter(|_| outcome != Outcome::Reject || step.rework_on_reject));
        let halt = |reason, verb| {
            Entry::Gave(slot, End::new(StepStatus::Rejected, Why::new(reason, said(verb))), Arc::clone(&outputs))
        };
        match (outcome, &request.ask.failure, rework) {
            (Outcome::Cancel, ..) => {
                Entry::Ended(Ending::new(RunStatus::Cancelled, "cancelled", said("cancelled the run")))
            }
            (Outcome::Approve, Some((class, _)), _) => Entry::Again(slot, Again::Allowed(*class)),
            (_, Some((_, end)), _) => Entry::Done(slot, end.clone()),
            (Outcome::Approve, ..) => Entry::Gave(slot, End::SUCCEEDED, Arc::clone(&outputs)),
            (.., None) => halt("rejected", "rejected it"),
            _ if self.node(slot.step()).rewinds >= self.rewind_limit(slot.step()) => {
                halt("loop_exhausted", "asked for more passes than `loop_max` allows")
            }
            (.., Some(rewind)) => {
                let judgement = Some((Arc::clone(&outputs), note.clone()));
                Entry::Rewound(Box::new(Rewind { from: slot.step(), to: rewind.to as u32, judgement }))
            }
        }
    }
}
