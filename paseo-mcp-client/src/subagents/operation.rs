//! The six operations as data, so that a command line and an MCP server share one path.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Subagents;
use crate::agent::or_default;
use crate::error::Error;

/// A child to start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// Its task.
    pub prompt: String,
    /// Its name in Paseo, or else the start of the prompt.
    pub name: Option<String>,
    /// Its role, which opens its prompt. `scout`, `reviewer` and `planner` also take the provider's `plan` mode.
    pub role: Option<String>,
    /// `provider` or `provider/model`. It wins over `profile`; with neither, the child is like its parent.
    pub provider: Option<String>,
    /// The id or name of a profile.
    pub profile: Option<String>,
    /// A thinking level, which wins over the profile's and the parent's.
    pub thinking: Option<String>,
}

impl Run {
    /// A child like its parent, with this task.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }
}

/// Which children to list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// Also those archived in the last 30 days.
    #[serde(default, deserialize_with = "or_default")]
    pub include_finished: bool,
}

/// A child to read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// Its id.
    #[serde(rename = "subagent_id")]
    pub id: String,
    /// Only the last so many entries.
    pub limit: Option<u32>,
    /// Whether to wait for it to settle first.
    #[serde(default, deserialize_with = "or_default")]
    pub wait: bool,
    /// How long to wait: five minutes unless given, a day at most.
    pub timeout_seconds: Option<u64>,
}

/// Children to wait for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    /// Their ids. With none, every child that is not archived.
    #[serde(rename = "subagent_ids", default, deserialize_with = "or_default")]
    pub ids: Vec<String>,
    /// For all of them, or for the first.
    #[serde(default, deserialize_with = "or_default")]
    pub mode: WaitMode,
    /// How long to wait: five minutes unless given, a day at most.
    pub timeout_seconds: Option<u64>,
}

impl Wait {
    /// A wait for all of these.
    pub fn all(ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { ids: ids.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// When a wait ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitMode {
    /// When every child has settled.
    #[default]
    All,
    /// When one has.
    Any,
}

/// A child to stop.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// Its id.
    #[serde(rename = "subagent_id")]
    pub id: String,
    /// How.
    #[serde(default, deserialize_with = "or_default")]
    pub mode: StopMode,
}

/// How to stop a child.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopMode {
    /// End its turn, and keep it for another prompt.
    #[default]
    Interrupt,
    /// Archive it.
    Terminate,
}

/// One of the six operations.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operation {
    /// [`Subagents::run`].
    Run(Run),
    /// [`Subagents::list`].
    List(List),
    /// [`Subagents::read`].
    Read(Read),
    /// [`Subagents::wait`].
    Wait(Wait),
    /// [`Subagents::stop`].
    Stop(Stop),
    /// [`Subagents::presets`].
    Presets,
}

/// An operation, as an MCP server lists it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Tool {
    /// Its name.
    pub name: &'static str,
    /// What it does, for a model.
    pub description: &'static str,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
}

impl Operation {
    /// The operation that a call of one of the [`tools`](Self::tools) asks for.
    ///
    /// # Errors
    ///
    /// If there is no such tool, or the arguments are not its own.
    pub fn from_call(tool: &str, arguments: Value) -> Result<Self, Error> {
        let arguments = if arguments.is_null() { json!({}) } else { arguments };
        let operation = match tool {
            "subagent_run" => serde_json::from_value(arguments).map(Self::Run),
            "subagent_list" => serde_json::from_value(arguments).map(Self::List),
            "subagent_read" => serde_json::from_value(arguments).map(Self::Read),
            "subagent_wait" => serde_json::from_value(arguments).map(Self::Wait),
            "subagent_stop" => serde_json::from_value(arguments).map(Self::Stop),
            "subagent_presets" => Ok(Self::Presets),
            _ => return Err(Error::InvalidArgument(format!("there is no tool `{tool}`"))),
        };
        operation.map_err(|error| Error::InvalidArgument(format!("{tool}: {error}")))
    }

    /// The six `subagent_*` tools.
    pub fn tools() -> Vec<Tool> {
        let tool = |name, description, required: &[&str], properties: Value| Tool {
            name,
            description,
            input_schema: json!({
                "type": "object", "properties": properties, "required": required, "additionalProperties": false,
            }),
        };
        let text = |description: &str| json!({ "type": "string", "description": description });
        let id = text("The id that subagent_run returned.");
        let timeout = json!({ "type": "integer", "minimum": 0, "description": "How long to wait. Default 300." });
        vec![
            tool(
                "subagent_run",
                "Start a subagent in your workspace and get its id at once. You are notified when it finishes, fails \
                 or needs a permission. At most eight work at a time.",
                &["prompt"],
                json!({
                    "prompt": text("The whole task. The subagent sees nothing of your conversation."),
                    "name": text("A short name for people."),
                    "role": text("Such as worker. scout, reviewer and planner are asked to change nothing."),
                    "provider": text("provider or provider/model. Wins over profile. Default: your own."),
                    "profile": text("The id or name of one of subagent_presets."),
                    "thinking": text("A thinking level, instead of the profile's or your own."),
                }),
            ),
            tool(
                "subagent_list",
                "List your subagents, with their status and whether they need attention.",
                &[],
                json!({ "include_finished": { "type": "boolean", "description": "Also list archived ones." } }),
            ),
            tool(
                "subagent_read",
                "Read a subagent's transcript. An archived one gives only its status.",
                &["subagent_id"],
                json!({
                    "subagent_id": id,
                    "limit": { "type": "integer", "minimum": 1, "description": "Only the last so many entries." },
                    "wait": { "type": "boolean", "description": "First wait for its turn to end." },
                    "timeout_seconds": timeout,
                }),
            ),
            tool(
                "subagent_wait",
                "Wait for subagents and get their final messages. Returns early if one needs a permission. A timeout \
                 stops none of them: wait again for the rest.",
                &[],
                json!({
                    "subagent_ids": { "type": "array", "items": id, "description": "Default: all of yours." },
                    "mode": { "type": "string", "enum": ["all", "any"], "description": "Default all." },
                    "timeout_seconds": timeout,
                }),
            ),
            tool(
                "subagent_stop",
                "End a subagent's turn (interrupt, the default), or archive it (terminate).",
                &["subagent_id"],
                json!({ "subagent_id": id, "mode": { "type": "string", "enum": ["interrupt", "terminate"] } }),
            ),
            tool("subagent_presets", "List the agent profiles, with notes on when to use each.", &[], json!({})),
        ]
    }
}

impl Subagents {
    /// Performs an operation, and gives its answer as a JSON object.
    ///
    /// # Errors
    ///
    /// As the operation's own method.
    pub async fn perform(&self, operation: Operation) -> Result<Value, Error> {
        Ok(match operation {
            Operation::Run(run) => json!(self.run(run).await?),
            Operation::List(list) => json!(self.list(list).await?),
            Operation::Read(read) => json!(self.read(read).await?),
            Operation::Wait(wait) => json!(self.wait(wait).await?),
            Operation::Stop(stop) => json!(self.stop(stop).await?),
            Operation::Presets => json!({ "presets": self.presets().await? }),
        })
    }
}
