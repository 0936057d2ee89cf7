//! Agent runners and service adapters for paseo-engine.

#[cfg(feature = "secret")]
mod secret;

#[cfg(feature = "secret")]
pub use secret::{Secret, SecretError};
