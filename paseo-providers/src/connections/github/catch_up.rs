//! GitHub never sends a failed delivery again by itself, so we ask it to.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use paseo_engine::{AdapterError, Engine, TriggerSource};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Github, api};
use crate::connections::json::{Fields, timestamp};

/// How far back GitHub keeps deliveries.
const KEPT: SignedDuration = SignedDuration::from_hours(72);
/// Each look goes back over the end of the one before, because a delivery is listed some time after it was made.
const OVERLAP: SignedDuration = SignedDuration::from_mins(10);
/// Time for the host to start listening.
const FIRST_LOOK: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Progress {
    /// When the connection was first served. What failed before then was never meant for this host.
    first: Timestamp,
    looked: Timestamp,
}

pub(super) struct CatchUp(pub(super) Arc<Github>);

#[async_trait]
impl TriggerSource for CatchUp {
    async fn listen(&self, engine: Engine) -> Result<(), AdapterError> {
        let (app, every) = (&self.0, Duration::from_secs(self.0.settings.catch_up_seconds));
        if every.is_zero() || app.settings.webhook_secret.is_none() {
            return Ok(());
        }
        let (records, key) = (engine.records("github.deliveries"), &app.link.slug);
        let mut delay = FIRST_LOOK.min(every);
        loop {
            let look = async {
                let now = timestamp(engine.now());
                let fresh = Progress { first: now, looked: now };
                let progress = records.update(key, |known| known.or(Some(fresh))).await?.unwrap_or(fresh);
                tokio::time::sleep(delay).await;
                let now = timestamp(engine.now());
                redeliver(app, (progress.looked - OVERLAP).max(progress.first).max(now - KEPT)).await?;
                records.put(key, &Progress { looked: now, ..progress }).await?;
                Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
            };
            if let Err(error) = look.await {
                tracing::warn!(connection = app.link.slug, %error, "cannot catch up on GitHub's deliveries");
                tokio::time::sleep(FIRST_LOOK.min(every)).await;
            }
            delay = every;
        }
    }
}

async fn redeliver(app: &Github, since: Timestamp) -> Result<(), AdapterError> {
    let (mut settled, mut failed) = (HashSet::new(), Vec::new());
    let mut page = Some(app.as_app(Method::GET, &["app", "hook", "deliveries"])?.query(&[("per_page", "100")]));
    while let Some(call) = page {
        let answer = call.clone().authorization("Bearer ", &app.jwt()?)?.send().await?;
        page = call.next_page(&answer);
        for delivery in api::body(answer)?.list("") {
            let at = delivery.text("/delivered_at").and_then(|at| at.parse::<Timestamp>().ok());
            if at.is_none_or(|at| at.as_second() < since.as_second()) {
                page = None;
            } else if is_settled(delivery) {
                settled.insert(delivery["guid"].to_string());
            } else {
                failed.push((delivery["guid"].to_string(), delivery["id"].to_string()));
            }
        }
    }
    // Oldest first, and one request for all the attempts of one event.
    for (guid, id) in failed.into_iter().rev() {
        if settled.insert(guid) {
            let again = app.as_app(Method::POST, &["app", "hook", "deliveries", &id, "attempts"])?.repeatable();
            match api::body(again.send().await?) {
                Ok(_) => tracing::info!(connection = app.link.slug, delivery = id, "asked for a missed delivery"),
                Err(AdapterError::Permanent(error)) => {
                    tracing::warn!(delivery = id, error, "a missed delivery is lost")
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

/// Taken, or refused in a way that would only happen again.
fn is_settled(delivery: &Value) -> bool {
    matches!(delivery["status_code"].as_u64(), Some(200..300 | 400 | 413))
}
