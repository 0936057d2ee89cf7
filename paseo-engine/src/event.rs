//! What starts a run: an event from a service, or a request by hand.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::dropped::DropReason;

/// Something that happened, described so that it can be routed without knowing the service.
///
/// ```
/// use paseo_engine::{Event, Fact};
///
/// let event = Event::new("chat.mention", "why is the build red?")
///     .key("chat:message-81")
///     .sender("U100")
///     .fact("channel", Fact::exact(["C100"]));
/// assert_eq!(event.provider(), "chat");
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Every name that it answers to, such as `github.issues` and `github.issue_created`.
    pub names: Vec<String>,
    /// Its delivery keys, unique across services. An event that shares one with an earlier event is a duplicate.
    pub keys: Vec<String>,
    /// The connection that it came through.
    pub connection: Option<String>,
    /// What `from_users` may call the sender, the stable id first. Empty if there is no sender.
    pub sender: Fact,
    /// The whole message.
    pub text: String,
    /// Where in the text the marker and the inputs are.
    pub address: Address,
    /// What filters compare with, by name: `channel`, `repo`, `labels` and so on.
    pub facts: BTreeMap<String, Fact>,
    /// The facts before the change that this event reports. If given, its first name only starts workflows whose
    /// filters pass now and did not then; its other names are not bound by this.
    pub earlier_facts: Option<BTreeMap<String, Fact>>,
    /// `paseo.context`. If absent, it is [fetched](crate::Output::context) when a step first needs it.
    pub context: Option<Value>,
    /// Where replies and notices go, in a form that only the connection's [`Output`](crate::Output) reads.
    pub reply_to: Option<Value>,
    /// The thread or issue, for sessions and worktrees that last a conversation.
    pub conversation: Option<String>,
    /// The one workflow that it may start.
    pub workflow: Option<String>,
    /// Set when nobody sent it or its source vouches for it, as with a schedule: `from_users` is not consulted.
    pub trusted: bool,
    /// Set when its source already knows that it must start nothing, with the reason to record.
    pub refused: Option<(DropReason, String)>,
}

impl Event {
    /// An event called `name`, such as `slack.mention`, with this text.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { names: vec![name.into()], text: text.into(), ..Self::default() }
    }

    /// Adds a delivery key.
    #[must_use]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Adds a name for the sender.
    #[must_use]
    pub fn sender(mut self, sender: impl Into<String>) -> Self {
        self.sender.values.push(sender.into());
        self
    }

    /// Adds something for filters to compare with.
    #[must_use]
    pub fn fact(mut self, name: impl Into<String>, fact: Fact) -> Self {
        self.facts.insert(name.into(), fact);
        self
    }

    /// Sends replies to `address` through the output that is registered as `connection`.
    #[must_use]
    pub fn reply_to(mut self, connection: impl Into<String>, address: Value) -> Self {
        self.connection = Some(connection.into());
        self.reply_to = Some(address);
        self
    }

    /// The part of its name before the dot.
    pub fn provider(&self) -> &str {
        self.names.first().map_or("", |name| provider_of(name))
    }
}

pub(crate) fn provider_of(event: &str) -> &str {
    event.split_once('.').map_or(event, |(provider, _)| provider)
}

/// The values that an event has for one filter.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fact {
    /// The values: several labels, or a thread and its parent channel.
    pub values: Vec<String>,
    /// Whether comparison ignores case.
    pub ignore_case: bool,
}

impl Fact {
    /// Values that are compared exactly.
    pub fn exact(values: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { values: values.into_iter().map(Into::into).collect(), ignore_case: false }
    }

    /// Values that are compared ignoring case.
    pub fn any_case(values: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { ignore_case: true, ..Self::exact(values) }
    }

    pub(crate) fn has(&self, wanted: &str) -> bool {
        let lower = |text| str::chars(text).flat_map(char::to_lowercase);
        self.values.iter().any(|value| value == wanted || self.ignore_case && lower(value).eq(lower(wanted)))
    }
}

/// How a message addresses a workflow.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Address {
    /// Inputs open the text. `pattern` is a prefix and `contains` a substring, and inputs follow either.
    #[default]
    Text,
    /// A chat message that mentions the bot at these bytes of the text. The marker, then inputs, follow the mention.
    Mention(Range<usize>),
}

/// A request to run one workflow, whatever its `on`.
///
/// The requester is trusted, so sender and place filters are skipped; `filters.inputs` still holds. A step's reply
/// grant holds whichever provider it names, and its replies are recorded on the run and
/// [streamed](crate::Engine::subscribe).
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Start {
    /// The workflow's name.
    pub workflow: String,
    /// The message, which may open with `key=value` inputs.
    pub message: String,
    /// Inputs given apart from the message, as a form does.
    pub inputs: Map<String, Value>,
    /// The person who asks.
    pub requester: Option<String>,
    /// A second request with the same key starts nothing and gets the first one's run.
    pub key: Option<String>,
    /// `paseo.context`, which is otherwise an empty object.
    pub context: Option<Value>,
    /// The conversation to continue, for sessions and worktrees that last one.
    pub conversation: Option<String>,
    /// Runs daemon environments on this machine.
    pub local: bool,
}

impl Start {
    /// A request to run `workflow` with `message`.
    pub fn new(workflow: impl Into<String>, message: impl Into<String>) -> Self {
        Self { workflow: workflow.into(), message: message.into(), ..Self::default() }
    }
}

/// Where a run's replies and notices go. An agent cannot change it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplyTo {
    pub(crate) connection: String,
    pub(crate) address: Value,
}
