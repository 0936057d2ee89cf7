//! `paseo-flow subagent`

use anyhow::Result;
use paseo_mcp_client::{List, Operation, Read, Run, Stop, StopMode, Wait, WaitMode};
use paseo_providers::mcp::Delegation;
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::input;
use crate::options::Options;
use crate::terminal::{self, BOLD, Text};

/// Delegate work to other agents, from inside an agent of a Paseo daemon
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ID=$(paseo-flow subagent run \"Review the login code.\" --role reviewer --provider codex)
  paseo-flow subagent wait \"$ID\" --timeout 10m
  paseo-flow subagent stop \"$ID\" --mode terminate

`run` needs the project to be in the host file's `trusted_projects`. A refusal exits with 1; a wait that times out
does not.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a subagent and print its id
    #[command(after_help = "Examples:\n  paseo-flow subagent run \"Where are errors swallowed?\" --role scout")]
    Run {
        /// Its task; - is standard input
        #[arg(required = true)]
        prompt: Vec<String>,
        /// Its name in Paseo
        #[arg(long)]
        name: Option<String>,
        /// Its role; scout, reviewer and planner are asked to change nothing
        #[arg(long)]
        role: Option<String>,
        /// PROVIDER or PROVIDER/MODEL [default: the profile's, or your own]
        #[arg(long)]
        provider: Option<String>,
        /// A profile that `presets` lists
        #[arg(long)]
        profile: Option<String>,
        /// A thinking level [default: the profile's, or your own]
        #[arg(long)]
        thinking: Option<String>,
    },
    /// List your subagents
    #[command(after_help = "Examples:\n  paseo-flow subagent list --include-finished")]
    List {
        /// Also those that are archived
        #[arg(long)]
        include_finished: bool,
    },
    /// Print a subagent's transcript
    #[command(after_help = "Examples:\n  paseo-flow subagent read \"$ID\" --wait --limit 20")]
    Read {
        /// Its id
        id: String,
        /// Only the last so many entries
        #[arg(long)]
        limit: Option<u32>,
        /// First wait for its turn to end
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// Wait for subagents and print their final messages
    #[command(after_help = "Examples:\n  paseo-flow subagent wait --mode any --timeout 10m")]
    Wait {
        /// Their ids [default: all of yours]
        ids: Vec<String>,
        /// Wait for all of them, or for the first
        #[arg(long, default_value = "all", value_parser = ["all", "any"])]
        mode: String,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// End a subagent's turn, or archive it
    #[command(after_help = "Examples:\n  paseo-flow subagent stop \"$ID\" --mode terminate")]
    Stop {
        /// Its id
        id: String,
        /// `interrupt` ends its turn, and `terminate` archives it
        #[arg(long, default_value = "interrupt", value_parser = ["interrupt", "terminate"])]
        mode: String,
    },
    /// List the daemon's agent profiles
    #[command(after_help = "Examples:\n  paseo-flow subagent presets --json")]
    Presets,
}

#[derive(clap::Args)]
struct Timeout {
    /// How long to wait, such as 90s or 10m [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    timeout: Option<std::time::Duration>,
}

impl Timeout {
    fn seconds(&self) -> Option<u64> {
        self.timeout.map(|timeout| timeout.as_secs_f64().ceil() as u64)
    }
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let operation = match self.action {
            Action::Run { prompt, name, role, provider, profile, thinking } => {
                Operation::Run(Run { prompt: input::words(&prompt)?, name, role, provider, profile, thinking })
            }
            Action::List { include_finished } => Operation::List(List { include_finished }),
            Action::Read { id, limit, wait, timeout } => Operation::Read(Read {
                id,
                limit,
                wait: wait || timeout.timeout.is_some(),
                timeout_seconds: timeout.seconds(),
            }),
            Action::Wait { ids, mode, timeout } => {
                let mode = if mode == "any" { WaitMode::Any } else { WaitMode::All };
                Operation::Wait(Wait { ids, mode, timeout_seconds: timeout.seconds() })
            }
            Action::Stop { id, mode } => Operation::Stop(Stop {
                id,
                mode: if mode == "terminate" { StopMode::Terminate } else { StopMode::Interrupt },
            }),
            Action::Presets => Operation::Presets,
        };
        let only_id = matches!(operation, Operation::Run(_));
        match delegation(options)?.perform(operation).await {
            Ok(answer) if options.json => terminal::json(&answer),
            Ok(answer) if only_id => terminal::out(text(&answer["id"])),
            Ok(answer) => show(&answer),
            Err(refusal) => {
                if options.json {
                    terminal::json(&json!({ "error": refusal.code, "message": refusal.message }));
                }
                terminal::error(refusal);
                return Ok(Exit::Failure);
            }
        }
        Ok(Exit::Success)
    }
}

/// The subagents of the agent that this process runs in, for this command and for `mcp`.
pub(super) fn delegation(options: &Options) -> Result<Delegation> {
    let project = options.project_or_here()?;
    if options.host_file()?.trusts(&project) {
        return Ok(Delegation::trusted());
    }
    let dir = project.dir().display();
    Ok(Delegation::untrusted(format!("its owner can add {dir} to `trusted_projects` in the host file")))
}

fn show(answer: &Value) {
    for preset in items(&answer["presets"]) {
        let target = format!("  {}/{}  {}", text(&preset["provider"]), text(&preset["model"]), text(&preset["notes"]));
        terminal::out(
            Text::default().styled(BOLD, text(&preset["name"])).plain(target.replace("/  ", "  ").trim_end()),
        );
    }
    for child in items(&answer["subagents"]).chain(answer.get("id").map(|_| answer)) {
        let status = if child["archived"] == true { "archived" } else { text(&child["status"]) };
        terminal::out(
            Text::default()
                .styled(BOLD, text(&child["id"]))
                .plain(format_args!("  {status}  {}", text(&child["name"]))),
        );
        for request in items(&child["permissions"]) {
            let what = request["title"].as_str().unwrap_or(text(&request["name"]));
            terminal::out(format_args!("needs permission: {what} (request {})", text(&request["id"])));
        }
        if let Some(said) = ["activity", "result", "error"].iter().find_map(|field| child[field].as_str()) {
            terminal::out(said);
        }
    }
    if answer["timed_out"] == true {
        terminal::err("The time is up. The others are still working: wait again for them.");
    }
    if answer["truncated"] == true {
        terminal::warning("this folder has more agents than the daemon lists, so some may be missing");
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
