//! Files that people attached, offered to agents by links that are signed and expire, so that no agent needs a token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::TryStreamExt;
use paseo_engine::{Clock, Engine, SystemClock};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::service::Service;
use super::signature;

/// A run's context is fetched once, and its steps may work this long.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// A file as `paseo.context` lists it. `locator` is what [`Service::download`] is given.
pub(super) fn describe(service: &dyn Service, locator: &str, mut file: Value) -> Value {
    file["url"] = json!(link(service, locator));
    file
}

fn link(service: &dyn Service, locator: &str) -> Option<String> {
    let mut url = service.link().host.public_url.read().clone()?;
    let expires = (SystemClock.now() + LIFETIME).as_millis().to_string();
    let tag = hex::encode(signature::sign(key(service)?.expose_secret().as_bytes(), &signed(locator, &expires)));
    url.path_segments_mut().ok()?.pop_if_empty().extend(["attachments", &service.link().slug, locator, &expires, &tag]);
    Some(url.into())
}

fn key(service: &dyn Service) -> Option<SecretString> {
    service.link().secret(service.attachment_secret()?).ok()
}

fn signed<'a>(locator: &'a str, expires: &'a str) -> [&'a [u8]; 4] {
    [b"attachment:", expires.as_bytes(), b":", locator.as_bytes()]
}

type Shared = Arc<(BTreeMap<String, Arc<dyn Service>>, Engine)>;

pub(super) fn router(services: &BTreeMap<String, Arc<dyn Service>>, engine: &Engine) -> axum::Router {
    let shared = Arc::new((services.clone(), engine.clone()));
    axum::Router::new().route("/attachments/{slug}/{locator}/{expires}/{tag}", get(serve)).with_state(shared)
}

async fn serve(State(shared): State<Shared>, Path([slug, locator, expires, tag]): Path<[String; 4]>) -> Response {
    let (services, engine) = &*shared;
    let fresh = expires.parse().is_ok_and(|expires: u64| engine.now().as_millis() < expires);
    let genuine = |key| signature::check_hex(&key, Some(&tag), "", &signed(&locator, &expires)).is_ok();
    let Some(service) = services.get(&slug).filter(|service| fresh && key(&***service).is_some_and(genuine)) else {
        return (StatusCode::NOT_FOUND, "There is no such attachment, or the link has expired.\n").into_response();
    };
    match service.download(&locator).await {
        Ok(file) => {
            let unknown = HeaderValue::from_static("application/octet-stream");
            let kind = file.headers().get(header::CONTENT_TYPE).cloned().unwrap_or(unknown);
            // A stranger's HTML must not run on the host's origin.
            let inert = [
                (header::CONTENT_DISPOSITION, "attachment"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
                (header::CACHE_CONTROL, "no-store"),
            ];
            let body = Body::from_stream(file.bytes_stream().map_err(reqwest::Error::without_url));
            ([(header::CONTENT_TYPE, kind)], inert, body).into_response()
        }
        Err(error) => {
            tracing::warn!(connection = slug, %error, "cannot fetch an attachment");
            (StatusCode::BAD_GATEWAY, "The attachment cannot be fetched.\n").into_response()
        }
    }
}
