//! Running steps on Paseo daemons.
//!
//! There are two ways, and each is a runner for [`Builder::daemons`](paseo_engine::Builder::daemons):
//!
//! - `Daemons` (feature `daemon-link`) is a hub. Daemons on any machine enrol with it and dial in.
//! - `LocalDaemon` (feature `local-daemon`) calls one daemon's MCP endpoint, and needs no enrolment.
//!
//! With both features, `EitherDaemon` chooses between them for each step.

mod checkouts;
#[cfg(all(feature = "daemon-link", feature = "local-daemon"))]
mod either;
#[cfg(feature = "daemon-link")]
mod link;
#[cfg(feature = "local-daemon")]
mod local;
#[cfg(test)]
#[cfg(all(feature = "daemon-link", feature = "local-daemon"))]
pub(crate) mod support;
#[cfg(all(feature = "daemon-link", any(test, feature = "testing")))]
pub mod testing;

use paseo_config::{Agent, FailureClass};
use paseo_engine::{Execution, Failure, Launch, Metering, Usage};
use secrecy::ExposeSecret;

#[cfg(all(feature = "daemon-link", feature = "local-daemon"))]
pub use self::either::EitherDaemon;
#[cfg(feature = "daemon-link")]
pub use self::link::{Daemon, DaemonState, Daemons, EnrolmentToken, Settings};
#[cfg(feature = "local-daemon")]
pub use self::local::LocalDaemon;
use crate::model_error::ModelError;

const SESSION_LOST: &str = "its session cannot be continued on the daemon, so a fresh agent gets the full prompt";
const NO_TOOL_LISTS: &str = "a daemon cannot narrow an agent's `tools`";

/// A daemon passes on a session's cost for these two. For the others it has only the tokens of the last request.
fn metering(agent: &Agent) -> Metering {
    if matches!(agent.provider.as_str(), "claude" | "opencode") { Metering::Cost } else { Metering::Nothing }
}

/// Tells the engine how an agent is doing. Each report is a commit, so only changes are sent.
struct Reporter<'a> {
    execution: &'a Execution,
    /// `None` after a restart, when the journal may say anything.
    waiting: Option<Option<String>>,
    cost: Option<f64>,
}

impl<'a> Reporter<'a> {
    fn new(execution: &'a Execution, recovering: bool) -> Self {
        Self { execution, waiting: (!recovering).then_some(None), cost: None }
    }

    fn waiting(&mut self, why: Option<String>) {
        if self.waiting.as_ref() != Some(&why) {
            self.execution.set_waiting(why.clone());
            self.waiting = Some(why);
        }
    }

    fn permission(&mut self, request: Option<impl std::fmt::Display>) {
        self.waiting(request.map(|request| format!("the agent waits for a permission in Paseo: {request}")));
    }

    fn cost(&mut self, cost_usd: Option<f64>) {
        if cost_usd > self.cost {
            self.cost = cost_usd;
            self.execution.usage(Usage { cost_usd, ..Usage::default() });
        }
    }
}

/// The failure of an agent's turn, classed by its provider's words.
fn turn_failed(why: &str, launch: &Launch, execution: &Execution) -> Failure {
    ModelError { message: without_secrets(why, launch), ..ModelError::default() }.failure(execution)
}

/// The daemon's refusal of a request. It quotes folders and branches, so its words say nothing of a quota or a login.
fn refusal(why: &str, launch: &Launch) -> Failure {
    Failure::could_not_run(without_secrets(why, launch))
}

fn without_secrets(message: &str, launch: &Launch) -> String {
    // Anything shorter is more likely a word of the message than a credential.
    const SHORTEST_SECRET: usize = 12;
    let secrets = launch.env.values().chain([&launch.token]).map(ExposeSecret::expose_secret);
    secrets
        .filter(|secret| secret.len() >= SHORTEST_SECRET)
        .fold(message.to_owned(), |message, secret| message.replace(secret, "[hidden]"))
}

fn unavailable(why: impl std::fmt::Display) -> Failure {
    Failure::new(FailureClass::ConnectorUnavailable, why)
}
