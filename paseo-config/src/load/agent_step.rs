//! Steps that run an agent.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use paseo_expr::{Root, Template};
use serde_json::Value;

use super::assets::relative_path;
use super::process::select;
use super::project::{self, AGENT_FIELDS};
use super::steps::exactly_one;
use super::workflow::{Lowering, count, duration};
use crate::check::code::{self, Word};
use crate::check::outline::Sort;
use crate::check::{Field, Reader, Site, refuse_markers, script, warn_of_markers};
use crate::diagnostic::{Code, listed};
use crate::grammar::lexical::{self, written};
use crate::limits;
use crate::plan::{Agent, AgentSelector, AgentStep, OutputGrant, PromptBlock, Selector, Session};
use crate::yaml::{Kind, Node};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

impl<'a> Lowering<'a> {
    pub(super) fn agent_step(&self, step: usize, node: Node<'a>) -> Option<AgentStep> {
        let is_trigger_file = self.definition.event.is_some();
        let process = self.process(step, node);
        let agent = self.agent(step, node);
        let fallback = node.get("fallback").and_then(|at| self.fallback(at));
        let idle_timeout = self.idle_timeout(node);
        let prompt = node.get("prompt").and_then(|prompt| self.prompt(step, prompt));
        let allow_outputs = self.grants(node);
        let title = self.template(step, "title", Field::Title);
        let session = self.session(step, node);
        node.get("tools").into_iter().for_each(warn_of_markers);
        let prompt = prompt?;
        let reads_context = prompt
            .iter()
            .filter_map(PromptBlock::template)
            .flat_map(Template::paths)
            .any(|path| path.root == Root::Context);
        let lowered = AgentStep {
            process: process?,
            agent: agent?,
            fallback,
            idle_timeout,
            reads_context,
            prompt,
            allow_outputs,
            auto_archive: node.flag("auto_archive").unwrap_or(is_trigger_file),
            title,
            budget_usd: self.setting(node, "budget_usd").and_then(|budget| budget.number()?.as_f64()),
            tools: node.get("tools").map(|tools| tools.items().filter_map(Node::typed).collect()),
            session: session?,
            startup_timeout: is_trigger_file
                .then(|| duration(node, "startup_timeout").unwrap_or(DEFAULT_STARTUP_TIMEOUT)),
            background: node.flag("background").unwrap_or(false),
        };
        check_place(node, &lowered);
        self.check_prompt(step, node, &lowered);
        Some(lowered)
    }

    fn can_launch(&self, node: Node<'a>, lowered: &AgentStep) -> bool {
        let is_local = || lowered.process.environment.choices().any(|place| place.daemon.is_none());
        let Some(check) = self.facts.project.local_agents.filter(|_| is_local()) else { return true };
        let chosen = lowered.agent.choices().map(|agent| ("agent", agent));
        let mut agents = chosen.chain(lowered.fallback.iter().map(|agent| ("fallback", agent)));
        let refused = agents.find_map(|(key, agent)| Some((key, agent, check(agent, lowered.tools.as_deref()).err()?)));
        let Some((key, agent, why)) = refused else { return true };
        let name = agent.name.as_ref().map_or_else(|| "this agent".to_owned(), |name| format!("agent `{name}`"));
        let at = self.setting(node, key).unwrap_or(node);
        at.report_key(Code::RefusedAgent, format!("{name} would be refused at launch")).help(why);
        false
    }

    fn agent(&self, step: usize, node: Node<'a>) -> Option<AgentSelector> {
        let roster = &self.facts.project.agents;
        let at = self.required_setting(node, "agent", roster)?;
        if at.kind() == Kind::Text {
            let (template, names) = self.facts.prove(at, step)?;
            return select(at, template, &names, roster, Code::UnknownAgent, "agent");
        }
        let Some(selection) = at.get("select") else { return self.inline_agent(step, at) };
        let choices = project::roster(Some(at.get("choices")?));
        let (template, names) = self.facts.prove(selection, step)?;
        select(selection, template, &names, &choices, Code::UnknownAgent, "agent")
    }

    /// Every agent that the fields of an inline one can add up to.
    fn inline_agent(&self, step: usize, node: Node<'_>) -> Option<AgentSelector> {
        let fields = AGENT_FIELDS.into_iter().filter_map(|key| Some((key, self.facts.prove(node.get(key)?, step))));
        let proved: Vec<_> = fields.collect();
        let proved: Vec<_> = proved.into_iter().map(|(key, proof)| Some((key, proof?))).collect::<Option<_>>()?;
        let combinations =
            proved.iter().fold(1, |product: usize, (_, (_, values))| product.saturating_mul(values.len()));
        if combinations > limits::CHOICES {
            node.report(
                Code::LimitExceeded,
                format!("the fields of this agent have more than {} combinations", limits::CHOICES),
            );
            return None;
        }
        let base = project::agent(node)?;
        let bytes = node.json().to_string().len() * combinations;
        if !self.facts.count_choices(node, combinations) || !self.include(node, bytes) {
            return None;
        }
        let mut agents = vec![(Vec::new(), base)];
        for (key, (_, values)) in &proved {
            let extend = |(names, agent): (Vec<String>, Agent)| {
                values
                    .iter()
                    .map(move |value| {
                        ([&names[..], std::slice::from_ref(value)].concat(), with_field(agent.clone(), key, value))
                    })
                    .collect::<Vec<_>>()
            };
            agents = agents.into_iter().flat_map(extend).collect();
        }
        let choices: BTreeMap<_, _> =
            agents.into_iter().map(|(names, agent)| (names.join("\n"), Arc::new(agent))).collect();
        Some(Selector::new(proved.iter().map(|(_, (template, _))| template.clone()).collect(), choices))
    }

    fn fallback(&self, at: Node<'_>) -> Option<Arc<Agent>> {
        let name = at.text()?.to_owned();
        let selector =
            select(at, Template::literal(&name), &[name], &self.facts.project.agents, Code::UnknownAgent, "agent")?;
        selector.choices().next().cloned()
    }

    fn idle_timeout(&self, node: Node<'a>) -> Duration {
        let max_runtime = self.step_runtime(node);
        if let (Some(at), Some(idle), Some(limit)) =
            (node.get("idle_timeout"), duration(node, "idle_timeout"), duration(node, "max_runtime"))
            && idle > limit
        {
            at.report(
                Code::ConflictingKeys,
                format!("`idle_timeout` is longer than the step's `max_runtime` of {}", written(limit)),
            );
        }
        let idle = self.setting(node, "idle_timeout").and_then(Node::text).and_then(lexical::duration);
        idle.unwrap_or(DEFAULT_IDLE_TIMEOUT).min(max_runtime)
    }

    fn prompt(&self, step: usize, node: Node<'_>) -> Option<Vec<PromptBlock>> {
        let reader = Reader::new(step, Field::Prompt);
        if node.kind() != Kind::List {
            return Some(vec![PromptBlock::Text(self.facts.template(node, reader)?)]);
        }
        let blocks: Vec<_> = node.items().map(|block| self.block(block, reader)).collect();
        blocks.into_iter().collect()
    }

    fn block(&self, block: Node<'_>, reader: Reader) -> Option<PromptBlock> {
        let node = exactly_one(block, &["text", "include", "file"])?;
        match node.key() {
            "text" => self.facts.template(node, reader).map(PromptBlock::Text),
            "file" => {
                refuse_markers(node, "name one file");
                let allowed =
                    |path: &&str| self.facts.project.absolute_files && std::path::Path::new(path).is_absolute();
                node.text()
                    .filter(allowed)
                    .map(str::to_owned)
                    .or_else(|| relative_path(node, false))
                    .map(PromptBlock::File)
            }
            _ => {
                let partial = self.facts.project.assets.partial(node)?;
                let template =
                    partial.template.clone().filter(|template| self.include(node, template.as_str().len()))?;
                self.facts
                    .check_template(Site::Partial(&partial.file), &template, reader)
                    .then_some(PromptBlock::Text(template))
            }
        }
    }

    fn grants(&self, node: Node<'_>) -> Vec<OutputGrant> {
        let listed = node
            .list("allow_outputs")
            .filter_map(|grant| Some((grant, grant.get("type")?, grant.get("type")?.text()?)));
        let keyed = node.map("outputs").filter(|grant| !grant.is_rejected()).map(|grant| (grant, grant, grant.key()));
        let automatic = self.automatic_outputs();
        let mut seen = HashSet::new();
        let mut grants = Vec::new();
        for (grant, at, kind) in listed.chain(keyed) {
            if !seen.insert(kind) {
                at.report(Code::DuplicateName, format!("`{kind}` is granted twice"))
                    .help("grant it once, with a higher `max`");
            }
            self.check_output_type(at, kind);
            let max = count(grant, "max").or((!automatic.contains(&kind)).then_some(1));
            grants.push(OutputGrant { kind: kind.to_owned(), max, required: grant.flag("required").unwrap_or(false) });
        }
        let unasked = automatic.into_iter().filter(|kind| !seen.contains(kind));
        grants.extend(unasked.map(|kind| OutputGrant { kind: kind.to_owned(), max: None, required: false }));
        grants
    }

    /// A trigger file may reply to its event without asking.
    fn automatic_outputs(&self) -> Vec<&str> {
        let spec = self.definition.event.and_then(|event| self.facts.project.catalogue.events.get(event.key()));
        spec.iter().flat_map(|spec| &spec.outputs).map(String::as_str).filter(|kind| kind.ends_with(".reply")).collect()
    }

    fn check_output_type(&self, at: Node<'_>, kind: &str) {
        let events = &self.facts.project.catalogue.events;
        let on: Vec<_> = match self.definition.event {
            Some(_) => self.definition.root.map("on").map(Node::key).collect(),
            None => self.facts.on.iter().map(String::as_str).collect(),
        };
        // A run that is called or started by hand replies wherever its host sees fit.
        let offers = |event: &&str| {
            *event == "manual.run"
                || events.get(*event).is_none_or(|spec| spec.outputs.iter().any(|known| known == kind))
        };
        if kind == "manual.reply" && (on.is_empty() || on.contains(&"manual.run")) {
            return;
        }
        let anywhere = || events.values().flat_map(|spec| &spec.outputs);
        if !anywhere().any(|known| known == kind) {
            let known: std::collections::BTreeSet<_> = anywhere().collect();
            at.report(Code::UnknownOutput, format!("no provider offers the output `{kind}`")).suggest(kind, known);
        } else if !on.is_empty() && !on.iter().any(offers) {
            let offered = on.iter().filter_map(|event| events.get(*event)).flat_map(|spec| &spec.outputs);
            at.report(Code::UnknownOutput, format!("a run from {} cannot send `{kind}`", listed(&on, "or")))
                .help("remove it")
                .suggest("", offered);
        }
    }

    fn session(&self, step: usize, node: Node<'_>) -> Option<Session> {
        let key = |at| self.facts.template(at, Reader::new(step, Field::Other)).map(Session::Key);
        if self.definition.event.is_some() {
            let Some(continuation) = node.get("continuation") else { return Some(Session::Conversation) };
            return match continuation.get("mode")?.text()? {
                "new" => Some(Session::New),
                "key" => key(continuation.get("key")?),
                _ => Some(Session::Conversation),
            };
        }
        let Some(at) = node.get("session") else { return Some(Session::New) };
        match at.text() {
            Some("new") => Some(Session::New),
            Some("conversation") => Some(Session::Conversation),
            Some(_) => self.continued_step(step, at).map(Session::Step),
            None => match exactly_one(at, &["agent", "key"])? {
                at if at.key() == "key" => key(at),
                at => {
                    refuse_markers(at, "which agent is continued is authority, so write its id");
                    at.text().map(|id| Session::Agent(id.to_owned()))
                }
            },
        }
    }

    fn continued_step(&self, step: usize, at: Node<'_>) -> Option<usize> {
        let outline = &self.facts.outline;
        let earlier =
            if at.text() == Some(outline.steps[step].id) { step } else { outline.ancestor_named(at, step)? };
        let entry = &outline.steps[earlier];
        if !matches!(entry.sort, Sort::Agent | Sort::Unknown) {
            at.report(Code::InvalidValue, format!("step `{}` is not an agent, so it has no session", entry.id));
        } else if entry.for_each.is_some() && earlier != step {
            at.report(Code::InvalidValue, format!("step `{}` has a session for each item, not one", entry.id));
        }
        Some(earlier)
    }

    fn check_prompt(&self, step: usize, node: Node<'a>, lowered: &AgentStep) {
        let Some(at) = node.get("prompt") else { return };
        let agents = || lowered.agent.choices().chain(&lowered.fallback);
        let templates = || lowered.prompt.iter().filter_map(PromptBlock::template);
        let is_untrusted = |template| self.facts.untrusted(template, step).is_some();
        if let Some(program) =
            agents().find_map(|agent| runs_its_prompt(agent)).filter(|_| templates().any(is_untrusted))
        {
            at.report_key(
                Code::UntrustedCode,
                format!("`{program}` would run this prompt, which holds untrusted text"),
            )
            .help("give the agent's `options.run` a script, so that the prompt is its input");
        }
        // What an agent needs to be told follows from settings that may be the very mistake.
        if !self.can_launch(node, lowered) {
            return;
        }
        // A file may say anything by then, and an agent that finishes on stdout has no tools to be told of.
        if !agents().any(|agent| agent.has_tools()) || lowered.reads_files() {
            return;
        }
        let names = |tool| templates().any(|template| template.as_str().contains(tool));
        if !names("finish_execution") {
            at.report_key(
                Code::PromptOmitsFinish,
                "this prompt never names `finish_execution`, and a step succeeds only through it",
            )
            .help("add \"Call hub.finish_execution when the step is complete.\"");
        }
        let mut asked = node
            .list("allow_outputs")
            .filter_map(|grant| grant.get("type")?.text())
            .chain(node.map("outputs").map(Node::key));
        if let Some(kind) = asked.find(|kind| kind.ends_with(".reply")).filter(|_| !names("reply")) {
            at.report_key(
                Code::PromptOmitsReply,
                format!("this step may send `{kind}`, but its prompt never names `reply`"),
            )
            .help("add \"Call hub.reply to send your response.\"");
        }
    }
}

fn with_field(mut agent: Agent, key: &str, value: &str) -> Agent {
    match key {
        "provider" => agent.provider = value.to_owned(),
        "model" => agent.model = Some(value.to_owned()),
        "mode" => agent.mode = Some(value.to_owned()),
        _ => agent.thinking_option_id = Some(value.to_owned()),
    }
    agent
}

/// The interpreter that a `command` agent is, if it takes its standard input as source.
fn runs_its_prompt(agent: &Agent) -> Option<String> {
    let run = agent.options.get("run").filter(|_| agent.provider == "command")?.as_array()?;
    let words: Vec<_> = run.iter().filter_map(Value::as_str).map(|word| Word::Known(vec![word.to_owned()])).collect();
    let in_script = || match &words[code::shell_source(&words)?] {
        Word::Known(texts) => script::misuse(&texts[0], HashSet::new(), true)?.program,
        Word::Untrusted { .. } => None,
    };
    code::danger(&words, true).map_or_else(in_script, |danger| danger.program)
}

/// What only a daemon, or only this machine, can do.
fn check_place(node: Node<'_>, lowered: &AgentStep) {
    let places = || lowered.process.environment.choices();
    if let (Some(tools), Some(remote)) = (node.get("tools"), places().find(|place| place.daemon.is_some())) {
        tools
            .report_key(
                Code::UnsupportedOnDaemon,
                format!("environment `{}` is on a daemon, which cannot narrow an agent's tools", remote.name),
            )
            .help("use an environment of kind `local`, or the provider's own `mode` and `options`");
    }
    if let (Session::Agent(_), Some(at), Some(local)) =
        (&lowered.session, node.get("session"), places().find(|place| place.daemon.is_none()))
    {
        at.report(
            Code::ConflictingKeys,
            format!("environment `{}` is on this machine, but only a daemon has agents to continue", local.name),
        );
    }
    if let Some(place) =
        places().find(|place| lowered.auto_archive && place.daemon.is_some() && place.worktree.is_some())
    {
        node.get("auto_archive")
            .or(node.get("target"))
            .unwrap_or(node)
            .report_key(
                Code::ArchiveLosesWork,
                format!("archiving this agent deletes its worktree in `{}`, with any uncommitted work", place.name),
            )
            .help("have the agent commit and push, or set `auto_archive: false`");
    }
}
