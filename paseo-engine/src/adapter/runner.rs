//! Running agents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use paseo_config::{Agent, Schema};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Failure, Place};
use crate::execution::Execution;

/// Runs the agent of one execution.
///
/// An agent succeeds only with a validated result: through the [hub's tools](Execution::tools), or as
/// [`Ending::Result`].
#[async_trait]
#[auto_impl::auto_impl(Arc)]
pub trait AgentRunner: Send + Sync + 'static {
    /// Runs the agent, and returns once it has stopped, with everything that it started.
    ///
    /// When [`Execution::stopping`] completes, stop the agent and return. A runner that is still going 15 seconds
    /// later is dropped. A mode, option or tool list that cannot be enforced must be refused, never ignored.
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit;

    /// Takes over an execution that an earlier process began, or was about to begin.
    ///
    /// Either end whatever is left of it and return [`Ending::Interrupted`], as the default does, or pick the agent up
    /// where it is. It may have [finished](Execution::is_finished) already. [`Launch::env`] is empty unless
    /// [`survives_restart`](Self::survives_restart).
    async fn recover(&self, launch: Launch, execution: Execution) -> AgentExit {
        let _ = (launch, execution);
        Ending::Interrupted.into()
    }

    /// Whether agents go on working while this process is down, and so keep their credentials.
    fn survives_restart(&self) -> bool {
        false
    }

    /// What this agent [reports](Execution::usage) as it works. A run is refused if it has a budget that this and the
    /// agent's `price` cannot enforce.
    fn metering(&self, agent: &Agent) -> Metering {
        let _ = agent;
        Metering::Nothing
    }

    /// Names the quota that this agent draws on. When one is spent, every agent that draws on it waits.
    fn quota(&self, agent: &Agent) -> String {
        agent.provider.clone()
    }
}

/// How much a runner can tell of an agent's spending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metering {
    /// Nothing.
    Nothing,
    /// Tokens, which the agent's `price` turns into dollars.
    Tokens,
    /// Dollars.
    Cost,
}

/// What to launch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Launch {
    /// The agent.
    pub agent: Arc<Agent>,
    /// Where it works.
    pub place: Place,
    /// The whole prompt. It holds strangers' text.
    pub prompt: Arc<str>,
    /// A name for the agent, where people see a list of them.
    pub title: Option<String>,
    /// The step's `env` and credentials, to add to the agent's environment.
    pub env: BTreeMap<String, SecretString>,
    /// The bearer token for the hub's tools, valid for this execution only.
    pub token: SecretString,
    /// The schema of its result.
    pub output: Option<Arc<Schema>>,
    /// The only tools that it may use besides the hub's.
    pub tools: Option<Vec<String>>,
    /// The dollars that it may still spend.
    pub budget_usd: Option<f64>,
    /// The session to continue. If that is gone, start a new one and [say so](Execution::note).
    pub resume: Option<Resume>,
    /// Whether a later step or run may continue this session.
    pub keep_session: bool,
    /// Whether to archive the agent when it has ended.
    pub auto_archive: bool,
    /// How long a daemon may take to start the agent, if the workflow says.
    pub startup_timeout: Option<Duration>,
    /// Whether a daemon should keep the agent out of people's way.
    pub background: bool,
}

/// A session to continue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resume {
    /// One that an agent of the same provider [reported](Execution::session).
    Session(String),
    /// An existing agent on a daemon.
    Agent(String),
}

/// What one execution has used so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Tokens read, cached ones included.
    pub input_tokens: u64,
    /// Tokens written.
    pub output_tokens: u64,
    /// Dollars, if known.
    pub cost_usd: Option<f64>,
}

/// How an agent stopped.
#[derive(Debug, Clone, PartialEq)]
pub struct AgentExit {
    /// Why it stopped.
    pub ending: Ending,
    /// Its final message.
    pub text: Option<String>,
}

/// Why an agent stopped. If it had finished through the hub's tools, that result stands whatever this says.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// Its turn is over, or it was told to stop. If it never finished, that is the failure `no_result`.
    TurnOver,
    /// It has no tools and gave this result, which is checked against the step's schema. Without a schema, give null.
    Result(Value),
    /// It failed.
    Failed(Failure),
    /// Its host went down. It is launched again without using up an attempt.
    Interrupted,
}

impl From<Ending> for AgentExit {
    fn from(ending: Ending) -> Self {
        Self { ending, text: None }
    }
}

impl From<Failure> for AgentExit {
    fn from(failure: Failure) -> Self {
        Ending::Failed(failure).into()
    }
}
