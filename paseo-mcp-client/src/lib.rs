//! A client for the MCP endpoint of a [Paseo](https://paseo.sh) daemon, and subagents on top of it.
//!
//! [`Endpoint`] finds the daemon, [`Client`] makes typed calls to it, and [`Subagents`] lets one of its agents delegate
//! work to others. The crate runs no agent itself and knows nothing of workflows.
//!
//! ```no_run
//! use paseo_mcp_client::{Run, Subagents, Wait};
//!
//! # async fn review() -> Result<(), paseo_mcp_client::Error> {
//! let subagents = Subagents::from_env()?.trusted(true);
//! let child = subagents.run(Run::new("Review the login code.")).await?;
//! let waited = subagents.wait(Wait::all([child.id])).await?;
//! println!("{:?}", waited.subagents[0].result);
//! # Ok(())
//! # }
//! ```

mod agent;
mod calls;
mod client;
mod endpoint;
mod error;
#[cfg(test)]
mod recordings;
mod subagents;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

pub use agent::{Agent, Mode, Model, Permission, Profile, Provider, Status, Usage, Workspace};
pub use calls::{AgentQuery, Isolation, NewAgent, Settings};
pub use client::{Client, MAX_REQUEST_BYTES, PollDelay};
pub use endpoint::Endpoint;
pub use error::Error;
pub use subagents::{
    List, Listed, MAX_ACTIVE, Operation, Read, Run, Stop, StopMode, Subagent, Subagents, Tool, Wait, WaitMode, Waited,
};
