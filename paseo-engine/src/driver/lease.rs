//! Being a node: taking runs over, hearing from other nodes, and leaving.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Message;
use crate::adapter::TriggerSource;
use crate::clock::Time;
use crate::engine::Engine;
use crate::id::RunId;
use crate::store::{Change, StoreError};
use crate::update::Update;

/// How long shutting down waits for agents, and then for the store.
const STOPPING: Duration = Duration::from_secs(7);
const LEAVING: Duration = Duration::from_secs(1);
/// Other nodes' writes are looked into this often at most.
const SETTLE: Duration = Duration::from_millis(5);

impl Engine {
    pub(crate) async fn begin(&self, sources: Vec<Arc<dyn TriggerSource>>) -> Result<(), StoreError> {
        self.read_quotas().await?;
        self.claim_orphans().await?;
        self.in_background(|engine| async move { engine.ring_alarms().await });
        self.in_background(|engine| async move { engine.follow_store().await });
        for source in sources {
            self.in_background(|engine| async move {
                if let Err(error) = source.listen(engine).await {
                    tracing::error!(%error, "a source of events has stopped");
                }
            });
        }
        Ok(())
    }

    pub(super) fn in_background<F: Future<Output = ()> + Send + 'static>(&self, work: impl FnOnce(Self) -> F) {
        let (closing, work) = (self.shared.closing.clone(), work(self.clone()));
        tokio::spawn(async move {
            // Closing comes first, or leaving the store would look like a lost lease and this node would join again.
            tokio::select! {
                biased;
                () = closing.cancelled() => {}
                () = work => {}
            }
        });
    }

    /// Takes a run over if its node is gone, or else once it goes.
    pub(crate) async fn take_over(&self, run: RunId) -> Result<(), StoreError> {
        if self.shared.closing.is_cancelled() {
            return Ok(());
        }
        if !self.shared.adopt {
            self.shared.wanted.lock().insert(run);
        }
        let claimed = self.claim(Some(run)).await;
        // Even a claim that failed may have been stored.
        self.send(run, Message::Wake);
        claimed
    }

    /// Takes over those runs of departed nodes that are this one's business.
    async fn claim_orphans(&self) -> Result<(), StoreError> {
        if self.shared.adopt {
            return self.claim(None).await;
        }
        let wanted = self.shared.wanted.lock().clone();
        for run in wanted {
            self.take_over(run).await?;
        }
        Ok(())
    }

    async fn claim(&self, run: Option<RunId>) -> Result<(), StoreError> {
        for (run, summary) in self.store().claim(self.node(), run).await? {
            match summary.wake_at {
                _ if summary.busy => self.send(run, Message::Wake),
                Some(time) => self.shared.timers.set(run, Some(time)),
                None => {}
            }
        }
        Ok(())
    }

    async fn follow_store(&self) {
        loop {
            let lost = match self.store().changed(self.node()).await {
                Change::Written => false,
                // If a claim fails we cannot know what we hold, and begin again with nothing.
                Change::Orphans => self.claim_orphans().await.is_err(),
                Change::LeaseLost => true,
            };
            if lost {
                self.persist(|| self.rejoin()).await;
            }
            self.persist(|| self.catch_up()).await;
            self.sleep(SETTLE).await;
        }
    }

    async fn catch_up(&self) -> Result<(), StoreError> {
        self.read_quotas().await?;
        // Guests call the holder with a time long past. Later ones are its own, and it has an alarm for each.
        let called = self.store().due(self.node(), Time::default()).await?;
        let followed = self.shared.followed.lock().clone();
        called.into_iter().chain(followed).for_each(|run| self.send(run, Message::Wake));
        self.shared.refreshes.send_replace(());
        self.publish(|| Update::Refresh);
        Ok(())
    }

    async fn rejoin(&self) -> Result<(), StoreError> {
        tracing::warn!("this node has lost its lease; joining again");
        let old = self.node();
        // No actor holds anything as this node, so none starts a job while the store is away.
        self.depose_all(|| self.shared.node.store(i64::MIN, Ordering::Release));
        if old.0 != i64::MIN {
            self.persist(|| self.store().leave(old)).await;
        }
        self.shared.node.store(self.store().join().await?.0, Ordering::Release);
        self.claim_orphans().await
    }

    /// Does something that takes every run from this process, and tells their actors.
    fn depose_all(&self, cause: impl FnOnce()) {
        let actors = self.shared.actors.lock();
        cause();
        actors.values().for_each(|mailbox| drop(mailbox.send(Message::Depose)));
        std::mem::take(&mut *self.shared.tenure.lock()).cancel();
    }

    pub(crate) async fn close(&self) {
        let shared = &self.shared;
        self.depose_all(|| shared.closing.cancel());
        let stopped = async {
            loop {
                let gone = shared.last_actor_gone.notified();
                if shared.actors.lock().is_empty() {
                    break;
                }
                gone.await;
            }
        };
        if tokio::time::timeout(STOPPING, stopped).await.is_err() {
            tracing::warn!("some work did not stop in time; the next holder will end it");
        }
        if let Ok(Err(error)) = tokio::time::timeout(LEAVING, self.store().leave(self.node())).await {
            tracing::warn!(%error, "the leases could not be given up; they end with this process");
        }
        shared.closed.cancel();
    }
}
