//! What a run is pinned to: its workflow, and every workflow that it can call.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use paseo_config::{AgentStep, Plan, Session, StepKind, Workflow, WorktreeScope};

use crate::digest::Digest;

pub(crate) struct Program {
    pub(crate) digest: String,
    /// The run's own workflow comes first.
    pub(crate) workflows: Vec<Arc<Workflow>>,
    /// Steps whose session something continues, by workflow and step.
    pub(super) kept_sessions: HashSet<(usize, usize)>,
    /// Environments whose worktree lasts a conversation.
    pub(super) conversation_worktrees: BTreeSet<String>,
    /// Steps whose session outlasts the run.
    pub(super) lasting_sessions: Vec<(usize, usize)>,
}

impl Program {
    /// The program of `root`, and its stored form.
    pub(crate) fn pin(plan: &Plan, root: &Arc<Workflow>) -> (Self, Arc<[u8]>) {
        let mut workflows = vec![Arc::clone(root)];
        let mut seen = HashSet::from([root.name.clone()]);
        let mut next = 0;
        while let Some(caller) = workflows.get(next).cloned() {
            let unseen = caller.callees().filter(|name| seen.insert((*name).to_owned()));
            workflows.extend(unseen.filter_map(|name| plan.workflow(name)).cloned());
            next += 1;
        }
        let stored = serde_json::to_vec(&workflows).expect("a workflow serializes");
        (Self::new(Digest::new("plan").bytes(&stored).hex(), workflows), stored.into())
    }

    pub(crate) fn read(digest: &str, stored: &[u8]) -> Result<Self, String> {
        if Digest::new("plan").bytes(stored).hex() != digest {
            return Err("its pinned plan is damaged".into());
        }
        let workflows = serde_json::from_slice(stored).map_err(|error| format!("its pinned plan: {error}"))?;
        Ok(Self::new(digest.to_owned(), workflows))
    }

    fn new(digest: String, workflows: Vec<Arc<Workflow>>) -> Self {
        let (mut kept_sessions, mut lasting_sessions) = (HashSet::new(), Vec::new());
        for (at, step) in agent_steps(&workflows) {
            match step.session {
                Session::New | Session::Agent(_) => {}
                Session::Step(source) => kept_sessions.extend([at, (at.0, source)]),
                Session::Conversation | Session::Key(_) => {
                    kept_sessions.insert(at);
                    lasting_sessions.push(at);
                }
            }
        }
        let conversation_worktrees = (workflows.iter().flat_map(|workflow| &workflow.steps))
            .filter_map(|step| step.kind.process())
            .flat_map(|process| process.environment.choices())
            .filter(|place| place.worktree.as_ref().is_some_and(|tree| tree.scope == WorktreeScope::Conversation))
            .map(|place| place.name.clone())
            .collect();
        Self { digest, workflows, kept_sessions, conversation_worktrees, lasting_sessions }
    }

    pub(crate) fn root(&self) -> &Arc<Workflow> {
        &self.workflows[0]
    }

    pub(super) fn index_of(&self, workflow: &str) -> Option<usize> {
        self.workflows.iter().position(|known| known.name == workflow)
    }

    /// The agent steps that some budget covers: their own, their workflow's or a caller's.
    pub(crate) fn budgeted_steps(&self) -> impl Iterator<Item = (&str, &AgentStep)> {
        let mut covered: Vec<_> = self.workflows.iter().map(|workflow| workflow.limits.budget_usd.is_some()).collect();
        let mut callers: Vec<_> = (0..covered.len()).filter(|&index| covered[index]).collect();
        while let Some(caller) = callers.pop() {
            let callees = self.workflows[caller].callees().filter_map(|name| self.index_of(name));
            callers.extend(callees.filter(|&callee| !std::mem::replace(&mut covered[callee], true)));
        }
        agent_steps(&self.workflows)
            .filter(move |((workflow, _), step)| covered[*workflow] || step.budget_usd.is_some())
            .map(|((workflow, index), step)| (self.workflows[workflow].steps[index].id.as_str(), step))
    }
}

fn agent_steps(workflows: &[Arc<Workflow>]) -> impl Iterator<Item = ((usize, usize), &AgentStep)> {
    workflows.iter().enumerate().flat_map(|(at, workflow)| {
        workflow.steps.iter().enumerate().filter_map(move |(index, step)| match &step.kind {
            StepKind::Agent(agent) => Some(((at, index), &**agent)),
            _ => None,
        })
    })
}
