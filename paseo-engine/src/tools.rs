//! The hub's tools, `reply` and `finish_execution`, apart from how they are served.

use std::sync::Arc;
use std::time::Duration;

use paseo_config::{OutputGrant, Schema, Violation};
use serde_json::{Map, Value, json};

use crate::driver::Seen;
use crate::engine::Engine;
use crate::error::{Error, Refusal};
use crate::execution::Execution;
use crate::id::RunId;
use crate::run::{Answer, Input, JobId, Run, check_depth};

const FINISH: &str = "finish_execution";
const REPLY: &str = "reply";
pub(crate) const NO_OUTPUT: &str = "\n- /output: is required";
const LONGEST_REPLY: usize = 256 * 1024;
/// How many unknown arguments are named.
const MOST_UNKNOWN: usize = 50;
/// The milliseconds between tries of a call that the store fails.
const PAUSES: [u64; 7] = [100, 400, 1_000, 2_000, 4_000, 6_000, 6_500];

/// A tool, as it is offered to an agent.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Tool {
    /// Its name on the server `hub`.
    pub name: &'static str,
    /// What it does, for the model.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
}

/// The tools of one live execution.
#[derive(Debug, Clone)]
pub struct HubTools {
    engine: Engine,
    run: RunId,
    job: JobId,
    output: Option<Arc<Schema>>,
    reply: Option<OutputGrant>,
    /// Present if this process launched the agent.
    execution: Option<Execution>,
}

impl HubTools {
    pub(crate) async fn open(
        engine: &Engine,
        run: RunId,
        find: impl Fn(&Run) -> Option<JobId> + Clone + Send + 'static,
    ) -> Result<Self, Error> {
        let owner = engine.clone();
        let tools = move |seen: &Seen<'_>| {
            let job = find(seen.run).ok_or(Refusal::Unauthorized)?;
            let (_, step) = seen.run.live_agent(job)?;
            let (output, reply) = (step.process.output.clone(), seen.run.reply_grant(step).ok().flatten().cloned());
            Ok::<_, Refusal>(Self { engine: owner.clone(), run, job, output, reply, execution: seen.execution(job) })
        };
        Ok(patiently(engine, move || engine.read(run, tools.clone())).await??)
    }

    /// Whether the step may reply to this run.
    pub fn can_reply(&self) -> bool {
        self.reply.is_some()
    }

    /// The tools to offer.
    pub fn list(&self) -> Vec<Tool> {
        self.execution.iter().for_each(Execution::mark_tools_listed);
        // Agents' programs rename these tools, so each description gives the name that prompts use.
        let finish = match &self.output {
            Some(schema) => tool(
                FINISH,
                "hub.finish_execution: completes this step, with its result under `output`. Call it once, last.".into(),
                Some(("output", schema.embedded("output"))),
            ),
            None => tool(FINISH, "hub.finish_execution: completes this step. Call it once, last.".into(), None),
        };
        let reply = self.reply.as_ref().map(|grant| {
            let limit = grant.max.map_or(String::new(), |max| format!(" It may be called at most {max} time(s)."));
            let duty = if grant.required { " It must be called before finishing." } else { "" };
            let description =
                format!("hub.reply: sends a message to the conversation that started this run.{limit}{duty}");
            tool(REPLY, description, Some(("content", json!({ "type": "string", "minLength": 1 }))))
        });
        reply.into_iter().chain([finish]).collect()
    }

    /// Calls a tool, and gives the text to show the agent.
    ///
    /// # Errors
    ///
    /// The text of an [`Error::Refused`] tells the agent what to do differently.
    pub async fn call(&self, name: &str, arguments: Value) -> Result<String, Error> {
        self.touch();
        match name {
            FINISH => {
                self.finish(only_argument(arguments, self.output.as_ref().map(|_| "output"))?).await?;
                Ok("The step is complete. End your turn now.".into())
            }
            REPLY if self.can_reply() => {
                match only_argument(arguments, Some("content"))? {
                    Some(Value::String(content)) => self.reply(content).await?,
                    _ => return Err(invalid("\n- /content: a string is required")),
                }
                Ok("The reply was delivered.".into())
            }
            _ => {
                let offered =
                    if self.can_reply() { "`reply` and `finish_execution`" } else { "only `finish_execution`" };
                Err(Refusal::ToolCall(format!("there is no tool `{name}`: this step has {offered}")).into())
            }
        }
    }

    /// Sends a reply, and returns once it has been delivered.
    ///
    /// # Errors
    ///
    /// If the step may not reply or has used its `max`, or the delivery fails.
    pub async fn reply(&self, content: impl Into<String>) -> Result<(), Error> {
        let mut content = content.into();
        self.execution.iter().for_each(|execution| execution.issued().mask(&mut content));
        if content.is_empty() || content.len() > LONGEST_REPLY {
            return Err(invalid(format!("\n- /content: must have between 1 and {LONGEST_REPLY} bytes")));
        }
        self.touch();
        let answer = self.engine.input(self.run, Input::Reply(self.job, content), |answer, _| answer).await?;
        let Answer::Delivery(job) = answer else { return Ok(()) };
        let delivered = move |run: &Run| run.find_job(job).filter(|job| !job.is_open()).map(|job| job.fault.is_none());
        let delivered = self.engine.until(self.run, delivered).await?;
        self.touch();
        let failed = "the reply could not be delivered, and does not count: you may try again";
        if delivered { Ok(()) } else { Err(Refusal::ToolCall(failed.into()).into()) }
    }

    /// Stores the step's result. Of two racing calls one succeeds, and the other is told so.
    ///
    /// # Errors
    ///
    /// If the output does not fit the schema, a required reply has not been delivered, or the execution is over.
    pub async fn finish(&self, output: Option<Value>) -> Result<(), Error> {
        self.touch();
        let output = match (&self.output, output) {
            (None, None) => Value::Null,
            (None, Some(_)) => return Err(invalid("\n- /output: this step has no output")),
            (Some(_), None) => return Err(invalid(NO_OUTPUT)),
            (Some(schema), Some(mut output)) => {
                check_depth(&output).map_err(|problem| invalid(format!("\n- /output: {problem}")))?;
                self.execution.iter().for_each(|execution| execution.issued().mask_value(&mut output));
                schema.validate(&output).map_err(|violations| invalid(Violation::list("/output", &violations)))?;
                output
            }
        };
        let output = Arc::new(output);
        patiently(&self.engine, || self.engine.input(self.run, Input::Finish(self.job, Arc::clone(&output)), |_, _| ()))
            .await
    }

    fn touch(&self) {
        self.execution.iter().for_each(Execution::touch);
    }
}

/// Sits through a short failure of the store, such as a restart. An agent that is told of it may give up its result.
async fn patiently<T, F>(engine: &Engine, mut call: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    for pause in PAUSES {
        match call().await {
            Err(Error::Store(_)) => {}
            answer => return answer,
        }
        engine.clock().sleep_until(engine.now() + Duration::from_millis(pause)).await;
    }
    call().await
}

fn tool(name: &'static str, description: String, argument: Option<(&str, Value)>) -> Tool {
    let mut input_schema = json!({ "type": "object", "properties": {}, "additionalProperties": false });
    if let Some((argument, schema)) = argument {
        input_schema["properties"][argument] = schema;
        input_schema["required"] = json!([argument]);
    }
    Tool { name, description, input_schema }
}

/// The one argument that a tool takes, if it was given.
fn only_argument(arguments: Value, name: Option<&str>) -> Result<Option<Value>, Error> {
    let mut arguments = match arguments {
        Value::Null => Map::new(),
        Value::Object(arguments) => arguments,
        _ => return Err(invalid("\n- the arguments must be an object")),
    };
    let value = name.and_then(|name| arguments.remove(name));
    let takes = name.map_or("no arguments".into(), |name| format!("only `{name}`"));
    let extra =
        arguments.keys().take(MOST_UNKNOWN).map(|key| format!("\n- /{key}: is not allowed: the tool takes {takes}"));
    if arguments.is_empty() { Ok(value) } else { Err(invalid(extra.collect::<String>())) }
}

fn invalid(problems: impl std::fmt::Display) -> Error {
    Refusal::ToolCall(format!(
        "the arguments are not valid, and nothing was recorded. Correct them and call again:{problems}"
    ))
    .into()
}
