//! A service on loopback that keeps state, and can be told to misbehave.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{PATIENCE, until};

/// How long a [`Fault::Limit`] lasts. Its answer must say so.
pub(super) const LIMITED_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(super) struct Request {
    pub(super) method: String,
    pub(super) path: String,
    pub(super) query: HashMap<String, String>,
    pub(super) headers: HeaderMap,
    pub(super) bytes: Bytes,
    /// JSON, or a form as an object of strings.
    pub(super) body: Value,
}

impl Request {
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(super) fn route(&self) -> (&str, Vec<&str>) {
        (&self.method, self.path.split('/').skip(1).collect())
    }

    fn mentions(&self, text: &str) -> bool {
        format!("{} {} {}", self.method, self.path, self.body).contains(text)
    }
}

pub(super) fn answer(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response()
}

pub(super) trait Fake: Send + 'static {
    fn handle(&mut self, request: &Request) -> Response;

    /// How the service says to wait for [`LIMITED_FOR`].
    fn limited(&self) -> Response {
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response()
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    Limit,
    /// The connection is lost before the call has any effect.
    Drop,
    /// The call takes effect, and the connection is lost.
    LoseAnswer,
    Status(u16),
}

/// What each service's test puts one write through.
pub(super) const ALL_FAULTS: [Fault; 3] = [Fault::Limit, Fault::Drop, Fault::LoseAnswer];

struct Inner<F> {
    fake: F,
    log: Vec<Request>,
    faults: Vec<(&'static str, Fault)>,
    limits: Vec<(&'static str, Instant)>,
    too_soon: Vec<String>,
}

pub(super) struct Mock<F> {
    pub(super) url: String,
    inner: Arc<Mutex<Inner<F>>>,
    sockets: tokio::sync::Mutex<mpsc::UnboundedReceiver<Peer>>,
}

impl<F: Fake> Mock<F> {
    pub(super) async fn start(fake: F) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self::on(listener, url, fake)
    }

    pub(super) fn on(listener: impl axum::serve::Listener<Addr: std::fmt::Debug>, url: String, fake: F) -> Self {
        let inner = Inner { fake, log: Vec::new(), faults: Vec::new(), limits: Vec::new(), too_soon: Vec::new() };
        let (inner, (opened, sockets)) = (Arc::new(Mutex::new(inner)), mpsc::unbounded_channel());
        let upgrade = async move |uri: Uri, upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(async move |socket| drop(opened.send(Peer { uri: uri.to_string(), socket })))
        };
        let router =
            axum::Router::new().route("/socket/{name}", get(upgrade)).fallback(serve).with_state(inner.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        Self { url, inner, sockets: sockets.into() }
    }

    pub(super) fn state(&self) -> MappedMutexGuard<'_, F> {
        MutexGuard::map(self.inner.lock(), |inner| &mut inner.fake)
    }

    /// The next calls whose method, path and body mention `call` meet these faults, one each.
    pub(super) fn inject(&self, call: &'static str, faults: impl IntoIterator<Item = Fault>) {
        self.inner.lock().faults.extend(faults.into_iter().map(|fault| (call, fault)));
    }

    pub(super) fn calls(&self, mentioning: &str) -> Vec<Request> {
        self.inner.lock().log.iter().filter(|request| request.mentions(mentioning)).cloned().collect()
    }

    pub(super) async fn until(&self, what: &str, condition: impl Fn(&F) -> bool) {
        until(what, async || condition(&self.state()).then_some(())).await;
    }

    /// Every fault was met, and every wait was kept.
    #[track_caller]
    pub(super) fn assert_weathered(&self) {
        let inner = self.inner.lock();
        assert!(inner.faults.is_empty() && inner.too_soon.is_empty(), "{:?} {:?}", inner.faults, inner.too_soon);
    }

    pub(super) async fn accept(&self) -> Peer {
        tokio::time::timeout(PATIENCE, self.sockets.lock().await.recv()).await.unwrap().unwrap()
    }
}

async fn serve<F: Fake>(
    State(inner): State<Arc<Mutex<Inner<F>>>>,
    method: Method,
    uri: Uri,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    let form = |bytes: &[u8]| url::form_urlencoded::parse(bytes).into_owned().collect::<HashMap<_, _>>();
    let body = match headers.get("content-type") {
        Some(kind) if kind == "application/x-www-form-urlencoded" => serde_json::json!(form(&bytes)),
        _ => serde_json::from_slice(&bytes).unwrap_or_default(),
    };
    let query = form(query.unwrap_or_default().as_bytes());
    let request = Request { method: method.to_string(), path: uri.path().to_owned(), query, headers, bytes, body };
    let inner = &mut *inner.lock();
    inner.log.push(request.clone());
    if inner.limits.iter().any(|(call, until)| request.mentions(call) && Instant::now() < *until) {
        inner.too_soon.push(request.path.clone());
    }
    let Some(at) = inner.faults.iter().position(|(call, _)| request.mentions(call)) else {
        return inner.fake.handle(&request);
    };
    match inner.faults.remove(at) {
        (call, Fault::Limit) => {
            inner.limits.push((call, Instant::now() + LIMITED_FOR));
            return inner.fake.limited();
        }
        (_, Fault::Status(status)) => return answer(status, Value::Null),
        (_, Fault::LoseAnswer) => drop(inner.fake.handle(&request)),
        (_, Fault::Drop) => {}
    }
    // A body that fails makes the server close the connection.
    Body::from_stream(futures::stream::iter([Err::<Bytes, _>(std::io::Error::other("lost"))])).into_response()
}

/// The service's end of a socket, which the test plays.
pub(super) struct Peer {
    pub(super) uri: String,
    pub(super) socket: WebSocket,
}

impl Peer {
    pub(super) async fn send(&mut self, frame: Value) {
        self.socket.send(Message::text(frame.to_string())).await.unwrap();
    }

    /// `None` once the client has gone.
    pub(super) async fn receive(&mut self) -> Option<Value> {
        loop {
            match tokio::time::timeout(PATIENCE, self.socket.recv()).await.unwrap()?.ok()? {
                Message::Text(text) => return Some(serde_json::from_str(&text).unwrap()),
                Message::Close(_) => panic!("a close frame would end a session that could be resumed"),
                _ => {}
            }
        }
    }
}
