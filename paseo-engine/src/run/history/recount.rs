//! What the world did in a run, as a case that does the same again.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use paseo_config::FailureClass;
use paseo_config::cases::{Act, Case, Then, Time, Vote};
use serde::Deserialize;
use serde_json::Value;

use super::History;
use crate::adapter::CommandOutput;
use crate::people::People;
use crate::run::journal::{Halt, JobId, SlotRef, Verdict, Work};

impl History {
    /// A case that expects nothing yet. `people` says who is behind the names of the voters.
    pub(crate) fn recount(&self, people: &People) -> Case {
        let (run, origin, workflow) = (&self.run, &self.run.origin, self.run.program.root());
        let mut case = Case::default();
        case.workflow = workflow.name.clone();
        case.start.message = origin.prompt.as_str().unwrap_or_default().to_owned();
        // An edit of a default must show.
        let is_default = |name: &String, value: &Value| {
            workflow.inputs.get(name).is_some_and(|input| input.default.as_ref() == Some(value))
        };
        case.start.inputs = origin.inputs.clone();
        case.start.inputs.retain(|name, value| !is_default(name, value));
        (case.start.event, case.start.by) = (origin.event.clone(), origin.requester.clone());
        case.start.can_reply = origin.event.as_ref().map(|_| origin.reply_to.is_some());
        let steps = run.program.workflows.iter().flat_map(|workflow| &workflow.steps);
        let reads_context = |step: &paseo_config::Step| matches!(&step.kind, paseo_config::StepKind::Agent(agent) if agent.reads_context);
        // It holds other people's messages, so it is left out unless it is needed.
        case.start.context = run.context.as_deref().filter(|_| steps.clone().any(reads_context)).cloned();
        case.operator = self.past.operator.clone();
        case.until = run.ending.is_none().then(|| Time(run.age() + Duration::from_millis(1)));
        case.files = self.past.files.clone();
        for texts in case.files.values_mut() {
            while texts.len() > 1 && texts[texts.len() - 2] == texts[texts.len() - 1] {
                texts.pop();
            }
        }

        let (unasked, mut replies) = (self.unasked(), HashMap::<JobId, Vec<String>>::new());
        run.replies.iter().for_each(|(job, content)| replies.entry(*job).or_default().push(content.clone()));
        let mut efforts = self.efforts();
        efforts.sort_by_key(|(id, _)| *id);
        let mut writers = HashMap::<_, BTreeSet<_>>::new();
        for &(id, slot) in &efforts {
            if let Work::Write { key, .. } = &*run.job(id).work {
                writers.entry(key).or_default().insert(slot);
            }
        }
        for (id, slot) in efforts.into_iter().filter(|(id, _)| !unasked.contains(id)) {
            let name = run.item_name(slot);
            let mut act = self.act(id, slot);
            if matches!(&*run.job(id).work, Work::Write { key, .. } if writers[key].len() > 1) {
                // It may have waited for another step with its key, as it will again.
                act.takes = Time::default();
            }
            act.replies = replies.remove(&id).unwrap_or_default();
            case.script.entry(name).or_default().push(act);
        }
        self.votes(&mut case, people);
        case
    }

    /// The jobs that the engine settled without asking an adapter, as it will again.
    fn unasked(&self) -> HashSet<JobId> {
        let (mut paused, mut written, mut unasked) = (HashSet::new(), HashSet::new(), HashSet::new());
        for (id, job) in self.jobs_as_closed() {
            let settled = match (&*job.work, &job.fault) {
                (Work::Agent { agent, .. }, Some(why)) if why.reason == FailureClass::Quota.as_str() => {
                    // The first may have found the provider paused by another run, which a case does not have.
                    !paused.insert(&agent.provider) && why.message == crate::driver::paused(&agent.provider)
                }
                (Work::Write { key, .. }, _) if job.output.is_some() || !job.notes.is_empty() => !written.insert(key),
                (Work::Write { key, .. }, fault) => {
                    let stale = fault.is_none() && self.past.marks[id.0 as usize].no_credentials.is_none();
                    written.contains(key) || stale && !job.is_open() && !job.abandoned
                }
                _ => false,
            };
            unasked.extend(settled.then_some(id));
        }
        unasked
    }

    fn act(&self, id: JobId, slot: SlotRef) -> Act {
        let (job, marks, step) = (self.run.job(id), &self.past.marks[id.0 as usize], self.run.step(slot.step()));
        let since_launch = |moment: Option<Duration>| Time(moment.unwrap_or_default().saturating_sub(marks.opened));
        let mut act = Act::default();
        (act.takes, act.text) = (since_launch(marks.closed), job.text.as_deref().map(str::to_owned));

        act.cost = job.usage.and_then(|usage| usage.cost_usd);
        let in_time = job.output.is_some() && !job.abandoned && !marks.overspent;
        if let (Some(timely), Some(total), false) = (marks.timely_cost, act.cost, in_time) {
            let late = ((total - timely.unwrap_or_default()) * 1e9).round() / 1e9;
            (act.cost, act.late_cost) = (timely, Some(late).filter(|late| *late > 0.0));
        }

        let (reason, message) = job.fault.as_ref().map_or(("", ""), |why| (&*why.reason, &*why.message));
        let class = FailureClass::ALL.into_iter().find(|class| class.as_str() == reason);
        match (&*job.work, job.halt, job.output.as_deref()) {
            (Work::Write { .. }, ..) if marks.no_credentials.is_some() => {
                (act.fail, act.message) = (Some(FailureClass::Auth), marks.no_credentials.clone());
            }
            (Work::Write { .. }, _, receipt) if job.fault.is_none() => act.output = receipt.cloned(),
            (_, Some(Halt::Idle), _) => {
                let idle_timeout = self.run.agent_step(slot.step()).map(|step| step.idle_timeout).unwrap_or_default();
                (act.takes, act.then) =
                    (Time(since_launch(marks.idle).0.saturating_sub(idle_timeout)), Some(Then::Silence));
            }
            (_, halt, _) if halt.is_some() || job.abandoned || job.is_open() => {
                (act.takes, act.then) = (since_launch(marks.acted), Some(Then::Hang));
            }
            (work, _, Some(output)) => {
                let Some(process) = step.kind.process() else { return act };
                // The time after its result was stored counts against no deadline.
                act.takes.0 = act.takes.0.min(process.max_runtime.saturating_sub(Duration::from_millis(1)));
                if process.output.is_some() && job.fault.is_none() {
                    act.output = Some(output.clone());
                } else if let (Work::Command { .. }, Ok(exit)) = (work, CommandOutput::deserialize(output)) {
                    (act.exit_code, act.stdout, act.stderr) = (exit.exit_code, exit.stdout, exit.stderr);
                    (act.stdout_file, act.stderr_file) = (exit.stdout_file, exit.stderr_file);
                }
            }
            _ if class.is_none() && !matches!(*job.work, Work::Write { .. }) => act.then = Some(Then::Crash),
            _ => {
                (act.fail, act.message) = (class.or(Some(FailureClass::CouldNotRun)), Some(message.to_owned()));
                act.retry_after = marks.quota_wait.filter(|_| class == Some(FailureClass::Quota)).map(Time);
            }
        }
        act
    }

    fn votes(&self, case: &mut Case, people: &People) {
        let (run, origin) = (&self.run, &self.run.origin);
        let provider = run.provider();
        for request in run.requests_from(0).filter(|request| !self.past.is_void(request.number)) {
            let votes = case.votes.entry(request.step.clone()).or_default();
            for cast in &request.votes {
                let mut vote = Vote::default();
                (vote.outcome, vote.by, vote.note) =
                    (cast.outcome.to_string(), Some(cast.person.clone()), cast.note.clone());
                vote.after = Time(cast.at.since(self.first_asked(request.number)));
                votes.push(vote);
                for name in request.voters.iter().chain(&origin.requester) {
                    if *name != cast.person && people.resolve_from(provider, name) == cast.person {
                        let names = case.people.entry(cast.person.clone()).or_default();
                        names.extend((!names.contains(name)).then(|| name.clone()));
                    }
                }
            }
            match (run.requests[request.number as usize].verdict, votes.last_mut()) {
                (Some(Verdict::Decided(_)), Some(last)) => {
                    last.checkout_changes = self.past.outdated.contains(&request.number)
                }
                _ => {
                    let mut nobody = Vote::default();
                    nobody.outcome = "none".to_owned();
                    votes.push(nobody);
                }
            }
        }
        case.votes.retain(|_, votes| {
            while votes.pop_if(|vote| vote.outcome == "none").is_some() {}
            !votes.is_empty()
        });
    }
}
