//! `paseo-flow prune`

use std::time::Duration;

use anyhow::Result;
use paseo_config::Plan;
use paseo_engine::Time;
use serde_json::json;

use crate::exit::Exit;
use crate::host::{Host, using};
use crate::options::Options;
use crate::{input, terminal};

/// Delete runs that ended long ago, with their output files and clean worktrees
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow prune --older-than 30d

Branches, effect keys and worktrees with unsaved work are kept.")]
pub(crate) struct Args {
    /// How long ago a run must have ended, such as 12h or 30d
    #[arg(long, value_name = "DURATION", value_parser = age)]
    older_than: Duration,
}

/// Whoever types `30` may well mean days, and seconds would delete nearly everything.
fn age(text: &str) -> Result<Duration, &'static str> {
    input::duration(text).ok().filter(|_| text.parse::<f64>().is_err()).ok_or("give a number and a unit, such as 30d")
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let host = Host::open(options).await?;
        let pruned = using(host.engine(Plan::default()).await?, async |engine| {
            let before = Time::default() + engine.now().since(Time::default() + self.older_than);
            Ok(host.local()?.prune(engine, before).await?)
        });
        let pruned = pruned.await?;
        let mut kept = Vec::new();
        for worktree in &pruned.kept {
            terminal::warning(format_args!("kept {}: {}", worktree.dir.display(), worktree.why));
            kept.push(json!({ "dir": worktree.dir.to_string_lossy(), "why": worktree.why }));
        }
        let runs = pruned.runs;
        let plural = if runs == 1 { "" } else { "s" };
        options.print(&json!({ "runs": runs, "kept": kept }), || format!("Deleted {runs} run{plural}"));
        Ok(Exit::Success)
    }
}
