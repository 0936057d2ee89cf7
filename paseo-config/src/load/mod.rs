//! From files to a plan.
//!
//! Lowering never stops at a mistake. It reports it, leaves out what depended on it, and goes on; any error then
//! discards the plan.

mod agent_step;
mod assets;
mod command_step;
mod filters;
mod inputs;
mod layout;
mod process;
pub(crate) mod project;
mod schedule;
mod steps;
mod threads;
mod workflow;

use std::path::Path;
use std::sync::Arc;

use crate::check::cycles;
use crate::diagnostic::{Code, Diagnostics};
use crate::grammar::Checker;
use crate::yaml::{Document, Node};
use crate::{Agent, Catalogue, Plan, Sources, limits};
use layout::Documents;
pub use layout::Layout;
use project::Project;

/// Checks projects against what one host offers.
///
/// ```
/// use paseo_config::{Code, Loader, Sources};
///
/// let sources = Sources::from_iter([(".paseo/hub.yml", "{}"), (".paseo/workflows/partials/tone.md", "Be brief.")]);
/// let checked = Loader::default().check(&sources);
/// assert!(checked.plan.is_some());
/// assert_eq!(checked.diagnostics[0].code, Code::UnusedPartial);
/// ```
#[derive(Debug, Clone, Default)]
pub struct Loader {
    catalogue: Catalogue,
    absolute_files: bool,
    local_agents: Option<AgentCheck>,
}

/// Says why an agent cannot be launched with a step's `tools`, if so.
pub type AgentCheck = fn(&Agent, Option<&[String]>) -> Result<(), String>;

/// Everything that checking a project found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Checked {
    /// The plan, unless there is an error.
    pub plan: Option<Plan>,
    /// How the files are laid out, if there is a project at all.
    pub layout: Option<Layout>,
    /// Errors and warnings.
    pub diagnostics: Diagnostics,
    /// The file that defines each of the plan's workflows.
    files: Vec<String>,
}

impl Checked {
    /// The plan without its warnings.
    ///
    /// # Errors
    ///
    /// Every diagnostic, if any is an error.
    pub fn into_result(self) -> Result<Plan, Diagnostics> {
        self.plan.ok_or(self.diagnostics)
    }

    /// The path of the file that defines one of the plan's workflows.
    pub fn file_of(&self, workflow: &str) -> Option<&str> {
        let position = self.plan.as_ref()?.position(workflow)?;
        Some(&self.files[position])
    }
}

impl Loader {
    /// A loader for a host with its own catalogue. [`Loader::default`] has the standard one.
    pub fn new(catalogue: Catalogue) -> Self {
        Self { catalogue, absolute_files: false, local_agents: None }
    }

    /// Lets a prompt's `file` be an absolute path. This is for workflows that the host writes itself: a project's own
    /// must not be able to put any file of the machine into a prompt.
    #[must_use]
    pub fn allow_absolute_files(self) -> Self {
        Self { absolute_files: true, ..self }
    }

    /// Warns of each agent in a local environment that `check` refuses, as the host's runner would at launch.
    #[must_use]
    pub fn local_agents(self, check: AgentCheck) -> Self {
        Self { local_agents: Some(check), ..self }
    }

    /// What it checks against.
    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    /// Reads and checks the `.paseo/` folder of a project.
    pub fn load(&self, project_dir: impl AsRef<Path>) -> Checked {
        self.check(&Sources::read(project_dir))
    }

    /// Checks files in memory. It uses several threads for a large project, and never the network.
    pub fn check(&self, sources: &Sources) -> Checked {
        self.check_with(sources, None)
    }

    /// Checks a project as if `draft` were one more of its workflow files.
    pub(crate) fn check_with(&self, sources: &Sources, draft: Option<Document>) -> Checked {
        let mut documents = Documents::read(sources, &Checker::new(&self.catalogue));
        documents.definitions.extend(draft);
        let (mut project, definitions) = Project::new(&self.catalogue, sources, &documents);
        (project.absolute_files, project.local_agents) = (self.absolute_files, self.local_agents);
        let lowered = threads::map(&definitions, |definition| workflow::lower(&project, definition));
        let calls: Vec<_> = lowered.iter().map(|lowered| &lowered.calls[..]).collect();
        check_calls(&definitions, &calls);

        let mut problems = documents.take_problems();
        problems.extend(project.assets.take_problems());
        let sound = !problems.iter().any(|problem| problem.severity == crate::Severity::Error);
        problems.extend(project.assets.unused(&documents, sound));
        let diagnostics: Diagnostics = problems.into_iter().collect();

        let workflows: Option<Vec<_>> = lowered.into_iter().map(|lowered| lowered.workflow.map(Arc::new)).collect();
        debug_assert!(workflows.is_some() || diagnostics.has_errors(), "a workflow was dropped without an error");
        let plan = workflows
            .filter(|_| !diagnostics.has_errors())
            .map(|workflows| Plan::new(workflows, project.agents.to_map(), project.environments.to_map()));
        let files = definitions.iter().map(|definition| definition.root.file().path.clone()).collect();
        Checked { plan, layout: documents.layout, diagnostics, files }
    }
}

impl Plan {
    /// Loads the `.paseo/` folder of a project, against the standard catalogue. [`Loader`] also gives the warnings.
    ///
    /// # Errors
    ///
    /// Every problem in the files, if any is an error.
    pub fn load(project_dir: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        Loader::default().load(project_dir).into_result()
    }

    /// Loads files from memory, each a path such as `.paseo/hub.yml` and its text.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn from_files<P: Into<String>, T: Into<String>>(
        files: impl IntoIterator<Item = (P, T)>,
    ) -> Result<Self, Diagnostics> {
        Loader::default().check(&files.into_iter().collect()).into_result()
    }
}

/// `calls` holds, for each definition, the definitions that it calls and where it names them.
fn check_calls(definitions: &[project::Definition<'_>], calls: &[&[(usize, Node<'_>)]]) {
    let edges: Vec<Vec<_>> = calls.iter().map(|calls| calls.iter().map(|(callee, _)| *callee).collect()).collect();
    let sorted = cycles::sort(&edges);
    for cycle in &sorted.cycles {
        let circle = cycles::describe(cycle, |workflow| &definitions[workflow].name);
        if let Some((_, node)) = calls[cycle[0]].iter().find(|(callee, _)| *callee == cycle[1 % cycle.len()]) {
            node.report(Code::Cycle, format!("workflows call each other: {circle}"))
                .help("to repeat steps, use `loop_to` on a gate or a decision");
        }
    }
    let mut depth = vec![1; calls.len()];
    for workflow in sorted.order {
        let Some(&(callee, node)) = calls[workflow].iter().max_by_key(|(callee, _)| depth[*callee]) else { continue };
        depth[workflow] = depth[callee] + 1;
        if depth[callee] == limits::CALL_DEPTH {
            node.report(
                Code::LimitExceeded,
                format!("calls are nested more than {} workflows deep", limits::CALL_DEPTH),
            );
        }
    }
}
