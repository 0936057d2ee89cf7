//! Live updates, as server-sent events.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::stream::{self, Stream, StreamExt};
use paseo_engine::{RunId, RunView, Update};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{Inner, Problem, Project, Shared};
use crate::bearer::bearer;

/// How often a quiet stream sends a comment, so that proxies keep it open and a vanished reader is noticed.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Interest {
    follow: Option<RunId>,
}

pub(super) async fn all(
    State(api): Shared,
    headers: HeaderMap,
    Query(Interest { follow }): Query<Interest>,
) -> Result<Response, Problem> {
    let wanted = move |update: &Update| match update {
        Update::Run { .. } | Update::Request { .. } | Update::Refresh => true,
        detail => detail.run() == follow,
    };
    let updates = api.engine.subscribe().filter(move |update| ready(wanted(update)));
    // Opening with `refresh` tells a reader that from now on it misses nothing.
    let edits = stream::iter(api.project.as_ref().map(Project::changes)).flatten().map(|()| Update::Refresh);
    respond(api, &headers, stream::iter([Update::Refresh]).chain(stream::select(updates, edits)))
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum RunItem {
    View {
        view: Box<RunView>,
    },
    #[serde(untagged)]
    Update(Update),
}

/// One run: a view, its updates, a new view whenever updates may have been missed, and a last view when it ends.
pub(super) async fn run(State(api): Shared, headers: HeaderMap, Path(run): Path<RunId>) -> Result<Response, Problem> {
    let updates = api.engine.subscribe();
    let first = api.engine.view(run).await?;
    let state = (!first.status.has_ended()).then(|| (api.engine.clone(), updates, first.position));
    let rest = stream::unfold(state, move |state| async move {
        let (engine, mut updates, position) = state?;
        loop {
            match updates.next().await? {
                update if update.run().is_some_and(|about| about != run) => continue,
                Update::Refresh => {}
                Update::Run { status, .. } if status.has_ended() => {}
                update => return Some((RunItem::Update(update), Some((engine, updates, position)))),
            }
            let view = Box::new(engine.view(run).await.ok()?);
            if view.position > position {
                let state = (!view.status.has_ended()).then_some((engine, updates, view.position));
                return Some((RunItem::View { view }, state));
            }
        }
    });
    respond(api, &headers, stream::iter([RunItem::View { view: Box::new(first) }]).chain(rest))
}

/// Sends `items` until they end, the engine shuts down, or the caller's token stops working.
fn respond(
    api: Arc<Inner>,
    headers: &HeaderMap,
    items: impl Stream<Item: Serialize + Send> + Send + 'static,
) -> Result<Response, Problem> {
    let slot = api.streams.clone().try_acquire_owned().map_err(|_| Problem::overloaded())?;
    let engine = api.engine.clone();
    let reader = Arc::new((api, SecretString::from(bearer(headers).unwrap_or_default()), slot));
    let events = items
        .take_while(move |_| {
            let reader = reader.clone();
            async move {
                let (api, secret, _) = &*reader;
                matches!(api.tokens.verify(secret.expose_secret(), api.engine.now()).await, Ok(Some(_)))
            }
        })
        .take_until(async move { engine.closed().await })
        .map(|item| Event::default().json_data(item));
    let unbuffered = [(header::HeaderName::from_static("x-accel-buffering"), "no")];
    Ok((unbuffered, Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE))).into_response())
}
