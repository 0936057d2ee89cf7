//! Locks that hold among this process's tasks, and against other processes with the same state folder.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::Either;
use parking_lot::Mutex;
use paseo_engine::Failure;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use super::cannot;

/// What an execution may do to its checkout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// It is prevented from changing it, so it can share it with others that are.
    Read,
    Write,
}

#[derive(Default)]
pub(super) struct Locks(Mutex<HashMap<PathBuf, Weak<RwLock<()>>>>);

/// Holds a lock until it is dropped, or the process dies.
pub(super) struct Held {
    file: File,
    _turn: Either<OwnedRwLockReadGuard<()>, OwnedRwLockWriteGuard<()>>,
}

impl Locks {
    /// Waits for the lock that the file at `path` stands for.
    pub(super) async fn hold(&self, path: &Path, access: Access) -> Result<Held, Failure> {
        loop {
            let queue = self.queue(path);
            let turn = match access {
                Access::Read => Either::Left(queue.read_owned().await),
                Access::Write => Either::Right(queue.write_owned().await),
            };
            if let Some(held) = lock_file(path, turn)? {
                return Ok(held);
            }
            // Another process has it. A blocking wait could not be given up when the step is cancelled.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Takes the lock if that needs no waiting.
    pub(super) fn try_hold(&self, path: &Path, access: Access) -> Result<Option<Held>, Failure> {
        let queue = self.queue(path);
        let turn = match access {
            Access::Read => queue.try_read_owned().map(Either::Left),
            Access::Write => queue.try_write_owned().map(Either::Right),
        };
        turn.map_or(Ok(None), |turn| lock_file(path, turn))
    }

    fn queue(&self, path: &Path) -> Arc<RwLock<()>> {
        let mut queues = self.0.lock();
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let slot = queues.entry(path.to_owned()).or_default();
        let queue = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&queue);
        queue
    }
}

fn lock_file(
    path: &Path,
    turn: Either<OwnedRwLockReadGuard<()>, OwnedRwLockWriteGuard<()>>,
) -> Result<Option<Held>, Failure> {
    let file = File::create(path).map_err(cannot("lock", path))?;
    let locked = if matches!(turn, Either::Left(_)) { file.try_lock_shared() } else { file.try_lock() };
    match locked {
        // Pruning removes the file while it holds the lock, and a lock on a removed file excludes nobody.
        Ok(()) => Ok(path.exists().then_some(Held { file, _turn: turn })),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(cannot("lock", path)(error)),
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // Closing would not be enough while a child that is being started shares the descriptor.
        self.file.unlock().ok();
    }
}
