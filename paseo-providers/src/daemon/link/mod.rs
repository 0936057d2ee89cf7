//! The hub's side of the link that daemons dial.
//!
//! A daemon keeps one socket, to one node. A step held by that node talks to the socket directly and touches no record.
//! A step held by another node goes through the store.

#[cfg(feature = "api")]
mod admin;
mod control;
mod directory;
mod http;
mod relay;
mod roster;
mod runner;
mod seal;
mod seen;
mod session;
mod socket;
#[cfg(test)]
#[cfg(feature = "local-daemon")]
mod tests;
mod wire;

use std::sync::{Arc, OnceLock};

use axum::Router;
use paseo_engine::store::{Store, StoreError};
use paseo_engine::{Engine, Records, Time};
use secrecy::SecretString;
use serde::Serialize;
use tokio::sync::{Notify, watch};
use url::Url;

use self::directory::{Directory, Presence};
use self::relay::Relay;
use self::roster::Roster;
use super::checkouts::Checkouts;

/// How daemons reach this hub.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The origin that daemons and their agents use, as through a proxy or tunnel. Without one, and when they dial
    /// loopback directly, they are answered with the name that they used.
    pub public_url: Option<Url>,
    /// Whether to take up a daemon's offer of a handshake, as by default. Without it, a daemon that still can acts as
    /// version 0.5 does.
    pub negotiate: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { public_url: None, negotiate: true }
    }
}

/// The daemons that are enrolled in a store, and the [runner](paseo_engine::AgentRunner) for their steps.
///
/// Give a clone to [`Builder::daemons`](paseo_engine::Builder::daemons) of one engine, and serve its
/// [`router`](Self::router) beside the [hub's tools](crate::hub::router). Clones share everything.
///
/// ```
/// use std::sync::Arc;
///
/// use paseo_engine::Builder;
/// use paseo_engine::store::MemoryStore;
/// use paseo_providers::daemon::{Daemons, Settings};
/// use paseo_providers::hub;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let plan = paseo_config::Plan::default();
/// let store = Arc::new(MemoryStore::new());
/// let daemons = Daemons::new(store.clone(), Settings::default());
/// let engine = Builder::new(plan, store).daemons(daemons.clone()).start().await?;
/// let app = daemons.router(engine.clone()).merge(hub::router(engine.clone(), hub::Settings::default()));
/// let token = daemons.enrolment_token(engine.now()).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Daemons(Arc<Link>);

struct Link {
    settings: Settings,
    roster: Records,
    presences: Records,
    controls: Records,
    checkouts: Checkouts,
    relay: Relay,
    directory: watch::Sender<Directory>,
    /// Asks for the records to be read again, after a write by this process.
    stale: Notify,
    started: OnceLock<()>,
}

/// An enrolled daemon.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Daemon {
    /// The name that an environment's `daemon` knows it by.
    pub name: String,
    /// The id of this enrolment.
    pub id: String,
    /// What its machine calls itself.
    pub hostname: String,
    /// Whether it can be used.
    pub state: DaemonState,
    /// Its version, if it is connected and has said.
    pub version: Option<String>,
    /// When it enrolled.
    pub enrolled_at: Time,
}

/// Whether a daemon can be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DaemonState {
    /// It takes steps.
    Connected,
    /// It is connected, and takes none until its owner runs [`Daemon::GRANT`].
    NoPermission,
    /// It has no socket.
    Offline,
}

impl Daemon {
    /// The command by which a daemon's owner lets it take steps.
    pub const GRANT: &'static str = "paseo hub permissions grant hub.execute";
}

/// A secret that enrols one daemon.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EnrolmentToken {
    /// The secret. Only its hash is stored.
    pub secret: SecretString,
    /// When it lapses, ten minutes on.
    pub expires_at: Time,
}

impl Daemons {
    /// The daemons of `store`.
    pub fn new(store: Arc<dyn Store>, settings: Settings) -> Self {
        let records = |space| Records::new(Arc::clone(&store), space);
        Self(Arc::new(Link {
            settings,
            roster: records("daemons"),
            presences: records("daemons.presence"),
            controls: records("daemons.controls"),
            checkouts: Checkouts::new(records("daemons.checkouts")),
            relay: Relay::new(records("daemons.relay")),
            directory: watch::Sender::default(),
            stale: Notify::new(),
            started: OnceLock::new(),
        }))
    }

    /// What daemons call, under `/api/daemons/`. They authenticate themselves, so mount it at the root, unguarded.
    pub fn router(&self, engine: Engine) -> Router {
        self.0.start(&engine);
        http::router(Arc::clone(&self.0), engine)
    }

    /// The route at which `paseo hub connect` trades an admin's API token for an enrolment token. It is for
    /// [`Api::merge`](crate::api::Api::merge), and answers 401 anywhere else.
    #[cfg(feature = "api")]
    pub fn admin_router(&self, engine: Engine) -> Router {
        admin::router(self.clone(), engine)
    }

    /// Mints an enrolment token. Whoever has one can have steps, and their credentials, sent to a machine of theirs.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn enrolment_token(&self, now: Time) -> Result<EnrolmentToken, StoreError> {
        let secret = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat();
        let expires_at = self.0.change_roster(|roster| roster.add_token(&secret, now)).await?;
        Ok(EnrolmentToken { secret: secret.into(), expires_at })
    }

    /// The enrolled daemons by name, whichever node holds their sockets.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn list(&self, now: Time) -> Result<Vec<Daemon>, StoreError> {
        let (roster, presences) = (self.0.read_roster().await?, self.0.read_presences(now).await?);
        let describe = |(name, enrolment): (String, roster::Enrolment)| {
            let presence = presences.get(&enrolment.id);
            Daemon {
                name,
                state: match presence {
                    None => DaemonState::Offline,
                    Some(_) if !enrolment.may_execute => DaemonState::NoPermission,
                    Some(Presence { ready: true, .. }) => DaemonState::Connected,
                    Some(_) => DaemonState::Offline,
                },
                version: presence.and_then(|presence| presence.version.clone()),
                id: enrolment.id,
                hostname: enrolment.hostname,
                enrolled_at: enrolment.enrolled_at,
            }
        };
        Ok(roster.daemons.into_iter().map(describe).collect())
    }

    /// Ends the enrolment with this name or id, and says whether there was one. The node that holds its socket
    /// interrupts its agents and tells it to forget its credential.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn revoke(&self, daemon: &str) -> Result<bool, StoreError> {
        self.0.change_roster(|roster| roster.revoke(daemon)).await
    }
}

impl Link {
    async fn read_roster(&self) -> Result<Roster, StoreError> {
        Ok(self.roster.get(Roster::KEY).await?.unwrap_or_default())
    }

    async fn change_roster<T: Send>(&self, mut change: impl FnMut(&mut Roster) -> T + Send) -> Result<T, StoreError> {
        let mut outcome = None;
        let stored = self.roster.update(Roster::KEY, |roster: Option<Roster>| {
            let mut roster = roster.unwrap_or_default();
            outcome = Some(change(&mut roster));
            Some(roster)
        });
        let stored = stored.await;
        self.stale.notify_one();
        stored.map(|_| outcome.expect("an update calls its function"))
    }
}
