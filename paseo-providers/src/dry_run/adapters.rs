//! The adapters of a dry run. None of them touches anything.

use std::collections::BTreeMap;

use async_trait::async_trait;
use paseo_config::{Agent, Schema, StepKind};
use paseo_engine::{
    Action, AdapterError, AgentExit, AgentRunner, Command, CommandOutput, CredentialRequest, Credentials, Ending,
    Execution, ExecutionId, Failure, Launch, Machine, Metering, Place, Snapshot, Write,
};
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::Error;
use serde_json::Value;

use super::{DryRun, sample};

pub(super) struct Scripted(pub(super) DryRun);

impl Scripted {
    fn output(&self, schema: &Schema, execution: &Execution) -> Result<Value, Failure> {
        let step = &execution.identity().step;
        if let Some(scripted) = self.0.value(step) {
            return Ok(scripted.clone());
        }
        let made_up = sample::of(schema.json(), step);
        let problem = "no output is scripted for this step, and none could be made up from its schema";
        schema.validate(&made_up).map_err(|_| Failure::could_not_run(problem))?;
        execution.note("its output is made up, because none is scripted");
        Ok(made_up)
    }
}

#[async_trait]
impl AgentRunner for Scripted {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        let step = &execution.identity().step;
        let output = match launch.output.as_deref().map(|schema| self.output(schema, &execution)).transpose() {
            Ok(output) => output,
            Err(failure) => return failure.into(),
        };
        let text = match self.0.value(step).and_then(Value::as_str) {
            Some(text) => text.to_owned(),
            None => format!("<what {step} would say>"),
        };
        let must_reply = self.0.step(step).is_some_and(|step| {
            matches!(&step.kind, StepKind::Agent(agent) if agent.allow_outputs.iter().any(|grant| grant.required))
        });
        if must_reply && let Err(error) = async { execution.tools().await?.reply(&text).await }.await {
            return Failure::could_not_run(error).into();
        }
        AgentExit { ending: Ending::Result(output.unwrap_or_default()), text: Some(text) }
    }

    fn metering(&self, _: &Agent) -> Metering {
        Metering::Cost
    }
}

#[async_trait]
impl Machine for Scripted {
    async fn command(&self, _: Command, execution: Execution) -> Result<CommandOutput, Failure> {
        let step = &execution.identity().step;
        match (self.0.step(step).and_then(|step| step.kind.process()?.output.as_deref()), self.0.value(step)) {
            (Some(schema), _) => {
                Ok(CommandOutput { stdout: self.output(schema, &execution)?.to_string(), ..CommandOutput::default() })
            }
            (None, Some(scripted)) => command_output(scripted).map_err(Failure::could_not_run),
            (None, None) => Ok(CommandOutput::default()),
        }
    }

    async fn recover(&self, _: Execution) {}

    async fn snapshot(&self, _: &Place) -> Result<Option<Snapshot>, Failure> {
        Ok(None)
    }

    async fn read(&self, path: &str) -> Result<String, Failure> {
        match &self.0.files {
            Some(machine) => machine.read(path).await,
            None => Ok(String::new()),
        }
    }
}

pub(super) fn command_output(scripted: &Value) -> serde_json::Result<CommandOutput> {
    let mut keys = scripted.as_object().into_iter().flat_map(|fields| fields.keys());
    const FIELDS: &[&str] = &["exit_code", "stdout", "stderr"];
    match keys.find(|key| !FIELDS.contains(&key.as_str())) {
        Some(unknown) => Err(Error::unknown_field(unknown, FIELDS)),
        None => CommandOutput::deserialize(scripted),
    }
}

/// An action that gives its scripted receipt.
pub(super) struct Receipt(pub(super) Option<Value>);

#[async_trait]
impl Action for Receipt {
    async fn perform(&self, write: Write) -> Result<Value, AdapterError> {
        Ok(self.0.clone().unwrap_or(Value::Object(write.with)))
    }
}

#[async_trait]
impl Credentials for Scripted {
    async fn grant(&self, _: CredentialRequest) -> Result<BTreeMap<String, SecretString>, AdapterError> {
        Ok(BTreeMap::new())
    }

    async fn value(&self, _: ExecutionId, _: &str, _: &str) -> Result<SecretString, AdapterError> {
        Ok(SecretString::default())
    }

    async fn revoke(&self, _: ExecutionId) {}
}
