//! Steps, one type for each kind. A `usize` here is a position in [`Workflow::steps`](super::Workflow::steps).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paseo_expr::{Expr, Template};
use serde::{Deserialize, Serialize};

use super::{
    Agent, AgentSelector, Arguments, Environment, FailureAction, FailureClass, GithubGrant, Selector, is_default,
};
use crate::Schema;

/// One step of a workflow.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// Unique in the workflow, the children of parallels included.
    pub id: String,
    /// A label for display.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The parallel that holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<usize>,
    /// The steps that it waits for: no repeats, and all with the same parent as this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<usize>,
    /// Its `if`. A falsy one skips the step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Expr>,
    /// Repeats an agent, command or call step over a list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_each: Option<ForEach>,
    /// The workflow's `on_failure`, overlaid with the step's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub on_failure: BTreeMap<FailureClass, FailureAction>,
    /// What it does.
    pub kind: StepKind,
}

/// Repeats a step for each item of a list.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ForEach {
    /// Gives the list.
    pub items: Expr,
    /// A longer list fails the step.
    pub max_items: usize,
    /// How many items run at once.
    pub max_parallel: usize,
}

/// What a step does.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// Runs an agent.
    Agent(Box<AgentStep>),
    /// Runs a program.
    Command(Box<CommandStep>),
    /// Asks people.
    Decision(Box<DecisionStep>),
    /// Tests an expression.
    Gate(Box<GateStep>),
    /// Performs an approved action.
    Write(Box<WriteStep>),
    /// Runs its children together.
    Parallel(ParallelStep),
    /// Runs another workflow.
    Call(CallStep),
}

impl StepKind {
    /// The `kind` used in files.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Agent(_) => "agent",
            Self::Command(_) => "command",
            Self::Decision(_) => "decision",
            Self::Gate(_) => "gate",
            Self::Write(_) => "write",
            Self::Parallel(_) => "parallel",
            Self::Call(_) => "call",
        }
    }

    /// Where and how an agent or command step runs.
    pub fn process(&self) -> Option<&Process> {
        match self {
            Self::Agent(step) => Some(&step.process),
            Self::Command(step) => Some(&step.process),
            _ => None,
        }
    }

    /// The loop that a decision or gate closes.
    pub fn rewind(&self) -> Option<&Rewind> {
        match self {
            Self::Decision(step) => step.rewind.as_ref(),
            Self::Gate(step) => step.rewind.as_ref(),
            _ => None,
        }
    }
}

/// What agent and command steps share.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// Where it runs.
    pub environment: Selector<Environment>,
    /// The working time of one attempt. It may exceed the workflow's, which then caps it.
    pub max_runtime: Duration,
    /// Environment variables, each the concatenation of its parts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Vec<EnvPart>>,
    /// The GitHub token that it gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub github: Option<Arc<GithubGrant>>,
    /// The schema of its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Arc<Schema>>,
}

/// A piece of an environment variable's value.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvPart {
    /// Text, which has markers only on a command step.
    Text(Template),
    /// A secret of a connection, resolved at launch and never stored.
    Connection {
        /// The connection.
        slug: String,
        /// Which of its values, such as `token`.
        name: String,
    },
}

/// Runs an agent until it finishes with a valid result.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AgentStep {
    /// Where and how it runs.
    pub process: Process,
    /// Which agent.
    pub agent: AgentSelector,
    /// Tried once if the agent cannot work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Arc<Agent>>,
    /// How long the agent may sit idle.
    pub idle_timeout: Duration,
    /// Blocks to render and join with one line feed.
    pub prompt: Vec<PromptBlock>,
    /// Whether the prompt reads `paseo.context`, which must then be fetched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reads_context: bool,
    /// The outputs that the agent may send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_outputs: Vec<OutputGrant>,
    /// Whether a daemon archives the agent when the step ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_archive: bool,
    /// The agent's title on a daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<Template>,
    /// Dollars over all of the step's attempts, passes and items.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget_usd: Option<f64>,
    /// The only tools that the agent may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// Which session it continues.
    #[serde(default)]
    pub session: Session,
    /// A trigger file's `run.startup_timeout`: how long a daemon may take to start the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub startup_timeout: Option<Duration>,
    /// A trigger file's `run.background`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub background: bool,
}

impl AgentStep {
    /// Whether its prompt has a `file` block, which is read at each launch.
    pub fn reads_files(&self) -> bool {
        self.prompt.iter().any(|block| matches!(block, PromptBlock::File(_)))
    }
}

/// A block of a prompt.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptBlock {
    /// A `text` block, or the content of a partial.
    Text(Template),
    /// Plain text read at each launch. The path is relative to the project and has no `..`.
    File(String),
}

impl PromptBlock {
    pub(crate) fn template(&self) -> Option<&Template> {
        if let Self::Text(template) = self { Some(template) } else { None }
    }
}

/// Permission to send one type of output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutputGrant {
    /// The type, such as `slack.reply`.
    pub kind: String,
    /// How many may be sent. `None` is unlimited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<u32>,
    /// Whether one must be sent before the agent may finish.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required: bool,
}

/// The session that an agent step continues.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Session {
    /// None: a fresh agent.
    #[default]
    New,
    /// That of an ancestor, or of this step itself in the pass before.
    Step(usize),
    /// That of the last run in the same thread or issue.
    Conversation,
    /// That of the last run whose key rendered the same.
    Key(Template),
    /// An agent that exists on the daemon, by id.
    Agent(String),
}

/// Runs a program on this machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CommandStep {
    /// Where and how it runs. An output schema parses its stdout.
    pub process: Process,
    /// What runs.
    pub run: Program,
    /// Its standard input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Template>,
    /// Whether an exit code other than zero still succeeds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_failure: bool,
    /// Whether it may run again, unasked, after a crash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeatable: bool,
}

/// What a command step runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A program and its arguments. Never empty.
    Argv(Vec<Template>),
    /// Shell text, which has no markers.
    Shell(String),
}

/// The only kind of loop: back to an earlier step, a bounded number of times.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rewind {
    /// An ancestor whose descendants include this step.
    pub to: usize,
    /// How many rewinds are allowed.
    pub max: u32,
}

/// Waits for people to vote.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DecisionStep {
    /// The question.
    pub title: Template,
    /// What is shown with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Template>,
    /// Who votes. `None` is the trigger's named users or, in a workflow with no `on`, whoever started the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// How many distinct people must approve.
    pub approvals: u32,
    /// Whether the person who started the run may vote.
    pub allow_requester: bool,
    /// How long the role has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<Duration>,
    /// The role that may also vote once `due` has passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalate_to: Option<String>,
    /// Where `request_changes` goes back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewind: Option<Rewind>,
    /// Whether `reject` rewinds too, instead of halting.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rework_on_reject: bool,
}

/// Passes, rewinds or fails on an expression.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GateStep {
    /// Truthy passes.
    pub gate: Expr,
    /// Becomes `paseo.loop.feedback` on a rewind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feedback: Option<Template>,
    /// Where a falsy gate goes back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewind: Option<Rewind>,
    /// A pause before the next pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sleep: Option<Duration>,
}

/// Performs an action that a decision approved.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WriteStep {
    /// The action, such as `git.push`.
    pub action: String,
    /// Its arguments. They read only what the decision covered.
    #[serde(default)]
    pub with: Arguments,
    /// An ancestor decision.
    pub requires_decision: usize,
    /// The write happens once per key. `None` is the run, step and pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect_key: Option<Template>,
}

/// Runs its children together.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ParallelStep {
    /// Its direct children. Never empty.
    pub children: Vec<usize>,
    /// When it is done.
    #[serde(default)]
    pub join: Join,
}

/// When a parallel is done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Join {
    /// When every child is.
    #[default]
    All,
    /// When one child has succeeded. The rest are cancelled.
    Any,
}

/// Runs another workflow of the same plan.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallStep {
    /// Its name. Calls form no cycle.
    pub workflow: String,
    /// Its inputs.
    #[serde(default)]
    pub with: Arguments,
}
