//! What people read before they approve a snapshot: all that pushing it would send.

use tokio::io::AsyncReadExt;

use crate::git::remote::FETCHED;
use crate::git::{Git, GitError};

const LONGEST_OLDER: usize = 8 << 10;
const LONGEST_LOG: usize = 32 << 10;
const LONGEST_DIFF: usize = 256 << 10;

/// Where a plain checkout's changes begin: the newest commit that a remote has, since a push takes all that follow.
pub(super) async fn published_ancestor(git: &Git, head: &str) -> Result<String, GitError> {
    let commits = git.text(&["rev-list", "--boundary", head, "--not", "--remotes", "--"]).await?;
    Ok(commits.lines().find_map(|line| line.strip_prefix('-')).unwrap_or(head).to_owned())
}

/// The way from `base` to `commit`, with a list of the commits between them if `has_history`.
pub(super) async fn describe(
    git: &Git,
    base: Option<&str>,
    has_history: bool,
    commit: &str,
) -> Result<String, GitError> {
    // In the checkout itself, its attributes could pass off any file as binary and so hide the change.
    let scratch = git.scratch().await?;
    let mut shown = String::new();
    let mut section = |title, text: String| {
        if !text.is_empty() {
            shown += &format!("{title}:\n\n{}\n\n", text.trim_end());
        }
    };
    if let Some(base) = base
        && !git.text(&["remote"]).await?.is_empty()
    {
        let fetched = format!("--glob={FETCHED}");
        let args = ["rev-list", "--oneline", "--abbrev-commit", base, "--not", "--remotes", &fetched, "--"];
        let older = start_of(git, &args, LONGEST_OLDER, &format!("log {base} --not --remotes")).await?;
        section(
            "A push also takes these older commits, which no remote is known to have and the diff leaves out",
            older,
        );
    }
    // A push takes history, and so a file that was committed and removed again.
    if let Some(base) = base.filter(|_| has_history) {
        let range = format!("{base}..{commit}");
        let format = "--format=commit %h by %an%n%w(0,4,4)%B";
        let args = ["log", format, "--stat=120", "--no-color", "--no-ext-diff", "--no-show-signature", &range, "--"];
        section("Commits", start_of(&scratch.git, &args, LONGEST_LOG, &format!("log --stat {range}")).await?);
    }
    let base = match base {
        Some(base) => base.to_owned(),
        None => git.text(&["hash-object", "-t", "tree", "--stdin"]).await?,
    };
    let args = ["diff-tree", "-r", "--stat=120", "--patch", "--find-renames", "--no-ext-diff", "--no-textconv"];
    let args = [&args[..], &[&base, commit, "--"]].concat();
    Ok(shown + &start_of(&scratch.git, &args, LONGEST_DIFF, &format!("diff {base} {commit}")).await?)
}

/// What git prints, up to `longest` bytes. Past that, a last line names the git command that shows the `whole`.
async fn start_of(git: &Git, args: &[&str], longest: usize, whole: &str) -> Result<String, GitError> {
    let mut child = git.command(args).spawn()?;
    let mut bytes = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(longest as u64 + 1).read_to_end(&mut bytes).await?;
    }
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    if bytes.len() > longest {
        text.truncate(text.rfind('\n').unwrap_or_default());
        return Ok(format!("{text}\n[truncated: `git {whole}` shows the whole]\n"));
    }
    let output = child.wait_with_output().await?;
    if !output.status.success() {
        return Err(GitError(format!("`git {}` failed: {}", args[0], String::from_utf8_lossy(&output.stderr).trim())));
    }
    Ok(text)
}
