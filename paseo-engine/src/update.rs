//! The live stream of what runs are doing.

use serde::Serialize;

use crate::id::RunId;
use crate::status::{RunStatus, StepStatus};
use crate::view::RequestView;

/// One item of [`Engine::subscribe`](crate::Engine::subscribe).
///
/// All but [`Activity`](Self::Activity) are sent after they are durable.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Update {
    /// A run was created, or changed state.
    Run {
        /// The run.
        run: RunId,
        /// Its state.
        status: RunStatus,
    },
    /// A step changed state.
    Step {
        /// The run.
        run: RunId,
        /// The step.
        step: String,
        /// Its state.
        status: StepStatus,
        /// A short code for why it waits or did not succeed.
        reason: Option<String>,
        /// The same, in a sentence.
        message: Option<String>,
    },
    /// An agent or command did something. This is not stored.
    Activity {
        /// The run.
        run: RunId,
        /// The step.
        step: String,
        /// What it did.
        activity: Activity,
    },
    /// A reply was delivered.
    Reply {
        /// The run.
        run: RunId,
        /// The step.
        step: String,
        /// The agent's text.
        content: String,
    },
    /// A runner, or the engine, has something to say about a step.
    Note {
        /// The run.
        run: RunId,
        /// The step.
        step: String,
        /// What it says.
        text: String,
    },
    /// A request was made, voted on or closed.
    Request {
        /// The run.
        run: RunId,
        /// The request.
        request: Box<RequestView>,
    },
    /// Something changed that is not told in detail: another process wrote to the store, an event was dropped, or this
    /// subscriber fell behind. Read what you show again.
    Refresh,
}

impl Update {
    /// The run that it is about.
    pub fn run(&self) -> Option<RunId> {
        match self {
            Self::Run { run, .. }
            | Self::Step { run, .. }
            | Self::Activity { run, .. }
            | Self::Reply { run, .. }
            | Self::Note { run, .. }
            | Self::Request { run, .. } => Some(*run),
            Self::Refresh => None,
        }
    }
}

/// A sign of life from an agent or command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "text", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// A piece of an agent's message, or of a command's output.
    Text(String),
    /// A tool was called: its name, and perhaps what with.
    Tool(String),
    /// Anything else that shows that it is working, such as thinking.
    Other,
}
