//! Interrupting and archiving agents, until the daemon has acknowledged it.
//!
//! While a runner waits for the acknowledgement, its open execution is what survives a crash: recovery sends the
//! control again. Only a control that outlasts its runner needs a record.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use paseo_engine::store::StoreError;
use paseo_engine::{Engine, ExecutionId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Link;
use super::socket::Socket;
use super::wire::{self, Action};

/// How long a step waits for an acknowledgement. The engine drops a stopped runner after three times this.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// How many sockets may refuse a control before it is given up.
const MOST_REFUSALS: u32 = 3;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pending {
    pub(super) daemon: String,
    execution: ExecutionId,
    action: Action,
    refusals: u32,
}

impl Link {
    /// Returns once the daemon has done it, or will as soon as it can.
    pub(super) async fn control(
        &self,
        engine: &Engine,
        daemon: &str,
        execution: ExecutionId,
        action: Action,
    ) -> Result<(), StoreError> {
        let (socket, elsewhere) = {
            let directory = self.directory.borrow();
            (directory.here.get(daemon).map(|(socket, _)| Arc::clone(socket)), directory.elsewhere.contains_key(daemon))
        };
        if let Some(socket) = socket
            && let Ok(Some(answer)) = timeout(PATIENCE, socket.request(wire::control(execution, action))).await
            && answer.refusal().is_none()
        {
            return Ok(());
        }
        let key = execution.to_string();
        let pending = Pending { daemon: daemon.into(), execution, action, refusals: 0 };
        self.controls.put(&key, &pending).await?;
        self.stale.notify_one();
        if elsewhere {
            let acknowledged = async {
                loop {
                    let refreshed = engine.refreshed();
                    if let Ok(None) = self.controls.get::<Pending>(&key).await {
                        return;
                    }
                    refreshed.await;
                }
            };
            let _ = timeout(PATIENCE, acknowledged).await;
        }
        Ok(())
    }

    /// Sends at once those of the stored `controls` that are for this socket and new to it. The future files the answers.
    pub(super) fn send_pending(
        &self,
        socket: &Arc<Socket>,
        controls: &[(String, Pending)],
    ) -> impl Future<Output = ()> + use<> {
        let ours = controls.iter().filter(|(_, pending)| pending.daemon == socket.daemon);
        let tried = std::mem::replace(&mut *socket.tried.lock(), ours.clone().map(|(key, _)| key.clone()).collect());
        let new = ours.filter(|(key, _)| !tried.contains(key));
        let answers = join_all(new.cloned().map(|(key, pending)| {
            let (answer, records) =
                (socket.request(wire::control(pending.execution, pending.action)), self.controls.clone());
            async move {
                let Some(answer) = answer.await else { return };
                let filed = match answer.refusal() {
                    None => records.remove(&key).await.map(drop),
                    Some(why) => {
                        tracing::warn!(
                            daemon = pending.daemon,
                            execution = key,
                            why,
                            "a daemon could not stop an agent"
                        );
                        let again = Pending { refusals: pending.refusals + 1, ..pending };
                        if again.refusals < MOST_REFUSALS {
                            records.put(&key, &again).await
                        } else {
                            records.remove(&key).await.map(drop)
                        }
                    }
                };
                if let Err(error) = filed {
                    tracing::warn!(%error, "cannot record a daemon's answer, so it will be asked again");
                }
            }
        }));
        async { drop(answers.await) }
    }

    pub(super) async fn controls_for(&self, daemon: &str) -> Result<Vec<String>, StoreError> {
        let all = self.controls.all::<Pending>().await?.into_iter();
        Ok(all.filter(|(_, pending)| pending.daemon == daemon).map(|(key, _)| key).collect())
    }

    pub(super) async fn forget_controls(&self, daemon: &str) -> Result<(), StoreError> {
        for key in self.controls_for(daemon).await? {
            self.controls.remove(&key).await?;
        }
        Ok(())
    }
}
