//! Telling whether this process was started by an agent.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::tree::EXECUTION_VARIABLE;

/// Set for the agents and commands of a workflow, and for the agents of a Paseo daemon.
const AGENT_VARIABLES: [&str; 2] = [EXECUTION_VARIABLE, "PASEO_AGENT_ID"];

/// The variable which shows that this process runs inside a workflow's step or a Paseo agent, if it does.
///
/// A host asks this before it lets its caller vote or activate a draft. It stops an eager agent, and is no sandbox.
pub fn enclosing_agent() -> Option<&'static str> {
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    AGENT_VARIABLES.into_iter().find(is_set).or_else(ancestors_variable)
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
