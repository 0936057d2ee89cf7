//! Asking people, counting their votes, and the writes that an approval guards.

use std::sync::Arc;

use paseo_config::{DecisionStep, FailureClass, Senders, StepKind, WriteStep};
use serde_json::json;

use super::journal::{Again, Ask, End, Ending, Entry, JobId, Rewind, SlotRef, StepRef, Verdict, Why, Work};
use super::launch::render;
use super::settle::Fault;
use super::state::{Request, Run};
use super::turn::Turn;
use crate::adapter::{Place, Snapshot};
use crate::clock::Time;
use crate::digest::Digest;
use crate::error::Refusal;
use crate::event::provider_of;
use crate::people::People;
use crate::status::{Outcome, RunStatus, StepStatus};
use crate::store::Audience;
use crate::view::{Ballot, Vote};

const LONGEST_NOTE: usize = 64 * 1024;
/// Opens the body of a request that would otherwise show new files beside old results as if they went together.
const OUTDATED: &str =
    "The checkout has changed since the steps before this one ran: their results are for older files.\n\n";

impl Turn<'_> {
    pub(super) fn start_decision(&mut self, slot: SlotRef, step: &DecisionStep) -> Result<(), Fault> {
        let Some(of) = self.run.checkout_before(slot.step()) else { return self.ask(slot, step, None) };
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
        if self.run.digest_of_ask(request.slot, &request.ask, number) != request.ask.digest {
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
    /// The execution whose checkout a decision is about: the latest on this machine, in a worktree if there is one.
    fn checkout_before(&self, step: StepRef) -> Option<JobId> {
        let mut steps = self.ancestors(step);
        let mut jobs = Vec::new();
        while let Some(step) = steps.pop() {
            for slot in &self.node(step).slots {
                jobs.extend(slot.job);
                let called = slot.frame.map(|frame| {
                    (0..self.frames[frame as usize].nodes.len() as u32).map(move |index| StepRef(frame, index))
                });
                steps.extend(called.into_iter().flatten());
            }
        }
        let places =
            jobs.into_iter().filter_map(|job| Some((self.place(job).filter(|place| place.daemon.is_none())?, job)));
        let rank = |place: &Place| {
            place.environment.worktree.as_ref().map(|tree| tree.scope != paseo_config::WorktreeScope::Step)
        };
        places.max_by_key(|(place, job)| (rank(place), *job)).map(|(_, job)| job)
    }

    /// The steps before this one, in its own frame and in those that called it.
    fn ancestors(&self, step: StepRef) -> Vec<StepRef> {
        let outwards = std::iter::successors(Some(step), |step| Some(self.frames[step.frame()].caller?.step()));
        let before = |step: StepRef| {
            self.workflow(step.frame()).ancestors(step.index()).into_iter().map(move |index| step.sibling(index))
        };
        outwards.flat_map(before).collect()
    }

    /// Identifies all that request `number` shows. No two requests share one, so an old button cannot answer a new request.
    fn digest_of_ask(&self, slot: SlotRef, ask: &Ask, number: u32) -> String {
        let commit = ask.checkout.as_ref().map_or("", |(_, snapshot)| &snapshot.commit);
        let shown = self.digest_of("request", slot).number(number).bytes(&ask.title).bytes(&ask.body).bytes(commit);
        let ancestors = self.ancestors(slot.step()).into_iter().map(|step| self.node(step));
        ancestors
            .fold(shown, |digest, node| digest.json(&node.outputs).bytes(node.text.as_deref().unwrap_or_default()))
            .hex()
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

    /// The decision step behind a request, unless it asks about a failure.
    fn decision(&self, request: &Request) -> Option<&DecisionStep> {
        match &self.step(request.slot.step()).kind {
            StepKind::Decision(step) if request.ask.failure.is_none() => Some(step),
            _ => None,
        }
    }

    pub(super) fn open_requests(&self) -> impl Iterator<Item = (u32, &Request)> {
        (0..).zip(&self.requests).filter(|(_, request)| request.verdict.is_none())
    }

    fn request_for(&self, ballot: &Ballot) -> Result<u32, Refusal> {
        let named = |(_, request): &(u32, &Request)| self.request_name(request) == ballot.step;
        match self.open_requests().find(named) {
            Some((_, request)) if ballot.digest.as_ref().is_some_and(|digest| *digest != request.ask.digest) => {
                Err(Refusal::Stale)
            }
            Some((number, _)) => Ok(number),
            None => Err(match (0..).zip(&self.requests).filter(named).last() {
                Some((_, request)) if request.verdict == Some(Verdict::Expired) => Refusal::Expired,
                _ if self.status().has_ended() => Refusal::Ended(self.status()),
                _ => Refusal::NotAsking {
                    step: ballot.step.clone(),
                    open: self.open_requests().map(|(_, request)| self.request_name(request)).collect(),
                },
            }),
        }
    }

    /// The digest that a ballot would answer, and the place to look at before it counts as an approval.
    pub(crate) fn ballot_target(&self, ballot: &Ballot) -> Option<(String, Option<Place>)> {
        let ask = &self.requests[self.request_for(ballot).ok()? as usize].ask;
        Some((ask.digest.clone(), ask.checkout.as_ref().and_then(|(of, _)| self.place(*of))))
    }

    pub(super) fn request_name(&self, request: &Request) -> String {
        let name = self.name(request.slot.step());
        self.item_number(request.slot).map_or(name.clone(), |item| format!("{name}[{item}]"))
    }

    pub(super) fn quorum(&self, request: &Request) -> u32 {
        self.decision(request).map_or(1, |step| step.approvals)
    }

    pub(super) fn outcomes(&self, request: &Request) -> Vec<Outcome> {
        let rewinds = self.decision(request).is_some_and(|step| step.rewind.is_some());
        let all = [Outcome::Approve, Outcome::RequestChanges, Outcome::Reject, Outcome::Cancel];
        all.into_iter().filter(|outcome| rewinds || *outcome != Outcome::RequestChanges).collect()
    }

    /// Who may vote, as the workflow names them.
    pub(super) fn voters(&self, request: &Request) -> Vec<String> {
        let role =
            |name: &String| self.workflow(request.slot.step().frame()).roles.get(name).cloned().unwrap_or_default();
        let mut voters = match (&request.ask.role, &self.program.root().filters.from_users) {
            (Some(name), _) => role(name),
            (None, Senders::Listed(senders)) if !senders.is_empty() => senders.clone(),
            // Only a requester whom the host vouched for, never a stranger whom `*` let in.
            (None, _) => self.origin.requester.iter().filter(|_| self.origin.event.is_none()).cloned().collect(),
        };
        if let Some(second) =
            self.decision(request).and_then(|step| step.escalate_to.as_ref()).filter(|_| request.escalated)
        {
            voters.extend(role(second));
        }
        voters
    }

    /// Whose ids the voters' names may be. A run by hand has no provider, but its workflow's `from_users` still do.
    fn provider(&self) -> &str {
        self.origin.event.as_ref().or(self.program.root().on.first()).map_or("", |event| provider_of(event))
    }

    /// The requester, if they may not vote.
    fn barred(&self, request: &Request) -> Option<&String> {
        self.origin.requester.as_ref().filter(|_| self.decision(request).is_some_and(|step| !step.allow_requester))
    }

    /// A hash of everything that [`check_voter`](Self::check_voter) reads of the open requests.
    pub(crate) fn audience(&self) -> Option<Audience> {
        (self.counts.asking > 0).then(|| {
            let digest =
                self.open_requests().fold(Digest::new("audience").bytes(self.provider()), |digest, (_, request)| {
                    let voted: Vec<_> = request.votes.iter().map(|vote| &vote.person).collect();
                    digest.json(&(self.voters(request), self.barred(request), voted))
                });
            Audience(i128::from_le_bytes(digest.finish()) as i64)
        })
    }

    /// The person behind `name`, if they may cast this vote.
    pub(super) fn check_voter<'a>(
        &self,
        request: &Request,
        people: &'a People,
        name: &'a str,
        outcome: Outcome,
    ) -> Result<&'a str, Refusal> {
        let provider = self.provider();
        let person = people.resolve_from(provider, name);
        let is_them = |other: &String| people.resolve_from(provider, other).to_lowercase() == person.to_lowercase();
        let voters = self.voters(request);
        if people.is_account(person) {
            Err(Refusal::ServiceAccount(person.to_owned()))
        } else if !voters.iter().any(is_them) {
            Err(Refusal::NotAVoter { person: person.to_owned(), voters })
        } else if self.barred(request).is_some_and(is_them) {
            Err(Refusal::Requester(person.to_owned()))
        } else if outcome == Outcome::Approve && request.votes.iter().any(|vote| is_them(&vote.person)) {
            Err(Refusal::AlreadyVoted(person.to_owned()))
        } else {
            Ok(person)
        }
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
