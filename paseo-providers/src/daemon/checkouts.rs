//! Folders on a daemon that several executions share. The first makes one, and the others find it in the store.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use paseo_engine::{Failure, Records};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedMutexGuard;

use super::unavailable;

pub(super) const GONE: &str = "its shared worktree is gone from the daemon, so it gets a new one";

pub(super) struct Checkouts {
    records: Records,
    making: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

pub(super) enum Checkout<T> {
    Known(T),
    /// Nobody has made it. Others who want it wait until this is kept or dropped.
    New(Claim),
}

pub(super) struct Claim {
    records: Records,
    key: String,
    _making: OwnedMutexGuard<()>,
}

impl Checkouts {
    pub(super) fn new(records: Records) -> Self {
        Self { records, making: Mutex::default() }
    }

    /// The checkout under `key`. One that equals `gone` is made again.
    pub(super) async fn open<T>(&self, key: String, gone: Option<&T>) -> Result<Checkout<T>, Failure>
    where
        T: DeserializeOwned + PartialEq + Send + Sync,
    {
        let lock = {
            let mut making = self.making.lock();
            making.retain(|_, lock| lock.strong_count() > 0);
            let lock = making.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            making.insert(key.clone(), Arc::downgrade(&lock));
            lock
        };
        let making = lock.lock_owned().await;
        Ok(match self.records.get(&key).await.map_err(unavailable)?.filter(|known| Some(known) != gone) {
            Some(known) => Checkout::Known(known),
            None => Checkout::New(Claim { records: self.records.clone(), key, _making: making }),
        })
    }
}

impl Claim {
    pub(super) async fn keep(self, checkout: &(impl Serialize + Sync)) -> Result<(), Failure> {
        self.records.put(&self.key, checkout).await.map_err(unavailable)
    }
}
