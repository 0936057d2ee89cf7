//! Deliveries that were acknowledged, and cannot be routed until their service has been asked something.
//!
//! A sender will not wait for that call, so the delivery is stored as it came. It stays until its event is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use paseo_engine::{AdapterError, DropReason, Engine, Error, Event, TriggerSource};
use serde::{Deserialize, Serialize};

use super::intake;
use super::service::{Delivery, Rejection, Service};

const SPACE: &str = "connections.backlog";
const RETRY_EVERY: Duration = Duration::from_secs(60);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Entry {
    slug: String,
    delivery: Delivery,
    /// What to list among the dropped events, should the service never answer.
    names: Vec<String>,
    sender: Vec<String>,
    keys: Vec<String>,
}

pub(super) async fn defer(
    service: &Arc<dyn Service>,
    engine: &Engine,
    delivery: Delivery,
    event: &Event,
) -> Result<(), Rejection> {
    let slug = service.link().slug.clone();
    let key = format!("{slug}:{}", intake::keys(&delivery, event).next().unwrap_or_default());
    let (names, sender, keys) = (event.names.clone(), event.sender.values.clone(), event.keys.clone());
    let entry = Entry { slug, delivery, names, sender, keys };
    engine.records(SPACE).put(&key, &entry).await.map_err(|error| Rejection::Unavailable(error.to_string()))?;
    let (service, engine) = (service.clone(), engine.clone());
    tokio::spawn(async move { work(Some(&*service), &engine, &key, entry).await });
    Ok(())
}

async fn work(service: Option<&dyn Service>, engine: &Engine, key: &str, entry: Entry) {
    let overdue = engine.now().since(entry.delivery.received) > GIVE_UP_AFTER;
    let settle = async {
        match service {
            Some(service) => route(service, engine, &entry, overdue).await?,
            // Another host on this store may have the connection.
            None if !overdue => return Ok(()),
            None => tracing::warn!(connection = entry.slug, "forgot a delivery to a connection that is gone"),
        }
        engine.records(SPACE).remove(key).await?;
        Ok::<_, Cause>(())
    };
    if let Err(error) = settle.await {
        tracing::warn!(connection = entry.slug, %error, "cannot route a delivery yet; it is kept and tried again");
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Stores the delivery's event, or why there will never be one. An error means that it is worth another try.
async fn route(service: &dyn Service, engine: &Engine, entry: &Entry, overdue: bool) -> Result<(), Cause> {
    let submit = |event| intake::submit(service, engine, &entry.delivery, event);
    let why = match service.complete(&entry.delivery, engine).await {
        Ok(None) => return Ok(()),
        Ok(Some(event)) => match submit(event).await {
            Err(Error::Refused(refusal)) => refusal.to_string(),
            stored => return Ok(stored?),
        },
        Err(error) if overdue || matches!(error, AdapterError::Permanent(_)) => error.to_string(),
        Err(error) => return Err(error.into()),
    };
    Ok(submit(entry.refused(why)).await?)
}

impl Entry {
    fn refused(&self, why: String) -> Event {
        let mut event = Event::default();
        (event.names, event.sender.values, event.keys) = (self.names.clone(), self.sender.clone(), self.keys.clone());
        event.refused = Some((DropReason::ConfigurationUnavailable, why));
        event
    }
}

/// Takes up what a crash or an outage of the service left.
pub(super) struct Backlog(pub(super) BTreeMap<String, Arc<dyn Service>>);

#[async_trait]
impl TriggerSource for Backlog {
    async fn listen(&self, engine: Engine) -> Result<(), AdapterError> {
        while !self.0.is_empty() {
            match engine.records(SPACE).all::<Entry>().await {
                Ok(mut entries) => {
                    entries.sort_by_key(|(_, entry)| entry.delivery.received);
                    for (key, entry) in entries {
                        work(self.0.get(&entry.slug).map(Arc::as_ref), &engine, &key, entry).await;
                    }
                }
                Err(error) => tracing::warn!(%error, "cannot read the deliveries that wait to be routed"),
            }
            engine.clock().sleep_until(engine.now() + RETRY_EVERY).await;
        }
        Ok(())
    }
}
