//! Another revision of the project's workflows: in a folder, or in its git history.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use paseo_config::{Loader, Plan};

use crate::project::Project;

/// The plan of the project in the folder `name` or, if there is no such project, at the git revision `name`.
pub(crate) fn plan(project: &Project, name: &str) -> Result<Plan> {
    let folder = Path::new(name);
    let checked = if folder.join(".paseo").is_dir() {
        Loader::default().load(folder)
    } else {
        let copy = tempfile::tempdir()?;
        let neither = || format!("`{name}` is neither a folder with a .paseo/ nor a git revision");
        Loader::default().load(check_out(project.dir(), name, copy.path()).with_context(neither)?)
    };
    // Before there was a project, there was no authority.
    if checked.layout.is_none()
        && checked.diagnostics.iter().all(|problem| problem.code == paseo_config::Code::NoProject)
    {
        return Ok(Plan::default());
    }
    checked.into_result().with_context(|| format!("the workflows at `{name}` do not load"))
}

/// Copies `.paseo/` as it is at `revision` into `into`, through an index of its own, and gives the copy's project.
fn check_out(project: &Path, revision: &str, into: &Path) -> Result<std::path::PathBuf> {
    let git = |dir: &Path, arguments: &[&str]| -> Result<String> {
        let mut git = Command::new("git");
        git.current_dir(dir).env("GIT_INDEX_FILE", into.join("index")).stdin(Stdio::null());
        let output =
            git.args(["-c", "core.sparseCheckout=false"]).args(arguments).output().context("cannot run git")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
    };
    let commit = git(project, &["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])?;
    let copy = into.join("project");
    if !git(project, &["ls-tree", &commit, ".paseo"])?.is_empty() {
        let tree = git(project, &["rev-parse", &format!("{commit}:./.paseo")])?;
        // From a folder inside the repository, git would copy only what is under that folder's name.
        let top = git(project, &["rev-parse", "--show-toplevel"])?;
        git(top.as_ref(), &["read-tree", &tree])?;
        git(top.as_ref(), &["checkout-index", "--all", &format!("--prefix={}/.paseo/", copy.display())])?;
    }
    Ok(copy)
}
