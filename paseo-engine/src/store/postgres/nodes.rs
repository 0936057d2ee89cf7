//! Leases on the database's clock, and the notifications that tell nodes of each other.
//!
//! A node lives while its row is in `paseo_nodes`. It pushes its expiry forward six times in a lease, and gives up when
//! two thirds of one have passed since it last could. That leaves it a third to stop its work before anyone may delete
//! the row.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_postgres::{AsyncMessage, Client};

use super::database::{Database, SESSION_SETTINGS, failure, no_answer};
use super::rows::column;
use crate::id::NodeId;
use crate::store::changes::Changes;
use crate::store::lock::{Lock, Locks, Probe};
use crate::store::{Change, StoreError};

/// The holders of live runs that are not living nodes, at one seek for each holder.
pub(super) const DEAD_HOLDERS: &str = "
    WITH RECURSIVE holders (id) AS (
        SELECT min(holder) FROM paseo_runs
        UNION ALL
        SELECT (SELECT min(holder) FROM paseo_runs WHERE holder > holders.id) FROM holders WHERE id IS NOT NULL
    )
    SELECT id FROM holders WHERE id IS NOT NULL EXCEPT SELECT id FROM paseo_nodes";

/// The nodes of one handle.
pub(super) struct Nodes {
    pub(super) changes: Changes,
    database: Arc<Database>,
    lease: Duration,
    /// In the temporary folder. Only a process on the same machine finds a node's lock, and the others wait.
    locks: Locks,
    own: Mutex<BTreeMap<NodeId, (AbortHandle, Option<Lock>)>>,
}

impl Nodes {
    pub(super) fn new(database: Arc<Database>, lease: Duration) -> Self {
        let locks = Locks::new(std::env::temp_dir());
        Self { changes: Changes::default(), database, lease, locks, own: Mutex::default() }
    }

    pub(super) async fn join(self: &Arc<Self>) -> Result<NodeId, StoreError> {
        // Without a lock, as on a read-only file system, a dead node is merely noticed later.
        let lock = self.locks.create().ok();
        let asked_at = Instant::now();
        let sql = "INSERT INTO paseo_nodes (expires_at, lock)
                   VALUES (clock_timestamp() + make_interval(secs => $1), $2) RETURNING id";
        let name = lock.as_ref().map(Lock::name);
        let ids = self.database.map(sql, &[&self.lease.as_secs_f64(), &name], |row| column(row, 0)).await?;
        let node = NodeId(*ids.first().ok_or_else(no_answer)?);
        self.changes.add(node);
        let mut own = self.own.lock();
        own.insert(node, (tokio::spawn(self.clone().keep(node, asked_at)).abort_handle(), lock));
        Ok(node)
    }

    pub(super) async fn leave(&self, node: NodeId) -> Result<(), StoreError> {
        self.end(node);
        let sql = "WITH gone AS (DELETE FROM paseo_nodes WHERE id = $1 RETURNING id)
                   SELECT pg_notify('paseo', 'orphans') FROM gone";
        self.database.query(sql, &[&node.0]).await.map(drop)
    }

    /// Ends every node as the death of the process would.
    pub(super) fn abandon(&self) {
        for (keeper, lock) in std::mem::take(&mut *self.own.lock()).into_values() {
            keeper.abort();
            lock.into_iter().for_each(Lock::abandon);
        }
    }

    fn end(&self, node: NodeId) {
        self.changes.remove(node);
        // The lock's file goes with it. Unlocked, it would let others in while this node's agents are still stopping.
        if let Some((keeper, _lock)) = self.own.lock().remove(&node) {
            keeper.abort();
        }
    }

    /// Deletes the nodes whose lease has run out or whose process on this machine has died, which is what fences them.
    pub(super) async fn bury(&self) -> Result<(), StoreError> {
        let mut released: Vec<i64> =
            self.database.map("SELECT lock FROM paseo_nodes WHERE lock IS NOT NULL", &[], |row| column(row, 0)).await?;
        released.retain(|name| self.locks.probe(*name) == Probe::Released);
        let sql = "WITH gone AS (
                       DELETE FROM paseo_nodes WHERE id IN (
                           SELECT id FROM paseo_nodes WHERE expires_at < clock_timestamp() OR lock = ANY ($1)
                           ORDER BY id FOR UPDATE
                       ) RETURNING id
                   )
                   SELECT pg_notify('paseo', 'orphans') FROM gone";
        self.database.query(sql, &[&released]).await?;
        released.into_iter().for_each(|name| self.locks.remove(name));
        Ok(())
    }

    /// Keeps `node` alive for as long as that can be proved.
    async fn keep(self: Arc<Self>, node: NodeId, joined_at: Instant) {
        let (proof, proved_at) = watch::channel(joined_at);
        let lapse = async {
            loop {
                let deadline = *proved_at.borrow() + self.lease * 2 / 3;
                if deadline <= Instant::now() {
                    return;
                }
                sleep_until(deadline).await;
            }
        };
        let renewals = async {
            while let Err(error) = self.stay_connected(node, &proof).await {
                tracing::warn!(%error, "cannot renew the lease");
                sleep(self.lease / 60).await;
            }
        };
        let sweeps = async {
            loop {
                sleep(self.lease / 6).await;
                if let Err(error) = self.sweep().await {
                    tracing::debug!(%error, "cannot look for dead nodes");
                }
            }
        };
        tokio::select! {
            biased;
            () = lapse => {}
            () = renewals => {}
            () = sweeps => {}
        }
        self.end(node);
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        self.bury().await?;
        // A node's last admission can commit just after the others have taken its runs.
        if !self.database.query(DEAD_HOLDERS, &[]).await?.is_empty() {
            self.changes.report(Change::Orphans, None);
        }
        Ok(())
    }

    /// Listens and renews on a connection of its own, so that neither waits for other work and a renewal proves that
    /// notifications still arrive. Succeeds when the node turns out to be dead.
    async fn stay_connected(&self, node: NodeId, proof: &watch::Sender<Instant>) -> Result<(), StoreError> {
        let address = &self.database.address;
        let (client, mut connection) = self.in_time(address.config.connect(address.tls.clone())).await?;
        let listen = async {
            let mut messages = stream::poll_fn(|cx| connection.poll_message(cx));
            while let Some(message) = messages.next().await {
                if let AsyncMessage::Notification(notification) = message.map_err(failure)? {
                    match notification.payload() {
                        "orphans" => self.changes.report(Change::Orphans, None),
                        author => self.changes.report(Change::Written, author.parse().ok().map(NodeId)),
                    }
                }
            }
            Err(StoreError::unavailable("PostgreSQL closed the connection"))
        };
        tokio::select! {
            lost = listen => lost,
            renewed = self.renew(&client, node, proof) => renewed,
        }
    }

    async fn renew(&self, client: &Client, node: NodeId, proof: &watch::Sender<Instant>) -> Result<(), StoreError> {
        self.in_time(client.batch_execute(&format!("{SESSION_SETTINGS} LISTEN paseo"))).await?;
        // Anything may have happened while nobody listened.
        self.changes.report(Change::Written, None);
        self.changes.report(Change::Orphans, None);

        let sql = "UPDATE paseo_nodes SET expires_at = clock_timestamp() + make_interval(secs => $1) WHERE id = $2";
        let renewal = self.in_time(client.prepare(sql)).await?;
        loop {
            let asked_at = Instant::now();
            if self.in_time(client.execute(&renewal, &[&self.lease.as_secs_f64(), &node.0])).await? == 0 {
                return Ok(());
            }
            proof.send_replace(asked_at);
            sleep(self.lease / 6).await;
        }
    }

    /// Gives up on a connection soon enough to try another before the lease lapses.
    async fn in_time<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, StoreError> {
        timeout(self.lease / 4, work).await.map_err(|_| no_answer())?.map_err(failure)
    }
}
