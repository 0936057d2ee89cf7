//! Listing, starting and steering runs, and voting on them.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use paseo_engine::store::RunQuery;
use paseo_engine::{Ballot, DropReason, Engine, Outcome, RequestView, RunId, RunStatus, RunView, Start, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Caller, Problem, Shared};

const LARGEST_PAGE: usize = 500;
const LONGEST_WAIT: u64 = 300;

fn page_size(limit: Option<usize>) -> Result<usize, Problem> {
    match limit {
        None => Ok(50),
        Some(limit @ 1..=LARGEST_PAGE) => Ok(limit),
        Some(_) => Err(Problem::invalid(format_args!("`limit` is from 1 to {LARGEST_PAGE}"))),
    }
}

#[derive(Serialize)]
struct Dated<T> {
    #[serde(flatten)]
    item: T,
    created_at: Time,
}

/// A page from one item more than was asked for, which tells whether another page follows.
fn page<T: Serialize>(name: &str, mut items: Vec<T>, limit: usize, id: fn(&T) -> RunId) -> Json<Value> {
    let next = (items.len() > limit).then(|| id(&items[limit - 1]));
    items.truncate(limit);
    let items: Vec<_> = items.into_iter().map(|item| Dated { created_at: id(&item).created_at(), item }).collect();
    Json(json!({ name: items, "next": next }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RunFilter {
    workflow: Option<String>,
    status: Option<RunStatus>,
    before: Option<RunId>,
    limit: Option<usize>,
}

pub(super) async fn list(State(api): Shared, Query(filter): Query<RunFilter>) -> Result<Json<Value>, Problem> {
    let RunFilter { workflow, status, before, limit } = filter;
    let limit = page_size(limit)?;
    let runs = api.engine.runs(&RunQuery { workflow, status, before, limit: limit + 1, ..RunQuery::default() }).await?;
    Ok(page("runs", runs, limit, |run| run.id))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DroppedFilter {
    reason: Option<DropReason>,
    before: Option<RunId>,
    limit: Option<usize>,
}

pub(super) async fn dropped(State(api): Shared, Query(filter): Query<DroppedFilter>) -> Result<Json<Value>, Problem> {
    let DroppedFilter { reason, mut before, limit } = filter;
    let limit = page_size(limit)?;
    // Reasons have no index, so a rare one is looked for in large reads.
    let (at_once, mut events) = (if reason.is_some() { 2_000 } else { limit + 1 }, Vec::new());
    while events.len() <= limit {
        let read = api.engine.dropped(before, at_once).await?;
        before = read.get(at_once - 1).map(|event| event.id);
        events.extend(read.into_iter().filter(|event| reason.is_none_or(|reason| event.why.reason == reason)));
        if before.is_none() {
            break;
        }
    }
    Ok(page("events", events, limit, |event| event.id))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Patience {
    #[serde(default)]
    wait: u64,
}

impl Patience {
    fn period(&self) -> Result<Duration, Problem> {
        if self.wait > LONGEST_WAIT {
            return Err(Problem::invalid(format_args!("`wait` is at most {LONGEST_WAIT} seconds")));
        }
        Ok(Duration::from_secs(self.wait))
    }
}

/// The run once it has ended or needs a person, or as it is after `period`.
async fn settled(engine: &Engine, run: RunId, period: Duration) -> Result<RunView, paseo_engine::Error> {
    if !period.is_zero()
        && let Ok(view) = tokio::time::timeout(period, engine.wait_for_person(run)).await
    {
        return view;
    }
    engine.view(run).await
}

pub(super) fn waits(uri: &Uri) -> bool {
    uri.query().is_some() && Query::<Patience>::try_from_uri(uri).is_ok_and(|patience| patience.wait > 0)
}

/// A run, and what the caller may do about it.
#[derive(Serialize)]
pub(super) struct Shown {
    #[serde(flatten)]
    run: RunView,
    may_steer: bool,
    may_vote: Vec<u32>,
}

impl Shown {
    async fn to(caller: &Caller, run: RunView, engine: &Engine) -> Result<Json<Self>, Problem> {
        let asking = run.open_requests().next().is_some();
        let may_vote = if asking { engine.may_vote(run.id, &caller.person).await? } else { Vec::new() };
        Ok(Json(Self { may_steer: may_steer(caller, &run, engine), may_vote, run }))
    }
}

fn may_steer(caller: &Caller, run: &RunView, engine: &Engine) -> bool {
    let people = engine.people();
    caller.admin
        || run.requester.as_ref().is_some_and(|requester| caller.is(requester, people))
        || engine.plan().workflow(&run.workflow).is_some_and(|workflow| caller.may_start(workflow, people))
}

pub(super) async fn show(
    State(api): Shared,
    caller: Caller,
    Path(run): Path<RunId>,
    Query(patience): Query<Patience>,
) -> Result<Json<Shown>, Problem> {
    Shown::to(&caller, settled(&api.engine, run, patience.period()?).await?, &api.engine).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRun {
    workflow: String,
    #[serde(default)]
    message: String,
    #[serde(default)]
    inputs: Map<String, Value>,
    key: Option<String>,
}

pub(super) async fn start(
    State(api): Shared,
    caller: Caller,
    Query(patience): Query<Patience>,
    Json(new): Json<NewRun>,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    let (engine, period) = (&api.engine, patience.period()?);
    if engine.plan().workflow(&new.workflow).is_some_and(|workflow| !caller.may_start(workflow, engine.people())) {
        return Err(not_listed(&caller, &new.workflow));
    }
    let mut start = Start::new(new.workflow, new.message);
    start.inputs = new.inputs;
    start.requester = Some(caller.person.clone());
    // Otherwise one caller's key could stand in the way of another's run.
    start.key = new.key.map(|key| json!(["api", caller.person, key]).to_string());
    let run = settled(engine, engine.start(start).await?, period).await?;
    if run.status == RunStatus::Rejected {
        return Err(rejected(&run));
    }
    Ok((StatusCode::CREATED, Shown::to(&caller, run, engine).await?))
}

pub(super) fn not_listed(caller: &Caller, workflow: &str) -> Problem {
    let person = &caller.person;
    let detail = format!("`{person}` may not start `{workflow}`: it needs `on: manual.run`, and them in `from_users`");
    Problem::new(StatusCode::FORBIDDEN, "actor_forbidden", detail)
}

pub(super) fn rejected(run: &RunView) -> Problem {
    let message = run.message.as_deref().unwrap_or("the run was rejected");
    Problem::new(StatusCode::BAD_REQUEST, "invalid_input", format_args!("run {} was rejected: {message}", run.id))
        .with("issues", json!([{ "path": ["input"], "message": message }]))
}

/// Performs `action`, which has not begun yet, if the caller may steer the run.
async fn steer(
    engine: &Engine,
    caller: &Caller,
    run: RunId,
    verb: &str,
    action: impl Future<Output = Result<RunView, paseo_engine::Error>>,
) -> Result<Json<Shown>, Problem> {
    if !may_steer(caller, &engine.view(run).await?, engine) {
        let who = "only an admin, whoever started a run, or someone who may start its workflow";
        return Err(Problem::forbidden(format_args!("{who} may {verb} it")));
    }
    let view = action.await?;
    tracing::info!(%run, action = verb, by = caller.person, "steered a run");
    Shown::to(caller, view, engine).await
}

pub(super) async fn cancel(State(api): Shared, caller: Caller, Path(run): Path<RunId>) -> Result<Json<Shown>, Problem> {
    steer(&api.engine, &caller, run, "cancel", api.engine.cancel(run)).await
}

pub(super) async fn resume(State(api): Shared, caller: Caller, Path(run): Path<RunId>) -> Result<Json<Shown>, Problem> {
    steer(&api.engine, &caller, run, "resume", api.engine.resume(run)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Retry {
    from: Option<String>,
}

pub(super) async fn retry(
    State(api): Shared,
    caller: Caller,
    Path(run): Path<RunId>,
    retry: Option<Json<Retry>>,
) -> Result<Json<Shown>, Problem> {
    let from = retry.and_then(|Json(retry)| retry.from);
    steer(&api.engine, &caller, run, "retry", api.engine.retry(run, from.as_deref())).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InboxFilter {
    #[serde(default)]
    all: bool,
    before: Option<RunId>,
    limit: Option<usize>,
}

#[derive(Serialize)]
struct Asked {
    #[serde(flatten)]
    request: RequestView,
    may_vote: bool,
}

pub(super) async fn inbox(
    State(api): Shared,
    caller: Caller,
    Query(filter): Query<InboxFilter>,
) -> Result<Json<Value>, Problem> {
    let limit = page_size(filter.limit)?;
    let person = (!filter.all).then_some(caller.person.as_str());
    let requests = api.engine.inbox(person, filter.before, limit).await?;
    let next = requests.last().filter(|_| requests.len() >= limit).map(|request| request.run);
    let mut listed = Vec::new();
    for request in requests {
        let may_vote = !filter.all || api.engine.may_vote(request.run, &caller.person).await?.contains(&request.number);
        listed.push(Asked { request, may_vote });
    }
    Ok(Json(json!({ "requests": listed, "next": next })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Decision {
    step: String,
    outcome: Outcome,
    digest: Option<String>,
    note: Option<String>,
}

pub(super) async fn decide(
    State(api): Shared,
    caller: Caller,
    Path(run): Path<RunId>,
    Json(decision): Json<Decision>,
) -> Result<Json<RequestView>, Problem> {
    let mut ballot = Ballot::new(decision.step, &caller.person, decision.outcome);
    let unread = || Problem::invalid("a vote needs the `digest` of its request, from `GET inbox` or `GET runs/{run}`");
    ballot.digest = Some(decision.digest.ok_or_else(unread)?);
    ballot.note = decision.note.filter(|note| !note.trim().is_empty());
    ballot.entered_by = Some(format!("token {}", caller.id));
    Ok(Json(api.engine.vote(run, ballot).await?))
}
