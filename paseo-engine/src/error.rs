//! What calls to the engine can fail with.

use crate::id::RunId;
use crate::status::{Outcome, RunStatus};
use crate::store::StoreError;

/// Why a call to the engine failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed. Nothing is acknowledged, though the change may have been stored.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// There is no such run.
    #[error("there is no run {0}")]
    UnknownRun(RunId),
    /// There is no such workflow.
    #[error("there is no workflow `{name}`; the workflows are: {}", known.join(", "))]
    UnknownWorkflow {
        /// What was asked for.
        name: String,
        /// The first few that there are.
        known: Vec<String>,
    },
    /// What was stored of a run cannot be read. Other runs are not affected.
    #[error("run {run} cannot be read: {problem}")]
    Corrupt {
        /// The run.
        run: RunId,
        /// What is wrong, and where.
        problem: String,
    },
    /// The request was understood, and is not allowed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The engine has shut down.
    #[error("the engine has shut down")]
    ShutDown,
}

/// Why a request is not allowed. The text is meant for whoever made it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The run is over.
    #[error("the run has already ended as {0}")]
    Ended(RunStatus),
    /// The run cannot be retried.
    #[error("the run cannot be retried: {0}")]
    NotRetryable(&'static str),
    /// The workflow has no such step.
    #[error("the workflow has no step `{0}`")]
    UnknownStep(String),
    /// The step is not asking anything.
    #[error("step `{step}` is not waiting for a decision{}", if open.is_empty() { String::new() } else { format!("; these are: {}", open.join(", ")) })]
    NotAsking {
        /// The step that was named.
        step: String,
        /// The steps that are.
        open: Vec<String>,
    },
    /// The request's deadline has passed.
    #[error("the request has expired")]
    Expired,
    /// What the person saw is not what is being asked now.
    #[error("what is being decided has changed, and earlier votes are void: look again and vote again")]
    Stale,
    /// The person is not among the voters.
    #[error("`{person}` may not vote on this; those who may: {}", voters.join(", "))]
    NotAVoter {
        /// Who tried.
        person: String,
        /// Who may.
        voters: Vec<String>,
    },
    /// The decision has `allow_requester: false`.
    #[error("`{0}` started this run, and may not vote on it")]
    Requester(String),
    /// Service accounts never vote.
    #[error("`{0}` is a service account, and cannot vote")]
    ServiceAccount(String),
    /// One person has one vote.
    #[error("`{0}` has already approved this")]
    AlreadyVoted(String),
    /// The request does not take this outcome.
    #[error("this request does not take `{0}`: it has no step to go back to")]
    NoSuchOutcome(Outcome),
    /// A value is past a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The execution id or its token is wrong.
    #[error("unauthorized")]
    Unauthorized,
    /// The execution is over.
    #[error("this execution is over: {0}")]
    ExecutionOver(&'static str),
    /// A tool call is wrong, and the agent may try again.
    #[error("{0}")]
    ToolCall(String),
}
