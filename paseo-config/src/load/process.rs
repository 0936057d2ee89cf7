//! What agent and command steps share: an environment, a time limit, variables and a GitHub token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paseo_expr::{Expr, NodeKind, Part, Path, Root, Template};

use super::project::{self, Names};
use super::workflow::{DEFAULT_STEP_RUNTIME, Lowering, duration};
use crate::check::code;
use crate::check::outline::Sort;
use crate::check::{Field, Reader, Site, parse_template};
use crate::diagnostic::{Code, listed};
use crate::grammar::lexical::{self, is_identifier, is_slug, written};
use crate::plan::{EnvPart, Environment, GithubGrant, Process, Selector};
use crate::yaml::Node;

const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

/// GitHub App permissions, after the levels that each offers.
const PERMISSIONS: [(&[&str], &str); 4] = [
    (
        &["read", "write"],
        "actions administration artifact_metadata attestations checks code_quality codespaces contents \
         custom_properties_for_organizations dependabot_secrets deployments discussions email_addresses environments \
         followers git_ssh_keys gpg_keys interaction_limits issues members merge_queues metadata packages pages \
         pull_requests repository_custom_properties repository_hooks secret_scanning_alerts secrets security_events \
         single_file starring statuses vulnerability_alerts organization_administration \
         organization_announcement_banners organization_copilot_agent_settings organization_copilot_seat_management \
         organization_custom_org_roles organization_custom_roles organization_hooks organization_packages \
         organization_personal_access_token_requests organization_personal_access_tokens organization_secrets \
         organization_self_hosted_runners organization_user_blocking",
    ),
    (
        &["read", "write", "admin"],
        "repository_projects organization_projects organization_custom_properties \
         enterprise_custom_properties_for_organizations",
    ),
    (&["write"], "workflows profile"),
    (&["read"], "organization_events organization_plan"),
];

impl<'a> Lowering<'a> {
    pub(super) fn process(&self, step: usize, node: Node<'a>) -> Option<Process> {
        let max_runtime = self.step_runtime(node);
        let env = node
            .map("env")
            .filter_map(|variable| Some((variable.key().to_owned(), self.variable(step, node, variable)?)))
            .collect();
        let github = node.get("github").and_then(|grant| self.github(node, grant, max_runtime)).map(Arc::new);
        if let Some(output) =
            node.get("output").filter(|output| self.facts.outline.steps[step].schema.is_some() && !output.is_rejected())
        {
            self.include(output, self.facts.project.assets.schema_bytes(output));
        }
        let output = self.facts.outline.steps[step].schema.clone();
        Some(Process { environment: self.environment(step, node)?, max_runtime, env, github, output })
    }

    /// A limit that the step sets is kept as written. An inherited one is capped by the workflow's.
    pub(super) fn step_runtime(&self, node: Node<'a>) -> Duration {
        let inherited = self.setting(node, "max_runtime").and_then(Node::text).and_then(lexical::duration);
        duration(node, "max_runtime").unwrap_or(inherited.unwrap_or(DEFAULT_STEP_RUNTIME).min(self.max_runtime))
    }

    fn environment(&self, step: usize, node: Node<'a>) -> Option<Selector<Environment>> {
        if self.definition.event.is_some() {
            return self.target(node.get("target")?);
        }
        let project = self.facts.project;
        let at = self.required_setting(node, "environment", &project.environments)?;
        let (template, names) = self.facts.prove(at, step)?;
        for (name, kind) in names.iter().filter_map(|name| project.unusable.get_key_value(name.as_str())) {
            at.report(
                Code::UnknownEnvironment,
                format!("environment `{name}` is of kind `{kind}`, which cannot run a step"),
            )
            .help("use one of kind `daemon` or `local`");
        }
        select(at, template, &names, &project.environments, Code::UnknownEnvironment, "environment")
    }

    fn target(&self, node: Node<'_>) -> Option<Selector<Environment>> {
        let environment =
            project::environment(node, self.definition.root.get("name").and_then(Node::text).unwrap_or_default())?;
        let cwd = &environment.cwd;
        if environment.daemon.is_some() && !cwd.starts_with(['/', '\\']) && cwd.as_bytes().get(1) != Some(&b':') {
            node.get("cwd")?.report(Code::InvalidPath, "a directory on a daemon must be absolute");
        }
        Some(Selector::new(Vec::new(), BTreeMap::from([(environment.name.clone(), environment)])))
    }

    /// A setting that a step must have, itself or through `defaults`.
    pub(super) fn required_setting<T>(&self, node: Node<'a>, key: &str, declared: &Names<T>) -> Option<Node<'a>> {
        let found = self.setting(node, key);
        if found.is_none() && self.definition.event.is_none() {
            let choices = listed(declared.names(), "or");
            let help = if choices.is_empty() {
                format!("declare one under `{key}s` in `hub.yml`, and name it")
            } else {
                format!("name {choices}")
            };
            node.report_missing(key, Code::MissingKey, format!("this step needs an `{key}`"))
                .help(format!("{help} here or under `defaults`"));
        }
        found.filter(|at| self.include(*at, at.text().map_or(0, str::len)))
    }

    fn variable(&self, step: usize, node: Node<'_>, variable: Node<'_>) -> Option<Vec<EnvPart>> {
        let name = variable.key();
        if let Some(owner) = owner(name, node.get("github").is_some()) {
            variable.report_key(Code::ReservedVariable, format!("`{name}` is set by {owner}")).help("remove it");
        }
        let template = parse_template(variable)?;
        let mut parts = Vec::new();
        for part in template.parts() {
            parts.push(match part {
                Part::Text(text) => EnvPart::Text(Template::literal(text.as_str())),
                Part::Expr(expr) => match self.marker(step, variable, expr) {
                    Some(part) => part,
                    None => continue,
                },
            });
        }
        Some(parts)
    }

    fn marker(&self, step: usize, variable: Node<'_>, expr: &Expr) -> Option<EnvPart> {
        let report = |code, message: String| variable.report_within(expr.span().range(), code, message);
        if let NodeKind::Path(Path { root: Root::Connection { slug, name }, segments, .. }) = &expr.node().kind {
            if !is_slug(slug) || !is_identifier(name) || !segments.is_empty() {
                report(Code::InvalidValue, "this does not name a value of a connection".to_owned())
                    .help("write `paseo.connections.<slug>.token`");
            }
            return Some(EnvPart::Connection { slug: slug.clone(), name: name.clone() });
        }
        if self.facts.outline.steps[step].sort != Sort::Command {
            report(Code::UnavailableHere, "an agent's `env` can only read `paseo.connections`".to_owned())
                .help("give other data to an agent in its prompt");
            return None;
        }
        let sound = self.facts.check_expression(Site::Field(variable), expr, Reader::new(step, Field::Other));
        let template = Site::Field(variable).parsed(Template::parse(&variable.text()?[expr.span().range()]))?;
        let name = variable.key();
        if sound && code::loads_code(name) && self.facts.untrusted(&template, step).is_some() {
            report(
                Code::UntrustedCode,
                format!("untrusted text could reach `{name}`, which decides what programs run or load"),
            )
            .help("use another variable, or an input with `choices`");
        }
        Some(EnvPart::Text(template))
    }

    fn github(&self, step: Node<'a>, node: Node<'_>, max_runtime: Duration) -> Option<GithubGrant> {
        let on = &self.facts.on;
        let holder = self.definition.event.or_else(|| self.definition.root.get("on"));
        let unsure = node.is_rejected() || holder.is_some_and(|on| on.one_or_many().any(Node::is_rejected));
        if node.get("repositories").is_none()
            && !unsure
            && (on.is_empty() || on.iter().any(|event| !event.starts_with("github.")))
        {
            node.report_missing("repositories", Code::MissingKey, "`github` needs `repositories`")
                .help("only a GitHub event implies a repository");
        }
        let mut permissions: BTreeMap<_, _> = node.map("permissions").filter_map(permission).collect();
        if permissions.is_empty() {
            permissions.insert("contents".to_owned(), "read".to_owned());
        }
        let lifetime = duration(node, "duration").unwrap_or(TOKEN_LIFETIME);
        let working = max_runtime.min(self.max_runtime);
        if lifetime > TOKEN_LIFETIME {
            node.get("duration")?.report(Code::InvalidValue, "a GitHub token lasts 1h at most");
        } else if working > lifetime
            && !node.is_rejected()
            && !self.setting(step, "max_runtime").is_some_and(Node::is_rejected)
        {
            let (working, lifetime) = (written(working), written(lifetime));
            step.get("max_runtime")
                .unwrap_or(node)
                .report(
                    Code::TokenExpiresEarly,
                    format!("this step can run for {working}, but its GitHub token lasts {lifetime}"),
                )
                .help(format!(
                    "set `max_runtime` to {lifetime} or less, or push in a later step with a token of its own"
                ));
        }
        let repositories = node.list("repositories").filter_map(Node::typed).collect();
        Some(GithubGrant { connection: node.string("connection")?, repositories, permissions, duration: lifetime })
    }
}

/// A selector over the declared things that `names` name.
pub(super) fn select<T>(
    at: Node<'_>,
    template: Template,
    names: &[String],
    declared: &Names<Arc<T>>,
    code: Code,
    what: &str,
) -> Option<Selector<T>> {
    if let Some(name) = names.iter().find(|name| declared.lacks(name)) {
        let message = match template.as_literal() {
            Some(_) => format!("there is no {what} `{name}`"),
            None => format!("this can give `{name}`, but there is no such {what}"),
        };
        at.report(code, message)
            .help(format!("declare it under `{what}s` in `hub.yml`"))
            .suggest(name, declared.names());
    }
    let choices =
        names.iter().map(|name| Some((name.clone(), Arc::clone(declared.get(name)?)))).collect::<Option<_>>()?;
    Some(Selector::new(vec![template], choices))
}

fn permission(node: Node<'_>) -> Option<(String, String)> {
    let (name, level) = (node.key(), node.text()?);
    match PERMISSIONS.iter().find(|(_, names)| names.split(' ').any(|known| known == name)) {
        None => node
            .report_key(Code::InvalidValue, format!("GitHub has no permission `{name}`"))
            .suggest(name, PERMISSIONS.iter().flat_map(|(_, names)| names.split(' '))),
        Some((levels, _)) if !levels.contains(&level) => {
            node.report(Code::InvalidValue, format!("`{name}` has no level `{level}`")).suggest(level, *levels)
        }
        Some(_) => return Some((name.to_owned(), level.to_owned())),
    };
    None
}

/// Who sets a variable that a step may therefore not.
fn owner(variable: &str, has_github: bool) -> Option<&'static str> {
    let is_git_setting = |rest: &str| {
        matches!(rest, "COUNT" | "GLOBAL" | "NOSYSTEM")
            || matches!(rest.split_once('_'), Some(("KEY" | "VALUE", number)) if number.bytes().all(|b| b.is_ascii_digit()))
    };
    match variable {
        "PASEO_HUB_MCP_URL" | "PASEO_HUB_MCP_TOKEN" | "PASEO_EXECUTION_ID" => Some("the engine"),
        "GH_TOKEN" | "GITHUB_TOKEN" | "GIT_TERMINAL_PROMPT" if has_github => Some("the step's `github` block"),
        _ if has_github && variable.strip_prefix("GIT_CONFIG_").is_some_and(is_git_setting) => {
            Some("the step's `github` block")
        }
        _ => None,
    }
}
