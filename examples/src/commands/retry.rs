//! `paseo-flow retry`

use anyhow::Result;
use paseo_config::Plan;

use crate::exit::Exit;
use crate::follow::Follow;
use crate::host::Host;
use crate::options::Options;
use crate::run_argument::RunArgument;

/// Try a run again, keeping the work that it finished
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow retry last
  paseo-flow retry last --from implement

The run keeps the workflow that it started with.")]
pub(crate) struct Args {
    /// A run's id, or `last`
    run: RunArgument,

    /// Also do this step again, and all that follow it
    #[arg(long, value_name = "STEP")]
    from: Option<String>,

    #[command(flatten)]
    follow: Follow,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let engine = Host::open(options).await?.engine(Plan::default()).await?;
        let retry = async { Ok(engine.retry(self.run.resolve(&engine).await?, self.from.as_deref()).await?.id) };
        self.follow.run(&engine, options, retry).await
    }
}
