//! Starter workflows, and adding one to a project.

use std::collections::BTreeSet;
use std::io;

use axum::http::StatusCode;
use paseo_config::{Layout, Sources, StepKind};
use serde::Serialize;
use serde_yaml::{Mapping, Value};

use super::change::{refused, write};
use super::{LoadError, Project, read, rewrite};
use crate::api::Problem;

const HUB_PATHS: [&str; 2] = [".paseo/hub.yml", ".paseo/hub.yaml"];

/// A workflow that can be [added](Project::add) to a project.
#[derive(Debug, Clone)]
pub struct Preset {
    /// The workflow's name, and that of its files.
    pub name: String,
    /// What it does, in a line.
    pub about: String,
    /// The text of its workflow file.
    pub workflow: String,
    /// The text of a `hub.yml` that has the environments and agents which it uses. The two must load by themselves.
    pub hub: String,
    /// The text of its file of test cases.
    pub cases: Option<String>,
}

/// What adding a preset did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Added {
    /// New files, by their path from the project.
    pub created: Vec<String>,
    /// Entries put into an existing `hub.yml`, such as `agents.coder`.
    pub inserted: Vec<String>,
    /// Files and entries that the project had already, which are used in place of the preset's.
    pub kept: Vec<String>,
}

/// Why a preset was not added.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PresetError {
    /// The project has another layout.
    #[error("only a project that keeps its workflows in .paseo/workflows/ can take a preset")]
    Layout,
    /// The project would not load with it, so nothing was written.
    #[error("nothing was written, because the project would not load")]
    Refused(#[source] LoadError),
    /// A file could not be written.
    #[error("cannot write {path}: {cause}")]
    Write {
        /// The file, from the project.
        path: String,
        /// What went wrong.
        cause: io::Error,
    },
}

impl From<PresetError> for Problem {
    fn from(error: PresetError) -> Self {
        match error {
            PresetError::Layout => Self::new(StatusCode::CONFLICT, "refused", error),
            PresetError::Refused(LoadError(errors)) => refused(&errors[0], &errors),
            PresetError::Write { .. } => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "unwritable", error),
        }
    }
}

impl Project {
    /// Writes a preset's workflow and cases, and gives `hub.yml` the entries that it lacks for them. Nothing that the
    /// project has is replaced, and a folder without a `.paseo/` gets one.
    ///
    /// ```
    /// use paseo_providers::api::{Preset, Project};
    ///
    /// let preset = Preset {
    ///     name: "build".into(),
    ///     about: "Builds the project.".into(),
    ///     workflow: "{name: build, steps: [{id: make, kind: command, environment: here, run: [make]}]}".into(),
    ///     hub: "environments: {here: {kind: local}}".into(),
    ///     cases: None,
    /// };
    /// let dir = tempfile::tempdir()?;
    /// let project = Project::new(dir.path());
    /// assert_eq!(project.add(&preset)?.created, [".paseo/hub.yml", ".paseo/workflows/build.yml"]);
    /// assert!(project.load()?.workflow("build").is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the project would not load with it, or a file cannot be written.
    pub fn add(&self, preset: &Preset) -> Result<Added, PresetError> {
        let (mut sources, mut added) = (self.sources(), Added::default());
        let workflow = format!(".paseo/workflows/{}.yml", preset.name);
        if sources.get(&workflow).is_some() {
            added.kept.push(workflow);
            return Ok(added);
        }
        let before = self.judge(&sources);
        if before.layout.is_some_and(|layout| layout != Layout::Bundle) {
            return Err(PresetError::Layout);
        }

        // Each is a path, its text, and whether it replaces a file.
        let mut files = Vec::new();
        match HUB_PATHS.into_iter().find_map(|path| Some((path, sources.get(path)?))) {
            None => files.push((HUB_PATHS[0].to_owned(), preset.hub.clone(), false)),
            // One that cannot be edited is left as it is, and the checks then say what is wrong or missing.
            Some((path, hub)) if before.is_within_limits(path) => {
                let completed = complete(hub, &preset.hub, self.needs(preset, &workflow)?, &mut added);
                files.extend(completed.filter(|text| text != hub).map(|text| (path.to_owned(), text, true)));
            }
            Some(_) => {}
        }
        files.push((workflow, preset.workflow.clone(), false));
        files.iter().for_each(|(path, text, _)| sources.insert(path, text));
        self.judge(&sources).into_plan().map_err(PresetError::Refused)?;

        if let Some(cases) = &preset.cases {
            let path = format!(".paseo/tests/{}.yml", preset.name);
            match self.dir.join(&path).symlink_metadata() {
                Ok(_) => added.kept.push(path),
                Err(_) => files.push((path, cases.clone(), false)),
            }
        }
        for (path, text, replace) in files {
            write(&self.dir.join(&path), &text, replace)
                .map_err(|cause| PresetError::Write { path: path.clone(), cause })?;
            added.created.extend((!replace).then_some(path));
        }
        Ok(added)
    }

    /// The section and name of every entry of the preset's `hub.yml` that one of its steps can use.
    fn needs(&self, preset: &Preset, path: &str) -> Result<BTreeSet<(&'static str, String)>, PresetError> {
        let alone = Sources::from_iter([(HUB_PATHS[0], &preset.hub), (path, &preset.workflow)]);
        // What the host requires is for the project as a whole, whose own entries may stand in for the preset's.
        let by_itself = Self { requirements: Vec::new(), ..self.clone() };
        let plan = by_itself.judge(&alone).into_plan().map_err(PresetError::Refused)?;
        let mut needs = BTreeSet::new();
        for step in plan.workflows().iter().flat_map(|workflow| &workflow.steps) {
            let environments = step.kind.process().into_iter().flat_map(|process| process.environment.choices());
            needs.extend(environments.map(|environment| ("environments", environment.name.clone())));
            if let StepKind::Agent(step) = &step.kind {
                let agents = step.agent.choices().chain(&step.fallback);
                needs.extend(agents.filter_map(|agent| Some(("agents", agent.name.clone()?))));
            }
        }
        Ok(needs)
    }
}

/// `hub` with those of the `needs` that it lacks, as `offered` has them.
fn complete(hub: &str, offered: &str, needs: BTreeSet<(&str, String)>, added: &mut Added) -> Option<String> {
    if serde_yaml::from_str::<Value>(hub).ok() == Some(Value::Null) {
        added.inserted.extend(needs.iter().map(|(section, name)| format!("{section}.{name}")));
        return Some(format!("{hub}\n{offered}"));
    }
    let (mut wanted, offered) = (read(hub)?, read(offered)?);
    for (section, name) in needs {
        if wanted[section].is_null() {
            wanted[section] = Mapping::new().into();
        }
        let (entries, ours) = (wanted[section].as_mapping_mut()?, &offered[section][&name]);
        match entries.get(&name) {
            Some(theirs) if theirs == ours => {}
            Some(_) => added.kept.push(format!("{section}.{name}")),
            None => {
                added.inserted.push(format!("{section}.{name}"));
                entries.insert(name.into(), ours.clone());
            }
        }
    }
    rewrite(hub, &wanted)
}
