//! A project's files on disk, as a server keeps them in force and lets admins change them.

mod change;
mod preset;
mod rewrite;
mod watch;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures::Stream;
use parking_lot::Mutex;
use paseo_config::{Diagnostic, Diagnostics, Layout, Loader, Plan, Severity, Sources};
use paseo_engine::Engine;
use serde::Serialize;
use tokio::sync::watch::Sender;

pub(super) use self::change::{Positions, text_of, version_of};
pub use self::preset::{Added, Preset, PresetError};
pub(super) use self::rewrite::{read, rewrite};

type Requirement = dyn Fn(&Plan) -> Vec<Objection> + Send + Sync;

/// A folder with a `.paseo/`, whose files a server puts in force. Clones share their state.
///
/// Files that do not pass the checks never replace a plan that did.
#[derive(Clone)]
pub struct Project {
    pub(super) dir: PathBuf,
    pub(super) loader: Arc<Loader>,
    requirements: Vec<Arc<Requirement>>,
    pub(super) presets: Vec<Preset>,
    standing: Sender<Arc<Standing>>,
    /// Held from reading the files until what follows from them is done, so that a later plan is never overtaken.
    turn: Arc<Mutex<()>>,
}

/// Something that a workflow needs and its host lacks, such as a connection.
#[derive(Debug, Clone)]
pub struct Objection {
    /// The workflow.
    pub workflow: String,
    /// What it lacks.
    pub message: String,
    /// Whether that keeps the plan from coming into force. Otherwise it is a warning.
    pub fatal: bool,
}

/// The problems that keep a project's files from coming into force.
#[derive(Debug, Clone, thiserror::Error)]
pub struct LoadError(Vec<Finding>);

impl LoadError {
    /// Those that are in the files themselves, and not a host's [objections](Objection).
    pub fn diagnostics(&self) -> Diagnostics {
        self.0.iter().filter_map(|finding| finding.source.clone()).collect()
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rendered = self.0.iter().map(|finding| match &finding.source {
            Some(diagnostic) => diagnostic.to_string(),
            None => format!("{}: {}", finding.file, finding.message),
        });
        f.write_str(&rendered.collect::<Vec<_>>().join("\n\n"))
    }
}

/// A diagnostic, or an objection in the same shape.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Finding {
    severity: Severity,
    code: &'static str,
    message: String,
    file: String,
    line: usize,
    column: usize,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<String>,
    #[serde(skip)]
    source: Option<Diagnostic>,
}

impl From<&Diagnostic> for Finding {
    fn from(source: &Diagnostic) -> Self {
        let Diagnostic { severity, code, message, file, line, column, path, help, .. } = source.clone();
        Self { severity, code: code.as_str(), message, file, line, column, path, help, source: Some(source.clone()) }
    }
}

/// What the checks make of a set of files.
pub(super) struct Verdict {
    plan: Option<Plan>,
    layout: Option<Layout>,
    files: HashMap<String, String>,
    findings: Vec<Finding>,
}

impl Verdict {
    fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Error)
    }

    fn into_plan(mut self) -> Result<Plan, LoadError> {
        self.plan.take().ok_or_else(|| LoadError(self.errors().cloned().collect()))
    }

    /// Every error, and the warnings about `path`.
    pub(super) fn bearing_on(mut self, path: &str) -> Vec<Finding> {
        self.findings.retain(|finding| finding.severity == Severity::Error || finding.file == path);
        self.findings
    }

    /// Whether `path` is within the loader's limits, and so cheap to parse again.
    pub(super) fn is_within_limits(&self, path: &str) -> bool {
        !self.errors().any(|error| error.file == path && error.code == paseo_config::Code::LimitExceeded.as_str())
    }
}

/// What is known of the files in force, and why those on disk are not, if they differ.
#[derive(Clone, Default)]
pub(super) struct Standing {
    pub(super) layout: Option<Layout>,
    /// The file of each workflow.
    pub(super) files: HashMap<String, String>,
    pub(super) problems: Vec<Finding>,
    sources: Sources,
}

impl Project {
    /// The project in `dir`.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        Self {
            // Watchers report real paths.
            dir: dir.canonicalize().unwrap_or(dir),
            loader: Arc::default(),
            requirements: Vec::new(),
            presets: Vec::new(),
            standing: Sender::default(),
            turn: Arc::default(),
        }
    }

    /// Checks files with `loader`, for a host with events or actions of its own.
    #[must_use]
    pub fn loader(mut self, loader: Loader) -> Self {
        self.loader = Arc::new(loader);
        self
    }

    /// Adds a check of what a plan asks of this host.
    #[must_use]
    pub fn require(mut self, check: impl Fn(&Plan) -> Vec<Objection> + Send + Sync + 'static) -> Self {
        self.requirements.push(Arc::new(check));
        self
    }

    /// Offers these to admins.
    #[must_use]
    pub fn presets(mut self, presets: impl IntoIterator<Item = Preset>) -> Self {
        self.presets.extend(presets);
        self
    }

    /// Reads and checks the files, for the plan that an engine starts with. Warnings are logged.
    ///
    /// # Errors
    ///
    /// If a file has an error, or the host objects.
    pub fn load(&self) -> Result<Plan, LoadError> {
        self.load_and(|_| {})
    }

    fn load_and(&self, apply: impl FnOnce(&Plan)) -> Result<Plan, LoadError> {
        let sources = self.sources();
        let verdict = self.judge(&sources);
        let problems: Vec<_> = verdict.errors().cloned().collect();
        let Verdict { plan: Some(plan), layout, files, findings } = verdict else {
            self.standing.send_modify(|standing| Arc::make_mut(standing).problems.clone_from(&problems));
            return Err(LoadError(problems));
        };
        for Finding { file, line, code, message, .. } in &findings {
            tracing::warn!(file, line, code, "{message}");
        }
        apply(&plan);
        self.standing.send_replace(Arc::new(Standing { layout, files, problems, sources }));
        Ok(plan)
    }

    pub(super) fn reload(&self, engine: &Engine) {
        match self.load_and(|plan| engine.reload(plan.clone())) {
            Ok(plan) => tracing::info!(workflows = plan.workflows().len(), "reloaded"),
            Err(LoadError(problems)) => {
                for Finding { file, line, code, message, .. } in &problems {
                    tracing::error!(file, line, code, problem = message, "the last good plan stays in force");
                }
            }
        }
    }

    pub(super) fn sources(&self) -> Sources {
        Sources::read(&self.dir)
    }

    pub(super) fn judge(&self, sources: &Sources) -> Verdict {
        let checked = self.loader.check(sources);
        let file_of = |workflow: &str| checked.file_of(workflow).unwrap_or_default().to_owned();
        let workflows = checked.plan.iter().flat_map(Plan::workflows);
        let files = workflows.map(|workflow| (workflow.name.clone(), file_of(&workflow.name))).collect();
        let objections =
            checked.plan.iter().flat_map(|plan| self.requirements.iter().flat_map(move |check| check(plan)));
        let objections = objections.map(|Objection { workflow, message, fatal }| Finding {
            severity: if fatal { Severity::Error } else { Severity::Warning },
            code: "unresolved",
            message: format!("workflow `{workflow}`: {message}"),
            file: file_of(&workflow),
            line: 1,
            column: 1,
            path: String::new(),
            help: None,
            source: None,
        });
        let findings = checked.diagnostics.iter().map(Finding::from).chain(objections).collect();
        let mut verdict = Verdict { plan: checked.plan, layout: checked.layout, files, findings };
        if verdict.errors().next().is_some() {
            verdict.plan = None;
        }
        verdict
    }

    pub(super) fn standing(&self) -> Arc<Standing> {
        self.standing.borrow().clone()
    }

    /// An item after each look at the files.
    pub(super) fn changes(&self) -> impl Stream<Item = ()> + use<> {
        futures::stream::unfold(self.standing.subscribe(), async |mut standing| {
            Some((standing.changed().await.ok()?, standing))
        })
    }

    /// Does `work`, which may block, while nothing else here touches the files.
    pub(super) async fn exclusively<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let project = self.clone();
        let turn = tokio::task::spawn_blocking(move || {
            let _turn = project.turn.lock();
            work(&project)
        });
        turn.await.expect("work on the files does not panic")
    }
}
