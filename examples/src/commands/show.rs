//! `paseo-flow show`

use anyhow::Result;

use crate::exit::Exit;
use crate::host::{Host, using};
use crate::options::Options;
use crate::report;
use crate::run_argument::RunArgument;

/// Show a run: its steps, its replies and what it is asking
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow show last
  paseo-flow show last --json | jq '.steps[].outputs'")]
pub(crate) struct Args {
    /// A run's id, or `last`
    run: RunArgument,

    /// Also show each step's prompt and final message, and its outputs in full
    #[arg(long, short)]
    verbose: bool,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let reader = Host::reader(options).await?;
        let view = using(reader, async |engine| Ok(engine.view(self.run.resolve(engine).await?).await?)).await?;
        options.print(&view, || report::run(&view, self.verbose));
        Ok(Exit::Success)
    }
}
