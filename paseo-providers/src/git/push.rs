//! Pushing exactly what was approved.

use std::collections::BTreeMap;

use async_trait::async_trait;
use paseo_engine::{Action, AdapterError, Snapshot, Write};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::remote::without_password;
use super::{Git, Variables};

/// The action `git.push`: pushes the approved commit to a branch, and never by force.
///
/// Its `with` takes `branch` (by default the one that was checked out) and `remote` (the name of one of the
/// repository's remotes, by default `origin`). Its receipt has `remote`, `branch` and `commit`. It logs in as git
/// would for the host's user.
///
/// ```
/// use paseo_engine::Builder;
/// use paseo_providers::git::GitPush;
///
/// # let builder = paseo_engine::Engine::builder(Default::default(), paseo_engine::store::MemoryStore::new());
/// let builder: Builder = builder.action(GitPush::NAME, GitPush::new());
/// ```
#[derive(Clone)]
pub struct GitPush {
    env: Variables,
}

/// Where to push.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Remote<'a> {
    /// One of the repository's remotes.
    Named(&'a str),
    /// An address that the host chose. It must not come from a workflow or an agent.
    #[cfg_attr(
        not(any(feature = "github", all(test, feature = "local"))),
        expect(dead_code, reason = "for actions that bring their own credentials")
    )]
    Url(&'a str),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    branch: Option<String>,
    remote: Option<String>,
}

impl GitPush {
    /// The name that workflows know it by.
    pub const NAME: &str = "git.push";

    /// Pushes with this process's environment.
    pub fn new() -> Self {
        Self::with_environment(std::env::vars_os().collect())
    }

    pub(crate) fn with_environment(env: Variables) -> Self {
        Self { env }
    }

    /// Makes `branch` of the remote hold the snapshot's commit, with `extra` added to git's environment.
    /// A branch that holds it already, even under later commits, is left as it is.
    pub(crate) async fn push(
        &self,
        snapshot: &Snapshot,
        remote: Remote<'_>,
        branch: &str,
        extra: &BTreeMap<String, SecretString>,
    ) -> Result<(), AdapterError> {
        let Snapshot { dir, commit, .. } = snapshot;
        if !matches!(commit.len(), 40 | 64) || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(AdapterError::Permanent(format!("`{commit}` is not the id of a commit")));
        }
        let checkout = if dir.join(".git").exists() { Git::open(dir, &self.env).await? } else { None };
        let checkout =
            checkout.ok_or_else(|| AdapterError::Permanent(format!("the checkout at {} is gone", dir.display())))?;
        checkout.check_branch_name(branch).await?;
        let url = match remote {
            Remote::Named(name) => checkout.push_url(name, &snapshot.remotes).await?,
            Remote::Url(url) => url.to_owned(),
        };
        let scratch = checkout.scratch().await?;
        let mut git =
            extra.iter().fold(scratch.git.clone(), |git, (name, value)| git.with(name, value.expose_secret()));
        if url.starts_with('/') {
            // A folder needs no login, and its hooks run on this machine, so they get none of the host's secrets.
            let needed = ["GIT_", "HOME", "LC_ALL", "PATH", "TMPDIR", "XDG_CONFIG_HOME"];
            git.env.retain(|name, _| needed.iter().any(|start| name.to_string_lossy().starts_with(start)));
        }

        let target = format!("refs/heads/{branch}");
        let push = ["push", "--porcelain", "--no-follow-tags", "--recurse-submodules=no", "--"];
        let pushed = git.attempt(&[&push[..], &[&url, &format!("{commit}:{target}")]].concat(), b"").await;
        let pushed = pushed.map_err(|error| AdapterError::Transient(error.0))?;
        if pushed.success {
            remember(&checkout, snapshot).await;
            return Ok(());
        }
        let report = pushed.text();
        // The remote also refuses a push that another one overtakes, as that of a host which has just died can.
        if report.contains("rejected]") {
            git.text(&["update-ref", "refs/heads/approved", commit]).await?;
            let fetched = git.query(&["fetch", "--quiet", "--no-tags", "--", &url, &target]).await?;
            if fetched.is_some() && git.is_ancestor(commit, "FETCH_HEAD").await? {
                remember(&checkout, snapshot).await;
                return Ok(());
            }
        }
        if report.contains("[rejected]") {
            return Err(AdapterError::Permanent(format!(
                "the remote's `{branch}` has commits that the approved one lacks, and a push is never forced"
            )));
        }
        let refusal = report.lines().find(|line| line.starts_with('!')).and_then(|line| line.rsplit('\t').next());
        let said = without_password(format!("{}\n{}", refusal.unwrap_or_default(), pushed.stderr).trim(), &url);
        Err(classify(format!("cannot push to `{branch}`: {said}")))
    }
}

/// The ref by which a worktree remembers the last snapshot that was pushed while `branch` was checked out.
pub(crate) fn last_pushed(branch: Option<&str>) -> String {
    format!("refs/worktree/paseo/pushed/{}", branch.unwrap_or("detached"))
}

/// Lets the worktree's next snapshot build on this one, so that it can be pushed to the same branch.
async fn remember(checkout: &Git, Snapshot { dir, branch, commit, .. }: &Snapshot) {
    let name = last_pushed(branch.as_deref());
    // The push has landed whatever comes of this. At worst the next one is refused.
    if dir.join(".git").is_file() && matches!(checkout.is_ancestor(commit, &name).await, Ok(false)) {
        checkout.query(&["update-ref", &name, commit]).await.ok();
    }
}

fn classify(message: String) -> AdapterError {
    const REFUSED: [&str; 4] =
        ["[remote rejected]", "does not appear to be a git repository", "not allowed", "bad object"];
    const NO_ENTRY: [&str; 8] = [
        "could not read Username",
        "could not read Password",
        "Authentication failed",
        "Permission denied (",
        "Host key verification failed",
        "returned error: 401",
        "returned error: 403",
        // How forges answer someone who may not see a private repository.
        "Repository not found",
    ];
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&NO_ENTRY) {
        AdapterError::Credentials(message)
    } else if says(&REFUSED) || says(&["' not found"]) {
        AdapterError::Permanent(message)
    } else {
        AdapterError::Transient(message)
    }
}

impl Default for GitPush {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for GitPush {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GitPush").finish_non_exhaustive()
    }
}

#[async_trait]
impl Action for GitPush {
    async fn perform(&self, write: Write) -> Result<Value, AdapterError> {
        let refused = |why: &dyn std::fmt::Display| AdapterError::Permanent(format!("{}: {why}", Self::NAME));
        let with: Arguments = serde_json::from_value(Value::Object(write.with)).map_err(|error| refused(&error))?;
        let snapshot = write.snapshot.ok_or_else(|| refused(&"the decision covered no git checkout"))?;
        let branch = with.branch.or_else(|| snapshot.branch.clone());
        let branch = branch.ok_or_else(|| refused(&"no branch is checked out, so `with.branch` must name one"))?;
        let remote = with.remote.as_deref().unwrap_or("origin");
        self.push(&snapshot, Remote::Named(remote), &branch, &BTreeMap::new()).await?;
        Ok(json!({ "remote": remote, "branch": branch, "commit": snapshot.commit }))
    }
}
