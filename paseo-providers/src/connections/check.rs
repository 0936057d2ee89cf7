//! Whether a host's connections can give a plan what it asks for.

use paseo_config::{EnvPart, Plan, Process, StepKind, Workflow};
use paseo_engine::Event;

use super::Connections;

/// The kinds of event that come only through a connection.
const CONNECTED: [&str; 6] = ["slack", "github", "discord", "jira", "linear", "webhook"];

/// Something that a workflow asks for and its host does not have.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("workflow `{workflow}`: {message}")]
#[non_exhaustive]
pub struct Problem {
    /// The workflow.
    pub workflow: String,
    /// What is missing.
    pub message: String,
    /// Whether the plan must not be put in force, because it names something that cannot be resolved. Otherwise the
    /// workflow merely never hears one of its events.
    pub fatal: bool,
}

pub(super) fn problems(connections: &Connections, plan: &Plan) -> Vec<Problem> {
    let mut problems = Vec::new();
    for workflow in plan.workflows().iter().filter(|workflow| workflow.enabled) {
        let problem = |fatal| move |message| Problem { workflow: workflow.name.clone(), message, fatal };
        problems.extend(unresolved(connections, workflow).into_iter().map(problem(true)));
        if workflow.filters.connection.is_none() {
            problems.extend(unheard(connections, workflow).map(problem(false)));
        }
    }
    problems
}

fn provider(event: &str) -> &str {
    event.split('.').next().unwrap_or(event)
}

fn unheard<'a>(connections: &'a Connections, workflow: &'a Workflow) -> impl Iterator<Item = String> + 'a {
    workflow.on.iter().filter_map(|event| {
        let kind = provider(event);
        let heard = connections.services.values().any(|service| service.link().kind == kind);
        (CONNECTED.contains(&kind) && !heard).then(|| format!("`{event}` never comes: there is no {kind} connection"))
    })
}

fn unresolved(connections: &Connections, workflow: &Workflow) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(slug) = &workflow.filters.connection {
        let kinds: Vec<_> = workflow.on.iter().map(|event| provider(event)).collect();
        found.extend(require(connections, slug, &kinds).err());
    }
    #[cfg(feature = "github")]
    for filter in workflow.filters.facts.iter().filter(|filter| filter.fact == "repo") {
        let slug = workflow.filters.connection.as_deref();
        found.extend(filter.values.iter().filter_map(|repository| connections.apps.unreachable(slug, repository)));
    }
    #[cfg(feature = "schedule")]
    found.extend(workflow.schedule.as_ref().and_then(super::schedule::problem));
    for step in &workflow.steps {
        let process = match &step.kind {
            StepKind::Agent(agent) => &agent.process,
            StepKind::Command(command) => &command.process,
            _ => continue,
        };
        found.extend(credentials(connections, process).iter().map(|problem| format!("step `{}`: {problem}", step.id)));
    }
    found
}

fn credentials(connections: &Connections, process: &Process) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(grant) = &process.github {
        found.extend(require(connections, &grant.connection, &["github"]).err());
        #[cfg(feature = "github")]
        found.extend(
            grant.repositories.iter().filter_map(|it| connections.apps.unreachable(Some(&grant.connection), it)),
        );
    }
    for part in process.env.values().flatten() {
        match part {
            EnvPart::Connection { slug, name } if name == "token" => {
                found.extend(require(connections, slug, &["github"]).err());
            }
            EnvPart::Connection { slug, name } => {
                found.push(format!("connection `{slug}` has no value `{name}`: only GitHub's `token` can be read"));
            }
            EnvPart::Text(_) => {}
        }
    }
    found
}

fn require(connections: &Connections, slug: &str, kinds: &[&str]) -> Result<(), String> {
    match connections.services.get(slug).map(|service| service.link().kind) {
        Some(kind) if kinds.contains(&kind) => Ok(()),
        Some(kind) => Err(format!("connection `{slug}` is of kind {kind}, not {}", kinds.join(" or "))),
        None if connections.services.is_empty() => Err(format!("there is no connection `{slug}`: this host has none")),
        None => {
            let known: Vec<_> = connections.services.keys().map(String::as_str).collect();
            Err(format!("there is no connection `{slug}`; this host has: {}", known.join(", ")))
        }
    }
}

/// Whether some workflow filters on a fact that the event's payload left out, so that it is worth looking up.
pub(super) fn lacks_facts(event: &Event, plan: &Plan) -> bool {
    let filters =
        plan.workflows().iter().filter(|workflow| workflow.enabled).flat_map(|workflow| &workflow.filters.facts);
    let mut applying = filters.filter(|filter| filter.events.iter().any(|name| event.names.contains(name)));
    event.refused.is_none() && applying.any(|filter| !event.facts.contains_key(&filter.fact))
}
