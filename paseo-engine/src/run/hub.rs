//! What an agent may do through the hub's tools: reply, and finish.

use std::sync::Arc;

use paseo_config::{AgentStep, OutputGrant};
use serde_json::Value;
use subtle::ConstantTimeEq as _;

use super::input::Answer;
use super::journal::{Entry, Halt, JobId, SlotRef, Work};
use super::state::Run;
use super::turn::{Context, Turn};
use crate::error::Refusal;
use crate::event::provider_of;
use crate::id::ExecutionId;

impl Run {
    /// The step's grant to reply to this run, or the required output that the run cannot send.
    pub(crate) fn reply_grant<'a>(&self, step: &'a AgentStep) -> Result<Option<&'a OutputGrant>, &'a str> {
        let usable = |grant: &&OutputGrant| match (grant.kind.strip_suffix(".reply"), &self.origin.event) {
            (None, _) => false,
            // Whoever starts a run by hand reads its replies, whichever provider the grant names.
            (Some(_), None) => true,
            (Some(provider), Some(event)) => provider == provider_of(event) && self.origin.reply_to.is_some(),
        };
        match step.allow_outputs.iter().find(|grant| grant.required && !usable(grant)) {
            Some(missing) => Err(&missing.kind),
            None => Ok(step.allow_outputs.iter().filter(usable).min_by_key(|grant| !grant.required)),
        }
    }

    /// The job of the agent that has this id and token.
    pub(crate) fn authenticate(&self, execution: ExecutionId, token: &str) -> Option<JobId> {
        let given = Context::token_hash(token);
        let is_it = |id: &JobId| self.job(*id).execution == Some(execution);
        let id = self.open_jobs().find(is_it).or_else(|| (0..self.jobs.len() as u32).map(JobId).find(is_it))?;
        let Work::Agent { token, .. } = &*self.job(id).work else { return None };
        let mut hashes = std::iter::once(token).chain(&self.job(id).later_tokens);
        hashes.any(|hash| hash.as_bytes().ct_eq(given.as_bytes()).into()).then_some(id)
    }

    /// The item and step of an agent that may still call tools.
    pub(crate) fn live_agent(&self, id: JobId) -> Result<(SlotRef, &AgentStep), Refusal> {
        let job = self.find_job(id).ok_or(Refusal::Unauthorized)?;
        let slot = job.work.slot().ok_or(Refusal::Unauthorized)?;
        match job.halt {
            _ if job.is_wanted() => Ok((slot, self.agent_step(slot.step()).ok_or(Refusal::Unauthorized)?)),
            _ if job.output.is_some() => Err(Refusal::ExecutionOver("it has already finished, and that result stands")),
            Some(Halt::Deadline | Halt::Idle) => Err(Refusal::ExecutionOver("its deadline has passed")),
            Some(Halt::Budget) => Err(Refusal::ExecutionOver("its budget is spent")),
            None => Err(Refusal::ExecutionOver("it was stopped")),
        }
    }
}

impl Turn<'_> {
    /// As [`Run::live_agent`], for a turn that may be a guest's and so has not applied the step's deadline.
    fn caller(&self, id: JobId) -> Result<(SlotRef, &AgentStep), Refusal> {
        let caller = self.run.live_agent(id)?;
        if self.run.job(id).deadline.is_some_and(|deadline| self.run.worked_at(self.now) >= deadline) {
            return Err(Refusal::ExecutionOver("its deadline has passed"));
        }
        Ok(caller)
    }

    pub(super) fn check_replies(&self, slot: SlotRef, step: &AgentStep) -> Result<(), String> {
        match self.run.reply_grant(step) {
            Ok(Some(grant)) if grant.required && self.run.slot(slot).delivered == 0 => Err(format!(
                "this step must deliver a `{}` before it finishes: call the `reply` tool first",
                grant.kind
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn finish_execution(&mut self, id: JobId, output: &Arc<Value>) -> Result<(), Refusal> {
        let (slot, step) = self.caller(id)?;
        self.check_replies(slot, step).map_err(Refusal::ToolCall)?;
        self.emit(Entry::Finished(id, Arc::clone(output)));
        Ok(())
    }

    pub(super) fn reply(&mut self, id: JobId, content: &str) -> Result<Answer, Refusal> {
        let (slot, step) = self.caller(id)?;
        let state = self.run.slot(slot);
        let grant = self.run.reply_grant(step).ok().flatten();
        let grant = grant.ok_or_else(|| Refusal::ToolCall("this step may not reply".into()))?;
        if let Some(max) = grant.max.filter(|&max| state.replies >= max) {
            return Err(Refusal::ToolCall(format!(
                "this step may send {max} `{}` and has done so: send no more, and call `finish_execution` when done",
                grant.kind
            )));
        }
        if self.run.origin.reply_to.is_none() {
            self.emit(Entry::Replied(id, content.to_owned()));
            return Ok(Answer::Done);
        }
        // The same text in place of a failed delivery gets the same key, since that may have arrived after all.
        let key = self.run.digest_of("reply", slot).number(state.failures).number(state.replies).bytes(content).hex();
        let repeat = state.undelivered;
        Ok(Answer::Delivery(self.open(Work::Reply { of: id, content: content.to_owned(), key, repeat })))
    }
}
