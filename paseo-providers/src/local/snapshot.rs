//! A checkout's files as a commit, made without touching its index, its branches or its files.

use std::fs::File;

use paseo_engine::{Failure, Place, Snapshot};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::worktree::commit;
use super::{Local, changes};
use crate::git::push::last_pushed;
use crate::git::{Git, GitError};

pub(super) async fn take(local: &Local, place: &Place) -> Result<Option<Snapshot>, Failure> {
    if place.daemon.is_some() {
        return Ok(None);
    }
    let source = local.source(place, &drop)?;
    let (git, base) = match &place.environment.worktree {
        Some(worktree) => {
            let opened = local.open_worktree(place, &worktree.mode, &source, &drop).await?;
            (Some(local.worktree_git(&opened.root).await?), Some(opened.base))
        }
        None => (Git::open(&source, &local.inheritance.host).await?, None),
    };
    let Some(git) = git else { return Ok(None) };
    Ok(Some(of(&git, &place.checkout, base).await?))
}

/// `base` is where a worktree began. A plain checkout has none.
async fn of(git: &Git, checkout: &str, base: Option<String>) -> Result<Snapshot, GitError> {
    let head = commit(git, "HEAD").await?;
    let branch = git.query(&["symbolic-ref", "--quiet", "HEAD"]).await?;
    let branch = branch.and_then(|branch| Some(branch.strip_prefix("refs/heads/")?.to_owned()));
    // A plain checkout goes from one piece of work to the next, so what it pushed before is no part of this one.
    let pushed = if base.is_some() { commit(git, &last_pushed(branch.as_deref())).await? } else { None };
    let tree = Index::copy(git).await?.add_everything().await?;
    let commit = match &parents(git, head.clone(), pushed.clone()).await?[..] {
        [only] if tree_of(git, only).await? == tree => only.clone(),
        parents => commit_tree(git, &tree, parents).await?,
    };
    // Without a ref, `git gc` would collect it while people make up their minds.
    let keep = format!("{}/{commit}", namespace(checkout));
    let kept = git.text(&["update-ref", &keep, &commit]).await;
    // Two snapshots at once contend for the ref's lock, and either one's write will do.
    if self::commit(git, &keep).await?.is_none() {
        kept?;
    }
    let base = match (base, &head) {
        (None, Some(head)) => Some(changes::published_ancestor(git, head).await?),
        (base, _) => base,
    };
    let diff = changes::describe(git, base.as_deref(), head != base || pushed.is_some(), &commit).await?;
    Ok(Snapshot { dir: git.root().to_owned(), branch, diff, commit, tree, remotes: git.shown_remotes().await? })
}

/// What a snapshot builds on: the head, and the snapshot that was last pushed, so that no push needs force.
async fn parents(git: &Git, head: Option<String>, pushed: Option<String>) -> Result<Vec<String>, GitError> {
    Ok(match (head, pushed) {
        (Some(head), Some(pushed)) if git.is_ancestor(&head, &pushed).await? => vec![pushed],
        (Some(head), Some(pushed)) if git.is_ancestor(&pushed, &head).await? => vec![head],
        (head, pushed) => head.into_iter().chain(pushed).collect(),
    })
}

async fn tree_of(git: &Git, commit: &str) -> Result<String, GitError> {
    git.text(&["rev-parse", &format!("{commit}^{{tree}}")]).await
}

/// Nothing that varies goes in, so that the same files on the same parents are always the same commit.
async fn commit_tree(git: &Git, tree: &str, parents: &[String]) -> Result<String, GitError> {
    let mut args =
        vec!["-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign", "-m", "Add the approved changes"];
    let mut seconds = "0".to_owned();
    if let Some(parent) = parents.first() {
        seconds = git.text(&["rev-list", "--max-count=1", "--timestamp", parent, "--"]).await?;
        seconds.truncate(seconds.find(' ').unwrap_or(seconds.len()));
    }
    args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
    args.push(tree);
    let signed = ["AUTHOR", "COMMITTER"].into_iter().fold(git.clone(), |git, role| {
        git.with(format!("GIT_{role}_NAME"), "paseo-flow")
            .with(format!("GIT_{role}_EMAIL"), "paseo-flow@localhost")
            .with(format!("GIT_{role}_DATE"), format!("@{seconds} +0000"))
    });
    signed.text(&args).await
}

fn namespace(checkout: &str) -> String {
    format!("refs/paseo/snapshots/{}", hex::encode(&Sha256::digest(checkout)[..8]))
}

/// Lets git collect the snapshots of a checkout.
pub(super) async fn forget(git: &Git, checkout: &str) -> Result<(), GitError> {
    let deletions = git.run(&["for-each-ref", "--format=delete %(refname)", &namespace(checkout)], b"").await?;
    git.run(&["update-ref", "--stdin"], &deletions.stdout).await.map(drop)
}

/// What would be lost with this checkout's folder, if anything.
pub(super) async fn unsaved(git: &Git) -> Result<Option<&'static str>, GitError> {
    if git.text(&["for-each-ref", "--count=1", "--contains=HEAD", "refs/heads"]).await?.is_empty() {
        return Ok(Some("it has commits that are on no branch"));
    }
    let entries = git.text(&["ls-files", "-z", "-v", "--stage"]).await?;
    let hides_work = entries.split_terminator('\0').any(|entry| {
        let path = git.root().join(entry.split_once('\t').unwrap_or_default().1);
        // A submodule that is checked out, or a file that git was told not to look at.
        if entry.get(2..8) == Some("160000") {
            path.join(".git").exists()
        } else {
            !entry.starts_with('H') && path.exists()
        }
    });
    let index = Index::copy(git).await?;
    let saved = Some(tree_of(git, "HEAD").await?);
    let clean = !hides_work
        && index.untracked().await?.is_empty()
        && index.git.query(&["write-tree"]).await? == saved
        && Some(index.add_everything().await?) == saved;
    Ok((!clean).then_some("it has uncommitted work"))
}

/// A private copy of a checkout's index, whose record of file times saves reading unchanged files.
struct Index {
    git: Git,
    _dir: TempDir,
}

impl Index {
    async fn copy(git: &Git) -> Result<Self, GitError> {
        let dir = tempfile::Builder::new().prefix("paseo-index-").tempdir()?;
        let (original, copy) = (git.path("index").await?, dir.path().join("index"));
        if let Ok(metadata) = original.metadata() {
            tokio::fs::copy(&original, &copy).await?;
            // Git rereads the files that are as new as the index. A newer copy would hide changes to those.
            File::options().write(true).open(&copy)?.set_modified(metadata.modified()?)?;
        }
        Ok(Self { git: git.clone().with("GIT_INDEX_FILE", copy), _dir: dir })
    }

    async fn untracked(&self) -> Result<Vec<u8>, GitError> {
        Ok(self.git.run(&["ls-files", "-z", "--others", "--exclude-standard"], b"").await?.stdout)
    }

    /// Gives the tree. `git add` is not used, since it runs git inside submodules, under their own settings.
    async fn add_everything(&self) -> Result<String, GitError> {
        let changed = async |filter| {
            let args = ["diff-files", "-z", "--name-only", "--ignore-submodules=dirty", filter];
            self.git.run(&args, b"").await.map(|output| output.stdout)
        };
        let deleted = changed("--diff-filter=D").await?;
        if !deleted.is_empty() {
            self.git.run(&["update-index", "--force-remove", "-z", "--stdin"], &deleted).await?;
        }
        let paths = [changed("--diff-filter=d").await?, self.untracked().await?].concat();
        if !paths.is_empty() {
            self.git.run(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"], &paths).await?;
        }
        self.git.text(&["write-tree"]).await
    }
}
