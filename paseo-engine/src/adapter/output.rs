//! Talking back to the conversation that started a run.

use async_trait::async_trait;
use serde_json::Value;

use super::AdapterError;
use crate::id::RunId;
use crate::status::RunStatus;
use crate::view::RequestView;

/// The way back to the conversations of one connection.
///
/// An output does its own short retries, and obeys the service's rate limits. A call that takes over five minutes is
/// dropped.
#[async_trait]
#[auto_impl::auto_impl(Arc)]
pub trait Output: Send + Sync + 'static {
    /// Posts an agent's reply.
    ///
    /// # Errors
    ///
    /// If it was not delivered. The agent is told that much, and may try again.
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError>;

    /// Shows how the run is going. A run's notices come one at a time, in order.
    ///
    /// # Errors
    ///
    /// A transient error is tried again a few times. No error fails the run.
    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        let _ = notice;
        Ok(())
    }

    /// Fetches `paseo.context` for an event that came without one. It is asked for once a run, when first needed.
    ///
    /// # Errors
    ///
    /// If there is none, which fails the step.
    async fn context(&self, address: &Value) -> Result<Value, AdapterError> {
        let _ = address;
        Err(AdapterError::Permanent("this event has no context".into()))
    }
}

/// An agent's reply.
#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    /// The event's [`reply_to`](crate::Event::reply_to).
    pub address: Value,
    /// What the agent wrote, as Markdown. It is untrusted.
    pub content: String,
    /// 32 hexadecimal digits that stay the same when this reply is delivered again.
    pub key: String,
    /// Whether it may have been delivered already.
    pub repeat: bool,
}

/// News of a run.
#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    /// The event's [`reply_to`](crate::Event::reply_to).
    pub address: Value,
    /// The run.
    pub run: RunId,
    /// Its workflow.
    pub workflow: String,
    /// What happened.
    pub kind: NoticeKind,
    /// 32 hexadecimal digits that stay the same when this notice is delivered again.
    pub key: String,
    /// Whether it may have been delivered already.
    pub repeat: bool,
}

/// What a [`Notice`] tells.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum NoticeKind {
    /// The event was accepted, and the run waits behind another.
    Queued,
    /// The first step has begun.
    Started,
    /// People are asked to decide.
    Asked(Box<RequestView>),
    /// A request was decided, expired or withdrawn.
    Answered(Box<RequestView>),
    /// The run is over.
    Ended {
        /// How it ended.
        status: RunStatus,
        /// A short code, such as `invalid_choice` or `step_idle_timeout`, unless it succeeded.
        reason: Option<String>,
        /// For a rejected run, what the sender should have written. Failures' messages can hold a program's output,
        /// and are not given out.
        advice: Option<String>,
    },
}
