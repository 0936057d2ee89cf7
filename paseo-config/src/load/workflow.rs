//! One definition to one workflow.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::Duration;

use super::project::{Definition, Names, Project};
use super::{filters, schedule};
use crate::check::outline::Outline;
use crate::check::{Facts, Field, Reader};
use crate::diagnostic::Code;
use crate::grammar::lexical;
use crate::limits;
use crate::plan::{Concurrency, ConcurrencyPolicy, FailureAction, FailureClass, Filters, Limits, Senders, Workflow};
use crate::yaml::Node;

const DEFAULT_RUN_RUNTIME: Duration = Duration::from_secs(24 * 3600);
pub(super) const DEFAULT_STEP_RUNTIME: Duration = Duration::from_secs(2 * 3600);

pub(super) struct Lowered<'a> {
    pub(super) workflow: Option<Workflow>,
    /// The position of each definition that it calls, and where it names it.
    pub(super) calls: Vec<(usize, Node<'a>)>,
}

/// What the steps of one workflow are lowered with.
pub(super) struct Lowering<'a> {
    pub(super) facts: Facts<'a>,
    pub(super) definition: &'a Definition<'a>,
    pub(super) max_runtime: Duration,
    pub(super) limits: Limits,
    pub(super) calls: RefCell<Vec<(usize, Node<'a>)>>,
    filters: Filters,
    roles: Names<Vec<String>>,
    /// Whether any `on_failure` retries, or was rejected and might have.
    retries: Cell<bool>,
    /// Bytes of partials, schema files, settings and choices, as often as they are used.
    included: Cell<usize>,
}

pub(super) fn lower<'a>(project: &'a Project<'a>, definition: &'a Definition<'a>) -> Lowered<'a> {
    let root = definition.root;
    let (on, filters) = filters::lower(definition, project.catalogue);
    let schedule = schedule::lower(definition, &on);
    let run = root.get("run").filter(|_| definition.event.is_some());
    let outline =
        run.map_or_else(|| Outline::of_steps(root.get("steps"), project), |run| Outline::of_run(run, project));
    let default_runtime =
        run.map_or(DEFAULT_RUN_RUNTIME, |run| duration(run, "max_runtime").unwrap_or(DEFAULT_STEP_RUNTIME));
    let lowering = Lowering {
        facts: Facts::new(
            project,
            &definition.name,
            on,
            &definition.inputs,
            filters.inputs.clone(),
            outline,
            root.get("values"),
        ),
        definition,
        max_runtime: duration(root, "max_runtime").unwrap_or(default_runtime),
        limits: root.get("limits").map(limits).unwrap_or_default(),
        calls: RefCell::default(),
        filters,
        roles: Names::of(root.get("roles"), |role| {
            role.items().map(Node::typed).collect::<Option<Vec<_>>>().filter(|people| !people.is_empty())
        }),
        retries: Cell::new(false),
        included: Cell::new(0),
    };
    let concurrency = root.get("concurrency").and_then(|node| lowering.concurrency(node));
    let on_failure = lowering.on_failure(root, &BTreeMap::new());
    let steps: Vec<_> = (0..lowering.facts.outline.steps.len()).map(|step| lowering.step(step, &on_failure)).collect();
    lowering.check_attempts();

    let Lowering { facts, max_runtime, limits, calls, filters, roles, .. } = lowering;
    let workflow = steps.into_iter().collect::<Option<_>>().map(|steps| Workflow {
        name: definition.name.clone(),
        enabled: root.flag("enabled").unwrap_or(true),
        filters,
        schedule,
        inputs: facts.declared_inputs(),
        values: facts.values.expressions(),
        on: facts.on,
        max_runtime,
        limits,
        roles: roles.to_map(),
        run_as: root.string("run_as"),
        concurrency,
        steps,
        index: OnceLock::new(),
    });
    Lowered { workflow, calls: calls.into_inner() }
}

pub(super) fn duration(node: Node<'_>, key: &str) -> Option<Duration> {
    lexical::duration(node.get(key)?.text()?)
}

pub(super) fn count(node: Node<'_>, key: &str) -> Option<u32> {
    node.get(key)?.number()?.as_u64()?.try_into().ok()
}

fn limits(node: Node<'_>) -> Limits {
    let default = Limits::default();
    Limits {
        max_attempts: count(node, "max_attempts").unwrap_or(default.max_attempts),
        max_loop: count(node, "max_loop").unwrap_or(default.max_loop),
        budget_usd: node.get("budget_usd").and_then(|budget| budget.number()?.as_f64()),
        wall_clock: duration(node, "wall_clock"),
    }
}

impl<'a> Lowering<'a> {
    fn concurrency(&self, node: Node<'_>) -> Option<Concurrency> {
        let key = self.facts.template(node.get("key")?, Reader { step: None, field: Field::ConcurrencyKey })?;
        let policy = match node.get("policy").and_then(Node::text) {
            Some("skip") => ConcurrencyPolicy::Skip,
            Some("replace") => ConcurrencyPolicy::Replace,
            _ => ConcurrencyPolicy::Queue,
        };
        Some(Concurrency { key, policy })
    }

    /// A step's own value for `key`, or else the one under `defaults`.
    pub(super) fn setting(&self, step: Node<'a>, key: &str) -> Option<Node<'a>> {
        step.get(key).or_else(|| {
            let defaults = self.definition.root.get("defaults")?;
            if defaults.is_rejected() { Some(defaults) } else { defaults.get(key) }
        })
    }

    /// The `on_failure` of a workflow or a step, laid over `outer`.
    pub(super) fn on_failure(
        &self,
        holder: Node<'_>,
        outer: &BTreeMap<FailureClass, FailureAction>,
    ) -> BTreeMap<FailureClass, FailureAction> {
        let mut actions = outer.clone();
        let Some(node) = holder.get("on_failure") else { return actions };
        self.retries.set(self.retries.get() || node.entries().chain([node]).any(Node::is_rejected));
        for class in FailureClass::ALL {
            actions.extend(node.get(class.as_str()).and_then(|action| Some((class, self.failure_action(action)?))));
        }
        actions
    }

    fn failure_action(&self, node: Node<'_>) -> Option<FailureAction> {
        if let Some(role) = node.get("escalate") {
            self.role(role)?;
            return Some(FailureAction::Escalate { role: role.text().map(str::to_owned) });
        }
        let word = node.text()?;
        if word.starts_with("retry") {
            self.retries.set(true);
            let rejected = self
                .definition
                .root
                .get("limits")
                .is_some_and(|node| node.entries().chain([node]).any(Node::is_rejected));
            if self.limits.max_attempts == 1 && !rejected {
                node.report(
                    Code::IneffectiveRetry,
                    format!("`{word}` never happens, because a step has only one attempt"),
                )
                .help("set `limits.max_attempts` to 2 or more");
            }
        }
        Some(match word {
            "retry" => FailureAction::Retry,
            "retry_backoff" => FailureAction::RetryBackoff,
            "suspend" => FailureAction::Suspend,
            "escalate" => {
                if self.default_voters() == Some(0) {
                    node.report(Code::NoVoters, "there is nobody to escalate to: `filters.from_users` names no one")
                        .help("name a role: `{escalate: ROLE}`");
                }
                FailureAction::Escalate { role: None }
            }
            _ => FailureAction::Fail,
        })
    }

    fn check_attempts(&self) {
        let attempts = self.definition.root.get("limits").and_then(|limits| limits.get("max_attempts"));
        if let Some(node) = attempts.filter(|_| self.limits.max_attempts > 1 && !self.retries.get()) {
            node.report_key(Code::IneffectiveRetry, "`max_attempts` has no effect, because nothing is retried")
                .help("say which failures to retry, as in `on_failure: {agent_error: retry}`");
        }
    }

    /// The people of the role that a field names, apart from the service account, which cannot vote.
    pub(super) fn role(&self, node: Node<'_>) -> Option<BTreeSet<&str>> {
        let name = node.text()?;
        if self.roles.lacks(name) {
            node.report(Code::UnknownRole, format!("workflow `{}` has no role `{name}`", self.facts.name))
                .help("declare it under `roles`")
                .suggest(name, self.roles.names());
        }
        let account = self.definition.root.get("run_as").and_then(Node::text);
        Some(self.roles.get(name)?.iter().map(String::as_str).filter(|&person| Some(person) != account).collect())
    }

    /// How many people can answer when no role is named. `None` if another error hides that.
    pub(super) fn default_voters(&self) -> Option<usize> {
        let root = self.definition.root;
        if root.get("on").is_none() {
            return Some(1);
        }
        let filters = root.get("filters");
        let users = filters.and_then(|filters| filters.get("from_users"));
        let lacks_allowlist = || {
            self.facts.on.iter().any(|event| {
                self.facts
                    .project
                    .catalogue
                    .events
                    .get(event)
                    .is_none_or(|spec| spec.allowlist == crate::Allowlist::Required)
            })
        };
        match &self.filters.from_users {
            _ if self.facts.on.is_empty() || filters.into_iter().chain(users).any(Node::is_rejected) => None,
            _ if users.is_none() && lacks_allowlist() => None,
            Senders::Anyone => Some(0),
            Senders::Listed(users) => Some(users.iter().collect::<BTreeSet<_>>().len()),
        }
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.included.get() > limits::EXPANDED_BYTES
    }

    /// Counts a file, a setting or choices that the workflow holds a copy of, and says whether it is still within the limit.
    pub(super) fn include(&self, node: Node<'_>, bytes: usize) -> bool {
        let before = self.included.replace(self.included.get() + bytes);
        let within = !self.is_too_large();
        if !within && before <= limits::EXPANDED_BYTES {
            let mebibytes = limits::EXPANDED_BYTES >> 20;
            node.report(
                Code::LimitExceeded,
                format!("the steps of this workflow include more than {mebibytes} MiB of files, settings and choices"),
            );
        }
        within
    }
}
