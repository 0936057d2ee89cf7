//! Hub's `POST /api/v1/manual-runs`, with its request, answer and refusals.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use paseo_engine::{DropReason, Event, RunId, RunStatus};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::caller::MANUAL_RUN;
use super::runs::{not_listed, rejected};
use super::{Caller, Problem, Shared};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ManualRun {
    project_slug: String,
    expected_version_id: Option<String>,
    trigger: String,
    actor: String,
    delivery_key: String,
    #[serde(default)]
    input: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Dispatched {
    delivery_key: String,
    provider_event_receipt_id: RunId,
    trigger_run_id: RunId,
    configured_trigger_name: String,
    workflow_status: RunStatus,
}

pub(super) async fn dispatch(
    State(api): Shared,
    caller: Caller,
    Json(request): Json<ManualRun>,
) -> Result<Json<Dispatched>, Problem> {
    let project = field("projectSlug", &request.project_slug, 100)?;
    let trigger = field("trigger", &request.trigger, 200)?;
    let actor = field("actor", &request.actor, 200)?;
    let key = field("deliveryKey", &request.delivery_key, 200)?;
    if request.expected_version_id.is_some() {
        let detail = "this server's configuration has no version id: leave `expectedVersionId` out";
        return Err(Problem::new(StatusCode::CONFLICT, "configuration_changed", detail));
    }
    let (engine, plan) = (&api.engine, api.engine.plan());
    let Some(workflow) = plan.workflow(trigger).filter(|it| it.enabled && it.on.iter().any(|on| on == MANUAL_RUN))
    else {
        let detail = format_args!("no workflow named `{trigger}` has `on: manual.run`");
        return Err(Problem::new(StatusCode::NOT_FOUND, "trigger_not_found", detail));
    };

    // Hub takes the caller's word for who acts. Ignoring that word instead would let through everyone for whom a relay
    // speaks, so it must agree with the token.
    let sender = if caller.is(actor, engine.people()) {
        caller.listed_as(workflow, engine.people()).ok_or_else(|| not_listed(&caller, trigger))
    } else {
        let detail = format_args!("this token is `{}`'s, so `actor` must name them", caller.person);
        Err(Problem::new(StatusCode::FORBIDDEN, "actor_forbidden", detail))
    };
    let mut event = Event::new(MANUAL_RUN, request.input.as_str().unwrap_or_default());
    event.workflow = Some(trigger.to_owned());
    let event = match sender {
        Ok(sender) => event.sender(sender).key(json!([MANUAL_RUN, project, key]).to_string()),
        Err(problem) => {
            // It has no key, so that a refused caller cannot use up another's.
            event.refused = Some((DropReason::TriggerFiltersRejected, problem.to_string()));
            engine.submit(event.sender(&caller.person)).await?;
            return Err(problem);
        }
    };

    let submitted = engine.submit(event).await?;
    let conflict = |detail: &str| Problem::new(StatusCode::CONFLICT, "dispatch_conflict", detail);
    let Some(&run) = submitted.runs.first() else {
        let unmatched = submitted.dropped.iter().flat_map(|dropped| &dropped.unmatched).next();
        return Err(conflict(unmatched.map_or("this delivery started no run", |unmatched| &unmatched.why)));
    };
    // A new run that is under way need not be read back.
    let workflow_status = if submitted.duplicate || !submitted.rejected.is_empty() {
        let view = engine.view(run).await?;
        // Hub's clients know four states.
        match view.status {
            _ if view.workflow != trigger => return Err(conflict("this `deliveryKey` has started another workflow")),
            RunStatus::Rejected => return Err(rejected(&view)),
            RunStatus::Waiting | RunStatus::Suspended => RunStatus::Running,
            RunStatus::Halted | RunStatus::Cancelled => RunStatus::Failed,
            status => status,
        }
    } else {
        RunStatus::Running
    };
    Ok(Json(Dispatched {
        delivery_key: key.to_owned(),
        provider_event_receipt_id: run,
        trigger_run_id: run,
        configured_trigger_name: trigger.to_owned(),
        workflow_status,
    }))
}

fn field<'a>(name: &str, value: &'a str, longest: usize) -> Result<&'a str, Problem> {
    let value = value.trim();
    if (1..=longest).contains(&value.chars().count()) {
        return Ok(value);
    }
    let message = format!("must have 1 to {longest} characters");
    Err(Problem::invalid(format_args!("`{name}` {message}"))
        .with("issues", json!([{ "path": [name], "message": message }])))
}
