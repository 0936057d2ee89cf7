//! One connection, as steps use it: requests go out, and answers and events find whoever waits for them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::extract::ws::Message;
use parking_lot::Mutex;
use paseo_engine::{Execution, ExecutionId};
use serde_json::Value;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::seen::Seen;
use super::wire::{self, Frame, Payload};

/// The key under which the daemon's greeting is awaited.
const GREETING: &str = "server_info";

pub(super) struct Socket {
    pub(super) connection: String,
    pub(super) daemon: String,
    /// Where the daemon's agents reach the hub's tools.
    pub(super) origin: String,
    /// The daemon has opened a newer socket.
    pub(super) superseded: Notify,
    /// The controls that have been sent on this socket, for as long as they are stored.
    pub(super) tried: Mutex<HashSet<String>>,
    outgoing: mpsc::UnboundedSender<Message>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    serial: u64,
    closed: bool,
    followers: HashMap<ExecutionId, Follower>,
    answers: HashMap<String, oneshot::Sender<Payload>>,
}

struct Follower {
    serial: u64,
    seen: watch::Sender<Seen>,
    /// Takes the live text, if the step is on this node.
    execution: Option<Execution>,
}

/// Keeps an execution's events coming until it is dropped.
pub(super) struct Following {
    socket: Arc<Socket>,
    execution: ExecutionId,
    serial: u64,
}

impl PartialEq for Socket {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Socket {
    pub(super) fn new(daemon: String, origin: String, outgoing: mpsc::UnboundedSender<Message>) -> Self {
        Self {
            connection: uuid::Uuid::new_v4().to_string(),
            daemon,
            origin,
            superseded: Notify::new(),
            tried: Mutex::default(),
            outgoing,
            waiting: Mutex::default(),
        }
    }

    /// A frame for a socket that has closed is dropped: whoever waits on it learns of the closing.
    pub(super) fn send(&self, message: Message) {
        let _ = self.outgoing.send(message);
    }

    /// Sends a create request. Events come before its answer, so the follower is in place first.
    pub(super) fn create(
        self: &Arc<Self>,
        id: ExecutionId,
        execution: Option<Execution>,
        frame: String,
    ) -> (watch::Receiver<Seen>, Following) {
        let (seen, receiver) = watch::channel(Seen::sent());
        let mut waiting = self.waiting.lock();
        waiting.serial += 1;
        let serial = waiting.serial;
        waiting.followers.insert(id, Follower { serial, seen, execution });
        self.send(frame.into());
        (receiver, Following { socket: Arc::clone(self), execution: id, serial })
    }

    /// Sends a request at once. The future gives its answer, or `None` if the socket closes first.
    pub(super) fn request(&self, mut request: Value) -> impl Future<Output = Option<Payload>> + use<> {
        let id = uuid::Uuid::new_v4().to_string();
        request["requestId"] = id.as_str().into();
        self.ask(id, wire::session(&request))
    }

    /// Sends `hello`. The future gives the daemon's description of itself.
    pub(super) fn greet(&self) -> impl Future<Output = Option<Payload>> + use<> {
        self.ask(GREETING.into(), wire::hello(&self.daemon))
    }

    fn ask(&self, key: String, frame: String) -> impl Future<Output = Option<Payload>> + use<> {
        let (sender, answer) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        if !waiting.closed {
            waiting.answers.insert(key, sender);
            self.send(frame.into());
        }
        async { answer.await.ok() }
    }

    pub(super) fn followed(&self) -> Vec<ExecutionId> {
        self.waiting.lock().followers.keys().copied().collect()
    }

    pub(super) fn closed(&self) {
        let mut waiting = self.waiting.lock();
        waiting.closed = true;
        waiting.answers.clear();
    }

    /// Takes a frame from the daemon. It can only touch executions that were sent on this socket.
    pub(super) fn receive(&self, text: &str) {
        let message = match serde_json::from_str::<Frame>(text) {
            Ok(Frame { message: Some(message), .. }) => message,
            Ok(frame) if frame.r#type == "ping" => return self.send(r#"{"type":"pong"}"#.into()),
            Ok(_) => return,
            Err(error) => return tracing::debug!(daemon = self.daemon, %error, "ignored a frame"),
        };
        let (kind, payload) = (message.r#type.as_str(), message.payload);
        let mut waiting = self.waiting.lock();
        let key = if kind == "status" { payload.status.as_ref() } else { payload.request_id.as_ref() };
        if let Some(answer) = key.and_then(|key| waiting.answers.remove(key)) {
            let _ = answer.send(payload);
            return;
        }
        let id = payload.execution_id.as_ref().or(payload.request_id.as_ref()).and_then(|id| id.parse().ok());
        let Some(follower) = id.and_then(|id| waiting.followers.get(&id)) else { return };
        follower.seen.send_if_modified(|seen| match kind {
            "hub.execution.agent.create.response" | "rpc_error" => {
                seen.answered(payload);
                true
            }
            "hub.execution.agent.update" => payload.agent.is_some_and(|agent| seen.updated(agent)),
            "hub.execution.agent.stream" => {
                let activity = seen.streamed(&payload.event);
                if let Some(execution) = &follower.execution {
                    execution.activity(activity);
                }
                false
            }
            _ => false,
        });
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        let followers = &mut self.socket.waiting.lock().followers;
        if followers.get(&self.execution).is_some_and(|follower| follower.serial == self.serial) {
            followers.remove(&self.execution);
        }
    }
}
