//! Agents, commands and writes that do as a test says.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use paseo_config::{Agent, FailureClass};
use serde_json::{Value, json};

use crate::adapter::{
    Action, AdapterError, AgentExit, AgentRunner, Command, CommandOutput, Ending, Failure, Launch, Machine, Metering,
    Notice, Output, Place, Reply, Snapshot, Usage, Write,
};
use crate::execution::{Execution, Identity};

/// What a scripted agent does in one launch, in this order: it takes its time, spends, replies, and ends.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Act {
    takes: Duration,
    silent: bool,
    cost_usd: Option<f64>,
    replies: Vec<String>,
    output: Option<Value>,
    text: Option<String>,
    ending: Option<Ending>,
}

impl Act {
    /// Finishes a step that has no schema.
    pub fn finish() -> Self {
        Self::default()
    }

    /// Finishes with `output`.
    pub fn output(output: Value) -> Self {
        Self { output: Some(output), ..Self::default() }
    }

    /// Fails.
    pub fn fail(failure: Failure) -> Self {
        Self { ending: Some(Ending::Failed(failure)), ..Self::default() }
    }

    /// Ends its turn without finishing.
    pub fn give_up() -> Self {
        Self { ending: Some(Ending::TurnOver), ..Self::default() }
    }

    /// Works for this long first, showing that it is busy.
    pub fn after(self, takes: Duration) -> Self {
        Self { takes, ..self }
    }

    /// Shows no sign of life while it takes its time.
    pub fn silently(self) -> Self {
        Self { silent: true, ..self }
    }

    /// Spends this much.
    pub fn costing(self, dollars: f64) -> Self {
        Self { cost_usd: Some(dollars), ..self }
    }

    /// Replies. A refused reply fails the attempt with the refusal.
    pub fn replying(mut self, content: impl Into<String>) -> Self {
        self.replies.push(content.into());
        self
    }

    /// Ends with this message.
    pub fn saying(self, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    async fn perform(self, execution: &Execution) -> Result<Ending, crate::Error> {
        execution.set_busy(!self.silent);
        let clock = execution.engine().clock();
        tokio::select! {
            biased;
            () = clock.sleep_until(clock.now() + self.takes) => {}
            _ = execution.stopping() => return Ok(Ending::TurnOver),
        }
        if self.cost_usd.is_some() {
            execution.usage(Usage { cost_usd: self.cost_usd, ..Usage::default() });
        }
        for reply in self.replies {
            execution.tools().await?.reply(reply).await?;
        }
        if self.ending.is_none() {
            execution.tools().await?.finish(self.output).await?;
        }
        Ok(self.ending.unwrap_or(Ending::TurnOver))
    }
}

/// Stands in for every adapter, and records what it is asked to do. Clones share it.
///
/// Each launch of a step takes that step's next act or command output, and the last is repeated. An agent with no script
/// finishes without output, and a command with none succeeds.
#[derive(Debug, Clone, Default)]
pub struct Script(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    acts: BTreeMap<String, VecDeque<Act>>,
    outputs: BTreeMap<String, VecDeque<Result<CommandOutput, Failure>>>,
    files: BTreeMap<String, String>,
    checkout: Option<Snapshot>,
    context: Option<Value>,
    errors: VecDeque<AdapterError>,
    record: Record,
}

/// What a [`Script`] has been asked to do, in order.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Record {
    /// The agents that were launched.
    pub launches: Vec<(Identity, Launch)>,
    /// The commands that were run.
    pub commands: Vec<(Identity, Command)>,
    /// The replies that were delivered through it.
    pub replies: Vec<Reply>,
    /// The notices.
    pub notices: Vec<Notice>,
    /// The writes that were made.
    pub writes: Vec<Write>,
}

impl Record {
    /// The prompts that `step` was launched with.
    pub fn prompts(&self, step: &str) -> Vec<&str> {
        self.launches.iter().filter(|(identity, _)| identity.step == step).map(|(_, launch)| &*launch.prompt).collect()
    }
}

fn next<T: Clone>(scripts: &mut BTreeMap<String, VecDeque<T>>, step: &str) -> Option<T> {
    let script = scripts.get_mut(step)?;
    if script.len() > 1 { script.pop_front() } else { script.front().cloned() }
}

impl Script {
    /// A script in which everything succeeds.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what the agents of `step` do.
    pub fn agent(&self, step: &str, acts: impl IntoIterator<Item = Act>) -> &Self {
        self.0.lock().acts.insert(step.to_owned(), acts.into_iter().collect());
        self
    }

    /// Sets what the commands of `step` give.
    pub fn command(&self, step: &str, outputs: impl IntoIterator<Item = Result<CommandOutput, Failure>>) -> &Self {
        self.0.lock().outputs.insert(step.to_owned(), outputs.into_iter().collect());
        self
    }

    /// Sets the text of a prompt file.
    pub fn file(&self, path: &str, text: &str) -> &Self {
        self.0.lock().files.insert(path.to_owned(), text.to_owned());
        self
    }

    /// Puts every checkout at `commit`.
    pub fn checkout(&self, commit: &str) -> &Self {
        self.0.lock().checkout = Some(Snapshot { commit: commit.into(), tree: commit.into(), ..Snapshot::default() });
        self
    }

    /// Sets the context that is fetched for an event.
    pub fn context(&self, context: Value) -> &Self {
        self.0.lock().context = Some(context);
        self
    }

    /// Makes the next write or reply fail.
    pub fn fail_next(&self, error: AdapterError) -> &Self {
        self.0.lock().errors.push_back(error);
        self
    }

    /// What has been done so far.
    pub fn record(&self) -> Record {
        self.0.lock().record.clone()
    }

    fn unless_failing(&self, record: impl FnOnce(&mut Record)) -> Result<(), AdapterError> {
        let mut state = self.0.lock();
        state.errors.pop_front().map_or(Ok(()), Err)?;
        record(&mut state.record);
        Ok(())
    }
}

#[async_trait]
impl AgentRunner for Script {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        if launch.keep_session {
            execution.session(format!("session of {}", execution.identity().step));
        }
        let act = {
            let mut state = self.0.lock();
            state.record.launches.push((execution.identity().clone(), launch));
            next(&mut state.acts, &execution.identity().step).unwrap_or_default()
        };
        let text = act.text.clone();
        let ending = act.perform(&execution).await;
        AgentExit {
            text,
            ending: ending.unwrap_or_else(|error| Ending::Failed(Failure::new(FailureClass::NoResult, error))),
        }
    }

    fn metering(&self, _: &Agent) -> Metering {
        Metering::Cost
    }
}

#[async_trait]
impl Machine for Script {
    async fn command(&self, command: Command, execution: Execution) -> Result<CommandOutput, Failure> {
        let mut state = self.0.lock();
        state.record.commands.push((execution.identity().clone(), command));
        next(&mut state.outputs, &execution.identity().step).unwrap_or_else(|| Ok(CommandOutput::default()))
    }

    async fn recover(&self, _: Execution) {}

    async fn snapshot(&self, _: &Place) -> Result<Option<Snapshot>, Failure> {
        Ok(self.0.lock().checkout.clone())
    }

    async fn read(&self, path: &str) -> Result<String, Failure> {
        self.0
            .lock()
            .files
            .get(path)
            .cloned()
            .ok_or_else(|| Failure::could_not_run(format!("there is no file `{path}`")))
    }
}

#[async_trait]
impl Output for Script {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        self.unless_failing(|record| record.replies.push(reply))
    }

    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        self.0.lock().record.notices.push(notice);
        Ok(())
    }

    async fn context(&self, _: &Value) -> Result<Value, AdapterError> {
        self.0.lock().context.clone().ok_or_else(|| AdapterError::Permanent("the script has no context".into()))
    }
}

#[async_trait]
impl Action for Script {
    async fn perform(&self, write: Write) -> Result<Value, AdapterError> {
        let receipt = json!({ "key": write.key });
        self.unless_failing(|record| record.writes.push(write)).map(|()| receipt)
    }
}
