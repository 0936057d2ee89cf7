//! How adapters say that something went wrong.

use std::fmt::Display;

use paseo_config::FailureClass;
use serde::{Deserialize, Serialize};

use crate::clock::Time;

/// Why a step's attempt failed. The workflow's `on_failure` decides what follows from the class.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// The kind of failure.
    pub class: FailureClass,
    /// What happened, for people. It is stored, so it must hold no secret.
    pub message: String,
    /// When a quota ends, if the provider said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Time>,
}

impl Failure {
    /// A failure of this class.
    pub fn new(class: FailureClass, message: impl Display) -> Self {
        Self { class, message: message.to_string(), retry_at: None }
    }

    /// Something could not be started: a missing program, a refused option, a folder that is not there.
    pub fn could_not_run(message: impl Display) -> Self {
        Self::new(FailureClass::CouldNotRun, message)
    }

    /// A spent quota, which pauses the provider for all runs.
    pub fn quota(message: impl Display, retry_at: Option<Time>) -> Self {
        Self { retry_at, ..Self::new(FailureClass::Quota, message) }
    }
}

/// Why a call to an outside service failed. The text is stored and logged, so it must hold no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AdapterError {
    /// Trying again later may help. The call may have taken effect.
    #[error("{0}")]
    Transient(String),
    /// Trying again will not help. The call took no effect.
    #[error("{0}")]
    Permanent(String),
    /// Credentials are missing or were refused. The call took no effect.
    #[error("{0}")]
    Credentials(String),
}

impl From<AdapterError> for Failure {
    fn from(error: AdapterError) -> Self {
        let class = match error {
            AdapterError::Transient(_) => FailureClass::ConnectorUnavailable,
            AdapterError::Permanent(_) => FailureClass::CouldNotRun,
            AdapterError::Credentials(_) => FailureClass::Auth,
        };
        Self::new(class, error)
    }
}
