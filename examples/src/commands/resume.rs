//! `paseo-flow resume`

use anyhow::Result;
use paseo_config::Plan;

use crate::exit::Exit;
use crate::follow::Follow;
use crate::host::Host;
use crate::options::Options;
use crate::run_argument::RunArgument;

/// Carry on with a run that waits, is suspended or was interrupted
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow resume last
  paseo-flow resume last --wait

The run keeps the workflow that it started with. One that has ended is only printed.")]
pub(crate) struct Args {
    /// A run's id, or `last`
    run: RunArgument,

    #[command(flatten)]
    follow: Follow,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let engine = Host::open(options).await?.engine(Plan::default()).await?;
        let resume = async { Ok(engine.resume(self.run.resolve(&engine).await?).await?.id) };
        self.follow.run(&engine, options, resume).await
    }
}
