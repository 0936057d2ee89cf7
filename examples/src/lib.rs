//! Runs YAML workflows of coding agents: the reference host.
//!
//! This crate is wiring and presentation. It finds the project, the store and the host file, builds an engine from
//! them, and shows what the engine does. Logic that a second host would need is in the libraries.

mod commands;
mod console;
mod demo;
mod exit;
mod follow;
mod host;
mod host_file;
mod input;
mod operator;
mod options;
mod presets;
mod project;
mod report;
mod revision;
mod run_argument;
mod secret;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Cli;
use crate::exit::Exit;

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let Cli { options, command } = Cli::parse();
    terminal::start_logging(command.is_server());
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(&options));
        // A thread that waits on standard input cannot be stopped, and must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    let exit = outcome.unwrap_or_else(|error| exit::report(&error, options.json));
    match terminal::lost_output() {
        Some(error) => {
            terminal::error(format_args!("cannot write to standard output: {error}"));
            Exit::Failure.into()
        }
        None => exit.into(),
    }
}
