//! A run's requests to people: which are open, and who may answer them.

use std::collections::{BTreeMap, BTreeSet};

use paseo_config::{DecisionStep, Senders, StepKind};

use super::journal::{Ask, SlotRef, Tell, Verdict};
use super::state::{News, Run, SlotState};
use crate::adapter::Place;
use crate::clock::Time;
use crate::digest::Digest;
use crate::error::Refusal;
use crate::event::provider_of;
use crate::people::People;
use crate::status::Outcome;
use crate::store::Audience;
use crate::view::{Ballot, Vote};

pub(super) struct Request {
    pub(super) slot: SlotRef,
    pub(super) ask: Ask,
    pub(super) asked_at: Time,
    pub(super) votes: Vec<Vote>,
    pub(super) escalated: bool,
    pub(super) verdict: Option<Verdict>,
    /// What it adds to [`Asking::audience`].
    audience: i64,
}

/// The open requests.
#[derive(Default)]
pub(super) struct Asking {
    by_name: BTreeMap<String, u32>,
    /// The sum of a hash of each, so that a vote changes it without a look at the others.
    audience: i64,
}

impl Run {
    /// Opens a request, in place of any that the item has open.
    pub(super) fn open_request(&mut self, slot: SlotRef, ask: Ask) {
        self.close_request(slot, Verdict::Withdrawn);
        let (number, asked_at) = (self.requests.len() as u32, self.updated_at);
        self.set_slot(slot, SlotState::Asking { request: number, due: ask.due });
        let state = self.slot_mut(slot);
        state.attempt += u32::from(ask.failure.is_none());
        state.request = Some(number);
        let request = Request { slot, ask, asked_at, votes: Vec::new(), escalated: false, verdict: None, audience: 0 };
        self.asking.by_name.insert(self.item_name(slot), number);
        self.requests.push(request);
        self.request_changed(number);
        self.tell(Tell::Asked(number));
    }

    pub(super) fn change_request(&mut self, slot: SlotRef, change: impl FnOnce(&mut Request)) {
        if let Some(number) = self.slot(slot).request {
            change(&mut self.requests[number as usize]);
            self.request_changed(number);
        }
    }

    pub(super) fn close_request(&mut self, slot: SlotRef, verdict: Verdict) {
        let open = |&number: &u32| self.requests[number as usize].verdict.is_none();
        if let Some(number) = self.slot(slot).request.filter(open) {
            self.asking.by_name.remove(&self.item_name(slot));
            self.change_request(slot, |request| request.verdict = Some(verdict));
            self.tell(Tell::Answered(number));
        }
    }

    fn request_changed(&mut self, number: u32) {
        let request = &self.requests[number as usize];
        let audience = request.verdict.is_none().then(|| {
            let voted: Vec<_> = request.votes.iter().map(|vote| &vote.person).collect();
            let read = (self.provider(), self.voters(request), self.barred(request), voted);
            i128::from_le_bytes(Digest::new("audience").json(&read).finish()) as i64
        });
        let audience = audience.unwrap_or(0);
        let before = std::mem::replace(&mut self.requests[number as usize].audience, audience);
        self.asking.audience = self.asking.audience.wrapping_sub(before).wrapping_add(audience);
        self.news.push(News::Request(number));
    }

    /// The decision step behind a request, unless it asks about a failure.
    pub(super) fn decision(&self, request: &Request) -> Option<&DecisionStep> {
        match &self.step(request.slot.step()).kind {
            StepKind::Decision(step) if request.ask.failure.is_none() => Some(step),
            _ => None,
        }
    }

    /// The open requests, oldest first.
    pub(super) fn open_requests(&self) -> impl Iterator<Item = (u32, &Request)> {
        let numbers: BTreeSet<_> = self.asking.by_name.values().copied().collect();
        numbers.into_iter().map(|number| (number, &self.requests[number as usize]))
    }

    pub(super) fn request_for(&self, ballot: &Ballot) -> Result<u32, Refusal> {
        if let Some(&number) = self.asking.by_name.get(&ballot.step) {
            let shown = &self.requests[number as usize].ask.digest;
            return if ballot.digest.as_ref().is_none_or(|seen| seen == shown) {
                Ok(number)
            } else {
                Err(Refusal::Stale)
            };
        }
        Err(match self.requests.iter().rfind(|request| self.item_name(request.slot) == ballot.step) {
            Some(request) if request.verdict == Some(Verdict::Expired) => Refusal::Expired,
            _ if self.status().has_ended() => Refusal::Ended(self.status()),
            _ => Refusal::NotAsking {
                step: ballot.step.clone(),
                open: self.open_requests().map(|(_, request)| self.item_name(request.slot)).collect(),
            },
        })
    }

    /// The digest that a ballot would answer, and the place to look at before it counts as an approval.
    pub(crate) fn ballot_target(&self, ballot: &Ballot) -> Option<(String, Option<Place>)> {
        let ask = &self.requests[self.request_for(ballot).ok()? as usize].ask;
        Some((ask.digest.clone(), ask.checkout.as_ref().and_then(|(of, _)| self.place(*of))))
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
    pub(super) fn provider(&self) -> &str {
        self.origin.event.as_ref().or(self.program.root().on.first()).map_or("", |event| provider_of(event))
    }

    /// The requester, if they may not vote.
    fn barred(&self, request: &Request) -> Option<&String> {
        self.origin.requester.as_ref().filter(|_| self.decision(request).is_some_and(|step| !step.allow_requester))
    }

    /// A hash of everything that [`check_voter`](Self::check_voter) reads of the open requests.
    pub(crate) fn audience(&self) -> Option<Audience> {
        (self.counts.asking > 0).then_some(Audience(self.asking.audience))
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
}
