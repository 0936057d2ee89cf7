//! Letting an agent of a Paseo daemon hand work to subagents.

use async_trait::async_trait;
use paseo_mcp_client::{Error, Operation, Subagents};
use serde_json::Value;

use super::{Tool, ToolError, Toolset};

/// The `subagent_*` tools, for the [agent that this process runs in](Subagents::from_env).
#[derive(Debug, Clone)]
pub struct Delegation {
    /// How the project can come to be trusted, if it is not.
    advice: Option<String>,
}

/// Why an operation on subagents failed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message} ({code})")]
#[non_exhaustive]
pub struct DelegationError {
    /// Its [code](Error::code), for programs.
    pub code: &'static str,
    /// The same for people.
    pub message: String,
}

impl Delegation {
    /// For a project in which subagents may be started.
    pub fn trusted() -> Self {
        Self { advice: None }
    }

    /// For one in which they may not. A refusal to start one ends with the host's `advice`.
    pub fn untrusted(advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()) }
    }

    /// Does what a call of one of the tools does, and gives its answer.
    ///
    /// # Errors
    ///
    /// If this process is not inside an agent, or the operation fails.
    pub async fn perform(&self, operation: Operation) -> Result<Value, DelegationError> {
        let answer = async { Subagents::from_env()?.trusted(self.advice.is_none()).perform(operation).await };
        answer.await.map_err(|error| {
            let message = match (&error, &self.advice) {
                (Error::Untrusted, Some(advice)) => format!("{error}: {advice}"),
                _ => error.to_string(),
            };
            DelegationError { code: error.code(), message }
        })
    }
}

#[async_trait]
impl Toolset for Delegation {
    fn tools(&self) -> Vec<Tool> {
        let offer = |tool: paseo_mcp_client::Tool| Tool {
            name: tool.name,
            description: tool.description.into(),
            input_schema: tool.input_schema,
            read_only: !matches!(tool.name, "subagent_run" | "subagent_stop"),
        };
        Operation::tools().into_iter().map(offer).collect()
    }

    async fn call(&self, name: &str, arguments: Value) -> Result<Value, ToolError> {
        Ok(self.perform(Operation::from_call(name, arguments)?).await?)
    }
}
