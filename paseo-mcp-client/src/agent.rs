//! What a daemon tells of its agents and providers.
//!
//! Daemons of many versions are in use, so unknown fields and values are ignored, and `null` is read as absence.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// The label by which the daemon ties a child to its parent.
pub(crate) const PARENT_LABEL: &str = "paseo.parent-agent-id";

pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Where an agent is in its life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It is starting.
    Initializing,
    /// It is in a turn, which includes waiting for a permission.
    Running,
    /// It is between turns.
    Idle,
    /// Its last turn failed.
    Error,
    /// It is archived, or stored and not loaded.
    Closed,
    /// A status of a later daemon.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Status {
    /// Whether the agent is starting or in a turn.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Initializing | Self::Running)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An agent at one moment. Lists leave out its permissions, mode, error and usage.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Agent {
    /// Its id.
    pub id: String,
    /// Its name in Paseo.
    pub title: Option<String>,
    /// Its provider.
    #[serde(deserialize_with = "or_default")]
    pub provider: String,
    /// Its model.
    pub model: Option<String>,
    /// Its folder on the daemon's machine.
    #[serde(deserialize_with = "or_default")]
    pub cwd: String,
    /// Its workspace.
    pub workspace_id: Option<String>,
    /// Its status.
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
    /// Its mode.
    pub current_mode_id: Option<String>,
    /// Its thinking level.
    pub effective_thinking_option_id: Option<String>,
    /// Its labels.
    #[serde(deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    /// What it is waiting to be allowed.
    #[serde(deserialize_with = "or_default")]
    pub pending_permissions: Vec<Permission>,
    /// Why Paseo asks for a person's attention: `finished` or `error`. A permission does not always show here.
    pub attention_reason: Option<String>,
    /// When it was last prompted.
    pub last_user_message_at: Option<String>,
    /// When it was archived.
    pub archived_at: Option<String>,
    /// Why its last turn failed.
    pub last_error: Option<String>,
    /// What its provider last reported.
    pub last_usage: Option<Usage>,
}

impl Agent {
    /// The agent that created it, unless a person has detached it.
    pub fn parent(&self) -> Option<&str> {
        self.labels.get(PARENT_LABEL).map(String::as_str)
    }

    /// Whether it is archived. Reading the activity of such an agent, or prompting it, revives it.
    pub fn is_archived(&self) -> bool {
        self.archived_at.is_some()
    }
}

/// Something that an agent waits to be allowed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Permission {
    /// The request's id.
    pub id: String,
    /// The tool that it wants to use.
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    /// What it wants to do, for people.
    pub title: Option<String>,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.title.as_deref().unwrap_or(&self.name))
    }
}

/// What a provider reports of its spending.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Dollars for the whole session.
    pub total_cost_usd: Option<f64>,
}

/// An agent profile, which a person set up in Paseo.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Profile {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Its provider.
    pub provider: String,
    /// Its model.
    pub model: Option<String>,
    /// Its mode.
    pub mode_id: Option<String>,
    /// Its thinking level.
    pub thinking_option_id: Option<String>,
    /// Its provider's feature switches.
    pub feature_values: Option<Map<String, Value>>,
    /// When to use it.
    pub notes: Option<String>,
}

/// A kind of agent that the daemon can run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Provider {
    /// Its id.
    pub id: String,
    /// Whether it is switched on.
    #[serde(deserialize_with = "or_default")]
    pub enabled: bool,
    /// Its modes.
    #[serde(deserialize_with = "or_default")]
    pub modes: Vec<Mode>,
}

/// A provider's permission mode.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Mode {
    /// Its id.
    pub id: String,
}

/// A provider's model.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Model {
    /// Its id.
    pub id: String,
    /// Whether the provider uses it when none is named.
    #[serde(default, deserialize_with = "or_default")]
    pub is_default: bool,
}

/// A folder that agents work in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Workspace {
    /// Its id.
    pub workspace_id: String,
    /// Its path on the daemon's machine.
    pub cwd: String,
}
