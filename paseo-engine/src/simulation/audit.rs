//! The invariants of a journal.
//!
//! Entries are read as plain JSON and tallied here, apart from the core, so that a fault in the core's own counting
//! cannot hide itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use paseo_config::{Plan, Step, StepKind, Workflow};
use serde_json::Value;
use tokio::time::Instant;

use super::Verdict;
use super::adapters::Effect;
use crate::run::{Program, Run, read_origin};
use crate::store::Summary;
use crate::{Ballot, ExecutionId, Identity, RunId, RunView};

/// What has happened outside the engine.
#[derive(Default)]
pub(super) struct Facts {
    /// Every ballot that was cast, by its note.
    pub(super) ballots: BTreeMap<String, Ballot>,
    pub(super) effects: BTreeMap<String, Effect>,
    pub(super) launched: BTreeSet<ExecutionId>,
    pub(super) workers: BTreeMap<ExecutionId, Identity>,
    /// The replies that have reached a conversation.
    pub(super) delivered: BTreeSet<(RunId, String)>,
    pub(super) told_ended: BTreeSet<RunId>,
    /// How often a process has died or lost its lease. Only that may repeat an effect that succeeded.
    pub(super) upsets: u64,
    /// How many times the git checkout has changed.
    pub(super) edits: u64,
    /// The kinds of entries, jobs and endings that were seen.
    pub(super) seen: BTreeSet<String>,
}

/// A frame and a step in it, and an item of that step.
type StepAt = (usize, usize);
type SlotAt = (StepAt, usize);

pub(super) struct Audit {
    /// The run, as replaying its journal gives it.
    pub(super) replayed: Run,
    pub(super) committed_at: Instant,
    /// The results, notes and reply keys in the journal, and `cancelled` if it ever was.
    pub(super) marks: BTreeSet<String>,
    pub(super) writes: Vec<WriteJob>,
    plan: Plan,
    commits: Vec<Vec<u8>>,
    indexed: Option<Summary>,
    ended: bool,
    /// Each frame's workflow.
    frames: Vec<Arc<Workflow>>,
    jobs: Vec<Job>,
    slots: BTreeMap<SlotAt, Slot>,
    settled: BTreeSet<StepAt>,
    /// How many rewinds each step has made, less those that people allowed on top.
    rewinds: BTreeMap<StepAt, i64>,
    /// What has been spent under each workflow's or step's name since its budget was last renewed.
    spent: BTreeMap<String, f64>,
}

pub(super) struct WriteJob {
    pub(super) key: String,
    pub(super) approved_commit: Option<String>,
    /// Its key had a stored receipt before it was opened.
    pub(super) needless: bool,
}

#[derive(Default)]
struct Job {
    slot: Option<SlotAt>,
    is_agent: bool,
    write_key: Option<String>,
    finished: bool,
    closed: bool,
    cost: f64,
}

/// One item in one pass.
#[derive(Default)]
struct Slot {
    done: bool,
    /// Launches, less those that use up no attempt.
    attempts: i64,
    interruptions: u32,
    /// Its agent's result was stored.
    has_result: bool,
    replies: BTreeSet<String>,
    write_key: Option<String>,
    ask: Value,
    escalated: bool,
    approvers: BTreeSet<String>,
}

fn number(value: &Value) -> usize {
    value.as_u64().expect("a number") as usize
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

fn step_at(value: &Value) -> StepAt {
    (number(&value[0]), number(&value[1]))
}

fn slot_at(value: &Value) -> SlotAt {
    (step_at(value), number(&value[2]))
}

/// The name and the contents of an enum's variant.
fn variant(value: &Value) -> (&str, &Value) {
    value
        .as_object()
        .and_then(|object| object.iter().next())
        .map_or_else(|| (text(value), value), |(name, body)| (name, body))
}

impl Audit {
    pub(super) fn new(id: RunId, plan: &Plan, first_commit: &[u8]) -> Self {
        let main = plan.workflow("main").unwrap();
        let program = Arc::new(Program::pin(plan, main).0);
        Self {
            replayed: Run::new(id, program, read_origin(first_commit).unwrap()),
            committed_at: Instant::now(),
            marks: BTreeSet::new(),
            writes: Vec::new(),
            plan: plan.clone(),
            commits: Vec::new(),
            indexed: None,
            ended: false,
            frames: vec![main.clone()],
            jobs: Vec::new(),
            slots: BTreeMap::new(),
            settled: BTreeSet::new(),
            rewinds: BTreeMap::new(),
            spent: BTreeMap::new(),
        }
    }

    /// Checks a commit that has just been stored, with the summary that came with it.
    pub(super) fn commit(&mut self, commit: &[u8], summary: Option<Summary>, facts: &mut Facts) -> Verdict {
        self.committed_at = Instant::now();
        self.commits.push(commit.to_owned());
        let mut lines = serde_json::Deserializer::from_slice(commit).into_iter::<Value>().map(Result::unwrap);
        let header = lines.next().unwrap();
        for entry in lines {
            self.entry(&entry, &header, facts).map_err(|violation| format!("{violation}, at {entry}"))?;
        }

        self.replayed.replay(commit)?;
        self.indexed = summary.or(self.indexed);
        let replayed = self.replayed.summary(header["by"] != "guest");
        ensure!(
            self.indexed == Some(replayed),
            "the live state gave {:?}, and replay gives {replayed:?}",
            self.indexed
        );
        Ok(())
    }

    /// Checks what an engine showed against a replay of as many commits.
    pub(super) fn shown(&self, view: &RunView) -> Verdict {
        let commits = self.commits.get(..view.position as usize).ok_or("a state was shown before it was stored")?;
        let mut run = Run::new(view.id, self.replayed.program.clone(), self.replayed.origin.clone());
        commits.iter().try_for_each(|commit| run.replay(commit))?;
        ensure!(run.view() == *view, "the live state is\n{view:?}\nand replay gives\n{:?}", run.view());
        Ok(())
    }

    fn step(&self, (frame, index): StepAt) -> &Step {
        &self.frames[frame].steps[index]
    }

    fn slot(&mut self, at: SlotAt) -> &mut Slot {
        self.slots.entry(at).or_default()
    }

    fn entry(&mut self, entry: &Value, header: &Value, facts: &mut Facts) -> Verdict {
        let (kind, body) = variant(entry);
        facts.seen.insert(kind.into());
        match kind {
            "settled" => ensure!(self.settled.insert(step_at(&body[0])), "a step settled twice"),
            "done" | "gave" => {
                let slot = self.slot(slot_at(&body[0]));
                ensure!(!std::mem::replace(&mut slot.done, true), "a step settled twice");
                ensure!(!slot.has_result || body[1]["status"] == "succeeded", "a stored result was lost");
            }
            "called" => {
                let StepKind::Call(call) = &self.step(step_at(&body[0])).kind else { panic!("{entry}") };
                self.frames.push(self.plan.workflow(&call.workflow).unwrap().clone());
            }
            "again" => self.again(slot_at(&body[0]), &body[1], facts)?,
            "held" if body[1]["until"].is_null() => self.slot(slot_at(&body[0])).attempts -= 1,
            "asked" => {
                let slot = self.slot(slot_at(&body[0]));
                (slot.ask, slot.escalated, slot.approvers) = (body[1].clone(), false, BTreeSet::new());
            }
            "escalated" => {
                let slot = self.slot(slot_at(&body[0]));
                (slot.ask["due"], slot.escalated) = (body[1].clone(), true);
            }
            "voted" => self.vote(slot_at(&body[0]), &body[1], header, facts)?,
            "rewound" => self.rewind(step_at(&body["from"]), number(&body["to"]), !body["judgement"].is_null())?,
            "opened" => self.open(body, facts)?,
            "reported" => {
                if let Some(cost) = body[1]["usage"]["cost_usd"].as_f64() {
                    let job = &mut self.jobs[number(&body[0])];
                    // A deposed node's older report may come late.
                    let cost = cost.max(job.cost);
                    let (more, (step, _)) = (cost - std::mem::replace(&mut job.cost, cost), job.slot.unwrap());
                    for (account, _) in self.budgets(step) {
                        *self.spent.entry(account).or_default() += more;
                    }
                }
            }
            "finished" => self.finish(number(&body[0]), &body[1], facts)?,
            "closed" => ensure!(!std::mem::replace(&mut self.jobs[number(body)].closed, true), "a job closed twice"),
            "replied" => self.reply(number(&body[0]), format!("{} {}", self.commits.len(), self.marks.len()))?,
            "ended" => {
                ensure!(!std::mem::replace(&mut self.ended, true), "the run ended twice");
                self.marks.insert(text(&body["status"]).into());
                facts.seen.insert(text(&body["status"]).into());
            }
            "reopened" => {
                // A retry may take up any step again, though a decision that it keeps still holds.
                (self.ended, self.settled, self.rewinds) = Default::default();
                for slot in self.slots.values_mut() {
                    *slot = Slot { ask: slot.ask.take(), approvers: slot.approvers.clone(), ..Slot::default() };
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The names and limits of the budgets over a step.
    fn budgets(&self, at: StepAt) -> Vec<(String, f64)> {
        let step = self.step(at);
        let own = if let StepKind::Agent(agent) = &step.kind { agent.budget_usd } else { None };
        let frames = BTreeSet::from([0, at.0]).into_iter().map(|frame| &self.frames[frame]);
        let limits = frames.map(|workflow| (&workflow.name, workflow.limits.budget_usd)).chain([(&step.id, own)]);
        limits.filter_map(|(name, limit)| Some((name.clone(), limit?))).collect()
    }

    fn again(&mut self, at: SlotAt, why: &Value, facts: &mut Facts) -> Verdict {
        let ((kind, class), step) = (variant(why), at.0);
        facts.seen.insert(kind.into());
        let by_itself = !matches!(&self.step(step).kind, StepKind::Command(command) if !command.repeatable);
        let slot = self.slot(at);
        ensure!(!slot.done, "a step that had settled was tried again");
        ensure!(!slot.has_result, "a stored result was lost");
        ensure!(kind != "allowed" || !slot.approvers.is_empty(), "a step went on without an approval");
        slot.attempts -= i64::from(kind != "retry" && (kind != "interrupted" || by_itself));
        slot.interruptions += u32::from(kind == "interrupted" && by_itself);
        ensure!(slot.interruptions <= 3, "an interrupted step was launched again more than three times");
        if matches!(kind, "retry" | "allowed") {
            slot.replies.clear();
        }
        if class == "gate_exhausted" {
            *self.rewinds.entry(step).or_default() -= 1;
        } else if class == "budget_exceeded" {
            for (account, limit) in self.budgets(step) {
                self.spent.retain(|name, spent| *name != account || *spent < limit);
            }
        }
        Ok(())
    }

    fn vote(&mut self, at: SlotAt, vote: &Value, header: &Value, facts: &Facts) -> Verdict {
        let (person, note) = (text(&vote["person"]), text(&vote["note"]));
        let ballot = facts.ballots.get(note).ok_or("nobody cast this vote")?;
        ensure!(ballot.person == person && vote["outcome"] == ballot.outcome.as_str(), "a vote was altered");
        let slot = &self.slots[&at];
        ensure!(ballot.digest.as_ref().is_none_or(|digest| slot.ask["digest"] == **digest), "a stale vote counted");
        ensure!(slot.ask["due"].as_u64().is_none_or(|due| header["at"].as_u64() < Some(due)), "a late vote counted");
        let has_role = |role| self.frames[at.0.0].roles[role].iter().any(|member| member == person);
        ensure!(has_role(text(&slot.ask["role"])) || slot.escalated && has_role("leads"), "a stranger's vote counted");
        if let StepKind::Decision(step) = &self.step(at.0).kind
            && !step.allow_requester
            && slot.ask["failure"].is_null()
        {
            ensure!(self.replayed.origin.requester.as_deref() != Some(person), "the requester's vote counted");
        }
        if vote["outcome"] == "approve" {
            self.slot(at).approvers.insert(person.into());
        }
        self.marks.insert(note.into());
        Ok(())
    }

    fn rewind(&mut self, from: StepAt, to: usize, counts: bool) -> Verdict {
        if counts {
            let most = self.step(from).kind.rewind().ok_or("a step without a loop rewound")?.max;
            let rewinds = self.rewinds.entry(from).or_default();
            *rewinds += 1;
            ensure!(*rewinds <= i64::from(most), "a loop went past its `loop_max`");
        }
        for index in self.frames[from.0].descendants(to).into_iter().chain([to]) {
            self.settled.remove(&(from.0, index));
            self.slots.retain(|(step, _), _| *step != (from.0, index));
        }
        Ok(())
    }

    fn open(&mut self, work: &Value, facts: &mut Facts) -> Verdict {
        let (kind, work) = variant(work);
        facts.seen.insert(kind.into());
        let mut job = Job { slot: work.get("slot").map(slot_at), is_agent: kind == "agent", ..Job::default() };
        if let Some(at @ (step, _)) = job.slot {
            ensure!(!self.ended, "work began in a run that had ended");
            ensure!(!self.slot(at).done, "work began for a step that had settled");
            if matches!(kind, "agent" | "command" | "write") {
                let most = self.frames[step.0].limits.max_attempts;
                self.slot(at).attempts += 1;
                ensure!(self.slot(at).attempts <= i64::from(most), "a step went past `max_attempts`");
            }
            for (account, limit) in self.budgets(step).into_iter().filter(|_| job.is_agent) {
                let spent = self.spent.get(&account).copied().unwrap_or_default();
                ensure!(spent < limit, "an agent started with ${spent} spent of the budget of `{account}`");
            }
            if kind == "write" {
                job.write_key = Some(text(&work["key"]).into());
                self.open_write(at, text(&work["key"]), facts)?;
            }
        } else if kind == "reply" {
            self.reply(number(&work["of"]), text(&work["key"]).into())?;
        }
        self.jobs.push(job);
        Ok(())
    }

    fn open_write(&mut self, at: SlotAt, key: &str, facts: &mut Facts) -> Verdict {
        let StepKind::Write(write) = &self.step(at.0).kind else { panic!("{at:?} is no write") };
        let decision_at = (at.0.0, write.requires_decision);
        let StepKind::Decision(decision) = &self.step(decision_at).kind else { panic!("{at:?} has no decision") };
        let approved = |slot: &&Slot| slot.approvers.len() >= decision.approvals as usize;
        let approval = self.slots.get(&(decision_at, 0)).filter(approved).ok_or("a write began without approval")?;
        let approved_commit = approval.ask["checkout"][1]["commit"].as_str().map(str::to_owned);

        let effect = facts.effects.entry(key.into()).or_insert_with(|| Effect::new(facts.upsets));
        self.writes.push(WriteJob { key: key.into(), approved_commit, needless: effect.receipt_stored });
        ensure!(self.slot(at).write_key.get_or_insert_with(|| key.into()) == key, "a write changed its key");
        Ok(())
    }

    fn finish(&mut self, job: usize, output: &Value, facts: &mut Facts) -> Verdict {
        let job = &mut self.jobs[job];
        ensure!(!std::mem::replace(&mut job.finished, true), "a job finished twice");
        if let Some(key) = &job.write_key {
            let effect = facts.effects.get_mut(key).unwrap();
            ensure!(effect.content.is_some(), "a write has a receipt and was never made");
            effect.receipt_stored = true;
        }
        if let Some(at) = job.slot.filter(|_| job.is_agent) {
            self.slot(at).has_result = true;
            self.marks.insert(text(&output["mark"]).into());
        }
        Ok(())
    }

    fn reply(&mut self, agent: usize, key: String) -> Verdict {
        let at = self.jobs[agent].slot.unwrap();
        let StepKind::Agent(step) = &self.step(at.0).kind else { panic!("{at:?} is no agent") };
        let most = step.allow_outputs.first().ok_or("a step without a grant replied")?.max;
        self.marks.insert(key.clone());
        let replies = &mut self.slot(at).replies;
        replies.insert(key);
        ensure!(most.is_none_or(|most| replies.len() <= most as usize), "a step went past its `max` of replies");
        Ok(())
    }
}
