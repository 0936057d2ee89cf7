//! Counts of requests and runs, for Prometheus, and a log line for each change of state.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use paseo_engine::{Engine, Update};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};

use super::Shared;

const BUCKETS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 3.0, 10.0];

type ByStatus = Family<[(&'static str, &'static str); 1], Counter>;
type Timings = Family<[(&'static str, String); 2], Histogram, fn() -> Histogram>;

/// What a server has done since it started. A cheap clone.
///
/// No label holds anything that a user or an agent wrote, so the number of series is bounded.
#[derive(Clone)]
pub struct Metrics(Arc<Inner>);

struct Inner {
    registry: Registry,
    requests: Timings,
    workflows: Gauge,
}

impl Metrics {
    /// Counts and logs what `engine` does from now until it shuts down.
    pub fn watch(engine: &Engine) -> Self {
        let requests = Timings::new_with_constructor(|| Histogram::new(BUCKETS));
        let (runs, steps, workflows) = (ByStatus::default(), ByStatus::default(), Gauge::default());
        let mut registry = Registry::with_prefix("paseo_flow");
        registry.register_with_unit("http_request_duration", "Time to answer", Unit::Seconds, requests.clone());
        registry.register("runs", "Runs that entered a state", runs.clone());
        registry.register("steps", "Steps that entered a state", steps.clone());
        registry.register("workflows", "Workflows in force", workflows.clone());

        tokio::spawn(engine.subscribe().for_each(move |update| {
            // Messages can quote an agent, so only ids and codes are logged.
            match update {
                Update::Run { run, status } => {
                    runs.get_or_create(&[("status", status.as_str())]).inc();
                    tracing::info!(%run, status = status.as_str(), "run");
                }
                Update::Step { run, step, status, reason, .. } => {
                    steps.get_or_create(&[("status", status.as_str())]).inc();
                    tracing::debug!(%run, step, status = status.as_str(), reason, "step");
                }
                _ => {}
            }
            std::future::ready(())
        }));
        Self(Arc::new(Inner { registry, requests, workflows }))
    }

    /// Times every request to `routes`, by route and status.
    pub fn measure(&self, routes: Router) -> Router {
        routes.layer(from_fn_with_state(
            self.clone(),
            async |State(metrics): State<Self>, request: Request, next: Next| {
                let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
                let began = Instant::now();
                let response = next.run(request).await;
                tracing::debug!(route, status = response.status().as_u16(), "request");
                let labels = [("route", route), ("status", response.status().as_str().to_owned())];
                metrics.0.requests.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
                response
            },
        ))
    }
}

pub(super) async fn scrape(State(api): Shared) -> Response {
    let Some(Metrics(metrics)) = &api.metrics else { return axum::http::StatusCode::NOT_FOUND.into_response() };
    metrics.workflows.set(api.engine.plan().workflows().len() as i64);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics.registry).expect("a string takes any text");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
}
