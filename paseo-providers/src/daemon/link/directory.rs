//! This node's picture of which daemons exist and where their sockets are.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use paseo_engine::store::StoreError;
use paseo_engine::{Engine, Time};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::relay::Forwarders;
use super::roster::Roster;
use super::socket::Socket;
use super::{Daemon, Link};

/// How often a socket's holder renews its presence, and how long one counts.
pub(super) const RENEWAL: Duration = Duration::from_secs(30);
const PRESENCE_LIFE: Duration = Duration::from_secs(90);

/// A daemon's socket, as the node that holds it tells the others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Presence {
    pub(super) connection: String,
    /// The holder's key for sealed orders.
    pub(super) key: String,
    /// Where the daemon's agents reach the hub's tools.
    pub(super) origin: String,
    pub(super) ready: bool,
    pub(super) version: Option<String>,
}

/// A node that dies cannot take its presences back, so they lapse.
#[derive(Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) presence: Presence,
    pub(super) renewed_at: Time,
}

#[derive(Default)]
pub(super) struct Directory {
    /// `None` until it has been read.
    pub(super) roster: Option<Roster>,
    /// Sockets on other nodes, by the daemon's id.
    pub(super) elsewhere: HashMap<String, Presence>,
    /// Sockets on this node, by the daemon's id, and whether each takes steps.
    pub(super) here: HashMap<String, (Arc<Socket>, bool)>,
}

/// How to reach a daemon.
#[derive(Clone, PartialEq)]
pub(super) enum Route {
    Unread,
    Here(Arc<Socket>),
    Elsewhere {
        daemon: String,
        holder: Presence,
    },
    /// It cannot be reached now, for this reason.
    Away(String),
    Revoked,
}

pub(super) fn offline(name: &str) -> String {
    format!("daemon `{name}` is offline")
}

impl Directory {
    /// The route to `name`. A step that has been sent to an enrolment is `bound` to it.
    pub(super) fn route(&self, name: &str, bound: Option<&str>) -> Route {
        let Some(roster) = &self.roster else { return Route::Unread };
        if bound.is_some_and(|id| roster.revoked.contains_key(id)) {
            return Route::Revoked;
        }
        let Some(enrolment) = roster.daemons.get(name) else {
            return Route::Away(format!("no daemon named `{name}` is enrolled: enrol it with `paseo hub connect`"));
        };
        if !enrolment.may_execute {
            return Route::Away(format!("daemon `{name}` may not run steps: run `{}` there", Daemon::GRANT));
        }
        match (self.here.get(&enrolment.id), self.elsewhere.get(&enrolment.id)) {
            (Some((socket, true)), _) => Route::Here(Arc::clone(socket)),
            (_, Some(holder)) if holder.ready => {
                Route::Elsewhere { daemon: enrolment.id.clone(), holder: holder.clone() }
            }
            _ => Route::Away(offline(name)),
        }
    }
}

impl Link {
    /// Keeps the directory up to date from now until the engine closes.
    pub(super) fn start(self: &Arc<Self>, engine: &Engine) {
        self.started.get_or_init(|| {
            let (link, engine) = (Arc::clone(self), engine.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = engine.closed() => {}
                    () = link.follow_store(&engine) => {}
                }
            });
        });
    }

    async fn follow_store(&self, engine: &Engine) {
        let mut forwarders = Forwarders::default();
        loop {
            let refreshed = engine.refreshed();
            let began = Instant::now();
            if let Err(error) = self.read_store(engine.now(), &mut forwarders).await {
                tracing::warn!(%error, "cannot read the daemons' records");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
            // Another node may write all the time, and reading after it must not take over this one.
            sleep((began.elapsed() * 4).clamp(Duration::from_millis(5), Duration::from_millis(500))).await;
            let may_lapse = !self.directory.borrow().elsewhere.is_empty();
            tokio::select! {
                () = refreshed => {}
                () = self.stale.notified() => {}
                () = sleep(RENEWAL), if may_lapse => {}
            }
        }
    }

    async fn read_store(&self, now: Time, forwarders: &mut Forwarders) -> Result<(), StoreError> {
        // A socket is listed after its presence is written, so any other presence read from here on is a newer one.
        let sockets: Vec<_> = self.directory.borrow().here.values().map(|(socket, _)| Arc::clone(socket)).collect();
        let roster = Some(self.read_roster().await?);
        let mut elsewhere = self.read_presences(now).await?;
        elsewhere.retain(|_, presence| presence.key != self.relay.key());
        for socket in sockets.iter().filter(|socket| elsewhere.contains_key(&socket.daemon)) {
            socket.superseded.notify_one();
        }
        self.directory.send_if_modified(|directory| {
            let changed = directory.roster != roster || directory.elsewhere != elsewhere;
            (directory.roster, directory.elsewhere) = (roster, elsewhere);
            changed
        });
        // Controls are read before orders and sent after them, so that none overtakes the creation of its agent.
        let controls = if sockets.is_empty() { Vec::new() } else { self.controls.all().await? };
        self.relay.exchange(&sockets, forwarders).await?;
        for socket in &sockets {
            tokio::spawn(self.send_pending(socket, &controls));
        }
        Ok(())
    }

    pub(super) async fn read_presences(&self, now: Time) -> Result<HashMap<String, Presence>, StoreError> {
        let leases = self.presences.all::<Lease>().await?.into_iter();
        let living = leases.filter(|(_, lease)| now.since(lease.renewed_at) < PRESENCE_LIFE);
        Ok(living.map(|(daemon, lease)| (daemon, lease.presence)).collect())
    }
}
