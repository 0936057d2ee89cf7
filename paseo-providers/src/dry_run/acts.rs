//! What each step does in a dry run.

use paseo_config::{Step, StepKind};
use paseo_engine::testing::Act;
use paseo_engine::{CommandOutput, Failure};
use serde::Deserialize;
use serde::de::Error;
use serde_json::Value;

use super::sample;

/// What the step called `name` does, given its scripted value if it has one.
pub(super) fn act(name: &str, step: &Step, scripted: Option<&Value>) -> Act {
    let act = match (step.kind.process().and_then(|process| process.output.as_deref()), &step.kind, scripted) {
        (Some(_), _, Some(output)) | (_, StepKind::Write(_), Some(output)) => Act::output(output.clone()),
        (Some(schema), _, None) => match sample::of(schema.json(), name) {
            made_up if schema.validate(&made_up).is_ok() => {
                Act::output(made_up).noting("its output is made up, because none is scripted")
            }
            _ => {
                let problem = "no output is scripted for this step, and none could be made up from its schema";
                return Act::fail(Failure::could_not_run(problem));
            }
        },
        (None, StepKind::Command(_), Some(output)) => {
            command_output(output).map_or_else(|error| Act::fail(Failure::could_not_run(error)), Act::exit)
        }
        _ => Act::finish(),
    };
    let StepKind::Agent(agent) = &step.kind else { return act };
    let text = scripted.and_then(Value::as_str).map_or_else(|| format!("<what {name} would say>"), str::to_owned);
    let must_reply = agent.allow_outputs.iter().any(|grant| grant.required);
    if must_reply { act.replying(&text) } else { act }.saying(text)
}

pub(super) fn command_output(scripted: &Value) -> serde_json::Result<CommandOutput> {
    let mut keys = scripted.as_object().into_iter().flat_map(|fields| fields.keys());
    const FIELDS: &[&str] = &["exit_code", "stdout", "stderr"];
    match keys.find(|key| !FIELDS.contains(&key.as_str())) {
        Some(unknown) => Err(Error::unknown_field(unknown, FIELDS)),
        None => CommandOutput::deserialize(scripted),
    }
}
