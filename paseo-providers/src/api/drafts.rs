//! Workflows that agents have proposed, which do nothing until an admin activates them.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use paseo_config::report::Report;
use paseo_config::{Code, Draft, DraftError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::project::{self, Finding, version_of};
use super::workflows::Document;
use super::{Admin, Problem, Project, Shared};

impl From<DraftError> for Problem {
    fn from(error: DraftError) -> Self {
        match &error {
            DraftError::NotFound { .. } => Self::new(StatusCode::NOT_FOUND, "draft_not_found", error),
            DraftError::Exists { .. } => Self::new(StatusCode::CONFLICT, "file_changed", error),
            DraftError::Refused(problems) => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_configuration", "it does not pass the checks")
                    .with("diagnostics", json!(problems.iter().map(Finding::from).collect::<Vec<_>>()))
            }
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", error),
        }
    }
}

pub(super) async fn list(State(api): Shared, _: Admin) -> Result<Json<Value>, Problem> {
    let names = api.project()?.exclusively(|project| Draft::list(&project.dir)).await?;
    Ok(Json(json!({ "drafts": names.iter().map(|name| json!({ "name": name })).collect::<Value>() })))
}

#[derive(Serialize)]
pub(super) struct Shown {
    text: String,
    version: String,
    document: Document,
    diagnostics: Vec<Finding>,
    report: Option<String>,
}

pub(super) async fn show(State(api): Shared, _: Admin, Path(name): Path<String>) -> Result<Json<Shown>, Problem> {
    let show = move |project: &Project| {
        let draft = Draft::read(&project.dir, &name)?;
        let (report, problems) = match project.loader.check_draft(&project.sources(), &draft) {
            Ok(plan) => (Report::new(&plan).workflow(&name).map(ToString::to_string), Default::default()),
            Err(problems) => (None, problems),
        };
        let (text, oversized) = (draft.text(), problems.iter().any(|problem| problem.code == Code::LimitExceeded));
        let document = if oversized { None } else { project::read(text) };
        let diagnostics = problems.iter().map(Finding::from).collect();
        Ok(Json(Shown { text: text.to_owned(), version: version_of(text), document, diagnostics, report }))
    };
    api.project()?.exclusively(show).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Read {
    version: String,
}

pub(super) async fn activate(
    State(api): Shared,
    Admin(by): Admin,
    Path(name): Path<String>,
    Json(Read { version }): Json<Read>,
) -> Result<StatusCode, Problem> {
    let engine = api.engine.clone();
    let activate = move |project: &Project| {
        let draft = Draft::read(&project.dir, &name)?;
        if version_of(draft.text()) != version {
            let detail = "this draft has changed since it was read: read it again";
            return Err(Problem::new(StatusCode::CONFLICT, "file_changed", detail));
        }
        project.loader.activate(&project.dir, &draft)?;
        project.reload(&engine);
        tracing::info!(draft = name, by = by.person, "activated a draft");
        Ok(StatusCode::NO_CONTENT)
    };
    api.project()?.exclusively(activate).await
}

pub(super) async fn discard(State(api): Shared, _: Admin, Path(name): Path<String>) -> Result<StatusCode, Problem> {
    // Not read first, so that one which cannot be read can still be got rid of.
    let draft = Draft::new(name, "").map_err(DraftError::from)?;
    api.project()?.exclusively(move |project| draft.discard(&project.dir)).await?;
    Ok(StatusCode::NO_CONTENT)
}
