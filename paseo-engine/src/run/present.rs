//! A run's state, as views, updates and notices.

use std::collections::{BTreeSet, HashMap};

use paseo_config::StepKind;

use super::journal::{JobId, StepRef, Tell, Verdict, Why, Work};
use super::state::{News, Run, SlotState};
use crate::adapter::NoticeKind;
use crate::clock::Time;
use crate::people::People;
use crate::status::{Outcome, RunStatus, StepStatus};
use crate::update::Update;
use crate::view::{ExecutionView, RequestView, RunView, StepView};

fn split(why: Option<Why>) -> (Option<String>, Option<String>) {
    why.map_or((None, None), |Why { reason, message }| (Some(reason), Some(message).filter(|text| !text.is_empty())))
}

impl Run {
    pub(crate) fn view(&self) -> RunView {
        let mut steps = Vec::with_capacity(self.frames[0].nodes.len());
        let mut shown = vec![None; self.frames.len()];
        self.view_frame(0, &mut steps, &mut shown);
        // A frame of an earlier pass is not listed, so its history goes to the step that has the same name now.
        let earlier_frames = shown.iter().any(Option::is_none);
        let by_name: HashMap<_, _> =
            steps.iter().enumerate().filter(|_| earlier_frames).map(|(at, step)| (step.id.clone(), at)).collect();
        let position = |step: StepRef| match &shown[step.frame()] {
            Some(positions) => Some(positions[step.index()]),
            None => by_name.get(&self.name(step)).copied(),
        };
        let mut replies = HashMap::<JobId, Vec<String>>::new();
        for (job, content) in &self.replies {
            replies.entry(*job).or_default().push(content.clone());
        }
        for (job, id) in self.jobs.iter().zip((0..).map(JobId)) {
            if let Some(at) = job.work.slot().and_then(|slot| position(slot.step())) {
                steps[at].executions.extend(self.view_execution(id, replies.remove(&id).unwrap_or_default()));
            }
        }
        for (request, number) in self.requests.iter().zip(0..) {
            if let Some(at) = position(request.slot.step()) {
                steps[at].requests.push(self.view_request(number));
            }
        }
        let status = self.status();
        let (reason, message) = match &self.ending {
            Some(ending) => split(ending.why.clone()),
            None if self.locks.queued => split(Some(Why::new("queued", "it waits for another run to end"))),
            None => (steps.iter())
                .find(|step| {
                    status != RunStatus::Running && matches!(step.status, StepStatus::Waiting | StepStatus::Suspended)
                })
                .map_or((None, None), |step| (step.reason.clone(), step.message.clone())),
        };
        RunView {
            id: self.id,
            workflow: self.program.root().name.clone(),
            status,
            reason,
            message,
            event: self.origin.event.clone(),
            requester: self.origin.requester.clone(),
            prompt: self.origin.prompt.as_str().unwrap_or_default().to_owned(),
            inputs: self.origin.inputs.clone(),
            context: self.context.clone(),
            replies: self.replies.iter().map(|(_, content)| content.clone()).collect(),
            cost_usd: self.cost(),
            created_at: self.id.created_at(),
            updated_at: self.updated_at,
            position: self.position,
            steps,
        }
    }

    fn view_frame(&self, frame: u32, steps: &mut Vec<StepView>, shown: &mut [Option<Vec<usize>>]) {
        let mut positions = Vec::new();
        for (node, index) in self.frames[frame as usize].nodes.iter().zip(0..) {
            positions.push(steps.len());
            steps.push(self.view_step(StepRef(frame, index)));
            for called in node.slots.iter().filter_map(|slot| slot.frame) {
                self.view_frame(called, steps, shown);
            }
        }
        shown[frame as usize] = Some(positions);
    }

    fn view_step(&self, at: StepRef) -> StepView {
        let (node, step) = (self.node(at), self.step(at));
        let (status, why, until) = self.step_state(at);
        let (reason, message) = split(why);
        let work = node.slots.iter().filter_map(|slot| slot.job).max().map(|job| &*self.job(job).work);
        let (agent, prompt) = match work {
            Some(Work::Agent { agent, prompt, .. }) => (Some(agent.clone()), Some(prompt.clone())),
            _ => (None, None),
        };
        let caller = self.frames[at.frame()].caller.map(|caller| caller.step());
        StepView {
            id: self.name(at),
            kind: step.kind.name(),
            stage: step.stage.clone(),
            after: step.after.iter().map(|&earlier| self.name(at.sibling(earlier))).collect(),
            parent: step.parent.map(|parent| at.sibling(parent)).or(caller).map(|parent| self.name(parent)),
            status,
            reason,
            message,
            until,
            pass: node.resets + 1,
            attempt: node.slots.iter().map(|slot| slot.attempt).max().unwrap_or(0),
            environment: work.and_then(Work::site).map(|site| site.environment.clone()),
            agent,
            prompt,
            outputs: node.outputs.clone(),
            text: node.text.clone(),
            // Most steps have one, and a list that grows by itself starts with room for four.
            executions: Vec::with_capacity(usize::from(work.is_some())),
            requests: Vec::with_capacity(usize::from(matches!(step.kind, StepKind::Decision(_)))),
        }
    }

    /// A step's status, why, and when its wait ends.
    fn step_state(&self, at: StepRef) -> (StepStatus, Option<Why>, Option<Time>) {
        let node = self.node(at);
        if let Some(end) = &node.end {
            return (end.status, end.why.as_deref().cloned(), None);
        }
        let mut state = (if node.began { StepStatus::Running } else { StepStatus::Pending }, None, None);
        // Items are started in order, so one that works is soonest found from the end.
        for slot in node.slots[..node.cursor].iter().rev() {
            state = match &slot.state {
                SlotState::Queued | SlotState::Done(_) => continue,
                SlotState::Held(hold) => {
                    let status = if hold.until.is_some() { StepStatus::Waiting } else { StepStatus::Suspended };
                    (status, Some(hold.why.clone()), hold.until)
                }
                SlotState::Asking { request, due } => {
                    (StepStatus::Waiting, Some(Why::new("decision", &self.requests[*request as usize].ask.title)), *due)
                }
                SlotState::Working(job) if self.job(*job).waiting.is_some() => {
                    (StepStatus::Waiting, self.job(*job).waiting.as_ref().map(|why| Why::new("runner", why)), None)
                }
                SlotState::Ready | SlotState::Working(_) | SlotState::Calling(_) => {
                    return (StepStatus::Running, None, None);
                }
            };
        }
        state
    }

    fn view_execution(&self, id: JobId, replies: Vec<String>) -> Option<ExecutionView> {
        let job = self.job(id);
        let site = job.work.site()?;
        let (agent, prompt) = match &*job.work {
            Work::Agent { agent, prompt, .. } => (Some(agent.clone()), Some(prompt.clone())),
            _ => (None, None),
        };
        let (reason, message) = split(job.fault.clone().or_else(|| job.abandoned.then(|| Why::new("stopped", ""))));
        Some(ExecutionView {
            id: job.execution?,
            item: self.item_number(job.work.slot()?),
            pass: job.pass,
            attempt: job.attempt,
            environment: site.environment.clone(),
            checkout: site.checkout.clone(),
            agent,
            prompt,
            started_at: job.opened_at,
            ended_at: job.closed_at,
            outputs: job.output.clone(),
            text: job.text.clone(),
            reason,
            message,
            replies,
            usage: job.usage,
            notes: job.notes.clone(),
        })
    }

    pub(crate) fn view_request(&self, number: u32) -> RequestView {
        let request = &self.requests[number as usize];
        RequestView {
            run: self.id,
            workflow: self.program.root().name.clone(),
            step: self.item_name(request.slot),
            number,
            title: request.ask.title.clone(),
            body: request.ask.body.clone(),
            digest: request.ask.digest.clone(),
            snapshot: request.ask.checkout.as_ref().map(|(_, snapshot)| snapshot.clone()),
            voters: self.voters(request),
            outcomes: self.outcomes(request),
            approvals: self.quorum(request),
            votes: request.votes.clone(),
            asked_at: request.asked_at,
            due: request.ask.due,
            escalated: request.escalated,
            closed: request.verdict.map(|verdict| match verdict {
                Verdict::Decided(outcome) => outcome.as_str(),
                Verdict::Expired => "expired",
                Verdict::Withdrawn => "withdrawn",
            }),
        }
    }

    /// The open requests that `person` may approve, or all of them.
    pub(crate) fn inbox(&self, people: &People, person: Option<&str>) -> Vec<RequestView> {
        self.open_requests()
            .filter(|(_, request)| {
                person.is_none_or(|name| self.check_voter(request, people, name, Outcome::Approve).is_ok())
            })
            .map(|(number, _)| self.view_request(number))
            .collect()
    }

    pub(crate) fn notice(&self, tell: &Tell) -> NoticeKind {
        match tell {
            Tell::Queued => NoticeKind::Queued,
            Tell::Started => NoticeKind::Started,
            Tell::Asked(number) => NoticeKind::Asked(Box::new(self.view_request(*number))),
            Tell::Answered(number) => NoticeKind::Answered(Box::new(self.view_request(*number))),
            Tell::Ended(ending) => {
                let (reason, message) = split(ending.why.clone());
                NoticeKind::Ended {
                    status: ending.status,
                    reason,
                    advice: message.filter(|_| ending.status == RunStatus::Rejected),
                }
            }
        }
    }

    pub(crate) fn forget_news(&mut self) {
        self.news.clear();
    }

    /// What has changed since the news was last forgotten, each thing once and as it is now.
    pub(crate) fn updates(&self) -> impl Iterator<Item = Update> {
        let run = self.id;
        let step_of = |job: JobId| self.job(job).work.slot().map(|slot| self.name(slot.step())).unwrap_or_default();
        let (mut steps, mut requests) = (BTreeSet::new(), BTreeSet::new());
        self.news.iter().filter_map(move |news| match *news {
            News::Step(at) => steps.insert(at).then(|| {
                let (status, why, _) = self.step_state(at);
                let (reason, message) = split(why);
                Update::Step { run, step: self.name(at), status, reason, message }
            }),
            News::Request(number) => {
                requests.insert(number).then(|| Update::Request { run, request: Box::new(self.view_request(number)) })
            }
            News::Reply(index) => {
                let (job, content) = &self.replies[index];
                Some(Update::Reply { run, step: step_of(*job), content: content.clone() })
            }
            News::Note(job, index) => {
                Some(Update::Note { run, step: step_of(job), text: self.job(job).notes[index].clone() })
            }
        })
    }
}
