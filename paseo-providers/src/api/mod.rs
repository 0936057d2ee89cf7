//! The HTTP API: a router that a host mounts, for starting, watching and deciding runs.
//!
//! Every call needs a token, and each token is a person. `/api/openapi.json` describes the routes.
//!
//! ```
//! use paseo_engine::store::MemoryStore;
//! use paseo_engine::{Engine, Plan};
//! use paseo_providers::api::{Api, TokenKind, Tokens};
//! use secrecy::ExposeSecret;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let engine = Engine::builder(Plan::default(), MemoryStore::new()).start().await?;
//! // Hand the secret over now: only its hash is kept.
//! let issued = Tokens::new(engine.store().clone()).issue("deploy-bot", false, TokenKind::Api, engine.now()).await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! let runs = format!("http://{}/api/v1/runs", listener.local_addr()?);
//! tokio::spawn(axum::serve(listener, Api::new(engine).router()).into_future());
//!
//! let client = reqwest::Client::builder().no_proxy().build()?;
//! assert_eq!(client.get(runs).bearer_auth(issued.secret.expose_secret()).send().await?.status(), 200);
//! # Ok(()) }
//! ```

mod access;
mod caller;
mod drafts;
mod manual;
mod metrics;
mod problem;
mod project;
mod runs;
mod site;
mod stream;
#[cfg(test)]
mod tests;
mod tokens;
mod workflows;

use std::sync::{Arc, LazyLock};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::handler::Handler;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, any, get, on};
use axum::{Json, Router};
use paseo_engine::Engine;
use serde_json::Value;
use tokio::sync::Semaphore;

pub use self::caller::{Admin, Caller};
pub use self::metrics::Metrics;
pub use self::problem::Problem;
pub use self::project::{Added, LoadError, Objection, Preset, PresetError, Project};
pub use self::site::Site;
pub use self::tokens::{IssueError, Issued, Token, TokenKind, Tokens};
use crate::bearer::bearer;

/// The largest body of a request, in bytes. A larger one gets 413.
const BODY_LIMIT: usize = 4 << 20;

const REQUEST_ID: &str = "x-request-id";

/// Builds the API's router.
pub struct Api {
    engine: Engine,
    site: Site,
    project: Option<Project>,
    metrics: Option<Metrics>,
    merged: Router,
    max_requests: usize,
}

struct Inner {
    engine: Engine,
    tokens: Tokens,
    site: Site,
    project: Option<Project>,
    metrics: Option<Metrics>,
    requests: Semaphore,
    streams: Arc<Semaphore>,
}

type Shared = State<Arc<Inner>>;

impl Api {
    /// The API of `engine`, for the [tokens](Tokens) in its store.
    pub fn new(engine: Engine) -> Self {
        Self { engine, site: Site::default(), project: None, metrics: None, merged: Router::new(), max_requests: 1024 }
    }

    /// Says where the server is reached. By default only `localhost` and IP addresses are answered.
    #[must_use]
    pub fn site(mut self, site: Site) -> Self {
        self.site = site;
        self
    }

    /// Lets admins edit this project's files, add presets and activate drafts. Without it those routes answer 404.
    #[must_use]
    pub fn project(mut self, project: Project) -> Self {
        self.project = Some(project);
        self
    }

    /// Serves these at `/metrics`, to any token.
    #[must_use]
    pub fn metrics(mut self, metrics: Metrics) -> Self {
        self.metrics = Some(metrics);
        self
    }

    /// Adds routes that are guarded as the API's own are. They can extract a [`Caller`] or an [`Admin`].
    #[must_use]
    pub fn merge(mut self, routes: Router) -> Self {
        self.merged = self.merged.merge(routes);
        self
    }

    /// How many requests may be in progress before the next gets 429, and apart from those, how many streams and
    /// waits. The default is 1,024.
    #[must_use]
    pub fn max_requests(mut self, most: usize) -> Self {
        self.max_requests = most.min(Semaphore::MAX_PERMITS);
        self
    }

    /// Everything under `/api/v1/`, with `/api/openapi.json`, `/healthz` and `/metrics`. It has no fallback, so it
    /// merges into any app.
    pub fn router(self) -> Router {
        let Self { engine, site, project, metrics, merged, max_requests } = self;
        let api = Arc::new(Inner {
            tokens: Tokens::new(engine.store().clone()),
            requests: Semaphore::new(max_requests),
            streams: Arc::new(Semaphore::new(max_requests)),
            engine,
            site,
            project,
            metrics,
        });
        let add = |router: Router<_>, (_, path, handler): Route| router.route(path, handler);
        let guarded = (routes().into_iter().fold(Router::new(), add))
            .route("/api/v1/{*unknown}", any(StatusCode::NOT_FOUND))
            .with_state(api.clone())
            .merge(merged)
            .route_layer(from_fn_with_state(api.clone(), authenticate));
        let (_, path, sign_in) = sign_in();
        guarded
            .route(path, sign_in.with_state(api.clone()))
            .route_layer(DefaultBodyLimit::max(BODY_LIMIT))
            .route_layer(from_fn_with_state(api.clone(), admit))
            .route("/api/openapi.json", get(async || Json(&*OPENAPI)))
            .route("/healthz", get(health).with_state(api))
    }
}

static OPENAPI: LazyLock<Value> = LazyLock::new(|| {
    let mut document: serde_yaml::Value = serde_yaml::from_str(include_str!("openapi.yaml")).expect("it is YAML");
    document.apply_merge().expect("its merges are of mappings");
    serde_json::to_value(document).expect("its keys are strings")
});

type Route = (Method, &'static str, MethodRouter<Arc<Inner>>);

fn route<T: 'static>(method: Method, path: &'static str, handler: impl Handler<T, Arc<Inner>>) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("the method is a standard one");
    (method, path, on(filter, handler))
}

/// The one route whose token is a link, which it checks itself.
fn sign_in() -> Route {
    route(Method::POST, "/api/v1/sessions", access::sign_in)
}

fn routes() -> Vec<Route> {
    vec![
        route(Method::POST, "/api/v1/manual-runs", manual::dispatch),
        route(Method::GET, "/api/v1/runs", runs::list),
        route(Method::POST, "/api/v1/runs", runs::start),
        route(Method::GET, "/api/v1/runs/{run}", runs::show),
        route(Method::GET, "/api/v1/runs/{run}/stream", stream::run),
        route(Method::POST, "/api/v1/runs/{run}/cancel", runs::cancel),
        route(Method::POST, "/api/v1/runs/{run}/resume", runs::resume),
        route(Method::POST, "/api/v1/runs/{run}/retry", runs::retry),
        route(Method::POST, "/api/v1/runs/{run}/votes", runs::decide),
        route(Method::GET, "/api/v1/dropped-events", runs::dropped),
        route(Method::GET, "/api/v1/inbox", runs::inbox),
        route(Method::GET, "/api/v1/stream", stream::all),
        route(Method::GET, "/api/v1/workflows", workflows::list),
        route(Method::GET, "/api/v1/file", workflows::read),
        route(Method::PUT, "/api/v1/file", workflows::save),
        route(Method::POST, "/api/v1/file/check", workflows::check),
        route(Method::GET, "/api/v1/presets", workflows::presets),
        route(Method::POST, "/api/v1/presets/{name}", workflows::add_preset),
        route(Method::GET, "/api/v1/drafts", drafts::list),
        route(Method::GET, "/api/v1/drafts/{name}", drafts::show),
        route(Method::DELETE, "/api/v1/drafts/{name}", drafts::discard),
        route(Method::POST, "/api/v1/drafts/{name}/activate", drafts::activate),
        route(Method::GET, "/api/v1/session", access::me),
        route(Method::DELETE, "/api/v1/session", access::sign_out),
        route(Method::POST, "/api/v1/sign-in-links", access::invite),
        route(Method::GET, "/api/v1/tokens", access::list),
        route(Method::DELETE, "/api/v1/tokens/{id}", access::revoke),
        route(Method::GET, "/metrics", metrics::scrape),
    ]
}

/// Turns away foreign and excess requests, and gives every answer its common form.
async fn admit(State(api): Shared, request: Request, next: Next) -> Response {
    let given = request.headers().get(REQUEST_ID).filter(|id| id.len() <= 200 && id.to_str().is_ok()).cloned();
    let id = given.unwrap_or_else(|| HeaderValue::from(fastrand::u64(..)));
    // A request that waits for a run is as cheap and as long as a stream, and must not keep votes out.
    let slots = if runs::waits(request.uri()) { &api.streams } else { &api.requests };
    let response = match api.site.admit(&request).and_then(|()| slots.try_acquire().map_err(|_| Problem::overloaded()))
    {
        Ok(_slot) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    let mut response = Problem::complete(response, id.to_str().unwrap_or_default()).await;
    let headers = response.headers_mut();
    headers.insert(REQUEST_ID, id);
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

async fn authenticate(State(api): Shared, mut request: Request, next: Next) -> Result<Response, Problem> {
    let token = api.tokens.verify(bearer(request.headers()).unwrap_or_default(), api.engine.now()).await?;
    request.extensions_mut().insert(Caller(token.ok_or_else(Problem::unauthorized)?));
    Ok(next.run(request).await)
}

/// Whether the engine runs and its store answers. A load balancer asks this, by any name and with no token.
async fn health(State(api): Shared) -> Result<&'static str, Problem> {
    tokio::select! {
        biased;
        () = api.engine.closed() => Err(paseo_engine::Error::ShutDown.into()),
        read = api.engine.store().record("api.health", "") => Ok(read.map(|_| "ok\n")?),
    }
}
