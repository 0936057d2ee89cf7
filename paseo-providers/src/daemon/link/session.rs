//! The life of a socket: its handshake, its presence, its keepalive and its end.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket};
use futures::future::join_all;
use futures::{SinkExt, StreamExt};
use paseo_engine::Engine;
use paseo_engine::store::StoreError;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::Link;
use super::control::PATIENCE;
use super::directory::{Directory, Lease, Presence, RENEWAL};
use super::socket::Socket;
use super::wire::{self, Action};

const HANDSHAKE: Duration = Duration::from_secs(15);
/// How often a socket is pinged. One that is silent for three times as long is dead.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(15);

/// Why the hub hangs up. The daemon dials again after any of these but `REVOKED`, which erases its credential.
type Close = (u16, &'static str);
const GOING_AWAY: Close = (1001, "the hub is shutting down");
const TRY_AGAIN: Close = (1013, "try again later");
const SUPERSEDED: Close = (4001, "the daemon has a newer socket");
const REVOKED: Close = (4403, "the daemon was revoked");

pub(super) struct Session {
    pub(super) link: Arc<Link>,
    pub(super) engine: Engine,
    pub(super) daemon: String,
    pub(super) origin: String,
    pub(super) negotiated: bool,
}

impl Session {
    pub(super) async fn run(self, stream: WebSocket) {
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        let socket = Arc::new(Socket::new(self.daemon.clone(), self.origin.clone(), outgoing));
        let (mut sink, mut frames) = stream.split();

        let write = async {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, 64).await > 0 {
                for message in batch.drain(..) {
                    sink.feed(message).await?;
                }
                sink.flush().await?;
            }
            Ok::<_, axum::Error>(())
        };
        let read = async {
            let mut pings = tokio::time::interval_at(Instant::now() + KEEPALIVE, KEEPALIVE);
            // Pings are counted, not time, so that a pause of this process is not taken for the daemon's silence.
            pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            let mut unanswered = 0;
            while unanswered < 3 {
                tokio::select! {
                    // A ping that is due must not count against an answer that has come and is still unread.
                    biased;
                    frame = frames.next() => {
                        match frame {
                            Some(Ok(Message::Text(text))) => socket.receive(&text),
                            Some(Ok(_)) => {}
                            Some(Err(_)) | None => return,
                        }
                        unanswered = 0;
                    }
                    _ = pings.tick() => {
                        socket.send(Message::Ping(Default::default()));
                        unanswered += 1;
                    }
                }
            }
            tracing::warn!(daemon = self.daemon, "a daemon has stopped answering");
        };
        let close = tokio::select! {
            _ = write => None,
            () = read => None,
            () = self.engine.closed() => Some(GOING_AWAY),
            () = socket.superseded.notified() => Some(SUPERSEDED),
            attended = self.attend(&socket) => Some(attended.unwrap_or_else(|error| {
                tracing::warn!(daemon = self.daemon, %error, "cannot serve a daemon");
                TRY_AGAIN
            })),
        };

        socket.closed();
        self.link.directory.send_if_modified(|directory| {
            let listed = directory.here.get(&self.daemon).is_some_and(|(listed, _)| *listed == socket);
            listed && directory.here.remove(&self.daemon).is_some()
        });
        tracing::info!(daemon = self.daemon, why = close.map(|close| close.1), "a daemon disconnected");
        let others = |lease: Option<Lease>| lease.filter(|lease| lease.presence.connection != socket.connection);
        let withdraw = self.link.presences.update(&self.daemon, others);
        let hang_up = async {
            let (code, reason) = close?;
            sink.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await.ok()?;
            // Closing with frames unread would reset the connection, and the code could be lost.
            while let Some(Ok(_)) = frames.next().await {}
            Some(())
        };
        // A presence that cannot be withdrawn lapses.
        let _ = tokio::join!(withdraw, timeout(PATIENCE, hang_up));
    }

    /// Keeps the socket in step with its enrolment, until there is a reason to hang up.
    async fn attend(&self, socket: &Arc<Socket>) -> Result<Close, StoreError> {
        let (mut version, mut must_subscribe) = (None, false);
        if self.negotiated {
            let Ok(Some(info)) = timeout(HANDSHAKE, socket.greet()).await else { return Ok(TRY_AGAIN) };
            (version, must_subscribe) = (info.version, info.features["ownedSubscriptions"] == true);
        }
        let mut directory = self.link.directory.subscribe();
        let mut announced = None;
        self.link.stale.notify_one();
        loop {
            let rights = self.rights(&directory.borrow_and_update());
            let mut renew_in = RENEWAL;
            match rights {
                Rights::Unread => {}
                Rights::Revoked => return self.dismiss(socket).await,
                Rights::Execute(permitted) => {
                    let mut ready = permitted;
                    if permitted && announced != Some(true) {
                        // A daemon applies a new permission only once the hub has confirmed it, so this can be early.
                        if must_subscribe && !subscribe(socket).await {
                            (ready, renew_in) = (false, Duration::from_millis(500));
                        } else {
                            // An agent that should have stopped must do so before its successor starts.
                            tokio::spawn(self.link.send_pending(socket, &self.link.controls.all().await?));
                        }
                    }
                    if !self.announce(socket, ready, &version, announced.is_none()).await? {
                        return Ok(SUPERSEDED);
                    }
                    announced = Some(ready);
                }
            }
            let _ = timeout(renew_in, directory.wait_for(|directory| self.rights(directory) != rights)).await;
        }
    }

    fn rights(&self, directory: &Directory) -> Rights {
        match &directory.roster {
            Some(roster) if roster.revoked.contains_key(&self.daemon) => Rights::Revoked,
            Some(roster) => {
                roster.by_id(&self.daemon).map_or(Rights::Unread, |(_, own)| Rights::Execute(own.may_execute))
            }
            None => Rights::Unread,
        }
    }

    /// Tells the other nodes, and then this one, of the socket. Says whether it is still the daemon's newest.
    async fn announce(
        &self,
        socket: &Arc<Socket>,
        ready: bool,
        version: &Option<String>,
        first: bool,
    ) -> Result<bool, StoreError> {
        let presence = Presence {
            connection: socket.connection.clone(),
            key: self.link.relay.key().into(),
            origin: self.origin.clone(),
            ready,
            version: version.clone(),
        };
        let renew = |lease: Option<Lease>| match lease {
            Some(newer) if !first && newer.presence.connection != socket.connection => Some(newer),
            _ => Some(Lease { presence: presence.clone(), renewed_at: self.engine.now() }),
        };
        match self.link.presences.update(&self.daemon, renew).await {
            Ok(stored) if stored.as_ref().is_some_and(|lease| lease.presence != presence) => return Ok(false),
            Err(error) if first => return Err(error),
            Err(error) => tracing::warn!(daemon = self.daemon, %error, "cannot renew a daemon's presence"),
            Ok(_) => {}
        }
        let changed = self.link.directory.send_if_modified(|directory| {
            let before = directory.here.insert(self.daemon.clone(), (Arc::clone(socket), ready));
            if let Some((older, _)) = before.as_ref().filter(|(older, _)| older != socket) {
                older.superseded.notify_one();
            }
            before != Some((Arc::clone(socket), ready))
        });
        if changed {
            tracing::info!(daemon = self.daemon, ready, "a daemon is connected");
            self.link.stale.notify_one();
        }
        Ok(true)
    }

    /// A revoked daemon's agents go on working, beyond reach, so they are stopped first.
    async fn dismiss(&self, socket: &Arc<Socket>) -> Result<Close, StoreError> {
        let interrupt = |execution| socket.request(wire::control(execution, Action::Interrupt));
        let interrupts = join_all(socket.followed().into_iter().map(interrupt));
        let pending = self.link.send_pending(socket, &self.link.controls.all().await?);
        tokio::select! {
            _ = async { tokio::join!(interrupts, pending) } => {}
            () = sleep(PATIENCE) => {}
        }
        self.link.forget_controls(&self.daemon).await?;
        Ok(REVOKED)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Rights {
    /// The directory is behind the store.
    Unread,
    Execute(bool),
    Revoked,
}

async fn subscribe(socket: &Socket) -> bool {
    matches!(timeout(HANDSHAKE, socket.request(wire::subscribe())).await, Ok(Some(answer)) if answer.refusal().is_none())
}
