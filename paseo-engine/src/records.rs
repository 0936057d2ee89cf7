//! Small durable values that adapters keep beside the runs.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Store, StoreError};

/// One space of a store's records, as JSON. Whoever can read the store can read them, so keep no secret in the clear.
///
/// Each method fails if the store does, or if a record is not of the type that is asked for.
///
/// ```
/// use paseo_engine::{Records, store::MemoryStore};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), paseo_engine::store::StoreError> {
/// let cursors = Records::new(std::sync::Arc::new(MemoryStore::new()), "mail.cursors");
/// cursors.put("inbox", &41).await?;
/// assert_eq!(cursors.update("inbox", |seen: Option<u32>| seen.max(Some(7))).await?, Some(41));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Records {
    store: Arc<dyn Store>,
    space: String,
}

impl Records {
    /// The records of `space`. Spaces that start with `engine.` are the engine's own.
    pub fn new(store: Arc<dyn Store>, space: impl Into<String>) -> Self {
        Self { store, space: space.into() }
    }

    /// The value of `key`.
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.store.record(&self.space, key).await?.map(|text| self.read(key, &text)).transpose()
    }

    /// Every key and value, in key order.
    pub async fn all<T: DeserializeOwned>(&self) -> Result<Vec<(String, T)>, StoreError> {
        let records = self.store.records(&self.space).await?;
        records.into_iter().map(|(key, text)| self.read(&key, &text).map(|value| (key, value))).collect()
    }

    /// Sets `key`, whatever it held.
    pub async fn put<T: Serialize + Sync>(&self, key: &str, value: &T) -> Result<(), StoreError> {
        let text = write(value)?;
        self.change(key, |_| Ok((Some(text.clone()), ()))).await
    }

    /// Deletes `key`, and says whether it was there.
    pub async fn remove(&self, key: &str) -> Result<bool, StoreError> {
        self.change(key, |old| Ok((None, old.is_some()))).await
    }

    /// Replaces the value of `key` atomically, and returns what it stored. `update` may be called several times.
    pub async fn update<T: Serialize + DeserializeOwned + Send>(
        &self,
        key: &str,
        mut update: impl FnMut(Option<T>) -> Option<T> + Send,
    ) -> Result<Option<T>, StoreError> {
        self.change(key, |old| {
            let new = update(old.map(|text| self.read(key, text)).transpose()?);
            Ok((new.as_ref().map(write).transpose()?, new))
        })
        .await
    }

    async fn change<R>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<&str>) -> Result<(Option<String>, R), StoreError> + Send,
    ) -> Result<R, StoreError> {
        loop {
            let old = self.store.record(&self.space, key).await?;
            let (new, result) = change(old.as_deref())?;
            if new == old || self.store.swap(&self.space, key, old.as_deref(), new.as_deref()).await? {
                return Ok(result);
            }
        }
    }

    fn read<T: DeserializeOwned>(&self, key: &str, text: &str) -> Result<T, StoreError> {
        serde_json::from_str(text)
            .map_err(|error| StoreError::unavailable(format!("record `{key}` of `{}` is damaged: {error}", self.space)))
    }
}

fn write<T: Serialize>(value: &T) -> Result<String, StoreError> {
    serde_json::to_string(value).map_err(StoreError::unavailable)
}

impl std::fmt::Debug for Records {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Records").field("space", &self.space).finish_non_exhaustive()
    }
}
