//! What every step has, and the kinds that start no process.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::inputs;
use super::workflow::{Lowering, count, duration};
use crate::check::outline::Sort;
use crate::check::{Field, Reader, Site, parse_expression};
use crate::diagnostic::{Code, listed};
use crate::plan::{
    Argument, Arguments, CallStep, DecisionStep, FailureAction, FailureClass, ForEach, GateStep, Join, ParallelStep,
    Rewind, Step, StepKind, WriteStep,
};
use crate::yaml::{Kind, Node};

const DEFAULT_MAX_ITEMS: u32 = 100;
const DEFAULT_MAX_PARALLEL: u32 = 4;

/// The one of `keys` that a mapping has.
pub(super) fn exactly_one<'d>(node: Node<'d>, keys: &[&str]) -> Option<Node<'d>> {
    let mut present = keys.iter().filter_map(|key| node.get(key));
    match (present.next(), present.next()) {
        (Some(only), None) => return Some(only).filter(|only| !only.is_rejected()),
        (Some(first), Some(second)) => {
            let message = format!("`{}` and `{}` exclude each other", first.key(), second.key());
            second.report_key(Code::ConflictingKeys, message).help("remove one of them");
        }
        (None, _) if node.entries().chain([node]).any(Node::is_rejected) => {}
        (None, _) => drop(node.report(Code::MissingKey, format!("this needs {}", listed(keys, "or")))),
    }
    None
}

/// Reports `key` if it is set without the key that gives it a meaning.
pub(super) fn needs(node: Node<'_>, key: &str, other: &str) {
    if let Some(entry) = node.get(key).filter(|entry| !entry.is_rejected() && node.get(other).is_none()) {
        entry
            .report_key(Code::ConflictingKeys, format!("`{key}` has no meaning without `{other}`"))
            .help(format!("add `{other}`, or remove `{key}`"));
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn step(&self, step: usize, on_failure: &BTreeMap<FailureClass, FailureAction>) -> Option<Step> {
        if self.is_too_large() {
            return None;
        }
        let outline = &self.facts.outline;
        let entry = &outline.steps[step];
        let node = entry.node;
        for (key, expr, field) in
            [("if", &entry.condition, Field::Condition), ("for_each", &entry.for_each, Field::Items)]
        {
            if let (Some(at), Some(expr)) = (node.get(key), expr) {
                self.facts.check_expression(Site::Field(at), expr, Reader::new(step, field));
            }
        }
        needs(node, "max_items", "for_each");
        needs(node, "max_parallel", "for_each");
        let on_failure = self.on_failure(node, on_failure);
        let kind = match entry.sort {
            Sort::Agent => StepKind::Agent(Box::new(self.agent_step(step, node)?)),
            Sort::Command => StepKind::Command(Box::new(self.command_step(step, node)?)),
            Sort::Decision => StepKind::Decision(Box::new(self.decision(step, node)?)),
            Sort::Gate => StepKind::Gate(Box::new(self.gate(step, node)?)),
            Sort::Write => StepKind::Write(Box::new(self.write(step, node)?)),
            Sort::Call => StepKind::Call(self.call(step, node)?),
            Sort::Parallel => StepKind::Parallel(ParallelStep {
                children: outline.order.children[step].clone(),
                join: if node.get("join").and_then(Node::text) == Some("any") { Join::Any } else { Join::All },
            }),
            Sort::Unknown => return None,
        };
        Some(Step {
            id: entry.id.to_owned(),
            stage: node.string("stage"),
            parent: outline.order.parent[step],
            after: outline.order.after[step].clone(),
            condition: entry.condition.clone(),
            for_each: entry.for_each.clone().map(|items| ForEach {
                items,
                max_items: count(node, "max_items").unwrap_or(DEFAULT_MAX_ITEMS) as usize,
                max_parallel: count(node, "max_parallel").unwrap_or(DEFAULT_MAX_PARALLEL) as usize,
            }),
            on_failure,
            kind,
        })
    }

    /// The template under `key` of a step.
    pub(super) fn template(&self, step: usize, key: &str, field: Field) -> Option<paseo_expr::Template> {
        self.facts.template(self.facts.outline.steps[step].node.get(key)?, Reader::new(step, field))
    }

    fn rewind(&self, step: usize, node: Node<'_>) -> Option<Rewind> {
        needs(node, "loop_max", "loop_to");
        let to = self.facts.outline.steps[step].loop_to?;
        Some(Rewind { to, max: count(node, "loop_max").unwrap_or(self.limits.max_loop) })
    }

    fn gate(&self, step: usize, node: Node<'_>) -> Option<GateStep> {
        needs(node, "sleep", "loop_to");
        let (feedback, rewind) = (self.template(step, "feedback", Field::Other), self.rewind(step, node));
        let at = node.get("gate")?;
        let gate = parse_expression(at)?;
        self.facts.check_expression(Site::Field(at), &gate, Reader::new(step, Field::Other));
        Some(GateStep { gate, feedback, rewind, sleep: duration(node, "sleep") })
    }

    fn decision(&self, step: usize, node: Node<'_>) -> Option<DecisionStep> {
        needs(node, "escalate_to", "due");
        let rework_on_reject = node.get("on_reject").and_then(Node::text) == Some("rework");
        if rework_on_reject {
            needs(node, "on_reject", "loop_to");
        }
        let approvals = count(node, "approvals").unwrap_or(1);
        let allow_requester = node.flag("allow_requester").unwrap_or(true);
        self.check_voters(node, approvals as usize, allow_requester);
        let (title, body) = (self.template(step, "title", Field::Other), self.template(step, "body", Field::Other));
        Some(DecisionStep {
            rewind: self.rewind(step, node),
            title: title?,
            body,
            role: node.string("role"),
            approvals,
            allow_requester,
            due: duration(node, "due"),
            escalate_to: node.string("escalate_to"),
            rework_on_reject,
        })
    }

    fn check_voters(&self, node: Node<'_>, approvals: usize, allow_requester: bool) {
        let mut escalation = node.get("escalate_to").map_or(Some(BTreeSet::new()), |role| self.role(role));
        let voters = match node.get("role") {
            Some(role) => self.role(role).map(|people| {
                // One who has both roles has one vote.
                escalation.iter_mut().for_each(|others| others.retain(|person| !people.contains(person)));
                people.len()
            }),
            // Whoever started the run is one of the default voters.
            None => self.default_voters().map(|voters| voters.saturating_sub(usize::from(!allow_requester))),
        };
        let (Some(voters), Some(escalation)) = (voters, escalation) else { return };
        let reachable = voters + escalation.len();
        if voters == 0 && node.get("role").is_none() {
            node.report_missing("role", Code::NoVoters, "nobody can answer this decision")
                .help("give it a `role`, or name more people in `filters.from_users`");
        } else if reachable < approvals {
            let message = format!(
                "this decision needs {approvals} of the people who can vote on it, but they number {reachable}"
            );
            node.get("approvals")
                .or(node.get("role"))
                .unwrap_or(node)
                .report(Code::NoVoters, message)
                .help("give it a `role` with enough people");
        }
    }

    fn write(&self, step: usize, node: Node<'_>) -> Option<WriteStep> {
        self.check_action(node);
        let decision = node.get("requires_decision").and_then(|at| {
            let decision = self.facts.outline.ancestor_named(at, step)?;
            let entry = &self.facts.outline.steps[decision];
            if !matches!(entry.sort, Sort::Decision | Sort::Unknown) {
                let decisions = self.facts.outline.steps.iter().filter(|entry| entry.sort == Sort::Decision);
                at.report(Code::InvalidValue, format!("step `{}` is not a decision", entry.id))
                    .help("add a step with `kind: decision` before the write")
                    .suggest("", decisions.map(|entry| entry.id));
                return None;
            }
            Some(decision)
        });
        let field = decision.map_or(Field::Other, Field::Write);
        let with = self.arguments(node.get("with"), Reader::new(step, field));
        let effect_key = self.template(step, "effect_key", field);
        Some(WriteStep { action: node.string("action")?, with, requires_decision: decision?, effect_key })
    }

    fn check_action(&self, node: Node<'_>) {
        let Some((at, name)) = node.get("action").and_then(|at| Some((at, at.text()?))) else { return };
        let actions = &self.facts.project.catalogue.actions;
        let Some(action) = actions.get(name) else {
            at.report(Code::UnknownAction, format!("this host has no action `{name}`")).suggest(name, actions.keys());
            return;
        };
        let known = || action.required.iter().chain(&action.optional);
        let unknown: Vec<_> = node.map("with").filter(|entry| !known().any(|key| key == entry.key())).collect();
        for entry in &unknown {
            entry
                .report_key(Code::UnknownAction, format!("`{name}` takes no `{}`", entry.key()))
                .suggest(entry.key(), known());
        }
        let with = node.get("with");
        if unknown.is_empty() && !with.is_some_and(Node::is_rejected) {
            for key in action.required.iter().filter(|key| with.and_then(|with| with.get(key)).is_none()) {
                with.unwrap_or(at).report(Code::UnknownAction, format!("`{name}` needs `{key}` under `with`"));
            }
        }
    }

    fn call(&self, step: usize, node: Node<'a>) -> Option<CallStep> {
        let with = self.arguments(node.get("with"), Reader::new(step, Field::Other));
        let at = node.get("workflow")?;
        let name = at.text()?;
        let workflows = &self.facts.project.workflows;
        if workflows.lacks(name) {
            at.report(Code::UnknownWorkflow, format!("there is no workflow `{name}`")).suggest(name, workflows.names());
        }
        let callee = workflows.get(name)?;
        self.calls.borrow_mut().push((callee.position, at));
        let mut all_known = !node.get("with").is_some_and(Node::is_rejected);
        for entry in node.map("with") {
            let input = inputs::named(entry, &callee.inputs, name);
            all_known &= input.is_some();
            let is_literal = with
                .0
                .get(entry.key())
                .is_some_and(|argument| !matches!(argument, Argument::Text(text) if text.as_literal().is_none()));
            if let Some(input) = input.filter(|_| is_literal) {
                inputs::value(entry, entry.key(), input);
            }
        }
        let given: HashSet<_> = node.map("with").map(Node::key).collect();
        for (input, _) in callee
            .inputs
            .valid()
            .filter(|(input, declared)| all_known && declared.required && !given.contains(input.as_str()))
        {
            at.report(Code::MissingKey, format!("workflow `{name}` needs the input `{input}`"))
                .help("give it under `with`");
        }
        Some(CallStep { workflow: name.to_owned(), with })
    }

    fn arguments(&self, map: Option<Node<'_>>, reader: Reader) -> Arguments {
        let entries = map.into_iter().flat_map(Node::entries);
        Arguments(entries.filter_map(|entry| Some((entry.key().to_owned(), self.argument(entry, reader)?))).collect())
    }

    fn argument(&self, node: Node<'_>, reader: Reader) -> Option<Argument> {
        Some(match node.kind() {
            Kind::Text => Argument::Text(self.facts.template(node, reader)?),
            Kind::List => Argument::List(node.items().filter_map(|item| self.argument(item, reader)).collect()),
            Kind::Map => Argument::Map(self.arguments(Some(node), reader)),
            Kind::Null | Kind::Bool | Kind::Number => Argument::Scalar(node.json()),
        })
    }
}
