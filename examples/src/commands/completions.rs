//! `paseo-flow completions`

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::exit::Exit;
use crate::options::Options;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow completions bash > ~/.local/share/bash-completion/completions/paseo-flow
  paseo-flow completions fish > ~/.config/fish/completions/paseo-flow.fish")]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Cli::command(), "paseo-flow", &mut script);
        let script = String::from_utf8(script)?;
        options.print(&json!({ "script": script }), || script.trim_end());
        Ok(Exit::Success)
    }
}
