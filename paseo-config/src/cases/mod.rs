//! Workflow tests as data: the YAML files of `.paseo/tests/`, checked against a plan.
//!
//! `paseo_engine::testing` runs them.
//!
//! ```
//! use paseo_config::{Plan, cases::Case};
//!
//! let plan = Plan::from_files([
//!     (".paseo/hub.yml", "environments: {here: {kind: local}}"),
//!     (".paseo/workflows/ci.yml", "{name: ci, steps: [{id: build, kind: command, environment: here, run: [make]}]}"),
//! ])?;
//! let text = "
//! workflow: ci
//! cases:
//!   - name: a broken build fails the run
//!     script: {biuld: {exit_code: 2}}
//!     expect: {status: failed}
//! ";
//! let problems = Case::parse("ci.yml", text, &plan).unwrap_err();
//! assert_eq!((problems[0].line, problems[0].help.as_deref()), (5, Some("did you mean `build`?")));
//! # Ok::<(), paseo_config::Diagnostics>(())
//! ```

mod read;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::FailureClass;
use crate::grammar::lexical;
use crate::plan::is_default;

/// What stands for the run's id in all that a case expects.
pub const RUN_ID: &str = "<run>";

/// One run of a workflow: how it starts, what the world does, and what must come of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Case {
    /// The file that it is in.
    #[serde(skip)]
    pub file: String,
    /// The line where it starts, from 1.
    #[serde(skip)]
    pub line: usize,
    /// The workflow that it runs.
    #[serde(skip)]
    pub workflow: String,
    /// What it shows.
    pub name: String,
    /// How the run starts, unless there is an `event`.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Start,
    /// An event, which must pass the workflow's filters.
    #[serde(skip_serializing_if = "is_default")]
    pub event: Option<Event>,
    /// Each person's identities.
    #[serde(skip_serializing_if = "is_default")]
    pub people: BTreeMap<String, Vec<String>>,
    /// The text of each prompt file, read by read. The last is repeated.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, Vec<String>>,
    /// What each step does, launch by launch. The last is repeated.
    #[serde(skip_serializing_if = "is_default")]
    pub script: IndexMap<String, Vec<Act>>,
    /// The votes on each step, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub votes: IndexMap<String, Vec<Vote>>,
    /// What an operator does to the run, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: Vec<Intervention>,
    /// When to stop and look. Without it, time passes until nothing more can happen.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Time>,
    /// What must come of it, in the form of the file. Each step's entry is a mapping.
    pub expect: IndexMap<String, Value>,
}

/// A length of time, written as in a workflow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Time(pub Duration);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        lexical::duration(&text).map(Self).ok_or_else(|| format!("`{text}` is not a duration"))
    }
}

impl From<Time> for String {
    fn from(Time(length): Time) -> Self {
        lexical::written_long(length)
    }
}

/// A start that skips the filters on sender and place.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Start {
    /// The event that the run counts as started by, if it is not started by hand.
    #[serde(skip_serializing_if = "is_default")]
    pub event: Option<String>,
    /// Whether that event has a conversation to reply to, if not as such events usually do.
    #[serde(skip_serializing_if = "is_default")]
    pub can_reply: Option<bool>,
    /// Who starts it.
    #[serde(skip_serializing_if = "is_default")]
    pub by: Option<String>,
    /// The message, which may open with `key=value` inputs.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Inputs given apart from the message.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Map<String, Value>,
    /// `paseo.context`.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<Value>,
}

/// An event, as its provider would describe it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Event {
    /// Its name, such as `slack.mention`.
    pub name: String,
    /// Its text. For a mention, what follows the mention.
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    /// Who sent it.
    #[serde(skip_serializing_if = "is_default")]
    pub sender: Option<String>,
    /// The connection that it came through, if not the one that the workflow asks for.
    #[serde(skip_serializing_if = "is_default")]
    pub connection: Option<String>,
    /// What filters compare with, such as `channel`.
    #[serde(skip_serializing_if = "is_default")]
    pub facts: BTreeMap<String, Vec<String>>,
    /// `paseo.context`.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<Value>,
}

/// What an agent, a command or a write does once, in the order of these fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Act {
    /// How long it works.
    #[serde(skip_serializing_if = "is_default")]
    pub takes: Time,
    /// The dollars that it then reports.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<f64>,
    /// What it replies.
    #[serde(skip_serializing_if = "is_default")]
    pub replies: Vec<String>,
    /// Its result: an agent's output, a command's parsed output or a write's receipt.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "present")]
    pub output: Option<Value>,
    /// A command's exit code.
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: i32,
    /// A command's standard output.
    #[serde(skip_serializing_if = "is_default")]
    pub stdout: String,
    /// A command's standard error.
    #[serde(skip_serializing_if = "is_default")]
    pub stderr: String,
    /// The file with all of a large standard output.
    #[serde(skip_serializing_if = "is_default")]
    pub stdout_file: Option<String>,
    /// The file with all of a large standard error.
    #[serde(skip_serializing_if = "is_default")]
    pub stderr_file: Option<String>,
    /// The class that it fails with.
    #[serde(skip_serializing_if = "is_default")]
    pub fail: Option<FailureClass>,
    /// The message of that failure.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// When the provider says that its quota is renewed.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after: Option<Time>,
    /// What it does in place of finishing or failing.
    #[serde(skip_serializing_if = "is_default")]
    pub then: Option<Then>,
    /// More dollars, which it reports only once it has finished or been stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub late_cost: Option<f64>,
    /// Its final message.
    #[serde(skip_serializing_if = "is_default")]
    pub text: Option<String>,
}

/// Null is a result too.
fn present<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

/// Ways not to finish.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Then {
    /// It stays busy until it is stopped.
    Hang,
    /// It shows no sign of life until it is stopped.
    Silence,
    /// It ends its turn without a result.
    GiveUp,
    /// Its host goes down, and comes back.
    Crash,
}

/// A vote, which is cast once its step asks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Vote {
    /// An outcome's word, or `none` to leave the request as it is and go on with the next.
    pub outcome: String,
    /// Who votes. Without it, as many of the voters as it takes.
    #[serde(skip_serializing_if = "is_default")]
    pub by: Option<String>,
    /// What they add.
    #[serde(skip_serializing_if = "is_default")]
    pub note: Option<String>,
    /// How long after it was asked.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Time,
    /// Whether it must be refused.
    #[serde(skip_serializing_if = "is_default")]
    pub refused: bool,
    /// Whether the checkout changes just after this approval.
    #[serde(skip_serializing_if = "is_default")]
    pub checkout_changes: bool,
}

/// Something that an operator does to the run, as soon as it can be done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intervention {
    /// What.
    #[serde(rename = "do")]
    pub operation: Operation,
    /// The earliest time, from the start of the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at: Time,
    /// The step that a retry starts from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<String>,
}

/// What an operator can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Lets suspended steps go on, once there are any.
    Resume,
    /// Ends the run.
    Cancel,
    /// Makes the run go on, once it has ended.
    Retry,
}

impl Case {
    /// The text of a file that holds only this case.
    pub fn to_yaml(&self) -> String {
        #[derive(Serialize)]
        struct File<'a> {
            workflow: &'a str,
            cases: [&'a Case; 1],
        }
        crate::yaml::to_yaml(&File { workflow: &self.workflow, cases: [self] }).expect("a case has only string keys")
    }
}
