//! Who is at the keyboard, and whether it is a person at all.

use anyhow::{Result, bail};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// Set for the agents and commands of a workflow, and for the agents of a Paseo daemon.
const AGENT_VARIABLES: [&str; 2] = ["PASEO_EXECUTION_ID", "PASEO_AGENT_ID"];

/// The option of commands that act for a person.
#[derive(clap::Args)]
pub(crate) struct As {
    /// Act as this person, by name or identity [default: your user name]
    #[arg(long = "as", value_name = "PERSON", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    person: Option<String>,
}

impl As {
    pub(crate) fn person(&self) -> String {
        self.person.clone().unwrap_or_else(os_user)
    }
}

/// The user that this process runs as. A container's user may have no name, and is then known by its `USER`.
pub(crate) fn os_user() -> String {
    whoami::username().or_else(|_| std::env::var("USER")).unwrap_or_else(|_| "unknown".to_owned())
}

/// Fails if an agent, or a workflow's command, started this process.
pub(crate) fn require_person(to: &str) -> Result<()> {
    let own = AGENT_VARIABLES.into_iter().find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    match own.or_else(ancestors_variable) {
        Some(name) => {
            bail!("only a person may {to}, and this runs inside an agent or a workflow's step ({name} is set)")
        }
        None => Ok(()),
    }
}

/// Agents start MCP servers with a trimmed environment, so this process's own is not enough to go by.
fn ancestors_variable() -> Option<&'static str> {
    let home = format!("HOME={}", std::env::var("HOME").ok()?);
    let mut system = System::new().ok()?;
    let mut pid = sysinfo::get_current_pid().ok()?;
    loop {
        let details = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, details);
        let process = system.process(pid)?;
        let entries = || process.environ().iter().filter_map(|entry| entry.to_str());
        let is_set = |name: &&str| {
            entries().any(|entry| entry.split_once('=').is_some_and(|(key, value)| key == *name && !value.is_empty()))
        };
        // Under another home there is another store, as when an agent runs a test suite that uses this program.
        if entries().any(|entry| entry == home)
            && let Some(name) = AGENT_VARIABLES.into_iter().find(is_set)
        {
            return Some(name);
        }
        pid = process.parent().filter(|parent| *parent != pid)?;
    }
}
