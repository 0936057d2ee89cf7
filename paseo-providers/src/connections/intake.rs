//! Taking deliveries in: cap the size, check the signature, parse, store, and only then answer.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures::StreamExt;
use paseo_engine::{Engine, Event};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::service::{Delivery, Reading, Rejection, Service};
use super::{backlog, ballot};

/// A body is held before its signature can be checked, so strangers must not be able to make one last, or many large.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFERED_BYTES: usize = 64 << 20;

struct Endpoint {
    service: Arc<dyn Service>,
    largest_body: usize,
    requests: Semaphore,
    bytes: Semaphore,
}

struct Intake {
    engine: Engine,
    endpoints: HashMap<String, Endpoint>,
}

pub(super) fn router(services: &BTreeMap<String, Arc<dyn Service>>, engine: &Engine) -> axum::Router {
    let endpoints = services.iter().map(|(slug, service)| (slug.clone(), Endpoint::new(service.clone()))).collect();
    let intake = Arc::new(Intake { engine: engine.clone(), endpoints });
    axum::Router::new().route("/webhooks/{slug}", post(receive)).with_state(intake)
}

async fn receive(
    State(intake): State<Arc<Intake>>,
    Path(slug): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let Some(endpoint) = intake.endpoints.get(&slug) else { return Rejection::Unknown.into_response() };
    match endpoint.receive(&intake.engine, &headers, body).await {
        // Linear takes anything but 200 for a failure.
        Ok(answer) => answer.map_or(StatusCode::OK.into_response(), |answer| Json(answer).into_response()),
        Err(rejection) => {
            match &rejection {
                Rejection::Unavailable(cause) => tracing::error!(connection = slug, cause, "cannot take a webhook"),
                rejection => tracing::info!(connection = slug, %rejection, "refused a webhook"),
            }
            rejection.into_response()
        }
    }
}

impl Endpoint {
    fn new(service: Arc<dyn Service>) -> Self {
        let limits = &service.link().limits;
        let largest_body = limits.max_body_bytes.unwrap_or_else(|| service.largest_body());
        let slots = |count: usize| Semaphore::new(count.min(Semaphore::MAX_PERMITS));
        let (requests, bytes) = (slots(limits.max_in_flight), slots(BUFFERED_BYTES.max(largest_body)));
        Self { service, largest_body, requests, bytes }
    }

    async fn receive(&self, engine: &Engine, headers: &HeaderMap, body: Body) -> Result<Option<Value>, Rejection> {
        let _slot = self.requests.try_acquire().map_err(|_| Rejection::Overloaded)?;
        let too_slow = |_| Rejection::Malformed("the body did not arrive in time".into());
        let (body, _room) = tokio::time::timeout(BODY_TIMEOUT, self.buffer(body)).await.map_err(too_slow)??;
        let delivery = self.service.authenticate(headers, &body, engine.now())?;
        accept(&self.service, engine, delivery).await
    }

    async fn buffer(&self, body: Body) -> Result<(Vec<u8>, SemaphorePermit<'_>), Rejection> {
        let too_large = Rejection::TooLarge(self.largest_body);
        if body.size_hint().lower() > self.largest_body as u64 {
            return Err(too_large);
        }
        let reserve = |bytes: usize| {
            let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
            self.bytes.try_acquire_many(bytes).map_err(|_| Rejection::Overloaded)
        };
        let (mut bytes, mut room, mut chunks) = (Vec::new(), reserve(0)?, body.into_data_stream());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Rejection::Malformed("the body was cut short".into()))?;
            if bytes.len() + chunk.len() > self.largest_body {
                return Err(too_large);
            }
            room.merge(reserve(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, room))
    }
}

/// Makes a delivery durable, whether it came as a webhook or over a socket. Once this returns it may be acknowledged,
/// with the answer if there is one.
pub(super) async fn accept(
    service: &Arc<dyn Service>,
    engine: &Engine,
    mut delivery: Delivery,
) -> Result<Option<Value>, Rejection> {
    delivery.received = engine.now();
    match service.read(&delivery, engine).await? {
        Reading::Nothing => {}
        Reading::Answer(answer) => return Ok(Some(answer)),
        Reading::Event(event) => submit(&**service, engine, &delivery, event).await?,
        Reading::Later(event) => backlog::defer(service, engine, delivery, &event).await?,
        Reading::Press(press) => {
            let refusal = ballot::cast(engine, service.link(), press).await?;
            let service = service.clone();
            tokio::spawn(async move {
                if let Err(error) = service.pressed(&delivery, refusal).await {
                    tracing::warn!(connection = service.link().slug, %error, "cannot answer a button press");
                }
            });
        }
    }
    Ok(None)
}

pub(super) async fn submit(
    service: &dyn Service,
    engine: &Engine,
    delivery: &Delivery,
    mut event: Event,
) -> Result<(), paseo_engine::Error> {
    let link = service.link();
    event.keys = keys(delivery, &event).map(|key| format!("{}:{}:{key}", link.kind, link.slug)).collect();
    came_through(&mut event, &link.slug);
    engine.submit(event).await.map(drop)
}

/// What tells a delivery from the others of its connection.
pub(super) fn keys(delivery: &Delivery, event: &Event) -> impl Iterator<Item = String> {
    let id = delivery.id.iter().map(|id| format!("delivery:{id}"));
    event.keys.iter().cloned().chain(id).chain(delivery.proof.iter().map(|proof| format!("signature:{proof}")))
}

pub(super) fn came_through(event: &mut Event, slug: &str) {
    event.connection = Some(slug.to_owned());
    // Hub's files name a workspace or a guild by its connection.
    for name in ["workspace", "guild"] {
        if let Some(fact) = event.facts.get_mut(name) {
            fact.values.push(slug.to_owned());
        }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let body = Json(json!({ "error": self.to_string() }));
        match self {
            Self::Unknown => (StatusCode::NOT_FOUND, body).into_response(),
            Self::Signature => (StatusCode::UNAUTHORIZED, body).into_response(),
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, body).into_response(),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, body).into_response(),
            Self::Overloaded => (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], body).into_response(),
            Self::Unavailable(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "5")], body).into_response()
            }
        }
    }
}
