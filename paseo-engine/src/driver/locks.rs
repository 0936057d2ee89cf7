//! Locks that one run at a time may have, across all nodes.
//!
//! A lock is a record that lists its holder and then the runs that wait, oldest first. Both operations may be repeated.
//!
//! Records are not fenced, so a node that has lost its lease can still change one, long after the run has moved on.
//! Hence a place in the queue is good for one round of its run only, and whoever finds a spent one first removes it.

use crate::engine::Engine;
use crate::error::Error;
use crate::id::RunId;
use crate::run::{Input, JobResult, Lock};
use crate::store::StoreError;
use paseo_config::ConcurrencyPolicy;

const LOCKS: &str = "engine.locks";

/// A run, and the round in which it asked.
type Ticket = (RunId, u32);

impl Engine {
    pub(super) async fn acquire(&self, ticket: Ticket, lock: &Lock) -> Result<JobResult, Error> {
        let join = |queue: &mut Vec<Ticket>| {
            if queue.is_empty() {
                queue.push(ticket);
            } else if !queue.contains(&ticket) && lock.policy != ConcurrencyPolicy::Skip {
                queue.insert(1 + queue[1..].partition_point(|other| *other < ticket), ticket);
            }
        };
        let queue = loop {
            let queue = self.change_queue(&lock.key, join).await?;
            match queue.first() {
                Some(&first) if first != ticket && !self.offer(&lock.key, first).await? => {}
                _ => break queue,
            }
        };
        if lock.policy == ConcurrencyPolicy::Replace
            && let Some(&(newest, _)) = queue.iter().max()
        {
            for &(older, _) in queue.iter().filter(|(other, _)| *other != newest) {
                let cancelled = Box::pin(self.cancel_because(older, format!("run {newest} replaced it"))).await;
                if let Err(error @ Error::Store(_)) = cancelled {
                    return Err(error);
                }
            }
        }
        Ok(if queue.first() == Some(&ticket) { JobResult::Acquired } else { JobResult::Contended })
    }

    pub(super) async fn release(&self, ticket: Ticket, locks: &[Lock]) -> Result<JobResult, Error> {
        for Lock { key, .. } in locks {
            while let Some(&first) = self.leave_queue(key, ticket).await?.first()
                && !self.offer(key, first).await?
            {}
        }
        Ok(JobResult::Done)
    }

    /// Gives the lock to the first in its queue, and says whether that run has use for it. If not, it is taken out.
    async fn offer(&self, key: &str, first: Ticket) -> Result<bool, Error> {
        let (run, round) = first;
        match self.input(run, Input::Grant(key.to_owned(), round), move |_, run| run.is_done_with_locks(round)).await {
            Ok(false) => Ok(true),
            Ok(true) | Err(Error::UnknownRun(_) | Error::Corrupt { .. }) => {
                self.leave_queue(key, first).await?;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    async fn leave_queue(&self, key: &str, ticket: Ticket) -> Result<Vec<Ticket>, StoreError> {
        self.change_queue(key, |queue| queue.retain(|other| *other != ticket)).await
    }

    async fn change_queue(
        &self,
        key: &str,
        change: impl Fn(&mut Vec<Ticket>) + Send + Sync,
    ) -> Result<Vec<Ticket>, StoreError> {
        let stripes = &self.shared.lock_stripes;
        let _turn = stripes[key.bytes().map(usize::from).sum::<usize>() % stripes.len()].lock().await;
        let changed = |queue: Option<Vec<Ticket>>| {
            let mut queue = queue.unwrap_or_default();
            change(&mut queue);
            Some(queue).filter(|queue| !queue.is_empty())
        };
        Ok(self.records(LOCKS).update(key, changed).await?.unwrap_or_default())
    }
}
