//! `paseo-flow inbox`

use anyhow::Result;
use paseo_engine::RunId;

use crate::exit::Exit;
use crate::host::{Host, using};
use crate::options::Options;
use crate::{report, terminal};

/// List the decisions that wait for people, newest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow inbox
  paseo-flow inbox --as \"$USER\"

`paseo-flow show RUN` adds the changes to the checkout.")]
pub(crate) struct Args {
    /// Only what this person may still vote on
    #[arg(long = "as", value_name = "PERSON")]
    person: Option<String>,

    /// Only of runs older than this one
    #[arg(long, value_name = "ID")]
    before: Option<RunId>,

    /// How many to list
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: u32,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let list = async |engine: &paseo_engine::Engine| {
            Ok(engine.inbox(self.person.as_deref(), self.before, self.limit as usize).await?)
        };
        let requests = using(Host::reader(options).await?, list).await?;
        if options.json {
            terminal::json(&requests);
        } else if requests.is_empty() {
            terminal::err("Nothing waits for a decision.");
        } else {
            for request in &requests {
                terminal::out(
                    report::request(request, false).plain('\n').append(report::how_to_decide(request)).plain('\n'),
                );
            }
        }
        Ok(Exit::Success)
    }
}
