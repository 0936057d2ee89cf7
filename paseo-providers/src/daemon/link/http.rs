//! What daemons call.
//!
//! A daemon that gets 401 or 403 erases its credential for good, so only a revocation or a wrong secret earns one.

use std::sync::Arc;

use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use paseo_engine::Engine;
use paseo_engine::store::StoreError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::roster::{Application, Standing, grants_execution};
use super::session::Session;
use super::{Link, Settings};

const SOCKET_PATH: &str = "/api/daemons/socket";
const PROTOCOL: &str = "x-paseo-session-protocol";

type Hub = State<(Arc<Link>, Engine)>;

pub(super) fn router(link: Arc<Link>, engine: Engine) -> Router {
    Router::new()
        .route("/api/daemons/enroll", post(enrol))
        .route(SOCKET_PATH, get(connect))
        .route("/api/daemons/{id}", delete(leave).patch(permit))
        .layer(DefaultBodyLimit::max(16 << 10))
        .with_state((link, engine))
}

struct Refused(StatusCode, &'static str);

const UNAUTHORIZED: Refused = Refused(StatusCode::UNAUTHORIZED, "unauthorized");
const MALFORMED: Refused = Refused(StatusCode::BAD_REQUEST, "invalid_request");

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        tracing::warn!(%error, "cannot answer a daemon");
        Self(StatusCode::SERVICE_UNAVAILABLE, "unavailable")
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

async fn enrol(
    State((link, engine)): Hub,
    headers: HeaderMap,
    Json(application): Json<Application>,
) -> Result<Json<Value>, Refused> {
    if !application.is_well_formed() {
        return Err(MALFORMED);
    }
    let socket_url = format!("{}{SOCKET_PATH}", origin(&link.settings, &headers)?.replacen("http", "ws", 1));
    let (token, now) = (bearer(&headers)?, engine.now());
    // A stranger's request costs a read, and never a write.
    link.read_roster().await?.enrol(token, &application, now).ok_or(UNAUTHORIZED)?;
    let name = link.change_roster(|roster| roster.enrol(token, &application, now)).await?.ok_or(UNAUTHORIZED)?;
    tracing::info!(name, daemon = application.daemon_id, "a daemon enrolled");
    let mut answer = json!({ "daemonId": application.daemon_id, "slug": name, "webSocketUrl": socket_url });
    // Each generation wants its own list back, unchanged.
    for (field, list) in [("scopes", application.scopes), ("permissions", application.permissions)] {
        if let Some(list) = list {
            answer[field] = list.into();
        }
    }
    Ok(Json(answer))
}

async fn connect(
    State((link, engine)): Hub,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Refused> {
    let daemon = text(&headers, "x-paseo-daemon-id").ok_or(MALFORMED)?.to_owned();
    // A revoked daemon is let in once more if it has agents to stop.
    if !is_enrolled(&link, &daemon, &headers).await? && link.controls_for(&daemon).await?.is_empty() {
        return Err(UNAUTHORIZED);
    }
    let negotiated = link.settings.negotiate && text(&headers, PROTOCOL) == Some("1");
    let session = Session { origin: origin(&link.settings, &headers)?, link, engine, daemon, negotiated };
    let mut response = upgrade.read_buffer_size(16 << 10).on_upgrade(|stream| session.run(stream));
    if negotiated {
        response.headers_mut().insert(PROTOCOL, HeaderValue::from_static("1"));
    }
    Ok(response)
}

async fn leave(State((link, _)): Hub, Path(daemon): Path<String>, headers: HeaderMap) -> Result<StatusCode, Refused> {
    if is_enrolled(&link, &daemon, &headers).await? {
        link.change_roster(|roster| roster.revoke(&daemon)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, Deserialize)]
struct Permissions {
    permissions: Vec<String>,
}

async fn permit(
    State((link, _)): Hub,
    Path(daemon): Path<String>,
    headers: HeaderMap,
    Json(asked): Json<Permissions>,
) -> Result<Json<Permissions>, Refused> {
    if !is_enrolled(&link, &daemon, &headers).await? {
        return Err(UNAUTHORIZED);
    }
    link.change_roster(|roster| roster.permit(&daemon, grants_execution(&asked.permissions))).await?;
    Ok(Json(asked))
}

/// Checks a daemon's secret. `false` means that it is right, and revoked.
async fn is_enrolled(link: &Link, daemon: &str, headers: &HeaderMap) -> Result<bool, Refused> {
    match link.read_roster().await?.standing(daemon, bearer(headers)?) {
        Standing::Enrolled => Ok(true),
        Standing::Revoked => Ok(false),
        Standing::WrongSecret => Err(UNAUTHORIZED),
        // This hub may have been started on the wrong store.
        Standing::Unknown => Err(Refused(StatusCode::NOT_FOUND, "daemon_not_found")),
    }
}

/// A daemon always sends its secret, so a missing one is the fault of a proxy.
fn bearer(headers: &HeaderMap) -> Result<&str, Refused> {
    crate::bearer::bearer(headers).ok_or(Refused(StatusCode::BAD_REQUEST, "authorization_missing"))
}

/// The origin that the daemon dialled: it refuses any other, and allows plain HTTP only on loopback.
fn origin(settings: &Settings, headers: &HeaderMap) -> Result<String, Refused> {
    let host: Authority = text(headers, header::HOST.as_str()).and_then(|host| host.parse().ok()).ok_or(MALFORMED)?;
    let loopback = matches!(host.host(), "localhost" | "127.0.0.1" | "[::1]");
    let proxied = headers.keys().any(|name| name == header::FORWARDED || name.as_str().starts_with("x-forwarded-"));
    Ok(match &settings.public_url {
        Some(url) if proxied || !loopback => url.origin().ascii_serialization(),
        _ => format!("{}://{host}", if loopback { "http" } else { "https" }),
    })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_is_answered_with_the_origin_that_it_dialled() {
        let public = Some("https://flow.example.com/");
        for (public_url, host, proxied, expected) in [
            (None, "localhost:6780", false, "http://localhost:6780"),
            (None, "box.example.com", true, "https://box.example.com"),
            (public, "127.0.0.1:6780", false, "http://127.0.0.1:6780"),
            (public, "127.0.0.1:6780", true, "https://flow.example.com"),
            (public, "flow:6780", false, "https://flow.example.com"),
        ] {
            let settings = Settings { public_url: public_url.map(|url| url.parse().unwrap()), ..Settings::default() };
            let headers = [("host", host)].into_iter().chain(proxied.then_some(("x-forwarded-proto", "https")));
            let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(origin(&settings, &headers).ok().as_deref(), Some(expected));
        }
    }
}
