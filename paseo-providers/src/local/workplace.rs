//! The folder that an execution works in.

use std::path::{Path, PathBuf};

use paseo_engine::{Execution, Failure, Place};

use super::lock::{Access, Held};
use super::{Local, cannot};

/// Takes what people should know.
pub(super) type Notes<'a> = &'a (dyn Fn(String) + Sync);

pub(super) struct Workplace {
    pub(super) dir: PathBuf,
    _worktree: Option<Held>,
}

impl Local {
    /// Makes the place ready, and waits until this execution may use it.
    pub(super) async fn enter(
        &self,
        place: &Place,
        access: Access,
        execution: &Execution,
    ) -> Result<Workplace, Failure> {
        let note = |text| execution.note(text);
        let source = self.source(place, &note)?;
        let Some(worktree) = &place.environment.worktree else { return Ok(Workplace { dir: source, _worktree: None }) };
        let files = self.files_of(&place.checkout)?;
        let held = match self.locks.try_hold(&files.lock, access)? {
            Some(held) => held,
            None => {
                waiting(execution, "another step is using its worktree", self.locks.hold(&files.lock, access)).await?
            }
        };
        execution.set_busy(true);
        let opened = self.open_worktree(place, &worktree.mode, &source, &note).await;
        execution.set_busy(false);
        Ok(Workplace { dir: opened?.dir, _worktree: Some(held) })
    }

    /// The environment's `cwd` on this machine.
    pub(super) fn source(&self, place: &Place, note: Notes<'_>) -> Result<PathBuf, Failure> {
        let environment = &place.environment;
        let home = self.inheritance.host.get(std::ffi::OsStr::new("HOME"));
        let mut dir = match (Path::new(&environment.cwd).strip_prefix("~"), home) {
            (Ok(rest), Some(home)) => Path::new(home).join(rest),
            _ => self.project.join(&environment.cwd),
        };
        if environment.daemon.is_some() && !dir.is_dir() {
            note(format!("{} is not a folder on this machine, so the project's folder stands in", environment.cwd));
            dir.clone_from(&self.project);
        }
        // The trailing dot makes a file fail here, rather than as a program that cannot start.
        std::fs::metadata(dir.join(".")).and_then(|_| dir.canonicalize()).map_err(cannot("work in", &dir))
    }
}

/// Shows the step as waiting until `turn` comes.
pub(super) async fn waiting<T>(execution: &Execution, why: &str, turn: impl Future<Output = T>) -> T {
    execution.set_waiting(Some(why.to_owned()));
    let turn = turn.await;
    execution.set_waiting(None);
    turn
}
