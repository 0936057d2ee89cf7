//! Secrets that a step is given for as long as it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use paseo_config::GithubGrant;
use secrecy::SecretString;

use super::AdapterError;
use crate::id::ExecutionId;

/// Issues and revokes the secrets of executions. The engine never stores them.
#[async_trait]
#[auto_impl::auto_impl(Arc)]
pub trait Credentials: Send + Sync + 'static {
    /// The environment variables that a step's `github` block grants. Those whose names end in `TOKEN`, `SECRET`,
    /// `KEY` or `PASSWORD` are masked if the step repeats them.
    ///
    /// It is called again for an agent that outlived a restart, and what was granted before must then stay valid.
    ///
    /// # Errors
    ///
    /// If they cannot be issued, which fails the attempt.
    async fn grant(&self, request: CredentialRequest) -> Result<BTreeMap<String, SecretString>, AdapterError>;

    /// The value of `paseo.connections.<slug>.<name>`.
    ///
    /// # Errors
    ///
    /// If there is none, which fails the attempt.
    async fn value(&self, execution: ExecutionId, slug: &str, name: &str) -> Result<SecretString, AdapterError>;

    /// Revokes everything that was issued for an execution, by this process or by one that crashed.
    async fn revoke(&self, execution: ExecutionId);
}

/// What a step's `github` block asks for.
#[derive(Debug, Clone)]
pub struct CredentialRequest {
    /// The execution.
    pub execution: ExecutionId,
    /// The block.
    pub grant: Arc<GithubGrant>,
    /// The repository of the event that started the run.
    pub repository: Option<String>,
    /// Whether the execution is on this machine, and so can read a token that is renewed.
    pub local: bool,
}
