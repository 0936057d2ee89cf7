//! A directive to the text of an ordinary workflow file.

use std::collections::{BTreeMap, HashMap, HashSet};

use paseo_expr::Template;
use serde::Serialize;
use serde_json::{Value, json};

use super::Draft;
use super::directive::{Definition, Directive, FILE, OnReject, Stage, StageKind};
use crate::Plan;
use crate::diagnostic::{Code, Diagnostics, File, Report, nearest};
use crate::yaml::to_yaml;

const ROLE: &str = "approvers";
const FEEDBACK: &str = "${{ paseo.loop.iteration > 1 && 'A reviewer sent the last attempt back. Improve on it.' || '' }} ${{ paseo.loop.feedback }}";
const FINISH: &str = "When the step is complete, call hub.finish_execution with your whole answer as `answer`: later steps see nothing else.";

/// What a directive leaves to its host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DraftOptions {
    /// The named agent for stages that name none. It may be left out if the roster has only one.
    pub primary_runtime: Option<String>,
    /// The environment of every stage. It may be left out if the project has only one, only one local one, or only one
    /// local one without a worktree.
    pub environment: Option<String>,
    /// Who votes on gates. If empty, it is whoever starts the run, so a gate can ask for only one approval.
    pub approvers: Vec<String>,
}

#[derive(Serialize)]
struct WorkflowFile<'a> {
    name: &'a str,
    description: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    defaults: BTreeMap<&'a str, &'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    roles: BTreeMap<&'a str, &'a [String]>,
    steps: Vec<indexmap::IndexMap<&'a str, Value>>,
}

struct Lowering<'a> {
    plan: &'a Plan,
    options: &'a DraftOptions,
    problems: File,
    /// The stages that gates send work back to.
    retried: HashSet<String>,
    /// The stages that hand their answer on as a checked result. Others have only their final message.
    answering: HashSet<String>,
}

pub(super) fn lower(directive: &Directive, plan: &Plan, options: &DraftOptions) -> Result<Draft, Diagnostics> {
    let Definition { name, description, input_label, stages } = &directive.definition;
    let mut lowering =
        Lowering { plan, options, problems: File::named(FILE), retried: HashSet::new(), answering: HashSet::new() };
    let agent_stages = || stages.iter().filter(|stage| stage.kind == StageKind::Agent);
    let agents: HashMap<_, _> = agent_stages().filter_map(|stage| Some((&stage.id, lowering.agent(stage)?))).collect();
    lowering.answering =
        agents.iter().filter(|(_, agent)| plan.agents()[**agent].has_tools()).map(|(id, _)| identifier(id)).collect();
    lowering.retried = stages
        .iter()
        .filter_map(
            |stage| if let Some(OnReject::RetryFrom(id)) = &stage.on_reject { Some(identifier(id)) } else { None },
        )
        .collect();

    let slug = identifier(name);
    let asks = input_label.as_ref().map(|label| format!("The message answers: {label}"));
    let has_gates = stages.iter().any(|stage| stage.kind == StageKind::Gate);
    let file = WorkflowFile {
        name: &slug,
        description: [Some(name), description.as_ref(), asks.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join("\n"),
        defaults: agent_stages()
            .next()
            .and_then(|_| lowering.environment())
            .map(|name| ("environment", name))
            .into_iter()
            .collect(),
        roles: (has_gates && !options.approvers.is_empty())
            .then_some((ROLE, &options.approvers[..]))
            .into_iter()
            .collect(),
        steps: stages.iter().map(|stage| lowering.step(stage, agents.get(&stage.id).copied())).collect(),
    };
    if slug.is_empty() {
        lowering.problems.report(Code::InvalidDirective, "the workflow's name needs a letter or digit from ASCII");
    }
    if lowering.problems.has_errors() {
        return Err(lowering.problems.take_problems().into_iter().collect());
    }
    let text = to_yaml(&file).map_err(|why| Diagnostics::single(FILE, Code::InvalidDirective, why))?;
    Draft::new(&slug, text)
}

impl<'a> Lowering<'a> {
    fn report(&self, stage: &Stage, code: Code, message: &str) -> Report<'_> {
        self.problems.report(code, format!("stage `{}` {message}", stage.id))
    }

    fn environment(&self) -> Option<&'a str> {
        let all = self.plan.environments();
        let local = || all.values().filter(|environment| environment.daemon.is_none());
        let plain = || local().filter(|environment| environment.worktree.is_none());
        let evident = || only(all.values()).or_else(|| only(local())).or_else(|| only(plain()));
        let chosen = self.options.environment.as_ref().or_else(|| Some(&evident()?.name));
        if chosen.is_none() {
            self.problems
                .report(Code::UnknownEnvironment, "the host must say which environment drafts run in")
                .help("declare one under `environments` in `hub.yml`")
                .suggest("", all.keys());
        }
        chosen.map(String::as_str)
    }

    /// The roster's name for a stage's agent. Chats show names such as `Code Reviewer`.
    fn agent(&self, stage: &Stage) -> Option<&'a str> {
        let roster = self.plan.agents();
        let Some(name) = stage.agent.as_ref().or(self.options.primary_runtime.as_ref()).or_else(|| only(roster.keys()))
        else {
            self.report(stage, Code::UnknownAgent, "names no agent, and the host has no primary runtime")
                .help("declare one under `agents` in `hub.yml`")
                .suggest("", roster.keys());
            return None;
        };
        let found = roster.get_key_value(name).or_else(|| roster.get_key_value(&identifier(name)));
        if found.is_none() {
            self.report(stage, Code::UnknownAgent, &format!("asks for `{name}`, who is not in the roster"))
                .suggest(name, roster.keys());
        }
        found.map(|(name, _)| name.as_str())
    }

    fn step(&self, stage: &Stage, agent: Option<&str>) -> indexmap::IndexMap<&'static str, Value> {
        let id = identifier(&stage.id);
        let is_gate = stage.kind == StageKind::Gate;
        let for_agents = [("agent", stage.agent.is_some()), ("prompt", stage.prompt.is_some())];
        let for_gates = [
            ("title", stage.title.is_some()),
            ("body", stage.body.is_some()),
            ("approvals", stage.approvals.is_some()),
            ("onReject", stage.on_reject.is_some()),
        ];
        let (foreign, why) = if is_gate { (&for_agents[..], "is a gate") } else { (&for_gates[..], "is not a gate") };
        let foreign = foreign.iter().find(|(_, present)| *present);
        if let Some((key, _)) = foreign {
            self.report(stage, Code::InvalidDirective, &format!("{why}, so it cannot have `{key}`"));
        }
        // A stage without `after` starts at once, where a step without one follows the step above.
        let after: Vec<_> = stage.after.iter().map(|id| identifier(id)).collect();
        let mut entries = vec![("id", json!(id)), ("stage", json!(stage.name)), ("after", json!(after))];
        if is_gate {
            let retry = if let Some(OnReject::RetryFrom(id)) = &stage.on_reject { Some(identifier(id)) } else { None };
            entries.extend([
                ("kind", json!("decision")),
                (
                    "title",
                    json!(self.template(stage, stage.title.as_ref().or(stage.name.as_ref()).unwrap_or(&stage.id))),
                ),
                ("body", json!(stage.body.as_ref().map(|body| self.template(stage, body)))),
                ("role", json!((!self.options.approvers.is_empty()).then_some(ROLE))),
                ("approvals", json!(stage.approvals)),
                ("on_reject", json!(retry.as_ref().map(|_| "rework"))),
                ("loop_to", json!(retry)),
            ]);
        } else {
            let prompt = stage.prompt.as_deref().unwrap_or_default();
            if prompt.trim().is_empty() && foreign.is_none() {
                self.report(stage, Code::InvalidDirective, "needs a `prompt`");
            }
            let answers = self.answering.contains(&id);
            let mut paragraphs = vec![self.template(stage, prompt)];
            paragraphs.extend(self.retried.contains(&id).then(|| FEEDBACK.to_owned()));
            paragraphs.extend(answers.then(|| FINISH.to_owned()));
            let schema =
                json!({"type": "object", "required": ["answer"], "properties": {"answer": {"type": "string"}}});
            entries.extend([
                ("agent", json!(agent)),
                ("prompt", json!(paragraphs.join("\n\n"))),
                ("output", json!(answers.then(|| json!({"schema": schema})))),
            ]);
        }
        entries.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }

    /// Translates the directive's two placeholders. All else stays text, our own markers included.
    fn template(&self, stage: &Stage, source: &str) -> String {
        let mut out = String::new();
        let mut done = 0;
        let mut from = 0;
        for (close, _) in source.match_indices("}}") {
            let open = source[from..close].rfind("{{").map(|at| from + at);
            from = close + 2;
            let Some((open, path)) =
                open.and_then(|open| Some((open, self.placeholder(stage, source[open + 2..close].trim())?)))
            else {
                continue;
            };
            out += &format!("{}${{{{ {path} }}}}", Template::literal(&source[done..open]));
            done = from;
        }
        out + Template::literal(&source[done..]).as_str()
    }

    fn placeholder(&self, stage: &Stage, name: &str) -> Option<String> {
        if name == "input" {
            return Some("paseo.prompt".to_owned());
        }
        let read = name.strip_prefix("nodes.").and_then(|rest| rest.strip_suffix(".output")).map(identifier);
        if let Some(id) = read.filter(|id| !id.is_empty()) {
            let field = if self.answering.contains(&id) { "outputs.answer" } else { "text" };
            return Some(format!("steps.{id}.{field}"));
        }
        if nearest(name.split('.').next()?, ["input", "nodes", "stages"]).is_some() {
            self.report(stage, Code::InvalidDirective, &format!("has the unknown placeholder `{{{{{name}}}}}`"))
                .help("there are `{{input}}` and `{{nodes.<id>.output}}`");
        }
        None
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// `Bugfix with review` as `bugfix-with-review`. Empty if nothing of it can be kept.
fn identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let mut joined = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    joined.truncate(100);
    if joined.starts_with(|c: char| !c.is_ascii_lowercase()) { format!("n{joined}") } else { joined }
}
