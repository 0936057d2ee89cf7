//! `paseo-flow runs`

use std::cmp::Reverse;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use paseo_engine::store::{DroppedEvent, RunListing, RunQuery};
use paseo_engine::{RunId, RunStatus, Time};
use serde::Serialize;

use crate::exit::Exit;
use crate::host::open_store;
use crate::options::Options;
use crate::report;
use crate::terminal::{self, DIM, Text};

const DROPPED: &str = "dropped";

/// List runs, and events that started none, newest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow runs
  paseo-flow runs --workflow core-dev --status failed
  paseo-flow runs --status dropped")]
pub(crate) struct Args {
    /// Only runs of this workflow
    #[arg(long)]
    workflow: Option<String>,

    /// Only runs in this state
    #[arg(long, value_parser = PossibleValuesParser::new(RunStatus::WORDS.iter().chain([&DROPPED])))]
    status: Option<String>,

    /// Only what is older than this id
    #[arg(long, value_name = "ID")]
    before: Option<RunId>,

    /// How many to list
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: u32,
}

#[derive(Serialize)]
struct Row {
    id: RunId,
    workflow: Option<String>,
    status: &'static str,
    created_at: Time,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Rest {
    Run {
        preview: String,
    },
    Dropped {
        events: Vec<String>,
        sender: Option<String>,
        #[serde(flatten)]
        why: paseo_engine::Dropped,
    },
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let store = open_store(options).await?;
        let Self { workflow, status, before, limit } = self;
        let (limit, mut rows) = (limit as usize, Vec::new());
        if workflow.is_none() && status.as_deref().is_none_or(|status| status == DROPPED) {
            rows.extend(store.dropped(before, limit).await?.into_iter().map(Row::dropped));
        }
        if status.as_deref() != Some(DROPPED) {
            let status = status.map(|status| status.parse()).transpose()?;
            let query = RunQuery { workflow, status, before, limit, ..RunQuery::default() };
            rows.extend(store.runs(&query).await?.into_iter().map(Row::run));
        }
        rows.sort_by_key(|row| Reverse(row.id));
        rows.truncate(limit);

        if options.json {
            terminal::json(&rows);
        } else if rows.is_empty() {
            terminal::err("No runs.");
        } else {
            let width = rows.iter().map(|row| row.name().len()).max().unwrap_or_default();
            rows.iter().for_each(|row| terminal::out(row.line(width)));
        }
        Ok(Exit::Success)
    }
}

impl Row {
    fn run(RunListing { id, workflow, status, preview, .. }: RunListing) -> Self {
        let rest = Rest::Run { preview };
        Self { id, workflow: Some(workflow), status: status.as_str(), created_at: id.created_at(), rest }
    }

    fn dropped(DroppedEvent { id, events, sender, why }: DroppedEvent) -> Self {
        Self {
            id,
            workflow: None,
            status: DROPPED,
            created_at: id.created_at(),
            rest: Rest::Dropped { events, sender, why },
        }
    }

    fn name(&self) -> &str {
        match &self.rest {
            Rest::Run { .. } => self.workflow.as_deref(),
            Rest::Dropped { events, .. } => events.last().map(String::as_str),
        }
        .unwrap_or_default()
    }

    fn line(&self, width: usize) -> Text {
        let about = match &self.rest {
            Rest::Run { preview } => report::one_line(preview, 50),
            Rest::Dropped { sender, why, .. } => {
                let sender = sender.iter().map(|sender| format!("from {sender}"));
                let objections = why.unmatched.iter().map(|it| format!("{}: {}", it.workflow, it.why));
                let parts = [why.reason.as_str().to_owned()].into_iter().chain(sender).chain(why.detail.clone());
                report::one_line(&parts.chain(objections).collect::<Vec<_>>().join("; "), 300)
            }
        };
        Text::from(self.id)
            .styled(DIM, format_args!("  {}  ", report::time(self.created_at)))
            .styled(self.status.parse().map_or(DIM, report::run_style), format_args!("{:9}", self.status))
            .plain(format!("  {:width$}  {about}", self.name()).trim_end())
    }
}
