//! The daemon's tools, typed.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value, json};

use crate::agent::{Agent, Model, Profile, Provider, Status, Workspace};
use crate::client::{Client, PollDelay};
use crate::error::Error;

/// The label that holds [`NewAgent::key`].
const KEY_LABEL: &str = "paseo-flow.key";
/// The daemon counts UTF-16 units.
const MAX_TITLE: usize = 60;

/// An agent to create.
#[derive(Debug, Clone, Default)]
pub struct NewAgent {
    /// Its name in Paseo. Only the start of its first line is kept.
    pub title: String,
    /// Its provider.
    pub provider: String,
    /// Its model, or else the provider's default one.
    pub model: Option<String>,
    /// Its first prompt.
    pub prompt: String,
    /// Its mode and the like.
    pub settings: Settings,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its workspace. Without one it works in the caller's, or else in the folder of the daemon's process.
    pub workspace_id: Option<String>,
    /// A unique text by which [`Client::find_agent`] finds it. Without one, a random one is used.
    pub key: Option<String>,
}

/// How an agent is set up.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// Its mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode_id: Option<String>,
    /// Its thinking level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking_option_id: Option<String>,
    /// Its provider's feature switches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub features: Option<Map<String, Value>>,
}

/// Which agents to list. A caller sees only those at or under its own folder.
#[derive(Debug, Clone, Default)]
pub struct AgentQuery {
    /// Also those archived in the last 30 days.
    pub archived: bool,
    /// Only those with one of these statuses, unless it is empty.
    pub statuses: Vec<Status>,
}

impl AgentQuery {
    /// The most that a daemon lists at once.
    pub const LIMIT: usize = 200;
}

/// How a new workspace relates to its repository.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Isolation {
    /// The folder itself.
    Local,
    /// A worktree on a new branch.
    BranchOff {
        /// The branch, which the daemon turns into a slug.
        name: String,
        /// Where it starts, or else the default branch.
        base: Option<String>,
    },
    /// A worktree on an existing branch.
    Branch(String),
    /// A worktree on a pull request's head.
    PullRequest(u64),
}

impl Client {
    /// Creates an agent, starts its first turn and returns its id at once. A calling agent is notified when the turn
    /// ends.
    ///
    /// The daemon cannot tell a repeated request from a new one, so after a lost answer this looks for the agent and
    /// never asks twice.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call), or if no model is named and the provider lists none.
    pub async fn create_agent(&self, agent: NewAgent) -> Result<String, Error> {
        let NewAgent { title, provider, model, prompt, settings, mut labels, workspace_id, key } = agent;
        let model = match model {
            Some(model) => model,
            None => self.default_model(&provider).await?,
        };
        let key = key.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        labels.insert(KEY_LABEL.into(), key.clone());
        let manner = if self.caller.is_some() { "notifyOnFinish" } else { "background" };
        let arguments = without_nulls(json!({
            "title": short_title(&title),
            "provider": format!("{provider}/{model}"),
            "initialPrompt": prompt,
            "settings": settings,
            "labels": labels,
            "workspaceId": workspace_id,
            manner: true,
        }));
        let lost = match self.field("create_agent", arguments, "agentId").await {
            Err(lost @ Error::NoAnswer { .. }) => lost,
            answered => return answered,
        };
        let mut delay = PollDelay::default();
        for _ in 0..4 {
            if let Ok(Some(agent)) = self.find_agent(&key).await {
                return Ok(agent.id);
            }
            delay.wait().await;
        }
        Err(lost)
    }

    /// The agent that was created with this [`NewAgent::key`], if the daemon lists it.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn find_agent(&self, key: &str) -> Result<Option<Agent>, Error> {
        let (agents, _) = self.all_agents(true).await?;
        Ok(agents.into_iter().find(|agent| agent.labels.get(KEY_LABEL).is_some_and(|label| label == key)))
    }

    /// Starts a turn and returns at once. It replaces a running turn, and revives an archived agent.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn prompt(&self, agent: &str, prompt: &str) -> Result<(), Error> {
        let arguments = json!({ "agentId": agent, "prompt": prompt, "background": true });
        self.call("send_agent_prompt", arguments).await.map(|IgnoredAny| ())
    }

    /// An agent as it is now.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call); [`Error::AgentNotFound`] if there is none.
    pub async fn agent(&self, agent: &str) -> Result<Agent, Error> {
        self.field("get_agent_status", json!({ "agentId": agent }), "snapshot").await
    }

    /// An agent's transcript, or its `last` few entries. This revives an archived agent.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn activity(&self, agent: &str, last: Option<u32>) -> Result<String, Error> {
        self.field("get_agent_activity", without_nulls(json!({ "agentId": agent, "limit": last })), "content").await
    }

    /// The last entry of an agent's transcript, which after a turn is its final message. This revives an archived
    /// agent.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn last_message(&self, agent: &str) -> Result<Option<String>, Error> {
        let activity = self.activity(agent, Some(1)).await?;
        let entry = activity.split_once("\n\n").map(|(_count, entry)| entry);
        // An agent that said nothing leaves its prompt as the last entry, and a prompt is no answer.
        Ok(entry.filter(|entry| *entry != "No activity to display." && !entry.starts_with("[User] ")).map(Into::into))
    }

    /// Up to [`AgentQuery::LIMIT`] agents.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn agents(&self, query: &AgentQuery) -> Result<Vec<Agent>, Error> {
        let arguments = without_nulls(json!({
            "includeArchived": query.archived,
            "statuses": (!query.statuses.is_empty()).then_some(&query.statuses),
            "limit": AgentQuery::LIMIT,
            "sinceHours": 720,
        }));
        self.field("list_agents", arguments, "agents").await
    }

    /// As many agents as can be had, and whether some may be missing. The daemon has no paging, so a full list is asked
    /// for again by status: old agents then cannot crowd out working ones.
    pub(crate) async fn all_agents(&self, archived: bool) -> Result<(Vec<Agent>, bool), Error> {
        let agents = self.agents(&AgentQuery { archived, statuses: Vec::new() }).await?;
        if agents.len() < AgentQuery::LIMIT {
            return Ok((agents, false));
        }
        let (mut agents, mut cut) = (Vec::<Agent>::new(), false);
        for status in [Status::Initializing, Status::Running, Status::Idle, Status::Error, Status::Closed] {
            let some = self.agents(&AgentQuery { archived, statuses: vec![status] }).await?;
            cut |= some.len() >= AgentQuery::LIMIT;
            agents.retain(|known| some.iter().all(|agent| agent.id != known.id));
            agents.extend(some);
        }
        Ok((agents, cut))
    }

    /// Ends an agent's turn, and says whether it was in one.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call); [`Error::AgentNotFound`] if it is closed.
    pub async fn cancel(&self, agent: &str) -> Result<bool, Error> {
        self.field("cancel_agent", json!({ "agentId": agent }), "success").await
    }

    /// Archives an agent and its children. It can be repeated.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn archive(&self, agent: &str) -> Result<(), Error> {
        self.call("archive_agent", json!({ "agentId": agent })).await.map(|IgnoredAny| ())
    }

    /// Allows or denies one of an agent's [pending permissions](Agent::pending_permissions).
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn respond_to_permission(&self, agent: &str, request: &str, allow: bool) -> Result<(), Error> {
        let response = json!({ "behavior": if allow { "allow" } else { "deny" } });
        let arguments = json!({ "agentId": agent, "requestId": request, "response": response });
        self.call("respond_to_permission", arguments).await.map(|IgnoredAny| ())
    }

    /// The agent profiles.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn profiles(&self) -> Result<Vec<Profile>, Error> {
        self.field("list_profiles", json!({}), "profiles").await
    }

    /// The providers.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn providers(&self) -> Result<Vec<Provider>, Error> {
        self.field("list_providers", json!({}), "providers").await
    }

    /// A provider's models.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn models(&self, provider: &str) -> Result<Vec<Model>, Error> {
        self.field("list_models", json!({ "provider": provider }), "models").await
    }

    /// Creates a workspace for the folder at `path` on the daemon's machine.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn create_workspace(&self, path: &str, isolation: &Isolation) -> Result<Workspace, Error> {
        let mut arguments = match isolation {
            Isolation::Local => json!({}),
            Isolation::BranchOff { name, base } => {
                json!({ "mode": "branch-off", "branchName": name, "baseBranch": base })
            }
            Isolation::Branch(branch) => json!({ "mode": "checkout-branch", "branch": branch }),
            Isolation::PullRequest(number) => json!({ "mode": "checkout-pr", "prNumber": number }),
        };
        arguments["isolation"] = if *isolation == Isolation::Local { "local" } else { "worktree" }.into();
        arguments["path"] = path.into();
        self.call("create_workspace", without_nulls(arguments)).await
    }

    /// Archives a workspace and its agents. A worktree's folder is deleted, uncommitted files included.
    ///
    /// # Errors
    ///
    /// As [`call`](Self::call).
    pub async fn archive_workspace(&self, workspace: &str) -> Result<(), Error> {
        self.call("archive_workspace", json!({ "workspaceId": workspace })).await.map(|IgnoredAny| ())
    }

    async fn default_model(&self, provider: &str) -> Result<String, Error> {
        let models = self.models(provider).await?;
        let model = models.iter().find(|model| model.is_default).or(models.first());
        model.map(|model| model.id.clone()).ok_or_else(|| {
            Error::InvalidArgument(format!("provider `{provider}` lists no model: name one, as in {provider}/MODEL"))
        })
    }

    async fn field<T: DeserializeOwned>(&self, tool: &str, arguments: Value, name: &str) -> Result<T, Error> {
        let mut result: Map<String, Value> = self.call(tool, arguments).await?;
        serde_json::from_value(result.remove(name).unwrap_or_default())
            .map_err(|error| Error::Protocol(format!("`{name}` of {tool}: {error}")))
    }
}

/// The daemon's schemas take an absent field, and not a null one.
fn without_nulls(mut arguments: Value) -> Value {
    if let Some(fields) = arguments.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    arguments
}

fn short_title(title: &str) -> String {
    let mut units = 0;
    let fits = |letter: &char| {
        units += letter.len_utf16();
        units <= MAX_TITLE
    };
    title.trim().lines().next().unwrap_or("Agent").chars().take_while(fits).collect()
}
