//! Agent runners and service adapters for paseo-engine.

#[cfg(feature = "api")]
pub mod api;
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

#[cfg(feature = "secret")]
pub use secret::{Secret, SecretError};
