//! Guarded writes to a system of record.

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::{AdapterError, Snapshot};
use crate::id::RunId;

/// What a `write` step does, such as `git.push`.
#[async_trait]
#[auto_impl::auto_impl(Arc)]
pub trait Action: Send + Sync + 'static {
    /// Performs an approved write and returns its receipt, which becomes the step's `outputs`.
    ///
    /// It is never interrupted by a cancel. After a crash it is called again with the same key, and must then find
    /// what it did rather than do it twice.
    ///
    /// # Errors
    ///
    /// [`AdapterError::Credentials`] suspends the run until it is resumed; the others fail the attempt.
    async fn perform(&self, write: Write) -> Result<Value, AdapterError>;
}

/// An approved write.
#[derive(Debug, Clone, PartialEq)]
pub struct Write {
    /// The run.
    pub run: RunId,
    /// The rendered `effect_key`. It may hold any text.
    pub key: String,
    /// The step's arguments.
    pub with: Map<String, Value>,
    /// The service account to act as.
    pub run_as: Option<String>,
    /// The checkout as it was approved. Write exactly its commit, whatever the folder holds by now.
    pub snapshot: Option<Snapshot>,
    /// The repository of the event that started the run.
    pub repository: Option<String>,
    /// That event's [thread or issue](crate::Event::conversation).
    pub conversation: Option<String>,
}
