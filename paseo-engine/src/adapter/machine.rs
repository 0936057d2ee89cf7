//! The machine that the host runs on: its commands, checkouts and files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use paseo_config::Environment;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::Failure;
use crate::execution::Execution;

/// What steps other than agents need of the host's machine.
#[async_trait]
#[auto_impl::auto_impl(Arc)]
pub trait Machine: Send + Sync + 'static {
    /// Runs a command, and returns once it has stopped, with everything that it started.
    ///
    /// When [`Execution::stopping`] completes, end it and return anything.
    ///
    /// # Errors
    ///
    /// Only if it could not run, as when the program is missing. A non-zero exit is an output.
    async fn command(&self, command: Command, execution: Execution) -> Result<CommandOutput, Failure>;

    /// Ends whatever is left of a command that an earlier process began.
    async fn recover(&self, execution: Execution);

    /// The state of the git checkout at `place`, uncommitted work included, or `None` if it is not one.
    /// An unchanged checkout must give the same [`Snapshot::commit`] every time, in any process.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    async fn snapshot(&self, place: &Place) -> Result<Option<Snapshot>, Failure>;

    /// The text of a prompt's `file` block.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    async fn read(&self, path: &str) -> Result<String, Failure>;
}

/// Where an execution works.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Place {
    /// The environment, with its `cwd` and `worktree`.
    pub environment: Arc<Environment>,
    /// The daemon, or `None` for this machine, even if the environment names one.
    pub daemon: Option<String>,
    /// Which worktree, if the environment has any. Executions share one exactly when this is equal. It is safe as a
    /// file name.
    pub checkout: String,
    /// The rendered `newBranch`, for a worktree that branches off.
    pub new_branch: Option<String>,
}

/// A command to run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Command {
    /// What to run.
    pub line: CommandLine,
    /// Where.
    pub place: Place,
    /// Variables to add to its environment.
    pub env: BTreeMap<String, SecretString>,
    /// Its standard input, which is otherwise empty.
    pub stdin: Option<String>,
    /// Whether standard output will be parsed, and so must come back whole.
    pub whole_stdout: bool,
}

/// A program and its arguments, or a script.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandLine {
    /// Run without a shell.
    Argv(Vec<String>),
    /// Shell source, as the author wrote it.
    Shell(String),
}

/// What a command did. Unless the step has a schema, this is its `outputs`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandOutput {
    /// Its exit code; 128 plus the signal if one ended it.
    pub exit_code: i32,
    /// Its standard output: when large, the end of it, marked as such.
    pub stdout: String,
    /// Its standard error, likewise.
    pub stderr: String,
    /// The file with all of its standard output, if that was large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout_file: Option<String>,
    /// The file with all of its standard error, if that was large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr_file: Option<String>,
}

/// A git checkout at one moment: what a person approves, and what a write pushes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The checkout's folder.
    pub dir: PathBuf,
    /// The branch that is checked out.
    pub branch: Option<String>,
    /// A commit with exactly the checkout's files: its head, or a descendant of that with the uncommitted work.
    pub commit: String,
    /// That commit's tree.
    pub tree: String,
    /// The commits and changes since the checkout began, for people to read. If it was cut, it says so.
    pub diff: String,
    /// Where each remote pushes to, by name, without its login. An agent can change that, so it is approved too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub remotes: BTreeMap<String, String>,
}

impl Snapshot {
    /// Whether an approval of this still holds for the checkout as it is `now`.
    pub(crate) fn covers(&self, now: &Self) -> bool {
        self.commit == now.commit && self.remotes == now.remotes
    }
}
