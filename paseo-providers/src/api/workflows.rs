//! The workflows in force, and an admin's changes to their files.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use paseo_config::{Sources, Workflow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::project::{self, Finding, Positions, text_of, version_of};
use super::{Admin, Caller, Inner, Problem, Project, Shared};

impl Inner {
    pub(super) fn project(&self) -> Result<&Project, Problem> {
        let absent = || Problem::new(StatusCode::NOT_FOUND, "not_found", "this server's workflows cannot be edited");
        self.project.as_ref().ok_or_else(absent)
    }
}

pub(super) async fn list(State(api): Shared, caller: Caller) -> Json<Value> {
    let (plan, standing) = (api.engine.plan(), api.project.as_ref().map(Project::standing).unwrap_or_default());
    let describe = |workflow: &Workflow| {
        let inputs = workflow.inputs.iter().map(|(name, input)| {
            let paseo_config::Input { kind, required, default, choices, .. } = input;
            json!({ "name": name, "type": kind, "required": required, "default": default, "choices": choices })
        });
        json!({
            "name": workflow.name,
            "enabled": workflow.enabled,
            "on": workflow.on,
            "inputs": inputs.collect::<Value>(),
            "steps": workflow.steps.len(),
            "file": standing.files.get(&workflow.name),
            "may_start": caller.may_start(workflow, api.engine.people()),
        })
    };
    Json(json!({
        "workflows": plan.workflows().iter().map(|workflow| describe(workflow)).collect::<Value>(),
        "agents": plan.agents().keys().collect::<Vec<_>>(),
        "environments": plan.environments().keys().collect::<Vec<_>>(),
        // They can quote files, which only admins may read.
        "problems": if caller.admin { &standing.problems[..] } else { &[] },
        "layout": standing.layout,
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    path: String,
    #[serde(default)]
    workflow: String,
}

/// Unlike `serde_json`'s, this keeps the order of keys.
pub(super) type Document = Option<serde_yaml::Value>;

#[derive(Serialize)]
pub(super) struct File {
    text: String,
    version: String,
    document: Document,
    positions: Positions,
}

pub(super) async fn read(State(api): Shared, _: Admin, Query(wanted): Query<Wanted>) -> Result<Json<File>, Problem> {
    let read = move |project: &Project| {
        let (sources, path) = (project.sources(), &wanted.path);
        let Some(text) = text_of(&sources, path) else {
            let detail = format_args!("the project has no readable file `{path}`");
            return Err(Problem::new(StatusCode::NOT_FOUND, "file_not_found", detail));
        };
        let document = project.judge(&sources).is_within_limits(path).then(|| project::read(text)).flatten();
        let positions = project.positions(&wanted.workflow);
        Ok(Json(File { text: text.to_owned(), version: version_of(text), document, positions }))
    };
    api.project()?.exclusively(read).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Edit {
    path: String,
    text: String,
    document: Document,
}

#[derive(Serialize)]
pub(super) struct Checked {
    text: String,
    document: Document,
    diagnostics: Vec<Finding>,
}

pub(super) async fn check(State(api): Shared, _: Admin, Json(edit): Json<Edit>) -> Result<Json<Checked>, Problem> {
    let check = move |project: &Project| {
        let Edit { path, mut text, document } = edit;
        if let Some(wanted) = &document {
            let detail =
                "this change cannot be made without losing some of the file's layout: undo it, and use the YAML";
            let unfit = || Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "cannot_edit", detail);
            text = project::rewrite(&text, wanted).ok_or_else(unfit)?;
        }
        let mut sources = project.sources();
        sources.insert(&path, &text);
        let verdict = project.judge(&sources);
        let document = document.or_else(|| verdict.is_within_limits(&path).then(|| project::read(&text)).flatten());
        Ok(Json(Checked { text, document, diagnostics: verdict.bearing_on(&path) }))
    };
    api.project()?.exclusively(check).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Saving {
    path: String,
    text: String,
    version: Option<String>,
    #[serde(default)]
    workflow: String,
    positions: Option<Positions>,
}

pub(super) async fn save(
    State(api): Shared,
    Admin(by): Admin,
    Json(saving): Json<Saving>,
) -> Result<Json<Value>, Problem> {
    let engine = api.engine.clone();
    let save = move |project: &Project| {
        let Saving { path, text, version, workflow, positions } = saving;
        let (sources, saved) = (project.sources(), version_of(&text));
        unchanged(&sources, &path, version.as_deref(), &saved)?;
        project.change(&sources, &path, &text, &engine)?;
        tracing::info!(file = path, by = by.person, "saved a file");
        positions.map_or(Ok(()), |positions| project.keep_positions(&workflow, &positions))?;
        Ok(Json(json!({ "version": saved })))
    };
    api.project()?.exclusively(save).await
}

/// A file that already is as it would be saved is no conflict: the answer to an earlier try may have been lost.
fn unchanged(sources: &Sources, path: &str, read: Option<&str>, saved: &str) -> Result<(), Problem> {
    let now = text_of(sources, path).map(version_of);
    let what = match now.as_deref() {
        now if now == read || now == Some(saved) => return Ok(()),
        None => "has been removed",
        Some(_) if read.is_none() => "exists already",
        Some(_) => "has changed since it was read",
    };
    Err(Problem::new(StatusCode::CONFLICT, "file_changed", format_args!("nothing was saved, because {path} {what}")))
}

pub(super) async fn presets(State(api): Shared, _: Admin) -> Result<Json<Value>, Problem> {
    let plan = api.engine.plan();
    let presets = api.project()?.presets.iter().map(
        |preset| json!({ "name": preset.name, "about": preset.about, "added": plan.workflow(&preset.name).is_some() }),
    );
    Ok(Json(json!({ "presets": presets.collect::<Value>() })))
}

pub(super) async fn add_preset(
    State(api): Shared,
    Admin(by): Admin,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let engine = api.engine.clone();
    let add = move |project: &Project| {
        let unknown = || Problem::new(StatusCode::NOT_FOUND, "preset_not_found", "there is no such preset");
        let preset = project.presets.iter().find(|preset| preset.name == name).ok_or_else(unknown)?;
        project.add(preset)?;
        project.reload(&engine);
        tracing::info!(preset = name, by = by.person, "added a preset");
        Ok(StatusCode::NO_CONTENT)
    };
    api.project()?.exclusively(add).await
}
