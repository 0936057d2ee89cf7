//! Why a step fails, and what a workflow does about it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why an attempt failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureClass {
    /// The agent reported an error, or its process died.
    AgentError,
    /// The agent stopped without a valid result.
    NoResult,
    /// A step or idle deadline passed.
    Timeout,
    /// The provider's quota or rate limit was reached.
    Quota,
    /// Credentials are missing or were refused.
    Auth,
    /// The step or the run spent its budget.
    BudgetExceeded,
    /// A daemon or service cannot be reached.
    ConnectorUnavailable,
    /// A command exited with a code other than zero.
    CommandFailed,
    /// The program could not be started.
    CouldNotRun,
    /// A gate did not pass and has no rewind left.
    GateExhausted,
}

impl FailureClass {
    /// Every class.
    pub const ALL: [Self; 10] = [
        Self::AgentError,
        Self::NoResult,
        Self::Timeout,
        Self::Quota,
        Self::Auth,
        Self::BudgetExceeded,
        Self::ConnectorUnavailable,
        Self::CommandFailed,
        Self::CouldNotRun,
        Self::GateExhausted,
    ];

    /// The name used in files.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AgentError => "agent_error",
            Self::NoResult => "no_result",
            Self::Timeout => "timeout",
            Self::Quota => "quota",
            Self::Auth => "auth",
            Self::BudgetExceeded => "budget_exceeded",
            Self::ConnectorUnavailable => "connector_unavailable",
            Self::CommandFailed => "command_failed",
            Self::CouldNotRun => "could_not_run",
            Self::GateExhausted => "gate_exhausted",
        }
    }
}

impl fmt::Display for FailureClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What `on_failure` does about a class of failure.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureAction {
    /// The step fails.
    Fail,
    /// Try again at once, up to `limits.max_attempts`.
    Retry,
    /// Try again after a growing pause, up to `limits.max_attempts`.
    RetryBackoff,
    /// Ask people whether to go on.
    Escalate {
        /// Who is asked. `None` is as for a decision without a role.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        role: Option<String>,
    },
    /// Park the run until someone resumes it.
    Suspend,
}
