//! Reaching a daemon whose socket another node holds.
//!
//! The step's node writes one record with the create request, and removes it when it is done. The socket's node sends
//! the request, and keeps what it has [`Seen`] in the same record.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use paseo_engine::store::StoreError;
use paseo_engine::{ExecutionId, Failure, Records};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::directory::Presence;
use super::seal::{Keys, seal};
use super::seen::Seen;
use super::socket::Socket;
use crate::daemon::unavailable;

pub(super) struct Relay {
    records: Records,
    keys: LazyLock<Keys>,
    /// This node's steps, by ticket.
    placed: Mutex<HashMap<String, watch::Sender<Seen>>>,
}

#[derive(Serialize, Deserialize)]
struct Order {
    execution: ExecutionId,
    /// Tells this order from earlier ones for the same execution.
    ticket: String,
    connection: String,
    /// The sealed request, until it has been sent.
    request: Option<String>,
    seen: Seen,
}

/// The orders that this node carries out, by ticket.
pub(super) type Forwarders = HashMap<String, AbortOnDropHandle<()>>;

impl Relay {
    pub(super) fn new(records: Records) -> Self {
        Self { records, keys: LazyLock::new(Keys::new), placed: Mutex::default() }
    }

    pub(super) fn key(&self) -> &str {
        &self.keys.public
    }

    /// Has `holder` send a create request, in place of any earlier order for this execution.
    pub(super) async fn place(
        &self,
        execution: ExecutionId,
        holder: &Presence,
        request: String,
    ) -> Result<watch::Receiver<Seen>, Failure> {
        let request = seal(&holder.key, request).ok_or_else(|| unavailable("the daemon's node has no valid key"))?;
        let order = Order {
            execution,
            ticket: uuid::Uuid::new_v4().to_string(),
            connection: holder.connection.clone(),
            request: Some(request),
            seen: Seen::default(),
        };
        let (sender, seen) = watch::channel(Seen::default());
        self.placed.lock().insert(order.ticket.clone(), sender);
        self.records.put(&execution.to_string(), &order).await.map_err(unavailable)?;
        Ok(seen)
    }

    pub(super) async fn withdraw(&self, execution: ExecutionId) -> Result<(), StoreError> {
        self.records.remove(&execution.to_string()).await.map(drop)
    }

    /// Passes news on to this node's steps, and takes up the orders for its `sockets`.
    pub(super) async fn exchange(
        &self,
        sockets: &[Arc<Socket>],
        forwarders: &mut Forwarders,
    ) -> Result<(), StoreError> {
        self.placed.lock().retain(|_, step| !step.is_closed());
        let idle = sockets.is_empty() && self.placed.lock().is_empty();
        let orders = if idle { Vec::new() } else { self.records.all::<Order>().await? };
        let mut earlier = std::mem::take(forwarders);
        for (_, Order { execution, ticket, connection, request, seen }) in orders {
            if let Some(step) = self.placed.lock().get(&ticket) {
                step.send_if_modified(|known| std::mem::replace(known, seen) != *known);
            }
            let Some(socket) = sockets.iter().find(|socket| socket.connection == connection) else { continue };
            let forwarder = earlier
                .remove(&ticket)
                .or_else(|| Some(self.forward(socket, execution, &ticket, self.keys.open(&request?)?)));
            forwarders.extend(forwarder.map(|forwarder| (ticket, forwarder)));
        }
        Ok(())
    }

    fn forward(
        &self,
        socket: &Arc<Socket>,
        execution: ExecutionId,
        ticket: &str,
        request: String,
    ) -> AbortOnDropHandle<()> {
        let (mut news, following) = socket.create(execution, None, request);
        let (records, key, ticket) = (self.records.clone(), execution.to_string(), ticket.to_owned());
        AbortOnDropHandle::new(tokio::spawn(async move {
            let _following = following;
            loop {
                let seen = news.borrow_and_update().clone();
                let report = |order: Option<Order>| match order? {
                    order if order.ticket == ticket => Some(Order { request: None, seen: seen.clone(), ..order }),
                    newer => Some(newer),
                };
                if let Err(error) = records.update(&key, report).await {
                    tracing::warn!(%error, %execution, "cannot relay an agent's state");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                } else if news.changed().await.is_err() {
                    return;
                }
            }
        }))
    }
}
