//! What a scripted step does.

use std::time::Duration;

use paseo_config::FailureClass;
use paseo_config::cases::{self, Then};
use serde_json::Value;

use crate::adapter::{AdapterError, AgentExit, CommandOutput, Ending, Failure, Usage};
use crate::error::Error;
use crate::execution::{Execution, Stop};

/// What a scripted agent, command or write does once, in this order: it takes its time, spends, replies, and ends.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Act {
    takes: Duration,
    silent: bool,
    cost_usd: Option<f64>,
    replies: Vec<String>,
    output: Option<Value>,
    text: Option<String>,
    late_cost_usd: Option<f64>,
    note: Option<String>,
    exit: CommandOutput,
    failure: Option<Failure>,
    /// When a quota ends, from the failure on.
    retry_after: Option<Duration>,
    then: Option<Then>,
}

impl Act {
    /// Finishes a step that has no schema.
    pub fn finish() -> Self {
        Self::default()
    }

    /// Finishes with `output`: an agent's result, a command's standard output as JSON, or a write's receipt.
    pub fn output(output: Value) -> Self {
        Self { output: Some(output), ..Self::default() }
    }

    /// Fails.
    pub fn fail(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }

    /// Ends its turn without finishing.
    pub fn give_up() -> Self {
        Self { then: Some(Then::GiveUp), ..Self::default() }
    }

    /// Ends a command like this.
    pub fn exit(exit: CommandOutput) -> Self {
        Self { exit, ..Self::default() }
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

    /// Leaves a [note](Execution::note) on the run.
    pub fn noting(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// Takes its time, and says whether it got to the end of that without being stopped.
    async fn work(&self, execution: &Execution) -> bool {
        self.note.iter().for_each(|note| execution.note(note));
        execution.set_busy(!self.silent);
        let clock = execution.engine().clock();
        tokio::select! {
            biased;
            () = clock.sleep_until(clock.now() + self.takes) => true,
            _ = execution.stopping() => false,
        }
    }

    /// `refused` is told of a tool call that the engine did not take.
    pub(super) async fn play_agent(self, execution: &Execution, refused: impl FnOnce(&Error)) -> AgentExit {
        if !self.work(execution).await {
            return AgentExit { ending: Ending::TurnOver, text: self.text };
        }
        let spend = |total: f64| execution.usage(Usage { cost_usd: Some(total), ..Usage::default() });
        self.cost_usd.into_iter().for_each(spend);
        let ending = self.end_turn(execution).await.inspect_err(refused);
        self.late_cost_usd.into_iter().for_each(|late| spend(self.cost_usd.unwrap_or_default() + late));
        let ending = ending.unwrap_or_else(|error| Ending::Failed(Failure::new(FailureClass::NoResult, error)));
        AgentExit { ending, text: self.text }
    }

    async fn end_turn(&self, execution: &Execution) -> Result<Ending, Error> {
        for reply in &self.replies {
            execution.tools().await?.reply(reply).await?;
        }
        match (self.failure.clone(), self.then) {
            (Some(mut failure), _) => {
                failure.retry_at = self.retry_after.map(|wait| execution.engine().now() + wait).or(failure.retry_at);
                return Ok(Ending::Failed(failure));
            }
            (None, Some(Then::Crash)) => return Ok(Ending::Interrupted),
            (None, Some(then @ (Then::Hang | Then::Silence))) => {
                execution.set_busy(then == Then::Hang);
                execution.stopping().await;
            }
            (None, Some(Then::GiveUp)) => {}
            (None, None) => execution.tools().await?.finish(self.output.clone()).await?,
        }
        Ok(Ending::TurnOver)
    }

    pub(super) async fn play_command(self, execution: &Execution) -> Result<CommandOutput, Failure> {
        match self.work(execution).await.then_some(self.then) {
            // The engine then takes it for one that its host left behind.
            Some(Some(Then::Crash)) => execution.stop(Stop::Shutdown),
            Some(Some(_)) => drop(execution.stopping().await),
            _ => {}
        }
        let stdout = self.output.map_or(self.exit.stdout, |output| output.to_string());
        self.failure.map_or(Ok(CommandOutput { stdout, ..self.exit }), Err)
    }

    /// Gives the receipt, if it has one.
    pub(super) async fn play_write(self) -> Result<Option<Value>, AdapterError> {
        if !self.takes.is_zero() {
            tokio::time::sleep(self.takes).await;
        }
        self.failure.map_or(Ok(self.output), |Failure { class, message, .. }| {
            Err(match class {
                FailureClass::ConnectorUnavailable => AdapterError::Transient(message),
                FailureClass::Auth => AdapterError::Credentials(message),
                _ => AdapterError::Permanent(message),
            })
        })
    }
}

impl From<&cases::Act> for Act {
    fn from(act: &cases::Act) -> Self {
        let cases::Act { exit_code, stdout, stderr, stdout_file, stderr_file, message, replies, output, text, .. } =
            act.clone();
        Self {
            takes: act.takes.0,
            cost_usd: act.cost,
            late_cost_usd: act.late_cost,
            replies,
            output,
            text,
            exit: CommandOutput { exit_code, stdout, stderr, stdout_file, stderr_file },
            failure: act.fail.map(|class| Failure::new(class, message.as_deref().unwrap_or("the script says so"))),
            retry_after: act.retry_after.map(|wait| wait.0),
            then: act.then,
            ..Self::default()
        }
    }
}
