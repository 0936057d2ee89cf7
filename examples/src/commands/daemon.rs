//! `paseo-flow daemon`

use anyhow::{Result, ensure};
use paseo_engine::{Clock, SystemClock};
use paseo_providers::daemon::{Daemon, DaemonState, Daemons, Settings};
use serde_json::json;

use crate::exit::Exit;
use crate::host::open_store;
use crate::operator::require_person;
use crate::options::Options;
use crate::{report, terminal};

/// List and revoke the Paseo daemons that are enrolled
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow daemon list
  paseo-flow daemon revoke my-laptop

To enrol a daemon, start `paseo-flow serve`, make a key with `paseo-flow token create \"$USER\" --admin`,
and run on the daemon's machine:
  paseo hub connect http://127.0.0.1:6780 --api-key KEY")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, and whether each is connected
    #[command(after_help = "Examples:\n  paseo-flow daemon list --json")]
    List,
    /// Stop a daemon's agents, and make it forget this hub
    #[command(after_help = "Examples:\n  paseo-flow daemon revoke my-laptop")]
    Revoke {
        /// Its name or id
        daemon: String,
    },
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let daemons = Daemons::new(open_store(options).await?, Settings::default());
        match self.action {
            Action::List => show(&daemons.list(SystemClock.now()).await?, options),
            Action::Revoke { daemon } => {
                require_person("revoke a daemon")?;
                ensure!(
                    daemons.revoke(&daemon).await?,
                    "there is no daemon `{daemon}`: `paseo-flow daemon list` shows them"
                );
                options.print(&json!({ "revoked": daemon }), || format!("Revoked {daemon}."));
            }
        }
        Ok(Exit::Success)
    }
}

fn show(daemons: &[Daemon], options: &Options) {
    if options.json {
        return terminal::json(&daemons);
    }
    if daemons.is_empty() {
        terminal::err("No daemon is enrolled. `paseo-flow help daemon` says how to enrol one.");
    }
    let width = daemons.iter().map(|daemon| daemon.name.len()).max().unwrap_or_default();
    for Daemon { name, id, state, enrolled_at, .. } in daemons {
        let state = match state {
            DaemonState::Connected => "connected".to_owned(),
            DaemonState::NoPermission => {
                format!("connected, but takes no steps until `{}` is run there", Daemon::GRANT)
            }
            _ => "offline".to_owned(),
        };
        terminal::out(format_args!("{name:width$}  {id}  {}  {state}", report::time(*enrolled_at)));
    }
}
