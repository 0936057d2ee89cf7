//! What each node of one store handle has yet to be told.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Change;
use crate::id::NodeId;

/// The living nodes that joined through one handle, and their unread changes.
#[derive(Debug, Default)]
pub(super) struct Changes(Mutex<BTreeMap<NodeId, Unread>>);

#[derive(Debug, Default)]
struct Unread {
    changes: VecDeque<Change>,
    arrived: Arc<Notify>,
}

impl Changes {
    pub(super) fn add(&self, node: NodeId) {
        self.0.lock().insert(node, Unread::default());
    }

    pub(super) fn contains(&self, node: NodeId) -> bool {
        self.0.lock().contains_key(&node)
    }

    /// Tells `node` that it has lost its lease, and the others that it has gone.
    pub(super) fn remove(&self, node: NodeId) {
        if let Some(unread) = self.0.lock().remove(&node) {
            unread.arrived.notify_waiters();
        }
        self.report(Change::Orphans, None);
    }

    /// Tells every node but the `author`.
    pub(super) fn report(&self, change: Change, author: Option<NodeId>) {
        for (node, unread) in self.0.lock().iter_mut() {
            if Some(*node) != author && !unread.changes.contains(&change) {
                unread.changes.push_back(change);
                unread.arrived.notify_waiters();
            }
        }
    }

    /// A change is taken only in the poll that returns it, so dropping the future loses none.
    pub(super) async fn next(&self, node: NodeId) -> Change {
        loop {
            let arrival = {
                let mut nodes = self.0.lock();
                let Some(unread) = nodes.get_mut(&node) else { return Change::LeaseLost };
                if let Some(change) = unread.changes.pop_front() {
                    return change;
                }
                unread.arrived.clone().notified_owned()
            };
            arrival.await;
        }
    }
}
