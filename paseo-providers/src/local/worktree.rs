//! Git worktrees under the state folder: making them, finding them again, and removing those that hold nothing.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use paseo_config::WorktreeMode;
use paseo_engine::{Failure, Place};
use serde::{Deserialize, Serialize};

use super::lock::{Access, Held};
use super::workplace::Notes;
use super::{Local, cannot, snapshot};
use crate::git::{Git, GitError};

/// A worktree that [`Local::prune`] left in place.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kept {
    /// Its folder.
    pub dir: PathBuf,
    /// Why it was left, as a phrase.
    pub why: String,
}

/// What the state folder has for one checkout.
pub(super) struct Files {
    pub(super) lock: PathBuf,
    root: PathBuf,
    record: PathBuf,
}

/// What is remembered of a worktree. It is written first, so that a crash half-way can be told from an agent's work.
#[derive(Serialize, Deserialize)]
struct Record {
    /// The top folder of the checkout that it was made from.
    repository: PathBuf,
    branch: String,
    /// The commit that it began at.
    base: String,
    /// Whether it was ever handed out.
    ready: bool,
}

pub(super) struct Opened {
    /// The folder that corresponds to the environment's `cwd`.
    pub(super) dir: PathBuf,
    pub(super) root: PathBuf,
    pub(super) base: String,
}

impl Files {
    fn read(&self) -> Result<Option<Record>, Failure> {
        let record = std::fs::read(&self.record).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        match record {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            record => record.map(Some).map_err(cannot("read", &self.record)),
        }
    }

    /// Durably: a record that fell back to not being ready would have an agent's work thrown away.
    async fn write(&self, record: &Record) -> Result<(), Failure> {
        let write = async {
            let draft = self.record.with_extension("draft");
            tokio::fs::write(&draft, serde_json::to_vec(record)?).await?;
            tokio::fs::File::open(&draft).await?.sync_all().await?;
            tokio::fs::rename(&draft, &self.record).await?;
            tokio::fs::File::open(self.record.parent().unwrap_or(&self.record)).await?.sync_all().await
        };
        write.await.map_err(cannot("write", &self.record))
    }
}

impl Local {
    pub(super) fn files_of(&self, checkout: &str) -> Result<Files, Failure> {
        if Path::new(checkout).file_name() != Some(OsStr::new(checkout)) {
            return Err(Failure::could_not_run(format!("`{checkout}` is not the name of a checkout")));
        }
        let records = self.folder("checkouts")?;
        Ok(Files {
            lock: records.join(format!("{checkout}.lock")),
            record: records.join(format!("{checkout}.json")),
            root: self.folder("worktrees")?.join(checkout),
        })
    }

    /// Git cannot add and remove worktrees of one repository at the same time, nor can two choose a branch's name.
    async fn lock_worktrees(&self) -> Result<Held, Failure> {
        self.locks.hold(&self.state.join("worktrees.lock"), Access::Write).await
    }

    async fn git(&self, dir: &Path) -> Result<Git, Failure> {
        let git = Git::open(dir, &self.inheritance.host).await?;
        git.ok_or_else(|| {
            Failure::could_not_run(format!("a worktree needs a git repository, and {} is not in one", dir.display()))
        })
    }

    /// Git in a worktree, and never in a repository that happens to hold the state folder.
    pub(super) async fn worktree_git(&self, root: &Path) -> Result<Git, Failure> {
        if !root.join(".git").exists() {
            return Err(Failure::could_not_run(format!("{} is no longer a git checkout", root.display())));
        }
        self.git(root).await
    }

    /// The place's worktree of the repository that holds `source`, made if it is not there.
    pub(super) async fn open_worktree(
        &self,
        place: &Place,
        mode: &WorktreeMode,
        source: &Path,
        note: Notes<'_>,
    ) -> Result<Opened, Failure> {
        let files = self.files_of(&place.checkout)?;
        let record = match files.read()? {
            Some(record) if record.ready && files.root.exists() => record,
            _ => self.make_worktree(&files, place, mode, source, note).await?,
        };
        let dir = source.strip_prefix(&record.repository).map(|inner| files.root.join(inner)).map_err(|_| {
            let (root, repository) = (files.root.display(), record.repository.display());
            Failure::could_not_run(format!("the worktree {root} belongs to {repository}, not to {}", source.display()))
        })?;
        let dir = dir.canonicalize().map_err(cannot("work in", &dir))?;
        Ok(Opened { dir, root: files.root, base: record.base })
    }

    async fn make_worktree(
        &self,
        files: &Files,
        place: &Place,
        mode: &WorktreeMode,
        source: &Path,
        note: Notes<'_>,
    ) -> Result<Record, Failure> {
        let git = self.git(source).await?;
        let _alone = self.lock_worktrees().await?;
        let mut record = match files.read()? {
            Some(record) if record.ready && files.root.exists() => return Ok(record),
            Some(record) => {
                if record.ready {
                    note(format!("its worktree was gone, and has been made again from `{}`", record.branch));
                }
                Record { ready: false, ..record }
            }
            None if files.root.exists() => {
                return Err(Failure::could_not_run(format!("{} is in the way of a worktree", files.root.display())));
            }
            None => {
                let (branch, base) = choose(&git, mode, place.new_branch.as_deref(), note).await?;
                // The branch comes first: a name in a record must not be free for the next worktree to take.
                if commit(&git, &format!("refs/heads/{branch}")).await?.is_none() {
                    git.text(&["branch", "--no-track", "--", &branch, &base]).await?;
                }
                Record { repository: git.root().to_owned(), branch, base, ready: false }
            }
        };
        files.write(&record).await?;
        // Nobody has worked in whatever is there: it is what an interrupted attempt left.
        discard(&git, &files.root).await?;
        let add = ["worktree", "add", "--quiet", "--no-checkout", "--"].map(OsStr::new);
        git.run(&[&add[..], &[files.root.as_os_str(), record.branch.as_ref()]].concat(), b"").await?;
        // Settings can depend on the folder, so the files are written by a git that was disarmed in the new one.
        self.git(&files.root).await?.text(&["read-tree", "--reset", "-u", "HEAD"]).await?;
        record.ready = true;
        files.write(&record).await?;
        Ok(record)
    }

    /// Removes the worktrees of these [checkouts](Place::checkout) that have nothing to lose, and returns the rest.
    pub(super) async fn remove_worktrees(&self, checkouts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Kept> {
        let checkouts: BTreeSet<String> = checkouts.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let mut kept = Vec::new();
        for checkout in checkouts {
            if let Err(failure) = self.remove_worktree(&checkout).await {
                kept.push(Kept { dir: self.state.join("worktrees").join(checkout), why: failure.message });
            }
        }
        kept
    }

    async fn remove_worktree(&self, checkout: &str) -> Result<(), Failure> {
        let files = self.files_of(checkout)?;
        if !files.record.exists() {
            return Ok(());
        }
        let unused = self.locks.try_hold(&files.lock, Access::Write)?;
        let _unused = unused.ok_or_else(|| Failure::could_not_run("it is in use"))?;
        let _alone = self.lock_worktrees().await?;
        let Some(record) = files.read()? else { return Ok(()) };
        if record.ready && files.root.exists() {
            let git = self.worktree_git(&files.root).await?;
            if let Some(why) = snapshot::unsaved(&git).await? {
                return Err(Failure::could_not_run(why));
            }
        }
        let git = self.git(&record.repository).await?;
        discard(&git, &files.root).await?;
        snapshot::forget(&git, checkout).await?;
        [&files.record, &files.lock]
            .into_iter()
            .try_for_each(|file| std::fs::remove_file(file).map_err(cannot("remove", file)))
    }
}

/// Deletes a worktree's folder, and git's memory of it.
async fn discard(git: &Git, root: &Path) -> Result<(), Failure> {
    if root.exists() {
        tokio::fs::remove_dir_all(root).await.map_err(cannot("remove", root))?;
    }
    // This fails if git never knew of it. `worktree prune` would also forget the user's own on unmounted disks.
    let remove = ["worktree", "remove", "--force", "--force", "--"].map(OsStr::new);
    git.attempt(&[&remove[..], &[root.as_os_str()]].concat(), b"").await?;
    Ok(())
}

pub(super) async fn commit(git: &Git, revision: &str) -> Result<Option<String>, GitError> {
    git.query(&["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")]).await
}

/// The branch to check out, and the commit that it is at or is to be made at.
async fn choose(
    git: &Git,
    mode: &WorktreeMode,
    new_branch: Option<&str>,
    note: Notes<'_>,
) -> Result<(String, String), GitError> {
    let (wanted, base) = match mode {
        WorktreeMode::BranchOff { base, .. } => {
            let wanted = new_branch.unwrap_or_default();
            git.check_branch_name(wanted).await?;
            let base = match base {
                Some(base) => resolve(git, base, note).await?,
                None => default_base(git).await?,
            };
            (wanted.to_owned(), base)
        }
        WorktreeMode::CheckoutBranch { branch } => {
            git.check_branch_name(branch).await?;
            let full = format!("refs/heads/{branch}");
            let Some(tip) = commit(git, &full).await? else {
                return Ok((branch.clone(), remote_branch(git, "origin", branch, note).await?));
            };
            let worktrees = git.text(&["worktree", "list", "--porcelain"]).await?;
            if !worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(&full)) {
                return Ok((branch.clone(), tip));
            }
            (branch.clone(), tip)
        }
        WorktreeMode::CheckoutPr { number } => {
            (format!("pr-{number}"), git.fetch("origin", &format!("refs/pull/{number}/head")).await?)
        }
    };
    let branches = git.text(&["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"]).await?;
    let taken: BTreeSet<&str> = branches.lines().collect();
    let mut branch = wanted.clone();
    for suffix in 1.. {
        if !taken.contains(branch.as_str()) {
            break;
        }
        branch = format!("{wanted}-{suffix}");
    }
    if branch != wanted {
        note(format!("the branch `{wanted}` is taken, so this worktree is on `{branch}`"));
    }
    Ok((branch, base))
}

/// The commit of a `base`: a local branch, a remote's branch, any other revision, or else a branch of `origin`.
async fn resolve(git: &Git, base: &str, note: Notes<'_>) -> Result<String, GitError> {
    if let Some(tip) = commit(git, &format!("refs/heads/{base}")).await? {
        return Ok(tip);
    }
    if let Some((remote, branch)) = base.split_once('/').filter(|(_, branch)| *branch != "HEAD")
        && git.check_branch_name(branch).await.is_ok()
        && git.text(&["remote"]).await?.lines().any(|known| known == remote)
    {
        return remote_branch(git, remote, branch, note).await;
    }
    if let Some(commit) = commit(git, base).await? {
        return Ok(commit);
    }
    git.check_branch_name(base).await?;
    remote_branch(git, "origin", base, note).await
}

/// The tip of a remote's branch: as it is now, or else as it was last seen.
async fn remote_branch(git: &Git, remote: &str, branch: &str, note: Notes<'_>) -> Result<String, GitError> {
    let error = match git.fetch(remote, &format!("refs/heads/{branch}")).await {
        Ok(tip) => return Ok(tip),
        Err(error) => error,
    };
    let seen = commit(git, &format!("refs/remotes/{remote}/{branch}")).await?;
    let seen = seen.ok_or_else(|| GitError(format!("the branch `{branch}` was not found: {error}")))?;
    note(format!("`{remote}/{branch}` is used as it was last fetched: {error}"));
    Ok(seen)
}

/// The tip of the default branch, or of whatever is checked out if there is none.
async fn default_base(git: &Git) -> Result<String, GitError> {
    let remote = git.query(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]).await?;
    let local = remote.as_ref().map(|remote| remote.replacen("refs/remotes/origin/", "refs/heads/", 1));
    for name in local.iter().chain(&remote).map(String::as_str).chain(["refs/heads/main", "refs/heads/master", "HEAD"])
    {
        if let Some(tip) = commit(git, name).await? {
            return Ok(tip);
        }
    }
    Err(GitError(format!("the repository at {} has no commit to branch off from", git.root().display())))
}
