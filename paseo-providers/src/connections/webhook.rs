//! Standard Webhooks: any sender that signs as that specification says.

use std::sync::Arc;

use async_trait::async_trait;
use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine as _};
use hmac::Mac;
use paseo_engine::{AdapterError, Engine, Event, Time};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;

use super::service::{Delivery, Host, Limits, Link, Reading, Rejection, Service};
use super::{json, signature};
use crate::Secret;

/// A sender of Standard Webhooks. Its events are `webhook.received`, and their sender is the connection's slug.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WebhookSettings {
    /// The signing secret: `whsec_` and base64.
    pub secret: Secret,
    /// A JSON pointer to the prompt in the body, such as `/data/text`. Without one the prompt is empty.
    pub prompt: Option<String>,
    /// Bounds.
    #[serde(default)]
    pub limits: Limits,
}

pub(super) struct Webhook {
    link: Link,
    settings: WebhookSettings,
}

impl Webhook {
    pub(super) fn new(slug: &str, settings: WebhookSettings, host: &Arc<Host>) -> Self {
        Self { link: Link::new("webhook", slug, &settings.limits, host), settings }
    }

    fn key(&self) -> Result<Vec<u8>, AdapterError> {
        let secret = self.link.secret(&self.settings.secret)?;
        let encoded = secret.expose_secret().trim_start_matches("whsec_").trim_end_matches('=');
        BASE64_STANDARD_NO_PAD.decode(encoded).ok().filter(|key| key.len() >= 24).ok_or_else(|| {
            AdapterError::Credentials("its `secret` must be `whsec_` and the base64 of 24 bytes or more".into())
        })
    }
}

pub(super) fn event(payload: &Value, slug: Option<&str>, prompt: Option<&str>) -> Event {
    let text = match prompt.and_then(|pointer| payload.pointer(pointer)) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    let mut event = Event::new("webhook.received", text);
    event.sender.values.extend(slug.map(str::to_owned));
    event.context = Some(payload.clone());
    event
}

#[async_trait]
impl Service for Webhook {
    fn link(&self) -> &Link {
        &self.link
    }

    fn secrets(&self) -> Vec<&Secret> {
        vec![&self.settings.secret]
    }

    fn verify(&self) -> Result<(), AdapterError> {
        if self.settings.prompt.as_ref().is_some_and(|pointer| !pointer.is_empty() && !pointer.starts_with('/')) {
            return Err(AdapterError::Permanent("its `prompt` must be a JSON pointer, such as `/data/text`".into()));
        }
        self.key().map(drop)
    }

    fn authenticate(&self, headers: &HeaderMap, body: &[u8], now: Time) -> Result<Delivery, Rejection> {
        let key = self.key().map_err(|error| Rejection::Unavailable(error.to_string()))?;
        let id = signature::header(headers, "webhook-id").ok_or(Rejection::Signature)?;
        let sent = signature::recent_seconds(headers, "webhook-timestamp", now)?;
        let mac = signature::mac(&key, &[id.as_bytes(), b".", sent.as_bytes(), b".", body]);
        // A sender that is rotating its key signs with both.
        let entries = signature::header(headers, "webhook-signature").unwrap_or_default().split(' ');
        let mut tags = entries.filter_map(|entry| BASE64_STANDARD.decode(entry.strip_prefix("v1,")?).ok());
        if !tags.any(|tag| mac.clone().verify_slice(&tag).is_ok()) {
            return Err(Rejection::Signature);
        }
        Ok(Delivery { id: Some(id.to_owned()), payload: json::object(body)?, ..Delivery::default() })
    }

    async fn read(&self, delivery: &Delivery, _: &Engine) -> Result<Reading, Rejection> {
        Ok(Reading::Event(event(&delivery.payload, Some(&self.link.slug), self.settings.prompt.as_deref())))
    }
}
