//! `paseo-flow decide`

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use paseo_config::Plan;
use paseo_engine::{Ballot, Error, Outcome, Refusal};

use crate::exit::Exit;
use crate::host::{Host, using};
use crate::operator::{As, os_user, require_person};
use crate::options::Options;
use crate::run_argument::RunArgument;
use crate::terminal;

/// Vote on a decision
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow decide last approve-plan approve
  paseo-flow decide last approve-plan request_changes --note \"cover the empty list too\"

This only records the vote. A `run`, `resume` or `serve` that drives the run acts on it.")]
pub(crate) struct Args {
    /// A run's id, or `last`
    run: RunArgument,

    /// The step that asks
    step: String,

    /// What you decide
    #[arg(value_parser = PossibleValuesParser::new(Outcome::WORDS).try_map(|word| word.parse::<Outcome>()))]
    outcome: Outcome,

    #[command(flatten)]
    acting: As,

    /// A note, which agents get as feedback if the run goes back
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,

    /// Refuse unless the request is still the one that `inbox` or `show` gave this digest
    #[arg(long)]
    digest: Option<String>,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        require_person("decide")?;
        let mut ballot = Ballot::new(self.step, self.acting.person(), self.outcome);
        (ballot.note, ballot.digest, ballot.entered_by) = (self.note, self.digest, Some(os_user()));
        let engine = Host::open(options).await?.engine(Plan::default()).await?;
        let (request, status) = using(engine, async |engine| {
            let run = self.run.resolve(engine).await?;
            Ok((engine.vote(run, ballot).await?, engine.view(run).await?.status))
        })
        .await
        .map_err(|error| match error.downcast_ref() {
            Some(Error::Refused(Refusal::NotAVoter { .. })) => anyhow!("{error}. Say who you are with --as"),
            _ => error,
        })?;

        options.print(&request, || match request.closed {
            Some(outcome) => format!("Decided: {outcome}."),
            None => format!("Recorded: {} of {} approvals.", request.votes.len(), request.approvals),
        });
        if !request.is_open() && !status.has_ended() {
            terminal::err(format_args!("If nothing is driving the run: paseo-flow resume {}", request.run));
        }
        Ok(Exit::Success)
    }
}
