//! Repeating a prompt until it is done.
//!
//! A [`Loop`] lowers to an ordinary workflow, so it is stored, resumed, bounded and cancelled like any run. Its engine
//! needs a [`Machine`](paseo_engine::Machine), which reads the prompt files and keeps the log.
//!
//! ```
//! use paseo_providers::loops::{self, Loop};
//!
//! let folder = tempfile::tempdir()?;
//! let plan = Loop::new("fix-tests", loops::agent("codex"), "Make the tests pass.")
//!     .check("cargo test")
//!     .max_iterations(10)
//!     .create(folder.path())?;
//! assert!(plan.workflow("fix-tests").is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod lower;
#[cfg(test)]
#[cfg(all(feature = "daemon-link", feature = "local-daemon", feature = "local"))]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use paseo_config::{Agent, Diagnostics, Plan};
use serde_json::json;

const TARGET_PROMPT: &str = "target-prompt.md";
const VERIFIER_PROMPT: &str = "verifier-prompt.md";

/// A loop to create.
///
/// In each pass the target works, the check runs, and the verifier judges. The loop is done when the check passes and
/// the verifier, or without one the target, says so. Otherwise the reason goes to the next pass.
#[derive(Debug, Clone)]
#[must_use]
pub struct Loop {
    name: String,
    worker: Agent,
    prompt: String,
    /// The daemon and id of an agent to prompt, in place of a new worker.
    existing: Option<(String, String)>,
    verifier: Option<(Agent, String)>,
    check: Option<String>,
    daemon: Option<String>,
    cwd: String,
    worktree: Option<String>,
    archive: bool,
    sleep: Option<Duration>,
    max_iterations: Option<u32>,
    max_time: Option<Duration>,
    budget_usd: Option<f64>,
}

/// Why a loop cannot be created.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoopError {
    /// Its settings do not go together, or one is out of range.
    #[error("{0}")]
    Invalid(&'static str),
    /// The workflow that it lowers to does not load.
    #[error("the loop is not a valid workflow:\n{0}")]
    Workflow(Diagnostics),
    /// Its folder cannot be written.
    #[error("cannot write {}", path.display())]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// The cause.
        source: std::io::Error,
    },
}

/// The agent that `provider` or `provider/model` names.
pub fn agent(target: &str) -> Agent {
    let (provider, model) = target.split_once('/').map_or((target, None), |(provider, model)| (provider, Some(model)));
    serde_json::from_value(json!({ "provider": provider, "model": model })).expect("an agent needs only a provider")
}

impl Loop {
    /// A loop that gives `prompt` to a new `worker` in each pass, on this machine, in the project's folder. `name`
    /// becomes the workflow's. With no bound it gets an hour.
    pub fn new(name: impl Into<String>, worker: Agent, prompt: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            worker,
            prompt: prompt.into(),
            existing: None,
            verifier: None,
            check: None,
            daemon: None,
            cwd: ".".into(),
            worktree: None,
            archive: false,
            sleep: None,
            max_iterations: None,
            max_time: None,
            budget_usd: None,
        }
    }

    /// Prompts this agent of `daemon` in each pass, whenever it is idle. The worker only says which provider it has.
    pub fn existing_agent(self, daemon: impl Into<String>, id: impl Into<String>) -> Self {
        Self { existing: Some((daemon.into(), id.into())), ..self }
    }

    /// Has a new agent judge each pass.
    pub fn verifier(self, verifier: Agent, prompt: impl Into<String>) -> Self {
        Self { verifier: Some((verifier, prompt.into())), ..self }
    }

    /// Runs this shell command on this machine after the target. If it fails, its output is the pass's reason and no
    /// verifier is asked.
    pub fn check(self, command: impl Into<String>) -> Self {
        Self { check: Some(command.into()), ..self }
    }

    /// Creates its agents on this daemon, which needs an absolute [`cwd`](Self::cwd).
    pub fn on_daemon(self, daemon: impl Into<String>) -> Self {
        Self { daemon: Some(daemon.into()), ..self }
    }

    /// Works in this folder.
    pub fn cwd(self, cwd: impl Into<String>) -> Self {
        Self { cwd: cwd.into(), ..self }
    }

    /// Works in one new worktree, on a branch of this name, through all passes.
    pub fn worktree(self, branch: impl Into<String>) -> Self {
        Self { worktree: Some(branch.into()), ..self }
    }

    /// Archives each agent that it created on a daemon when that has ended.
    pub fn archive(self, archive: bool) -> Self {
        Self { archive, ..self }
    }

    /// Pauses between passes.
    pub fn sleep(self, sleep: Duration) -> Self {
        Self { sleep: Some(sleep), ..self }
    }

    /// Fails after so many passes.
    pub fn max_iterations(self, passes: u32) -> Self {
        Self { max_iterations: Some(passes), ..self }
    }

    /// Times out after so long, even in the middle of a pass.
    pub fn max_time(self, time: Duration) -> Self {
        Self { max_time: Some(time), ..self }
    }

    /// Fails once its agents have spent so many dollars.
    pub fn budget_usd(self, dollars: f64) -> Self {
        Self { budget_usd: Some(dollars), ..self }
    }

    /// Checks the loop and gives its plan, whose one workflow has the loop's name. Nothing is written.
    ///
    /// # Errors
    ///
    /// If its settings are wrong.
    pub fn plan(&self, folder: &Path) -> Result<Plan, LoopError> {
        let faults = [
            (self.prompts().any(|(_, prompt)| prompt.trim().is_empty()), "a prompt is empty"),
            (self.max_iterations == Some(0), "a loop needs at least one iteration"),
            (self.existing.is_some() && self.worktree.is_some(), "an existing agent cannot move to a worktree"),
            (
                self.daemon.is_some() && self.worktree.is_some() && self.check.is_some(),
                "a check cannot run in a worktree that a daemon has yet to make: make it first, and work in its folder",
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
            return Err(LoopError::Invalid(fault));
        }
        let folder = std::path::absolute(folder).map_err(cannot_write(folder))?;
        lower::plan(self, folder.to_str().ok_or(LoopError::Invalid("the path of the loop's folder is not UTF-8"))?)
    }

    /// As [`plan`](Self::plan), and writes the prompts to `folder`, where they are read anew for each pass. The run
    /// keeps `last_reason.md` and `history.log` beside them.
    ///
    /// # Errors
    ///
    /// If its settings are wrong, or the folder cannot be written or already has a loop.
    pub fn create(&self, folder: &Path) -> Result<Plan, LoopError> {
        let plan = self.plan(folder)?;
        std::fs::create_dir_all(folder).map_err(cannot_write(folder))?;
        for (name, prompt) in self.prompts() {
            let path = folder.join(name);
            let write = |mut file: std::fs::File| std::io::Write::write_all(&mut file, prompt.as_bytes());
            std::fs::File::create_new(&path).and_then(write).map_err(cannot_write(&path))?;
        }
        Ok(plan)
    }

    fn prompts(&self) -> impl Iterator<Item = (&str, &String)> {
        let verifier = self.verifier.as_ref().map(|(_, prompt)| (VERIFIER_PROMPT, prompt));
        [(TARGET_PROMPT, &self.prompt)].into_iter().chain(verifier)
    }
}

fn cannot_write(path: &Path) -> impl FnOnce(std::io::Error) -> LoopError {
    |source| LoopError::Write { path: path.to_owned(), source }
}
