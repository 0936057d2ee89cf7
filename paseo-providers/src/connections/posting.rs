//! Posting each part of a message exactly once, though answers get lost.

use async_trait::async_trait;
use paseo_engine::AdapterError;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::backoff::Backoff;

const TRIES: u32 = 3;

/// A thread or an issue.
#[async_trait]
pub(super) trait Destination: Sync {
    type Part: Sync;

    /// Posts a part so that it can be found by `key`, and returns its id.
    async fn post(&self, part: &Self::Part, key: &str) -> Result<String, AdapterError>;

    /// The id of the part, if we have posted it.
    async fn find(&self, part: &Self::Part, key: &str) -> Result<Option<String>, AdapterError>;

    /// Posts the parts in order, and returns the id of the last. `repeat` says that some may be there already.
    async fn deliver(&self, parts: &[Self::Part], key: &str, mut repeat: bool) -> Result<String, AdapterError> {
        let mut last = Err(AdapterError::Permanent("there is no text to post".into()));
        for (index, part) in parts.iter().enumerate() {
            let key = format!("{key}-{index}");
            let (mut unsure, mut backoff, mut tries) = (repeat, Backoff::brief(), 0);
            last = Ok(loop {
                if unsure && let Some(id) = self.find(part, &key).await? {
                    break id;
                }
                // Parts go in order, so none after a missing one can be there.
                repeat = false;
                if tries == TRIES {
                    return Err(AdapterError::Transient("the service did not take the message".into()));
                }
                tries += 1;
                match self.post(part, &key).await {
                    Ok(id) => break id,
                    Err(AdapterError::Transient(error)) => tracing::warn!(error, "a message may not have been posted"),
                    Err(error) => return Err(error),
                }
                // The wait also lets a write that is still under way land before it is looked for.
                backoff.wait().await;
                unsure = true;
            });
        }
        last
    }
}

/// An event's `reply_to`, read back.
pub(super) fn address<T: DeserializeOwned>(address: &Value) -> Result<T, AdapterError> {
    let foreign = |_| AdapterError::Permanent("the run's event did not come from this kind of connection".into());
    T::deserialize(address).map_err(foreign)
}
