//! Noticing that a project's files have changed.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use paseo_engine::Engine;
use tokio::sync::Notify;

use super::Project;

/// Editors and `git` write in bursts, and a file that is half written may still parse.
const QUIET: Duration = Duration::from_millis(150);

/// The rest of `.paseo/` may be a daemon's, with its logs and worktrees.
const FOLDERS: [&str; 5] = ["workflows", "triggers", "partials", "schemas", "drafts"];

impl Project {
    /// From now until `engine` shuts down, puts the files in force whenever they change and pass the checks.
    ///
    /// # Errors
    ///
    /// If the operating system cannot watch the folder.
    pub fn watch(&self, engine: &Engine) -> io::Result<()> {
        let (root, changed) = (self.dir.join(".paseo"), Arc::new(Notify::new()));
        let (inside, signal) = (root.clone(), changed.clone());
        let hear = move |event: notify::Result<notify::Event>| {
            if event.map_or(true, |event| event.need_rescan() || event.paths.iter().any(|path| matters(&inside, path)))
            {
                signal.notify_one();
            }
        };
        let config = Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
        let mut watcher = RecommendedWatcher::new(hear, config).map_err(io::Error::other)?;
        // `git` can replace `.paseo/` itself.
        watcher.watch(&self.dir, RecursiveMode::NonRecursive).map_err(io::Error::other)?;
        arm(&mut watcher, &root)?;
        // No event tells of an edit that was made while the engine was starting.
        if !self.sources().iter().eq(self.standing().sources.iter()) {
            changed.notify_one();
        }

        let (project, engine) = (self.clone(), engine.clone());
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    () = changed.notified() => {}
                    () = engine.closed() => return,
                }
                while tokio::time::timeout(QUIET, changed.notified()).await.is_ok() {}
                if let Err(error) = arm(&mut watcher, &root) {
                    tracing::warn!(%error, "cannot watch all of the project's files");
                }
                let engine = engine.clone();
                project.exclusively(move |project| project.reload(&engine)).await;
            }
        });
        Ok(())
    }
}

/// Watches the folders that exist now.
fn arm(watcher: &mut RecommendedWatcher, root: &Path) -> io::Result<()> {
    let folders = FOLDERS.map(|name| (root.join(name), RecursiveMode::Recursive));
    let all = [(root.to_owned(), RecursiveMode::NonRecursive)].into_iter().chain(folders);
    all.filter(|(path, _)| path.is_dir())
        .try_for_each(|(path, mode)| watcher.watch(&path, mode).map_err(io::Error::other))
}

fn matters(root: &Path, path: &Path) -> bool {
    let Ok(inside) = path.strip_prefix(root) else { return false };
    let settings =
        inside.extension().is_some_and(|extension| ["yml", "yaml", "json"].iter().any(|it| extension == *it));
    settings || inside.iter().next().is_none_or(|first| FOLDERS.iter().any(|folder| first == *folder))
}
