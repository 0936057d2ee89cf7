//! `paseo-flow cancel`

use std::time::Duration;

use anyhow::Result;
use paseo_config::Plan;

use crate::exit::Exit;
use crate::host::{Host, using};
use crate::options::Options;
use crate::run_argument::RunArgument;
use crate::{report, terminal};

/// Longer than a runner is given to stop.
const PATIENCE: Duration = Duration::from_secs(30);

/// End a run, and everything that it started
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow cancel last")]
pub(crate) struct Args {
    /// A run's id, or `last`
    run: RunArgument,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let view = using(Host::open(options).await?.engine(Plan::default()).await?, async |engine| {
            let cancelled = engine.cancel(self.run.resolve(engine).await?).await?;
            let Ok(stopped) = tokio::time::timeout(PATIENCE, engine.wait(cancelled.id)).await else {
                terminal::warning("the run is cancelled, but the process that drives it has not stopped its work yet");
                return Ok(cancelled);
            };
            Ok(stopped?)
        });
        let view = view.await?;
        options.print(&view, || report::outcome(&view));
        Ok(Exit::Success)
    }
}
