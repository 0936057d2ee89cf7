//! What every kind of connection provides, and what each is given.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use axum::http::HeaderMap;
use parking_lot::RwLock;
use paseo_engine::store::Store;
use paseo_engine::{AdapterError, Builder, Engine, Event, Time};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::ballot::Press;
use crate::Secret;

/// A connection's bounds. The defaults suit real use.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The largest webhook body; a larger one gets 413. The default is the most that the service sends.
    pub max_body_bytes: Option<usize>,
    /// How many webhooks are handled at once; more get 429.
    pub max_in_flight: usize,
    /// How long the service has to answer one call.
    pub timeout_seconds: u64,
    /// How long one call waits out rate limits before it fails.
    pub max_wait_seconds: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_body_bytes: None, max_in_flight: 512, timeout_seconds: 20, max_wait_seconds: 90 }
    }
}

/// What all of a host's connections share.
pub(super) struct Host {
    pub(super) dir: PathBuf,
    pub(super) public_url: RwLock<Option<Url>>,
}

impl Host {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self { dir, public_url: RwLock::default() }
    }
}

/// A connection's place in its host.
pub(super) struct Link {
    pub(super) kind: &'static str,
    pub(super) slug: String,
    pub(super) limits: Limits,
    pub(super) host: Arc<Host>,
}

impl Link {
    pub(super) fn new(kind: &'static str, slug: &str, limits: &Limits, host: &Arc<Host>) -> Self {
        Self { kind, slug: slug.to_owned(), limits: limits.clone(), host: host.clone() }
    }

    /// A secret is read each time that it is used, so that replacing its file rotates it.
    pub(super) fn secret(&self, secret: &Secret) -> Result<SecretString, AdapterError> {
        let unreadable = |error| AdapterError::Credentials(format!("connection `{}`: {error}", self.slug));
        secret.read(&self.host.dir).map_err(unreadable)
    }

    /// The secret that webhooks are signed with.
    pub(super) fn signing_secret(&self, secret: Option<&Secret>) -> Result<SecretString, Rejection> {
        let secret = secret.ok_or_else(|| Rejection::Unavailable("it has no signing secret".into()))?;
        self.secret(secret).map_err(|error| Rejection::Unavailable(error.to_string()))
    }
}

/// Something that a service sent, known to be from it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Delivery {
    /// Its type, where that is not in the payload.
    pub(super) name: String,
    /// The service's id for it, where that is not in the payload.
    pub(super) id: Option<String>,
    /// A hash of its signature, where the id is not signed and so cannot be trusted to tell a copy.
    pub(super) proof: Option<String>,
    pub(super) received: Time,
    pub(super) payload: Value,
}

/// What a delivery turned out to be.
pub(super) enum Reading {
    /// Nothing that starts or decides anything.
    Nothing,
    /// A handshake, and the answer to it.
    Answer(Value),
    Event(Event),
    /// An event that cannot be routed until the service has been [asked more](Service::complete).
    Later(Event),
    Press(Press),
}

impl From<Option<Event>> for Reading {
    fn from(event: Option<Event>) -> Self {
        event.map_or(Self::Nothing, Self::Event)
    }
}

/// Why a delivery is not acknowledged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Rejection {
    #[error("there is no such webhook")]
    Unknown,
    #[error("the signature is missing, wrong or too old")]
    Signature,
    #[error("{0}")]
    Malformed(String),
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    #[error("too many deliveries at once")]
    Overloaded,
    /// The cause is for the log, not for the sender.
    #[error("the delivery cannot be taken now")]
    Unavailable(String),
}

impl From<paseo_engine::Error> for Rejection {
    fn from(error: paseo_engine::Error) -> Self {
        match error {
            paseo_engine::Error::Refused(refusal) => Self::Malformed(refusal.to_string()),
            error => Self::Unavailable(error.to_string()),
        }
    }
}

#[async_trait]
pub(super) trait Service: Send + Sync + 'static {
    fn link(&self) -> &Link;

    fn secrets(&self) -> Vec<&Secret>;

    /// Checks the settings, calling nobody.
    fn verify(&self) -> Result<(), AdapterError>;

    fn install(self: Arc<Self>, builder: Builder, _store: &Arc<dyn Store>) -> Builder {
        builder
    }

    fn listen(self: Arc<Self>, builder: Builder) -> Builder {
        builder
    }

    /// The largest webhook body that the service sends.
    fn largest_body(&self) -> usize {
        1 << 20
    }

    /// Checks a webhook's signature over its raw bytes, and only then parses them.
    fn authenticate(&self, _headers: &HeaderMap, _body: &[u8], _now: Time) -> Result<Delivery, Rejection> {
        Err(Rejection::Unknown)
    }

    /// The sender waits meanwhile, so an event that needs a call to the service is left for [later](Reading::Later).
    async fn read(&self, delivery: &Delivery, engine: &Engine) -> Result<Reading, Rejection>;

    /// The event of a delivery that was left for later.
    async fn complete(&self, _delivery: &Delivery, _engine: &Engine) -> Result<Option<Event>, AdapterError> {
        Ok(None)
    }

    /// Tells whoever pressed a button what came of it.
    async fn pressed(&self, _delivery: &Delivery, _refusal: Option<String>) -> Result<(), AdapterError> {
        Ok(())
    }

    /// The secret that links to attachments are signed with, if there are any.
    fn attachment_secret(&self) -> Option<&Secret> {
        None
    }

    async fn download(&self, _attachment: &str) -> Result<reqwest::Response, AdapterError> {
        Err(AdapterError::Permanent("this service has no attachments".into()))
    }
}
