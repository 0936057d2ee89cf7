//! What all of a project's workflows share: environments, agents, and each other's names.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use paseo_expr::Root;

use super::assets::Assets;
use super::inputs;
use super::layout::{Documents, Layout};
use crate::check::{parse_template, refuse_markers, warn_of_markers};
use crate::diagnostic::Code;
use crate::plan::{Agent, Environment, Input, Price, Worktree, WorktreeMode, WorktreeScope};
use crate::yaml::{Document, Kind, Node};
use crate::{Catalogue, Sources};

pub(crate) struct Project<'a> {
    pub(crate) catalogue: &'a Catalogue,
    pub(super) absolute_files: bool,
    pub(super) local_agents: Option<super::AgentCheck>,
    pub(crate) assets: Assets<'a>,
    pub(super) environments: Names<Arc<Environment>>,
    /// The kind of each environment that is declared but can run nothing.
    pub(super) unusable: BTreeMap<&'a str, &'a str>,
    pub(super) agents: Names<Arc<Agent>>,
    pub(crate) workflows: Names<Definition<'a>>,
}

/// One workflow as written, and what a caller needs to know of it.
#[derive(Clone)]
pub(crate) struct Definition<'a> {
    pub(super) position: usize,
    pub(super) name: String,
    pub(crate) root: Node<'a>,
    /// In a trigger file, the entry of `on` that this workflow stands for.
    pub(super) event: Option<Node<'a>>,
    pub(super) inputs: Arc<Names<Input>>,
}

/// Things by name. One that was rejected keeps its name, so that uses of it are not reported as well.
pub(crate) struct Names<T> {
    entries: IndexMap<String, Option<T>>,
    /// Set if a name itself was rejected. No name is then known to be undeclared.
    has_gaps: bool,
}

impl<T> Names<T> {
    fn new(has_gaps: bool) -> Self {
        Self { entries: IndexMap::new(), has_gaps }
    }

    /// The entries of a mapping.
    pub(super) fn of<'d>(map: Option<Node<'d>>, mut lower: impl FnMut(Node<'d>) -> Option<T>) -> Self {
        let entries = map.into_iter().flat_map(Node::entries).map(|entry| (entry.key().to_owned(), lower(entry)));
        Self {
            entries: entries.collect(),
            has_gaps: map.into_iter().flat_map(Node::entries).chain(map).any(Node::is_rejected),
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        self.entries.get(name)?.as_ref()
    }

    /// Whether the name is certain not to be declared.
    pub(crate) fn lacks(&self, name: &str) -> bool {
        !self.has_gaps && !self.entries.contains_key(name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.entries.keys()
    }

    pub(crate) fn valid(&self) -> impl Iterator<Item = (&String, &T)> {
        self.entries.iter().filter_map(|(name, entry)| Some((name, entry.as_ref()?)))
    }

    pub(super) fn to_map(&self) -> BTreeMap<String, T>
    where
        T: Clone,
    {
        self.valid().map(|(name, entry)| (name.clone(), entry.clone())).collect()
    }
}

impl<'a> Project<'a> {
    /// The project, and its workflows in order, including those whose name is missing or taken.
    pub(super) fn new(
        catalogue: &'a Catalogue,
        sources: &'a Sources,
        documents: &'a Documents,
    ) -> (Self, Vec<Definition<'a>>) {
        let hub = documents.hub.as_ref().and_then(Document::root).filter(|root| !root.is_rejected());
        let hub_is_broken = documents.hub.is_some() && hub.is_none();
        let mut project = Self {
            catalogue,
            absolute_files: false,
            local_agents: None,
            assets: Assets::new(sources, documents.layout),
            environments: Names::new(hub_is_broken),
            unusable: BTreeMap::new(),
            agents: Names::new(hub_is_broken),
            workflows: Names::new(documents.definitions.iter().any(|document| document.root().is_none())),
        };
        if let Some(hub) = hub {
            project.agents = roster(hub.get("agents"));
            project.add_environments(hub.get("environments"));
        }
        let mut definitions = Vec::new();
        let roots = hub.into_iter().flat_map(|hub| hub.list("triggers"));
        for root in roots.chain(documents.definitions.iter().filter_map(Document::root)) {
            project.add_workflows(root, documents.layout == Some(Layout::TriggerFile), &mut definitions);
        }
        (project, definitions)
    }

    fn add_environments(&mut self, declared: Option<Node<'a>>) {
        let Some(declared) = declared else { return };
        self.environments.has_gaps = declared.is_rejected();
        for node in declared.items().chain(declared.entries()) {
            let at = node.get("name").filter(|_| declared.kind() == Kind::List);
            let name = at.and_then(Node::text).unwrap_or(node.key());
            self.environments.has_gaps |= name.is_empty() || node.is_rejected();
            if let Some(kind @ ("docker" | "fly")) = node.get("kind").and_then(Node::text) {
                self.unusable.insert(name, kind);
            }
            let lowered = environment(node, name).filter(|_| !self.unusable.contains_key(name));
            if self.environments.entries.insert(name.to_owned(), lowered).is_some() && !name.is_empty() {
                at.unwrap_or(node)
                    .report(Code::DuplicateName, format!("two environments are named `{name}`"))
                    .help("rename one of them");
            }
        }
    }

    fn add_workflows(&mut self, root: Node<'a>, is_trigger_file: bool, definitions: &mut Vec<Definition<'a>>) {
        let base = root.get("name").and_then(Node::text).unwrap_or_default();
        self.workflows.has_gaps |= base.is_empty();
        let inputs = Arc::new(Names::of(root.get("inputs"), inputs::declaration));
        let events: Vec<_> = if is_trigger_file { root.map("on").map(Some).collect() } else { vec![None] };
        for (ordinal, event) in events.into_iter().enumerate() {
            let name = if ordinal == 0 { base.to_owned() } else { format!("{base}-event-{}", ordinal + 1) };
            let definition = Definition { position: definitions.len(), name, root, event, inputs: Arc::clone(&inputs) };
            if let Some(first) = self.workflows.get(&definition.name) {
                let message = format!("two workflows are named `{}`", first.name);
                let help = format!("the other is in `{}`", first.root.file().path);
                root.get("name").unwrap_or(root).report(Code::DuplicateName, message).help(help);
            } else if !base.is_empty() {
                self.workflows.entries.insert(definition.name.clone(), Some(definition.clone()));
            }
            definitions.push(definition);
        }
    }
}

/// The fields of an agent that are authority.
pub(super) const AGENT_FIELDS: [&str; 4] = ["provider", "model", "mode", "thinkingOptionId"];

/// Agents by name. They are used whole, so none of their fields is a template.
pub(super) fn roster(agents: Option<Node<'_>>) -> Names<Arc<Agent>> {
    Names::of(agents, |node| {
        for field in AGENT_FIELDS.into_iter().filter_map(|key| node.get(key)) {
            refuse_markers(field, "name an agent for each choice, and let the step choose between the names");
        }
        Some(Arc::new(Agent { name: Some(node.key().to_owned()), ..agent(node)? }))
    })
}

pub(super) fn agent(node: Node<'_>) -> Option<Agent> {
    node.get("options").into_iter().for_each(warn_of_markers);
    let dollars = |price: Node<'_>, key| price.get(key)?.number()?.as_f64();
    Some(Agent {
        name: None,
        provider: node.string("provider")?,
        model: node.string("model"),
        mode: node.string("mode"),
        thinking_option_id: node.string("thinkingOptionId"),
        options: node.map("options").map(|option| (option.key().to_owned(), option.json())).collect(),
        price: node
            .get("price")
            .and_then(|price| Some(Price { input: dollars(price, "input")?, output: dollars(price, "output")? })),
    })
}

pub(super) fn environment(node: Node<'_>, name: &str) -> Option<Arc<Environment>> {
    let worktree = node.get("worktree").and_then(worktree);
    let (daemon, cwd) = if node.get("kind").and_then(Node::text) == Some("local") {
        node.get("cwd").into_iter().for_each(|cwd| refuse_markers(cwd, "declare an environment for each directory"));
        (None, node.string("cwd").unwrap_or_else(|| ".".to_owned()))
    } else {
        ["daemon", "cwd"].into_iter().filter_map(|key| node.get(key)).for_each(warn_of_markers);
        (Some(node.string("daemon")?), node.string("cwd")?)
    };
    Some(Arc::new(Environment { name: name.to_owned(), daemon, cwd, worktree }))
}

fn worktree(node: Node<'_>) -> Option<Worktree> {
    ["base", "branch"].into_iter().filter_map(|key| node.get(key)).for_each(warn_of_markers);
    let mode = match node.get("mode")?.text()? {
        "branch-off" => {
            let branch = node.get("newBranch")?;
            let new_branch = parse_template(branch)?;
            for path in new_branch.paths().filter(|path| !matches!(path.root, Root::ExecutionId | Root::RunId)) {
                branch
                    .report_within(
                        path.span.range(),
                        Code::UnavailableHere,
                        format!("`{}` is not available here", path.root),
                    )
                    .help("a branch name can read only `paseo.execution.id` and `paseo.run.id`");
            }
            WorktreeMode::BranchOff { new_branch, base: node.string("base") }
        }
        "checkout-branch" => WorktreeMode::CheckoutBranch { branch: node.string("branch")? },
        _ => WorktreeMode::CheckoutPr { number: node.get("prNumber")?.number()?.as_u64()? },
    };
    let scope = match node.get("scope").and_then(Node::text) {
        Some("run") => WorktreeScope::Run,
        Some("conversation") => WorktreeScope::Conversation,
        _ => WorktreeScope::Step,
    };
    Some(Worktree { mode, scope })
}
