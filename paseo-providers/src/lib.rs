//! Agent runners and service adapters for paseo-engine.
//!
//! Each implements the engine's traits or is an axum router for a host to mount, and each has a feature. None is on by
//! default.
//!
//! | Module | Features | Has |
//! |---|---|---|
//! | `local`, `git`, `hub` | the same | Agents, commands and worktrees on this machine; `git.push`; the tools that agents call |
//! | `connections` | `slack`, `github`, `discord`, `jira`, `linear`, `webhook`, `schedule` | Events from services, and replies to them |
//! | `daemon` | `daemon-link`, `local-daemon` | Steps on Paseo daemons |
//! | `api`, `mcp` | the same | The HTTP API; an MCP server for a person's own client |
//! | `loops`, `dry_run` | `loops`, `dry-run` | A prompt repeated until it is done; a run that performs nothing |

#[cfg(feature = "api")]
pub mod api;
#[cfg(any(feature = "api", feature = "hub"))]
mod bearer;
#[cfg(feature = "connections")]
pub mod connections;
#[cfg(any(feature = "daemon-link", feature = "local-daemon"))]
pub mod daemon;
#[cfg(feature = "dry-run")]
pub mod dry_run;
#[cfg(feature = "git")]
pub mod git;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "local")]
pub mod local;
#[cfg(feature = "loops")]
pub mod loops;
#[cfg(feature = "mcp")]
pub mod mcp;
#[cfg(any(feature = "daemon-link", feature = "local", feature = "local-daemon"))]
mod model_error;
#[cfg(feature = "secret")]
mod secret;
#[cfg(any(feature = "hub", feature = "mcp"))]
mod tool_server;

#[cfg(feature = "secret")]
pub use secret::{Secret, SecretError};
