//! Locks that one run at a time may have, across all nodes.
//!
//! A lock is a record that lists its holder and then the runs that wait, oldest first. Both operations may be repeated.

use crate::engine::Engine;
use crate::error::Error;
use crate::id::RunId;
use crate::run::{Input, JobResult, Lock};
use crate::store::StoreError;
use paseo_config::ConcurrencyPolicy;

const LOCKS: &str = "engine.locks";

impl Engine {
    pub(super) async fn acquire(&self, run: RunId, lock: &Lock) -> Result<JobResult, Error> {
        let queue = self.change_queue(&lock.key, |queue| {
            if queue.is_empty() {
                queue.push(run);
            } else if !queue.contains(&run) && lock.policy != ConcurrencyPolicy::Skip {
                queue.insert(1 + queue[1..].partition_point(|other| *other < run), run);
            }
        });
        let queue = queue.await?;
        if lock.policy == ConcurrencyPolicy::Replace
            && let Some(&newest) = queue.iter().max()
        {
            for &older in queue.iter().filter(|&&other| other != newest) {
                let cancelled = Box::pin(self.cancel_because(older, format!("run {newest} replaced it"))).await;
                if let Err(error @ Error::Store(_)) = cancelled {
                    return Err(error);
                }
            }
        }
        Ok(if queue.first() == Some(&run) { JobResult::Acquired } else { JobResult::Contended })
    }

    pub(super) async fn release(&self, run: RunId, locks: &[Lock]) -> Result<JobResult, Error> {
        for Lock { key, .. } in locks {
            let mut leaving = run;
            while let Some(&next) =
                self.change_queue(key, |queue| queue.retain(|&other| other != leaving)).await?.first()
            {
                match self.input(next, Input::Grant(key.clone()), |_, _| ()).await {
                    Err(Error::UnknownRun(_) | Error::Corrupt { .. }) => leaving = next,
                    granted => {
                        granted?;
                        break;
                    }
                }
            }
        }
        Ok(JobResult::Done)
    }

    async fn change_queue(
        &self,
        key: &str,
        change: impl Fn(&mut Vec<RunId>) + Send + Sync,
    ) -> Result<Vec<RunId>, StoreError> {
        let stripes = &self.shared.lock_stripes;
        let _turn = stripes[key.bytes().map(usize::from).sum::<usize>() % stripes.len()].lock().await;
        let changed = |queue: Option<Vec<RunId>>| {
            let mut queue = queue.unwrap_or_default();
            change(&mut queue);
            Some(queue).filter(|queue| !queue.is_empty())
        };
        Ok(self.records(LOCKS).update(key, changed).await?.unwrap_or_default())
    }
}
