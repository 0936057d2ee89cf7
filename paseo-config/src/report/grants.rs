//! A step's authority, as a list that can be shown and compared.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::plan::{
    Agent, AgentStep, DecisionStep, EnvPart, Environment, FailureAction, Process, Program, PromptBlock, Senders,
    Session, Step, StepKind, Workflow, WorktreeMode,
};

/// The built-in runners' names for the tools that only read.
const READING_TOOLS: [&str; 9] =
    ["Read", "Glob", "Grep", "read", "glob", "grep", "read_file", "list_directory", "grep_search"];

/// One thing that a step may do. It displays as a phrase.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Grant {
    /// What sort of thing.
    pub kind: GrantKind,
    /// The same in words, with its particulars.
    pub text: String,
    /// Of two grants of one kind and subject, that with the higher level includes the other.
    #[serde(skip)]
    subject: String,
    #[serde(skip)]
    level: u64,
}

/// The sorts of [`Grant`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GrantKind {
    /// An agent that it can launch.
    Agent,
    /// A program that it runs.
    Command,
    /// A place where it works.
    Environment,
    /// It can change files or run programs, or is not known to be kept from that.
    WriteAccess,
    /// A tool of its agent.
    Tool,
    /// A token or a secret.
    Credential,
    /// A variable that it sets.
    Variable,
    /// A file that its prompt reads.
    File,
    /// A session that outlasts the run.
    Session,
    /// An output that it can send.
    Output,
    /// A guarded write.
    Action,
    /// A workflow that it calls.
    Call,
    /// Who may let the run go on, and how many it takes.
    Vote,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Grant {
    fn new(kind: GrantKind, text: String) -> Self {
        Self { kind, subject: text.clone(), text, level: 0 }
    }

    fn graded(kind: GrantKind, subject: impl Into<String>, level: u64, text: String) -> Self {
        Self { kind, text, subject: subject.into(), level }
    }

    /// What one launch of an agent or command step may do, given the agent and environment that were picked.
    pub fn of_launch(step: &Step, agent: Option<&Agent>, environment: &Environment) -> Vec<Self> {
        launch(step, agent.as_slice(), &[environment])
    }

    pub(super) fn of_step(workflow: &Workflow, step: &Step) -> Vec<Self> {
        let places = step.kind.process().into_iter().flat_map(|process| process.environment.choices());
        let places: Vec<_> = places.map(|place| &**place).collect();
        let mut grants = match &step.kind {
            StepKind::Agent(definition) => {
                let agents = definition.agent.choices().chain(&definition.fallback).map(|agent| &**agent);
                launch(step, &agents.collect::<Vec<_>>(), &places)
            }
            StepKind::Command(_) => launch(step, &[], &places),
            StepKind::Decision(decision) => votes(workflow, decision),
            StepKind::Write(write) => {
                let with = serde_json::to_string(&write.with).unwrap_or_default();
                let account = workflow.run_as.as_ref().map(|name| format!(" as {name}")).unwrap_or_default();
                let decision = &workflow.steps[write.requires_decision].id;
                let text = format!("does {} {with}{account} once `{decision}` is approved", write.action);
                vec![Self::new(GrantKind::Action, text)]
            }
            StepKind::Call(call) => vec![Self::new(GrantKind::Call, format!("calls `{}`", call.workflow))],
            StepKind::Gate(_) | StepKind::Parallel(_) => Vec::new(),
        };
        for (_, action) in super::bounds::responses(step) {
            if let FailureAction::Escalate { role } = action {
                let allowed = |person| Self::new(GrantKind::Vote, format!("{person} may let it go on after a failure"));
                grants.extend(voters(workflow, role.as_ref()).into_iter().map(allowed));
            }
        }
        let mut seen = std::collections::HashSet::new();
        grants.retain(|grant| seen.insert(grant.text.clone()));
        grants
    }

    /// Whether whoever has this grant can do all that `other` allows.
    pub(super) fn includes(&self, other: &Self) -> bool {
        let every_tool = self.kind == GrantKind::Tool && self.subject.is_empty();
        self.kind == other.kind && (every_tool || self.subject == other.subject && self.level >= other.level)
    }
}

fn launch(step: &Step, agents: &[&Agent], places: &[&Environment]) -> Vec<Grant> {
    let mut grants: Vec<_> = agents.iter().map(|agent| agent_grant(agent)).collect();
    let writes = match &step.kind {
        StepKind::Agent(definition) => {
            let tools = definition.tools.as_deref();
            let on_daemon = places.iter().any(|place| place.daemon.is_some());
            agents.iter().any(|agent| !only_reads(agent, tools, on_daemon))
        }
        StepKind::Command(command) => {
            let line = match &command.run {
                Program::Shell(source) => Value::from(source.trim_end()),
                Program::Argv(words) => words.iter().map(|word| word.as_str()).collect(),
            };
            grants.push(Grant::new(GrantKind::Command, format!("runs {line}")));
            true
        }
        _ => false,
    };
    grants.extend(places.iter().map(|place| Grant::new(GrantKind::Environment, describe(place))));
    grants.extend(writes.then(|| Grant::new(GrantKind::WriteAccess, "has write access".to_owned())));
    grants.extend(step.kind.process().into_iter().flat_map(credentials));
    if let StepKind::Agent(definition) = &step.kind {
        grants.extend(abilities(definition));
    }
    grants
}

fn agent_grant(agent: &Agent) -> Grant {
    let options = Some(Value::from(agent.options.clone()).to_string()).filter(|_| !agent.options.is_empty());
    let settings = [
        ("model", &agent.model),
        ("mode", &agent.mode),
        ("thinking", &agent.thinking_option_id),
        ("options", &options),
    ];
    let settings = settings.into_iter().filter_map(|(name, value)| Some(format!(", {name} {}", value.as_ref()?)));
    let subject = format!("{}{}", agent.provider, settings.collect::<String>());
    let name = agent.name.as_ref().map(|name| format!("`{name}`: ")).unwrap_or_default();
    Grant::graded(GrantKind::Agent, &subject, 0, format!("launches {name}{subject}"))
}

/// Whether the agent is known to be kept from changing files. A runner must refuse a mode or a tool list that it cannot
/// enforce. What a daemon does by default is not known.
fn only_reads(agent: &Agent, tools: Option<&[String]>, on_daemon: bool) -> bool {
    let (provider, mode) = (agent.provider.as_str(), agent.mode.as_deref());
    match (agent.options.get("sandbox_mode").filter(|_| provider == "codex"), mode, tools) {
        (Some(sandbox), ..) => sandbox == "read-only" && mode != Some("auto-review"),
        (None, Some("read-only"), _) => true,
        _ if on_daemon => false,
        _ if provider == "openai" => true,
        (None, _, Some(tools)) => tools.iter().all(|tool| READING_TOOLS.contains(&tool.as_str())),
        (None, None, None) => {
            agent.options.is_empty() && matches!(provider, "claude" | "codex" | "gemini" | "opencode")
        }
        (None, Some(_), None) => false,
    }
}

fn describe(place: &Environment) -> String {
    let host = place.daemon.as_ref().map_or("this machine".to_owned(), |daemon| format!("daemon {daemon}"));
    let worktree = match place.worktree.as_ref().map(|tree| &tree.mode) {
        None => String::new(),
        Some(WorktreeMode::BranchOff { .. }) => "a new branch of ".to_owned(),
        Some(WorktreeMode::CheckoutBranch { branch }) => format!("branch {branch} of "),
        Some(WorktreeMode::CheckoutPr { number }) => format!("pull request {number} of "),
    };
    format!("works in {worktree}`{}` on {host}", place.cwd)
}

fn credentials(process: &Process) -> Vec<Grant> {
    let mut grants = Vec::new();
    if let Some(github) = &process.github {
        let own = ["the event's repository".to_owned()];
        for repository in if github.repositories.is_empty() { &own[..] } else { &github.repositories } {
            for (permission, level) in &github.permissions {
                let rank = ["read", "write", "admin"].iter().take_while(|lower| *lower != level).count() as u64;
                let scope = format!("on {repository}, through {}", github.connection);
                let text = format!("has a GitHub token for {permission}: {level} {scope}");
                grants.push(Grant::graded(GrantKind::Credential, format!("{permission} {scope}"), rank, text));
            }
        }
    }
    for (variable, parts) in &process.env {
        // Authors do paste secrets as text, so values are never shown.
        grants.push(Grant::new(GrantKind::Variable, format!("sets {variable}")));
        grants.extend(parts.iter().filter_map(|part| match part {
            EnvPart::Connection { slug, name } => {
                Some(Grant::new(GrantKind::Credential, format!("has the secret `{name}` of {slug}")))
            }
            EnvPart::Text(_) => None,
        }));
    }
    grants
}

fn abilities(step: &AgentStep) -> Vec<Grant> {
    let mut grants = match &step.tools {
        None => vec![Grant::graded(GrantKind::Tool, "", 0, "uses any tool that its mode allows".to_owned())],
        Some(tools) => tools.iter().map(|tool| Grant::new(GrantKind::Tool, format!("uses {tool}"))).collect(),
    };
    for block in &step.prompt {
        if let PromptBlock::File(path) = block {
            grants.push(Grant::new(GrantKind::File, format!("is prompted with the file {path}")));
        }
    }
    let session = match &step.session {
        Session::New | Session::Step(_) => None,
        Session::Conversation => Some("continues the conversation's session".to_owned()),
        Session::Key(key) => Some(format!("continues the session with the key {}", key.as_str())),
        Session::Agent(id) => Some(format!("continues the daemon's agent {id}")),
    };
    grants.extend(session.map(|text| Grant::new(GrantKind::Session, text)));
    for output in &step.allow_outputs {
        let (level, count) =
            output.max.map_or((u64::MAX, "any number of".to_owned()), |max| (max.into(), format!("up to {max}")));
        grants.push(Grant::graded(GrantKind::Output, &output.kind, level, format!("sends {count} {}", output.kind)));
    }
    grants
}

fn votes(workflow: &Workflow, decision: &DecisionStep) -> Vec<Grant> {
    let quorum = format!("takes {} to approve", decision.approvals);
    let mut grants = vec![Grant::graded(GrantKind::Vote, "", u64::from(u32::MAX - decision.approvals), quorum)];
    let voter =
        |level, when| move |person| Grant::graded(GrantKind::Vote, &person, level, format!("{person} may vote{when}"));
    grants.extend(voters(workflow, decision.role.as_ref()).into_iter().map(voter(1, "")));
    if decision.escalate_to.is_some() {
        grants.extend(voters(workflow, decision.escalate_to.as_ref()).into_iter().map(voter(0, " once it is overdue")));
    }
    grants.extend(
        decision.allow_requester.then(|| Grant::new(GrantKind::Vote, "a voter may approve their own run".to_owned())),
    );
    grants
}

fn voters(workflow: &Workflow, role: Option<&String>) -> Vec<String> {
    match (role, &workflow.filters.from_users) {
        (Some(role), _) => workflow.roles.get(role).cloned().unwrap_or_default(),
        (None, Senders::Listed(senders)) if !senders.is_empty() => senders.clone(),
        (None, _) => vec!["whoever started it by hand".to_owned()],
    }
}
