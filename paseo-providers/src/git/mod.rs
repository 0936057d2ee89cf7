//! Git, run with the host's authority in checkouts that agents have written to, and the action [`GitPush`].
//!
//! An agent can plant hooks and settings that name programs, so a repository is never trusted with those. Work on
//! its files turns them off. Work on the network happens in a scratch repository that shares only its objects.

pub(crate) mod push;
pub(crate) mod remote;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use paseo_engine::AdapterError;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub use push::GitPush;

/// A process's environment.
pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// Variables that point git at a repository, as when the host was itself started by a hook.
pub(crate) const LOCATING: [&str; 8] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
];

const TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Why git did not do something, in its own words where it gave any.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct GitError(pub(crate) String);

impl From<std::io::Error> for GitError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<GitError> for AdapterError {
    fn from(error: GitError) -> Self {
        Self::Permanent(error.0)
    }
}

/// Runs git in one checkout.
#[derive(Clone)]
pub(crate) struct Git {
    root: PathBuf,
    env: Variables,
}

/// What one run of git did.
pub(crate) struct Output {
    pub(crate) success: bool,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Output {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim_end_matches('\n').to_owned()
    }
}

impl Git {
    /// The checkout that holds `dir`, if one does.
    pub(crate) async fn open(dir: &Path, env: &Variables) -> Result<Option<Self>, GitError> {
        // Git would take the root from `core.worktree`, which can name any folder on the machine.
        let Some(root) = dir.ancestors().find(|dir| dir.join(".git").exists()) else { return Ok(None) };
        let mut env = env.clone();
        env.retain(|name, _| !LOCATING.iter().any(|locating| name == locating));
        let git = Self { root: root.to_owned(), env }
            .with("GIT_WORK_TREE", root)
            .with("GIT_ALLOW_PROTOCOL", "")
            .with("GIT_NO_REPLACE_OBJECTS", "1")
            .with("GIT_OPTIONAL_LOCKS", "0")
            .with("GIT_TERMINAL_PROMPT", "0")
            .with("LC_ALL", "C");
        git.disarmed().await.map(Some)
    }

    /// Overrides each of the repository's own settings that names a program with the user's value, or with nothing.
    ///
    /// A filter that is `required` then fails, so that a file which it would encrypt is never stored in the clear.
    async fn disarmed(mut self) -> Result<Self, GitError> {
        let listing = self.text(&["config", "--list", "--show-scope", "-z"]).await?;
        let fields: Vec<_> = listing.split('\0').collect();
        let mut trusted = BTreeMap::new();
        let mut overrides = BTreeMap::new();
        for &[scope, setting] in fields.as_chunks().0 {
            let (key, value) = setting.split_once('\n').unwrap_or((setting, ""));
            if !matches!(scope, "local" | "worktree") {
                trusted.insert(key, value);
                continue;
            }
            let names_program = matches!(key.rsplit('.').next(), Some("clean" | "smudge" | "process" | "path"));
            if names_program && (key.starts_with("filter.") || key.starts_with("lfs.")) {
                // A name that is not UTF-8 was changed by reading it, so overriding it would miss.
                if key.contains(char::REPLACEMENT_CHARACTER) {
                    return Err(GitError(format!("the repository's setting `{key}` has a name that is not UTF-8")));
                }
                overrides.insert(key.to_owned(), trusted.get(key).copied().unwrap_or_default());
            } else if let Some(hook) = key.strip_suffix(".command").filter(|key| key.starts_with("hook.")) {
                overrides.insert(format!("{hook}.enabled"), "false");
            }
        }
        let count = self.env.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str()?.parse().ok());
        for (index, (key, value)) in (count.unwrap_or(0_usize)..).zip(overrides) {
            self = self
                .with(format!("GIT_CONFIG_KEY_{index}"), key)
                .with(format!("GIT_CONFIG_VALUE_{index}"), value)
                .with("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        Ok(self)
    }

    /// The checkout's top folder.
    #[cfg(feature = "local")]
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The same, with one more variable in its environment.
    pub(crate) fn with(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    pub(crate) fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new("git");
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args);
        command.current_dir(&self.root).env_clear().envs(&self.env).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs git to its end, however that goes.
    pub(crate) async fn attempt(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Output, GitError> {
        let mut child = self.command(args).spawn().map_err(|error| {
            GitError(format!("cannot run `git`: {error}; get it from https://git-scm.com/downloads"))
        })?;
        let stdin = child.stdin.take();
        let feed = async move {
            if let Some(mut stdin) = stdin {
                // If git stopped reading, its exit says why.
                stdin.write_all(input).await.ok();
            }
        };
        let output = tokio::time::timeout(TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 })
            .await
            .map_err(|_| GitError(format!("git timed out after {} minutes", TIMEOUT.as_secs() / 60)))??;
        let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        Ok(Output { success: output.status.success(), stdout: output.stdout, stderr })
    }

    /// Runs git, which must succeed.
    pub(crate) async fn run(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Output, GitError> {
        let output = self.attempt(args, input).await?;
        if output.success {
            return Ok(output);
        }
        let verb = args.first().map(|verb| verb.as_ref().to_string_lossy()).unwrap_or_default();
        Err(GitError(format!("`git {verb}` failed in {}: {}", self.root.display(), output.stderr)))
    }

    /// What git prints; it must succeed.
    pub(crate) async fn text(&self, args: &[&str]) -> Result<String, GitError> {
        Ok(self.run(args, b"").await?.text())
    }

    /// What git prints, or `None` if it fails, which is how it says no.
    pub(crate) async fn query(&self, args: &[&str]) -> Result<Option<String>, GitError> {
        let output = self.attempt(args, b"").await?;
        Ok(output.success.then(|| output.text()))
    }

    /// Where the repository keeps a file such as `index`.
    pub(crate) async fn path(&self, name: &str) -> Result<PathBuf, GitError> {
        Ok(self.root.join(self.text(&["rev-parse", "--git-path", name]).await?))
    }

    /// Whether `commit` is `descendant` or in its history.
    pub(crate) async fn is_ancestor(&self, commit: &str, descendant: &str) -> Result<bool, GitError> {
        Ok(self.query(&["merge-base", "--is-ancestor", commit, descendant]).await?.is_some())
    }

    /// Refuses what git would not take as a branch's name, or could take as something else.
    pub(crate) async fn check_branch_name(&self, name: &str) -> Result<(), GitError> {
        let plain = !name.starts_with('-') && !name.starts_with("refs/") && !matches!(name, "HEAD" | "@");
        if plain
            && !name.contains('\0')
            && self.query(&["check-ref-format", &format!("refs/heads/{name}")]).await?.is_some()
        {
            return Ok(());
        }
        Err(GitError(format!("`{}` is not a valid name for a branch", name.escape_debug())))
    }
}
