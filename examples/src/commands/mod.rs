//! The command line. Each command is a module with an `Args` whose `run` does it.

mod completions;

use anyhow::Result;
use tracing::level_filters::LevelFilter;

use crate::exit::Exit;
use crate::options::Options;

/// Runs YAML workflows of coding agents
#[derive(clap::Parser)]
#[command(
    name = "paseo-flow",
    bin_name = "paseo-flow",
    version,
    max_term_width = 120,
    after_help = "\
Examples:
  paseo-flow init
  paseo-flow run help \"how do I run the tests?\"
  paseo-flow help run

Exit codes: 0 success, 1 failure or problems found, 2 usage, 3 the run is waiting"
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) options: Options,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn run(self, options: &Options) -> Result<Exit> {
        match self {
            Self::Completions(args) => args.run(options),
        }
    }

    /// How much the libraries log unless `PASEO_FLOW_LOG` says otherwise.
    pub(crate) fn log_level(&self) -> LevelFilter {
        LevelFilter::WARN
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_listed_command_has_examples() {
        let cli = Cli::command();
        cli.clone().debug_assert();
        for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("paseo-flow {}", command.get_name())), "{}", command.get_name());
        }
    }
}
