//! Reading cases, and holding what they name to the plan.

use std::path::Path;

use serde_json::{Value, json};

use super::{Case, Time};
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::grammar::{Checker, cases};
use crate::plan::{Plan, PromptBlock, Step, StepKind, Workflow};
use crate::sources::TESTS;
use crate::yaml::{Document, Kind, Node};
use crate::{Catalogue, Sources};

impl Case {
    /// Reads every `.yml` and `.yaml` file under a project's `.paseo/tests/`, in order of path.
    ///
    /// # Errors
    ///
    /// Every problem in the files, such as a key or a step that does not exist.
    pub fn load(project_dir: impl AsRef<Path>, plan: &Plan) -> Result<Vec<Self>, Diagnostics> {
        let sources = Sources::read_only(project_dir.as_ref(), &["tests"]);
        if let Some(folder) = sources.obstacle() {
            return Err(folder.take_problems().into_iter().collect());
        }
        read(&sources, sources.yaml_under(TESTS), plan)
    }

    /// Reads the text of one file. `path` is what messages call it.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn parse(path: &str, text: &str, plan: &Plan) -> Result<Vec<Self>, Diagnostics> {
        let sources = Sources::from_iter([(path, text)]);
        read(&sources, sources.iter().map(|(path, _)| path), plan)
    }
}

fn read<'s>(sources: &Sources, paths: impl Iterator<Item = &'s str>, plan: &Plan) -> Result<Vec<Case>, Diagnostics> {
    let catalogue = Catalogue::default();
    let checker = Checker::new(&catalogue);
    let (mut cases, mut problems) = (Vec::new(), Vec::<Diagnostic>::new());
    for document in paths.filter_map(|path| sources.open(path)).map(Document::parse) {
        if let Some(root) = document.root() {
            checker.check(root, &cases::FILE);
            cases.extend(file(root, plan, &catalogue).unwrap_or_default());
        }
        problems.extend(document.file.take_problems());
    }
    if problems.is_empty() { Ok(cases) } else { Err(problems.into_iter().collect()) }
}

fn file(root: Node<'_>, plan: &Plan, catalogue: &Catalogue) -> Option<Vec<Case>> {
    let node = root.get("workflow")?;
    let name = node.text()?;
    let Some(workflow) = plan.workflow(name) else {
        let known = plan.workflows().iter().map(|workflow| &workflow.name);
        node.report(Code::UnknownWorkflow, format!("there is no workflow `{name}`")).suggest(name, known);
        return None;
    };
    root.list("cases").for_each(|case| Names { plan, workflow, catalogue }.check(case));
    if root.file().has_errors() {
        return None;
    }
    let lower = |node: Node<'_>| match serde_json::from_value(in_full(node.json())) {
        Ok(case) => Some(Case { file: root.file().path.clone(), line: node.line(), workflow: name.to_owned(), ..case }),
        Err(error) => {
            node.report(Code::InvalidValue, error.to_string());
            None
        }
    };
    root.list("cases").map(lower).collect()
}

/// A case with each of its shorthands written out.
fn in_full(mut case: Value) -> Value {
    fn listed(value: &mut Value) -> impl Iterator<Item = &mut Value> {
        if !value.is_array() {
            *value = json!([value.take()]);
        }
        value.as_array_mut().into_iter().flatten()
    }
    fn keyed(value: &mut Value, key: &str) {
        if value.is_string() {
            *value = json!({ key: value.take() });
        }
    }
    fn values<'v>(case: &'v mut Value, pointer: &str) -> impl Iterator<Item = &'v mut Value> + use<'v> {
        case.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut())
    }
    case.get_mut("start").into_iter().for_each(|start| keyed(start, "message"));
    for pointer in ["/files", "/event/facts"] {
        values(&mut case, pointer).flat_map(listed).for_each(drop);
    }
    values(&mut case, "/script")
        .flat_map(listed)
        .filter_map(|act| act.get_mut("replies"))
        .flat_map(listed)
        .for_each(drop);
    values(&mut case, "/votes").flat_map(listed).for_each(|vote| keyed(vote, "outcome"));
    case.get_mut("operator").into_iter().flat_map(listed).for_each(|action| keyed(action, "do"));
    values(&mut case, "/expect/steps").for_each(|step| keyed(step, "status"));
    if let Some(elapsed) = case.pointer_mut("/expect/elapsed") {
        *elapsed = json!(serde_json::from_value::<Time>(elapsed.take()).ok());
    }
    case
}

/// What the cases of one file can name.
#[derive(Clone, Copy)]
struct Names<'a> {
    plan: &'a Plan,
    workflow: &'a Workflow,
    catalogue: &'a Catalogue,
}

impl<'a> Names<'a> {
    fn check(self, case: Node<'_>) {
        conflict(case, &["start", "event"]);
        self.beginning(case);
        for entry in case.map("script") {
            self.step(entry, entry.key()).into_iter().for_each(|step| script(entry, step));
        }
        for entry in case.map("votes") {
            self.step(entry, entry.key());
            for vote in entry.one_or_many().filter(|vote| vote.string("outcome").as_deref() == Some("none")) {
                only(vote, &["outcome"], "`outcome: none`");
            }
        }
        let steps = self.plan.workflows().iter().flat_map(|workflow| &workflow.steps);
        let prompts =
            steps.filter_map(|step| if let StepKind::Agent(agent) = &step.kind { Some(&agent.prompt) } else { None });
        let files =
            prompts.flatten().filter_map(|block| if let PromptBlock::File(path) = block { Some(path) } else { None });
        for entry in case.map("files") {
            known(entry, entry.key(), Code::MissingFile, "no prompt reads the file", files.clone());
        }
        for action in case.list("operator") {
            if let Some(from) = action.get("from").filter(|from| !from.is_rejected()) {
                let ids = self.workflow.steps.iter().map(|step| &step.id);
                known(from, from.text().unwrap_or_default(), Code::UnknownStep, "the workflow has no step", ids);
                needs(action, "from", "do", "retry");
            }
        }
        case.get("expect").into_iter().for_each(|expect| self.expectation(expect));
    }

    fn beginning(self, case: Node<'_>) {
        let (start, event) = (case.get("start"), case.get("event"));
        for node in [start.and_then(|start| start.get("event")), event.and_then(|event| event.get("name"))]
            .into_iter()
            .flatten()
        {
            let events = self.workflow.on.iter().chain(self.catalogue.events.keys());
            node.text().inspect(|name| known(node, name, Code::InvalidValue, "there is no event", events));
        }
        for fact in event.into_iter().flat_map(|event| event.map("facts")) {
            let filtered = self.workflow.filters.facts.iter().map(|filter| &filter.fact);
            let facts = filtered.chain(self.catalogue.filters.values().map(|filter| &filter.fact));
            known(
                fact,
                fact.key(),
                Code::UnknownKey,
                "events have no fact",
                facts.collect::<std::collections::BTreeSet<_>>(),
            );
        }
        for input in start.into_iter().flat_map(|start| start.map("inputs")) {
            known(input, input.key(), Code::UnknownInput, "the workflow has no input", self.workflow.inputs.keys());
        }
    }

    fn expectation(self, expect: Node<'_>) {
        for node in expect.list("path").chain(expect.list("writes").filter_map(|write| write.get("step"))) {
            node.text().map(|path| self.step(node, path));
        }
        for entry in expect.map("steps") {
            let Some(step) = self.step(entry, entry.key()) else { continue };
            let particular: &[&str] = match step.kind {
                StepKind::Agent(_) => &["agent", "environment", "authority", "prompt"],
                StepKind::Command(_) => &["environment", "authority", "command", "stdin"],
                _ => &[],
            };
            let keys = [&["status", "reason", "outputs", "title", "body", "voters"], particular].concat();
            only(entry, &keys, &format!("a step of kind `{}`", step.kind.name()));
            // Nothing has such a name, so to expect that it never ran could not fail.
            let mut outwards = entry.key().match_indices('/').map(|(at, _)| &entry.key()[..at]);
            let repeats =
                |call: &str| self.plan.step(&self.workflow.name, call).is_some_and(|call| call.for_each.is_some());
            if entry.key().ends_with(']') || outwards.any(|call| !call.ends_with(']') && repeats(call)) {
                let help = "give the item of each `call` with `for_each`, and no other, as in `review[0]/lint`";
                entry.report_key(Code::UnknownStep, format!("no step of a run is called `{}`", entry.key())).help(help);
            }
        }
    }

    /// The step at `path`, which is `node`'s key or its text.
    fn step(self, node: Node<'_>, path: &str) -> Option<&'a Step> {
        let found = self.plan.step(&self.workflow.name, path);
        if found.is_none() && !node.is_rejected() {
            let (call, _) = path.rsplit_once('/').unwrap_or_default();
            let holder = match self.plan.step(&self.workflow.name, call).map(|step| &step.kind) {
                Some(StepKind::Call(step)) => {
                    self.plan.workflow(&step.workflow).map(|callee| (format!("{call}/"), &**callee))
                }
                _ => None,
            };
            let (prefix, holder) = holder.unwrap_or((String::new(), self.workflow));
            let paths = holder.steps.iter().map(|step| format!("{prefix}{}", step.id));
            known(node, path, Code::UnknownStep, "the workflow has no step", paths);
        }
        found
    }
}

fn script(entry: Node<'_>, step: &Step) {
    let has_schema = step.kind.process().is_some_and(|process| process.output.is_some());
    let (keys, fails, thens): (&[&str], &[&str], &[&str]) = match step.kind {
        StepKind::Agent(_) => (&["cost", "late_cost", "replies", "text", "retry_after", "then"], &[], &[]),
        StepKind::Command(_) => (
            &["exit_code", "stdout", "stderr", "stdout_file", "stderr_file", "then"],
            &["could_not_run", "no_result", "auth", "connector_unavailable", "agent_error"],
            &["hang", "crash"],
        ),
        StepKind::Write(_) => (&["output"], &["connector_unavailable", "could_not_run", "auth"], &[]),
        _ => {
            let help = match step.kind {
                StepKind::Decision(_) => "put it under `votes`".to_owned(),
                StepKind::Call(_) => format!("script the steps that it calls, as `{}/<id>`", entry.key()),
                _ => "it works its own result out".to_owned(),
            };
            entry.report_key(Code::InvalidValue, format!("a {} step has no script", step.kind.name())).help(help);
            return;
        }
    };
    let keys = [keys, &["takes", "fail", "message"], if has_schema { &["output"] } else { &[] }].concat();
    let schema = if has_schema || step.kind.process().is_none() { "" } else { " with no `output.schema`" };
    let what = format!("a step of kind `{}`{schema}", step.kind.name());
    for act in entry.one_or_many() {
        only(act, &keys, &what);
        conflict(act, &["fail", "then", "output", "stdout"]);
        conflict(act, &["fail", "then", "exit_code"]);
        conflict(act, &["fail", "then", "stderr"]);
        needs(act, "message", "fail", "");
        needs(act, "retry_after", "fail", "quota");
        for (node, words) in [(act.get("fail"), fails), (act.get("then"), thens)] {
            if let Some((node, word)) = node.and_then(|node| Some((node, node.text()?))).filter(|_| !words.is_empty()) {
                known(node, word, Code::InvalidValue, &format!("a {} step cannot end with", step.kind.name()), words);
            }
        }
    }
}

/// Reports `name`, which is `node`'s key or its text, unless it is among `names`.
fn known<S: AsRef<str>>(node: Node<'_>, name: &str, code: Code, problem: &str, names: impl IntoIterator<Item = S>) {
    let names: Vec<_> = names.into_iter().collect();
    if !names.iter().any(|known| known.as_ref() == name) {
        let message = format!("{problem} `{name}`");
        let is_text = node.kind() == Kind::Text && node.text() == Some(name);
        if is_text { node.report(code, message) } else { node.report_key(code, message) }.suggest(name, names);
    }
}

fn only(record: Node<'_>, keys: &[&str], what: &str) {
    for entry in record.entries().filter(|entry| !entry.is_rejected() && !keys.contains(&entry.key())) {
        entry.report_key(Code::UnknownKey, format!("`{}` means nothing for {what}", entry.key()));
        entry.reject();
    }
}

fn conflict(record: Node<'_>, keys: &[&str]) {
    let mut present = record.entries().filter(|entry| !entry.is_rejected() && keys.contains(&entry.key()));
    if let (Some(first), Some(second)) = (present.next(), present.next()) {
        second.report_key(Code::ConflictingKeys, format!("`{}` cannot go with `{}`", second.key(), first.key()));
    }
}

/// Reports `key` unless `other` is there too, with `value` if that is not empty.
fn needs(record: Node<'_>, key: &str, other: &str, value: &str) {
    let fits = record.get(other).is_some_and(|other| value.is_empty() || other.text().is_none_or(|text| text == value));
    if let Some(node) = record.get(key).filter(|node| !fits && !node.is_rejected()) {
        let needed = if value.is_empty() { other.to_owned() } else { format!("{other}: {value}") };
        node.report_key(Code::ConflictingKeys, format!("`{key}` goes only with `{needed}`"));
    }
}
