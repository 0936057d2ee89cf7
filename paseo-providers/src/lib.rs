//! Agent runners and service adapters for paseo-engine.

#[cfg(feature = "api")]
pub mod api;
#[cfg(feature = "connections")]
pub mod connections;
#[cfg(feature = "git")]
pub mod git;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "local")]
pub mod local;
#[cfg(feature = "local")]
mod model_error;
#[cfg(feature = "secret")]
mod secret;

#[cfg(feature = "secret")]
pub use secret::{Secret, SecretError};
