//! The command line. Each command is a module with an `Args` whose `run` does it.

mod activate;
mod backup;
mod cancel;
mod check;
mod completions;
mod daemon;
mod decide;
mod demo_agent;
mod eval;
mod explain;
mod export;
mod graph;
mod import;
mod inbox;
mod init;
mod loops;
mod mcp;
mod prune;
mod resume;
mod retry;
mod run;
mod runs;
mod schema;
mod serve;
mod show;
mod subagent;
mod test;
mod token;

use anyhow::Result;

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
    Init(init::Args),
    Check(check::Args),
    Test(test::Args),
    Eval(eval::Args),
    Explain(explain::Args),
    Graph(graph::Args),
    Schema(schema::Args),
    Run(run::Args),
    Runs(runs::Args),
    Show(show::Args),
    Export(export::Args),
    Inbox(inbox::Args),
    Decide(decide::Args),
    Resume(resume::Args),
    Cancel(cancel::Args),
    Retry(retry::Args),
    Backup(backup::Args),
    Prune(prune::Args),
    Import(import::Args),
    Activate(activate::Args),
    Mcp(mcp::Args),
    Serve(serve::Args),
    Token(token::Args),
    Loop(Box<loops::Args>),
    Subagent(subagent::Args),
    Daemon(daemon::Args),
    Completions(completions::Args),
    DemoAgent(demo_agent::Args),
}

impl Command {
    pub(crate) async fn run(self, options: &Options) -> Result<Exit> {
        match self {
            Self::Init(args) => args.run(options),
            Self::Check(args) => args.run(options),
            Self::Test(args) => args.run(options),
            Self::Eval(args) => args.run(options),
            Self::Explain(args) => args.run(options),
            Self::Graph(args) => args.run(options),
            Self::Schema(args) => args.run(),
            Self::Run(args) => args.run(options).await,
            Self::Runs(args) => args.run(options).await,
            Self::Show(args) => args.run(options).await,
            Self::Export(args) => args.run(options).await,
            Self::Inbox(args) => args.run(options).await,
            Self::Decide(args) => args.run(options).await,
            Self::Resume(args) => args.run(options).await,
            Self::Cancel(args) => args.run(options).await,
            Self::Retry(args) => args.run(options).await,
            Self::Backup(args) => args.run(options).await,
            Self::Prune(args) => args.run(options).await,
            Self::Import(args) => args.run(options),
            Self::Activate(args) => args.run(options),
            Self::Mcp(args) => args.run(options).await,
            Self::Serve(args) => args.run(options).await,
            Self::Token(args) => args.run(options).await,
            Self::Loop(args) => args.run(options).await,
            Self::Subagent(args) => args.run(options).await,
            Self::Daemon(args) => args.run(options).await,
            Self::Completions(args) => args.run(options),
            Self::DemoAgent(args) => args.run().await,
        }
    }

    pub(crate) fn is_server(&self) -> bool {
        matches!(self, Self::Serve(_))
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use clap::error::ErrorKind;

    use super::*;

    /// The arguments of each `paseo-flow` in a line of shell.
    fn invocations(line: &str) -> Vec<Vec<String>> {
        let line = line.split_once("=$(").map_or(line, |(_, inner)| inner.trim_end_matches(')'));
        let words = shlex::split(line).expect(line);
        let programs = words.split(|word| ["|", ">", "--"].contains(&word.as_str()));
        programs.filter(|words| words[0] == "paseo-flow").map(<[_]>::to_vec).collect()
    }

    /// `path` is how `command` is called, from the program's name on.
    fn assert_examples(command: &clap::Command, path: &[&str]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", "");
        let lines = help.lines().skip_while(|line| *line != "Examples:").skip(1).take_while(|line| !line.is_empty());
        let examples: Vec<_> = lines.flat_map(invocations).collect();
        let is_its_own = |words: &Vec<String>| words.get(..path.len()).is_some_and(|start| start == path);
        assert!(examples.iter().any(is_its_own), "{path:?} has no example");
        for words in examples {
            match Cli::command().try_get_matches_from(&words) {
                Err(error) if error.kind() != ErrorKind::DisplayHelp => panic!("{words:?}: {error}"),
                _ => {}
            }
        }
        for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
            assert_examples(inner, &[path, &[inner.get_name()]].concat());
        }
    }

    #[test]
    fn every_listed_command_has_examples_that_parse() {
        Cli::command().debug_assert();
        assert_examples(&Cli::command(), &["paseo-flow"]);
    }
}
