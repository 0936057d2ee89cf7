//! What a step is allowed to be and to touch: its agent, its environment and its token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paseo_expr::{EvalError, Scope, Template};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Picks one of a set of agents or environments that was enumerated at load.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Selector<T> {
    /// Rendered and joined with line feeds, they give a key of `choices`. With none, there is a single choice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    templates: Vec<Template>,
    choices: BTreeMap<String, Arc<T>>,
}

/// Picks a step's agent: a named one, or an inline one whose fields may be templates.
pub type AgentSelector = Selector<Agent>;

impl<T> Selector<T> {
    pub(crate) fn new(mut templates: Vec<Template>, choices: BTreeMap<String, Arc<T>>) -> Self {
        if templates.iter().all(|template| template.as_literal().is_some()) {
            templates.clear();
        }
        Self { templates, choices }
    }

    /// The choice that this run's inputs and outputs select.
    ///
    /// # Errors
    ///
    /// If the template cannot be rendered, or gives something outside the proved set. There is no fallback.
    pub fn resolve(&self, scope: &dyn Scope) -> Result<Arc<T>, ResolveError> {
        if let ([], Some(only)) = (&self.templates[..], self.choices.values().next()) {
            return Ok(Arc::clone(only));
        }
        let parts: Vec<_> = self.templates.iter().map(|template| template.render(scope)).collect::<Result<_, _>>()?;
        let name = parts.join("\n");
        self.get(&name)
            .cloned()
            .ok_or_else(|| ResolveError::NotAChoice { name, choices: self.choices.keys().cloned().collect() })
    }

    /// The choice with this name, if the selector can pick it.
    pub fn get(&self, name: &str) -> Option<&Arc<T>> {
        self.choices.get(name)
    }

    /// Everything that it can pick.
    pub fn choices(&self) -> impl Iterator<Item = &Arc<T>> {
        self.choices.values()
    }
}

/// Why a [`Selector`] picked nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ResolveError {
    /// Its template could not be rendered.
    #[error(transparent)]
    Eval(#[from] EvalError),
    /// The result is outside the set proved at load.
    #[error("{name:?} is not one of the allowed choices {choices:?}")]
    NotAChoice {
        /// What the template gave.
        name: String,
        /// What it may give.
        choices: Vec<String>,
    },
}

/// An agent, whole: nothing in it is a template.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    /// Its name in the roster. An inline agent has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The runner, such as `codex`.
    pub provider: String,
    /// The provider's model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The provider's permission mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// The provider's reasoning effort.
    #[serde(default, rename = "thinkingOptionId", skip_serializing_if = "Option::is_none")]
    pub thinking_option_id: Option<String>,
    /// Handed to the provider untouched.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub options: Map<String, Value>,
    /// What tokens cost, for an agent that reports no cost itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
}

impl Agent {
    /// Whether it is given the hub's tools. One that finishes on stdout is not.
    pub(crate) fn has_tools(&self) -> bool {
        self.options.get("finish").is_none_or(|finish| finish != "stdout")
    }
}

/// Dollars per million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// For tokens read.
    pub input: f64,
    /// For tokens written.
    pub output: f64,
}

/// A directory on this machine or on a daemon.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Environment {
    /// Its name in the project.
    pub name: String,
    /// The daemon's slug. `None` is this machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daemon: Option<String>,
    /// The directory. On this machine a relative one starts at the project.
    pub cwd: String,
    /// The git worktree to work in instead of `cwd` itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Worktree>,
}

/// A git worktree of an environment's repository.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Worktree {
    /// What is checked out.
    pub mode: WorktreeMode,
    /// Who shares it.
    #[serde(default)]
    pub scope: WorktreeScope,
}

/// What a worktree checks out.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorktreeMode {
    /// A new branch.
    BranchOff {
        /// Its name. It reads only `paseo.execution.id` and `paseo.run.id`.
        new_branch: Template,
        /// Where it starts.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        base: Option<String>,
    },
    /// A branch that exists.
    CheckoutBranch {
        /// Its name.
        branch: String,
    },
    /// A pull request's head.
    CheckoutPr {
        /// Its number.
        number: u64,
    },
}

/// Who shares a worktree.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorktreeScope {
    /// Nobody: each execution gets its own.
    #[default]
    Step,
    /// The steps of one run.
    Run,
    /// The runs of one thread or issue.
    Conversation,
}

/// The GitHub token that a step gets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GithubGrant {
    /// The connection that mints it.
    pub connection: String,
    /// Each as `owner/name`. Empty is the event's repository.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<String>,
    /// Permission to level. Never empty.
    pub permissions: BTreeMap<String, String>,
    /// When it is revoked at the latest.
    pub duration: Duration,
}
