//! `paseo-flow explain`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use paseo_engine::{Event, Match, Router, Unmatched};
use paseo_providers::connections::{Payload, PayloadError};
use serde_json::{Value, json};

use crate::exit::{Exit, Usage};
use crate::options::Options;
use crate::terminal::{BAD, BOLD, DIM, GOOD, Text};
use crate::{input, terminal};

/// Show which workflows a service's payload would start, and why the others would not
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow explain --source slack mention.json
  paseo-flow explain --source github --event-type issue_comment delivery.json

Nothing is started, and no service is asked anything.")]
pub(crate) struct Args {
    /// The service that sent it
    #[arg(long, value_parser = PossibleValuesParser::new(Payload::SOURCES))]
    source: String,

    /// For GitHub, the header X-GitHub-Event
    #[arg(long, value_name = "TYPE")]
    event_type: Option<String>,

    /// The bot's own user id, login or account id; for Discord, its roles' ids may follow after commas
    #[arg(long, value_name = "ID")]
    bot: Option<String>,

    /// The connection that it came through, for filters that name one
    #[arg(long, value_name = "SLUG")]
    connection: Option<String>,

    /// The webhook's body, Socket Mode envelope or gateway frame; - is standard input
    file: PathBuf,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let body = input::read(&self.file)?;
        let mut payload = Payload::new(&self.source, body.as_bytes());
        payload.event_type = self.event_type.as_deref();
        payload.bot = self.bot.as_deref();
        payload.connection = self.connection.as_deref();
        let event = match payload.event() {
            Err(error @ PayloadError::NoEventType) => return Err(Usage(format!("{error}: give --event-type")).into()),
            event => event.with_context(|| format!("{} is not from {}", self.file.display(), self.source))?,
        };
        let plan = options.project()?.plan()?;
        let (matches, unmatched) = match &event {
            Some(event) => {
                let router = Router::new(&plan);
                (router.route(event).matches, router.explain(event))
            }
            None => {
                let why = "this payload is acknowledged, and is no event";
                let all = plan.workflows().iter().map(|it| Unmatched { workflow: it.name.clone(), why: why.into() });
                (Vec::new(), all.collect())
            }
        };
        // What its source refuses, such as a bot's own message, answers to no name.
        let event = event.filter(|event| event.refused.is_none()).unwrap_or_default();
        if options.json {
            let runs: Vec<_> = matches.iter().map(run_json).collect();
            let sender = event.sender.values.first();
            terminal::json(&json!({"events": event.names, "sender": sender, "runs": runs, "unmatched": unmatched}));
        } else {
            print(&event, &matches, &unmatched);
        }
        Ok(Exit::Success)
    }
}

fn run_json(found: &Match) -> Value {
    let workflow = &found.workflow.name;
    match &found.invocation {
        Ok(call) => json!({"workflow": workflow, "prompt": call.prompt, "inputs": call.inputs}),
        Err(error) => json!({
            "workflow": workflow, "prompt": null, "inputs": null,
            "rejected": error.code(), "input": error.input, "message": error.to_string(),
        }),
    }
}

fn print(event: &Event, matches: &[Match], unmatched: &[Unmatched]) {
    let from = event.sender.values.first().map(|sender| format!(" from {sender}")).unwrap_or_default();
    let names = if event.names.is_empty() { "No event".to_owned() } else { event.names.join(", ") };
    terminal::out(Text::default().styled(BOLD, names).plain(from));
    for found in matches {
        let name = &found.workflow.name;
        match &found.invocation {
            Ok(call) => {
                terminal::out(
                    Text::default().styled(GOOD, "starts  ").plain(format_args!(" {name}: {}", json!(call.prompt))),
                );
                call.inputs.iter().for_each(|(input, value)| terminal::out(format_args!("           {input}={value}")));
            }
            Err(error) => {
                terminal::out(Text::default().styled(BAD, "rejected").plain(format_args!(" {name}: {error}")))
            }
        }
    }
    for Unmatched { workflow, why } in unmatched {
        terminal::out(Text::default().styled(DIM, "skips   ").plain(format_args!(" {workflow}: {why}")));
    }
}
