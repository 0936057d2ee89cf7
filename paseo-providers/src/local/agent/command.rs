//! Any program as an agent: the prompt on its standard input, and the result through MCP or its standard output.

use async_trait::async_trait;
use paseo_config::Agent;
use paseo_config::FailureClass;
use paseo_engine::{AgentExit, Ending, Failure};
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::conversation::result_in;
use super::{Context, MODEL_KEYS, Provider, options, refusal, unknown};
use crate::git::Variables;
use crate::local::capture::with_stderr;
use crate::local::command::to_end;
use crate::local::lock::Access;
use crate::local::process::Program;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Command {
    run: Vec<String>,
    #[serde(default)]
    finish: Finish,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Finish {
    #[default]
    Mcp,
    Stdout,
}

impl Command {
    pub(super) fn new(agent: &Agent, tools: Option<&[String]>) -> Result<Self, Failure> {
        if let Some(mode) = agent.mode.as_deref().filter(|mode| *mode != "full-access") {
            return Err(unknown(agent, "mode", mode, &["full-access"]));
        }
        if tools.is_some() {
            return Err(refusal(agent, "it cannot enforce `tools`"));
        }
        options(agent)
    }
}

#[async_trait]
impl Provider for Command {
    fn access(&self) -> Access {
        Access::Write
    }

    fn login(&self, _: &Variables) -> Vec<&'static str> {
        MODEL_KEYS.into()
    }

    async fn run(&self, cx: &Context<'_>) -> Result<AgentExit, Failure> {
        let Context { launch, execution, .. } = cx;
        if launch.resume.is_some() {
            cx.session_is_gone();
        }
        let mut env = cx.env.clone();
        let variables = [
            ("PASEO_HUB_MCP_URL", Some(cx.hub.as_str())),
            ("PASEO_HUB_MCP_TOKEN", Some(launch.token.expose_secret())),
            ("PASEO_AGENT_MODEL", launch.agent.model.as_deref()),
            ("PASEO_AGENT_THINKING", launch.agent.thinking_option_id.as_deref()),
        ];
        env.extend(variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
        let program = Program { argv: &self.run, dir: &cx.dir, env: &env, install: None };
        let ran = to_end(cx.local, execution, &program, &launch.prompt, self.finish == Finish::Stdout).await?;

        let text = ran.stdout.text.trim();
        let failed = |class, what| Ending::Failed(Failure::new(class, with_stderr(what, &ran.stderr.text)));
        let ending = if futures::FutureExt::now_or_never(execution.stopping()).is_some() || execution.is_finished() {
            Ending::TurnOver
        } else if ran.exit_code != 0 {
            failed(FailureClass::AgentError, format!("`{}` exited with code {}", self.run[0], ran.exit_code))
        } else if self.finish == Finish::Mcp {
            let advice = "to take its output as its result, set `options.finish: stdout`";
            failed(
                FailureClass::NoResult,
                format!("`{}` exited without calling `finish_execution`; {advice}", self.run[0]),
            )
        } else {
            match result_in(text, launch) {
                Ok(result) => Ending::Result(result),
                Err(why) => failed(FailureClass::NoResult, format!("the output of `{}` {why}", self.run[0])),
            }
        };
        Ok(AgentExit { ending, text: (!text.is_empty()).then(|| text.to_owned()) })
    }
}
