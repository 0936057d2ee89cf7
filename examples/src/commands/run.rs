//! `paseo-flow run`

use std::path::PathBuf;

use anyhow::Result;
use paseo_engine::Start;
use paseo_providers::dry_run::DryRun;

use crate::exit::{Exit, Usage};
use crate::follow::{self, Follow};
use crate::host::{Host, using};
use crate::options::Options;
use crate::project::workflow;
use crate::{input, report, terminal};

/// Run a workflow here, whatever its `on`
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow run help \"how do I run the tests?\"
  paseo-flow run help \"agent=claude where is the retry logic?\"
  gh issue view 42 | paseo-flow run core-dev -
  paseo-flow run review-gate \"add a flag\" --dry-run

Progress goes to standard error and replies to standard output. Ctrl-C cancels the run.")]
pub(crate) struct Args {
    /// The workflow's name
    workflow: String,

    /// The message, which may start with key=value inputs; - is standard input
    message: Vec<String>,

    /// Run the steps of daemon environments on this machine
    #[arg(long)]
    local: bool,

    /// A JSON file to use as paseo.context
    #[arg(long, value_name = "FILE")]
    context: Option<PathBuf>,

    /// Start nothing and store nothing: agents, commands, decisions and writes are scripted
    #[arg(long)]
    dry_run: bool,

    /// A JSON or YAML file that gives steps their outputs in a dry run, by step id
    #[arg(long, value_name = "FILE", requires = "dry_run")]
    outputs: Option<PathBuf>,

    #[command(flatten)]
    follow: Follow,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let plan = options.project()?.plan()?;
        let processes = workflow(&plan, &self.workflow)?.steps.iter().filter_map(|step| step.kind.process());
        let on_daemon = processes.flat_map(|process| process.environment.choices()).any(|place| place.daemon.is_some());
        let mut start = Start::new(&self.workflow, input::words(&self.message)?);
        start.requester = Some(self.follow.acting.person());
        start.context = self.context.as_deref().map(input::json).transpose()?;
        start.local = self.local;

        if !self.dry_run {
            let engine = Host::open(options).await?.engine(plan).await?;
            let exit = self.follow.run(&engine, options, async { Ok(engine.start(start).await?) }).await?;
            if exit == Exit::Failure && on_daemon && !self.local {
                terminal::err("This workflow has steps on a daemon. To run them on this machine, pass --local.");
            }
            return Ok(exit);
        }
        let outputs = self.outputs.as_deref().map(input::json_or_yaml).transpose()?.unwrap_or_default();
        let dry_run = DryRun::new(plan, &self.workflow, outputs).map_err(|error| Usage(error.to_string()))?;
        let engine = Host::dry_run(options, dry_run.clone()).await?;
        let view = using(engine, async |engine| Ok(dry_run.run(engine, start).await?)).await?;
        options.print(&view, || report::run(&view, true));
        terminal::err("That was a dry run: nothing was started or stored.");
        Ok(follow::exit(view.status))
    }
}
