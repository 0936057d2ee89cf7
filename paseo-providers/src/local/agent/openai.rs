//! Any endpoint for OpenAI's chat completions, such as Ollama's. The model has the hub's tools and no others.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use paseo_config::Agent;
use paseo_config::FailureClass;
use paseo_engine::{AgentExit, Ending, Failure, HubTools};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::conversation::{Conversation, Progress, REMINDERS, converse, result_in};
use super::wire::lines;
use super::{Context, MODEL_KEYS, Provider, check_tools, count, items, options, refusal, text, unknown};
use crate::git::Variables;
use crate::hub::tool_error;
use crate::local::cannot;
use crate::local::capture::folder_of;
use crate::local::environment::value;
use crate::local::lock::Access;
use crate::model_error::ModelError;

/// With only the hub's tools to call, a model that takes more requests than this in one turn is going in circles.
const MOST_REQUESTS: usize = 50;
const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OpenAi {
    base_url: Url,
    api_key_env: Option<String>,
    temperature: Option<f64>,
    max_tokens: Option<u64>,
    #[serde(default)]
    finish: Finish,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Finish {
    #[default]
    Tools,
    Message,
}

impl OpenAi {
    pub(super) fn new(agent: &Agent, tools: Option<&[String]>) -> Result<Self, Failure> {
        check_tools(agent, tools, "tool", &[])?;
        if let Some(mode) = agent.mode.as_deref().filter(|mode| *mode != "read-only") {
            return Err(unknown(agent, "mode", mode, &["read-only"]));
        }
        if agent.model.is_none() {
            return Err(refusal(agent, "it needs a `model`"));
        }
        let settings: Self = options(agent)?;
        if !matches!(settings.base_url.scheme(), "http" | "https") {
            return Err(refusal(agent, "`options.base_url` must start with http:// or https://"));
        }
        Ok(settings)
    }

    fn request(&self, cx: &Context<'_>) -> Result<reqwest::RequestBuilder, Failure> {
        let agent = &cx.launch.agent;
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/chat/completions", self.base_url.path().trim_end_matches('/')));
        let mut client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(30))
            .redirect(reqwest::redirect::Policy::none());
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        // OpenAI's key goes to OpenAI, and to nobody else unless the agent says so.
        let is_openai = url.origin().ascii_serialization() == "https://api.openai.com";
        let request = client.build().map_err(|error| refusal(agent, error))?.post(url);
        match self.api_key_env.as_deref().or(is_openai.then_some("OPENAI_API_KEY")) {
            None => Ok(request),
            Some(name) => value(&cx.env, name).map(|key| request.bearer_auth(key)).ok_or_else(|| {
                Failure::new(
                    FailureClass::Auth,
                    format!("the variable {name} is not set, or the host does not pass it to agents"),
                )
            }),
        }
    }
}

#[async_trait]
impl Provider for OpenAi {
    fn access(&self) -> Access {
        Access::Read
    }

    fn login(&self, _: &Variables) -> Vec<&'static str> {
        MODEL_KEYS.into()
    }

    async fn run(&self, cx: &Context<'_>) -> Result<AgentExit, Failure> {
        let mut chat = Chat {
            cx,
            settings: self,
            request: self.request(cx)?,
            tools: cx.execution.tools().await.map_err(Failure::could_not_run)?,
            messages: history(cx).await.unwrap_or_default(),
            progress: Progress::new(cx.execution),
            has_tools: self.finish == Finish::Tools,
        };
        let earlier = chat.messages.len();
        if earlier == 0 && cx.session().is_some() {
            cx.session_is_gone();
        }
        let mut ending = Ending::TurnOver;
        if chat.has_tools {
            ending = converse(cx, &mut chat).await.ending;
        }
        if !chat.has_tools {
            chat.messages.truncate(earlier);
            ending = tokio::select! {
                biased;
                _ = cx.execution.stopping() => Ending::TurnOver,
                result = chat.answer_in_words() => result.map_or_else(Ending::Failed, Ending::Result),
            };
        }
        if let Err(failure) = chat.save().await {
            cx.execution.note(format!("its session was not kept: {failure}"));
        }
        Ok(AgentExit { ending, text: chat.progress.into_message() })
    }
}

fn history_file(cx: &Context<'_>, execution: paseo_engine::ExecutionId) -> Result<PathBuf, Failure> {
    Ok(cx.local.folder(&folder_of(execution))?.join("chat.json"))
}

async fn history(cx: &Context<'_>) -> Option<Vec<Value>> {
    let file = history_file(cx, cx.session()?.parse().ok()?).ok()?;
    serde_json::from_slice(&tokio::fs::read(file).await.ok()?).ok()
}

struct Chat<'a> {
    cx: &'a Context<'a>,
    settings: &'a OpenAi,
    request: reqwest::RequestBuilder,
    tools: HubTools,
    messages: Vec<Value>,
    progress: Progress<'a>,
    has_tools: bool,
}

#[derive(Default)]
struct Answer {
    content: String,
    calls: BTreeMap<u64, Call>,
    usage: Option<(u64, u64)>,
    is_complete: bool,
}

#[derive(Default)]
struct Call {
    id: String,
    name: String,
    arguments: String,
}

impl Chat<'_> {
    /// The step's result as the model's whole answer, for a model that cannot call tools.
    async fn answer_in_words(&mut self) -> Result<Value, Failure> {
        let launch = self.cx.launch;
        let mut extra = json!({});
        let mut prompt = format!("{}\n\nYou have no tools. Your answer is the result of this step.", launch.prompt);
        if let Some(schema) = launch.output.as_ref().map(|schema| schema.json()) {
            prompt += &format!(" Answer only with JSON that fits this schema: {schema}");
            extra["response_format"] =
                json!({ "type": "json_schema", "json_schema": { "name": "output", "schema": schema } });
        }
        let mut problem = String::new();
        for _ in 0..=REMINDERS {
            self.messages.push(json!({ "role": "user", "content": prompt }));
            let Answer { content, .. } = self.complete(extra.clone()).await?;
            self.messages.push(json!({ "role": "assistant", "content": content }));
            match result_in(&content, launch) {
                Ok(result) => {
                    if launch.output.is_none() && self.tools.can_reply() {
                        let sent = self.tools.call("reply", json!({ "content": content.trim() })).await;
                        sent.map_err(|error| Failure::new(FailureClass::ConnectorUnavailable, error))?;
                    }
                    return Ok(result);
                }
                Err(why) => problem = why,
            }
            prompt = format!("Answer again. That answer {problem}");
        }
        Err(Failure::new(FailureClass::NoResult, format!("the model's answer {problem}")))
    }

    /// One request to the model, with the keys of `body` besides the usual ones.
    async fn complete(&mut self, mut body: Value) -> Result<Answer, Failure> {
        let agent = &self.cx.launch.agent;
        let usual = [
            ("model", json!(agent.model)),
            ("messages", json!(self.messages)),
            ("stream", json!(true)),
            ("stream_options", json!({ "include_usage": true })),
            ("reasoning_effort", json!(agent.thinking_option_id)),
            ("temperature", json!(self.settings.temperature)),
            ("max_tokens", json!(self.settings.max_tokens)),
        ];
        usual.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| body[key] = value);
        let origin = self.settings.base_url.origin().ascii_serialization();
        let broken = |why: &dyn std::fmt::Display| Failure::new(FailureClass::AgentError, format!("{origin} {why}"));
        let request = self.request.try_clone().ok_or_else(|| refusal(agent, "its key cannot be sent in a header"))?;
        let response = request.json(&body).send().await.map_err(|error| {
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            broken(&format_args!("cannot be reached: {}", causes.last().unwrap_or(&error)))
        })?;
        if !response.status().is_success() {
            return Err(self.refused(response).await);
        }

        let mut events = lines(response.bytes_stream().map_err(|error| std::io::Error::other(error.without_url())));
        let (mut answer, mut size) = (Answer::default(), 0);
        while let Some(line) = events.next().await {
            let line = line.map_err(|error| broken(&format_args!("broke off its answer: {error}")))?;
            size += line.len();
            if size > LARGEST_ANSWER {
                return Err(broken(&"sent an answer of more than 64 MiB"));
            }
            let Some(Ok(chunk)) = line.strip_prefix(b"data:").map(serde_json::from_slice::<Value>) else { continue };
            if !chunk["error"].is_null() {
                return Err(model_error(&chunk, chunk["error"]["code"].as_u64()).failure(self.cx.execution));
            }
            answer.add(&chunk, &mut self.progress);
        }
        self.progress.turn_ended();
        match answer.usage {
            Some((read, written)) => self.progress.used(read, written),
            None if self.cx.launch.budget_usd.is_some() && answer.is_complete => {
                return Err(refusal(
                    agent,
                    format!("{origin} does not report usage, so the budget cannot be enforced"),
                ));
            }
            None => {}
        }
        if answer.is_complete { Ok(answer) } else { Err(broken(&"did not stream a whole chat completion")) }
    }

    async fn refused(&mut self, mut response: reqwest::Response) -> Failure {
        let status = response.status();
        let wait = response.headers().get("retry-after").and_then(|wait| wait.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        while body.len() < 16 << 10
            && let Ok(Some(bytes)) = response.chunk().await
        {
            body.extend_from_slice(&bytes);
        }
        let mut error = model_error(&serde_json::from_slice(&body).unwrap_or_default(), Some(status.as_u16().into()));
        if self.has_tools && error.message.contains("does not support tools") {
            self.has_tools = false;
            self.cx.execution.note("the model cannot call tools, so its answer is taken as the result");
        }
        error.message = format!("the model's API answered {status}: {}", error.message);
        error.resets_at = wait.map(|seconds| self.cx.execution.engine().now() + Duration::from_secs(seconds));
        error.failure(self.cx.execution)
    }

    async fn call(&mut self, call: &Call) -> String {
        self.progress.call_began(&call.id, &format!("hub.{}", call.name));
        let result = match serde_json::from_str(if call.arguments.trim().is_empty() { "{}" } else { &call.arguments }) {
            Ok(arguments) => self.tools.call(&call.name, arguments).await.unwrap_or_else(|error| tool_error(&error)),
            Err(error) => format!("Error: the arguments are not JSON: {error}"),
        };
        self.progress.call_ended(&call.id);
        result
    }

    /// Each execution has a file of its own, so that two steps can continue from the same one.
    async fn save(&self) -> Result<(), Failure> {
        if self.cx.launch.keep_session {
            let id = self.cx.execution.id();
            let file = history_file(self.cx, id)?;
            tokio::fs::write(&file, json!(self.messages).to_string()).await.map_err(cannot("write", &file))?;
            self.cx.execution.session(id.to_string());
        }
        Ok(())
    }
}

fn model_error(body: &Value, status: Option<u64>) -> ModelError {
    let error = &body["error"];
    let message = error["message"].as_str().or(error.as_str()).unwrap_or("no reason was given").to_owned();
    ModelError { message, status, kind: format!("{} {}", text(&error["type"]), text(&error["code"])), resets_at: None }
}

impl Answer {
    fn add(&mut self, chunk: &Value, progress: &mut Progress<'_>) {
        let (choice, usage) = (&chunk["choices"][0], &chunk["usage"]);
        let piece = text(&choice["delta"]["content"]);
        self.content.push_str(piece);
        progress.writes(piece);
        progress.alive();
        for piece in items(&choice["delta"]["tool_calls"]) {
            // Some servers send each call whole, with no index.
            let index = piece["index"].as_u64().unwrap_or(self.calls.len() as u64);
            let call = self
                .calls
                .entry(index)
                .or_insert_with(|| Call { id: text(&piece["id"]).to_owned(), ..Call::default() });
            call.name.push_str(text(&piece["function"]["name"]));
            call.arguments.push_str(text(&piece["function"]["arguments"]));
        }
        self.is_complete |= choice["finish_reason"].is_string();
        if usage.is_object() {
            self.usage = Some((count(&usage["prompt_tokens"]), count(&usage["completion_tokens"])));
        }
    }
}

impl Conversation for &mut Chat<'_> {
    async fn open(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    async fn turn(&mut self, prompt: &str) -> Result<(), Failure> {
        let tools = self.tools.list().into_iter().map(|tool| {
            let function =
                json!({ "name": tool.name, "description": tool.description, "parameters": tool.input_schema });
            json!({ "type": "function", "function": function })
        });
        let tools = json!({ "tools": tools.collect::<Vec<_>>() });
        self.messages.push(json!({ "role": "user", "content": prompt }));
        for _ in 0..MOST_REQUESTS {
            let had_finished = self.cx.execution.is_finished();
            let Answer { content, calls, .. } = self.complete(tools.clone()).await?;
            if calls.is_empty() || had_finished {
                self.messages.push(json!({ "role": "assistant", "content": content }));
                return Ok(());
            }
            // A history in which a call has no result would be refused, so the two go in together.
            let (mut asked, mut results) = (Vec::new(), Vec::new());
            for call in calls.values() {
                let function = json!({ "name": call.name, "arguments": call.arguments });
                asked.push(json!({ "id": call.id, "type": "function", "function": function }));
                results.push(json!({ "role": "tool", "tool_call_id": call.id, "content": self.call(call).await }));
            }
            self.messages.push(json!({ "role": "assistant", "content": content, "tool_calls": asked }));
            self.messages.extend(results);
        }
        Err(Failure::new(FailureClass::NoResult, format!("the model had not finished after {MOST_REQUESTS} requests")))
    }

    async fn interrupt(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    async fn close(self) -> Option<String> {
        None
    }
}
