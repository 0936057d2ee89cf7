//! Deleting old runs together with what they left on this machine.

use std::collections::HashSet;

use paseo_engine::store::RunQuery;
use paseo_engine::{Engine, Error, ExecutionId, Time};

use super::capture::folder_of;
use super::{Kept, Local};

/// What [`Local::prune`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// How many runs it deleted.
    pub runs: usize,
    /// Their worktrees that it left. No run names these any more, so it does not come back to them.
    pub kept: Vec<Kept>,
}

/// Why [`Local::prune`] stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PruneError {
    /// Runs could not be read or deleted.
    #[error(transparent)]
    Engine(#[from] Error),
    /// The runs are deleted, but some of their files are not.
    #[error("cannot remove the files of the deleted runs")]
    Files(#[from] std::io::Error),
}

/// What the stored runs may have in the state folder.
#[derive(Default)]
struct Belongings {
    executions: HashSet<ExecutionId>,
    checkouts: HashSet<String>,
}

impl Belongings {
    async fn of_every_run(engine: &Engine) -> Result<Self, Error> {
        let (mut all, mut query) = (Self::default(), RunQuery { limit: 256, ..RunQuery::default() });
        loop {
            let page = engine.runs(&query).await?;
            let Some(last) = page.last() else { return Ok(all) };
            query.before = Some(last.id);
            for run in &page {
                let view = match engine.view(run.id).await {
                    Err(Error::UnknownRun(_) | Error::Corrupt { .. }) => continue,
                    view => view?,
                };
                for execution in view.steps.into_iter().flat_map(|step| step.executions) {
                    all.executions.insert(execution.id);
                    all.checkouts.extend(execution.checkout);
                }
            }
        }
    }
}

impl Local {
    /// [Deletes the runs](Engine::prune) that ended before `before`, then their large output, chat histories and
    /// worktrees. A worktree stays if a remaining run shares it, or if it is in use, has uncommitted work or cannot be
    /// examined. Branches always stay. Files that git ignores do not.
    ///
    /// # Errors
    ///
    /// If the store fails or a file cannot be removed.
    pub async fn prune(&self, engine: &Engine, before: Time) -> Result<Pruned, PruneError> {
        let had = Belongings::of_every_run(engine).await?;
        // Runs go first: one that is retried meanwhile stays, and must still find its files.
        let runs = engine.prune(before).await?;
        if runs == 0 {
            return Ok(Pruned::default());
        }
        let needed = Belongings::of_every_run(engine).await?;
        let kept = self.remove_worktrees(had.checkouts.difference(&needed.checkouts)).await;
        self.remove_files(had.executions.difference(&needed.executions).copied()).await?;
        Ok(Pruned { runs, kept })
    }

    /// Removes what the state folder has of these executions, which must be over: large output and chat histories.
    pub(super) async fn remove_files(&self, executions: impl IntoIterator<Item = ExecutionId>) -> std::io::Result<()> {
        let dirs: Vec<_> = executions.into_iter().map(|id| self.state.join(folder_of(id))).collect();
        for dir in dirs.iter().filter(|dir| dir.exists()) {
            tokio::fs::remove_dir_all(dir).await?;
        }
        Ok(())
    }
}
