//! Guarded writes to a system of record.

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::{AdapterError, Snapshot};
use crate::id::RunId;

/// What a `write` step does, such as `git.push`.
///
/// ```
/// use std::collections::BTreeMap;
/// use std::sync::{Arc, Mutex};
///
/// use paseo_engine::{Action, AdapterError, Ballot, Engine, Outcome, Plan, Start, Write, store::MemoryStore};
/// use serde_json::{Value, json};
///
/// #[derive(Default)]
/// struct Blog(Mutex<BTreeMap<String, Value>>);
///
/// #[async_trait::async_trait]
/// impl Action for Blog {
///     async fn perform(&self, write: Write) -> Result<Value, AdapterError> {
///         // Filed under its key, so a repeat adds nothing.
///         self.0.lock().unwrap().insert(write.key.clone(), write.with["text"].clone());
///         Ok(json!({ "post": write.key }))
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let workflow = "
/// name: post
/// roles: {editors: [editor]}
/// steps:
///   - {id: ask, kind: decision, title: Post it?, role: editors}
///   - {id: send, kind: write, action: blog.post, requires_decision: ask, with: {text: Hello}, effect_key: first}
/// ";
/// let hub = "environments: {here: {kind: local}}";
/// let plan = Plan::from_files([(".paseo/hub.yml", hub), (".paseo/workflows/post.yml", workflow)])?;
/// let blog = Arc::new(Blog::default());
/// let engine = Engine::builder(plan, MemoryStore::new()).action("blog.post", blog.clone()).start().await?;
/// let run = engine.start(Start::new("post", "")).await?;
/// engine.vote(run, Ballot::new("ask", "editor", Outcome::Approve)).await?;
/// engine.wait(run).await?;
/// assert_eq!(blog.0.lock().unwrap()["first"], "Hello");
/// # Ok(())
/// # }
/// ```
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
