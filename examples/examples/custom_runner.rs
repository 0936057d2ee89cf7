//! An agent runner of your own: here a few rules in place of a model, using the hub's tools as any agent does.
//!
//! `cargo run --example custom_runner`

#![expect(clippy::print_stdout, reason = "an example shows its result")]

use async_trait::async_trait;
use paseo_config::{FailureClass, Plan};
use paseo_engine::store::MemoryStore;
use paseo_engine::{AgentExit, AgentRunner, Ending, Engine, Execution, Failure, Launch, Start};
use serde_json::json;

const HUB: &str = "
environments:
  here: {kind: local}
agents:
  rules: {provider: rules}
";

const WORKFLOW: &str = "
name: triage
max_runtime: 1m
defaults: {environment: here, agent: rules}
steps:
  - id: rate
    prompt: ${{ paseo.prompt }}
    output:
      schema: {type: object, required: [urgent], properties: {urgent: {type: boolean}}}
  - id: page
    if: ${{ steps.rate.outputs.urgent }}
    prompt: 'Paging whoever is on call: ${{ paseo.prompt }}'
    allow_outputs: [{type: chat.reply, required: true}]
";

struct Rules;

#[async_trait]
impl AgentRunner for Rules {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        // What a runner cannot enforce it must refuse, never ignore.
        if launch.agent.provider != "rules" || launch.agent.mode.is_some() || launch.tools.is_some() {
            return Failure::could_not_run("this host runs only `rules`, with no mode or tools").into();
        }
        let work = async {
            let tools = execution.tools().await?;
            if tools.can_reply() {
                tools.reply(&*launch.prompt).await?;
            }
            // The engine checks this against the step's schema.
            tools.finish(launch.output.as_ref().map(|_| json!({ "urgent": launch.prompt.contains("down") }))).await
        };
        tokio::select! {
            done = work => match done {
                Ok(_) => Ending::TurnOver.into(),
                Err(error) => Failure::new(FailureClass::AgentError, error).into(),
            },
            _ = execution.stopping() => Ending::TurnOver.into(),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let plan = Plan::from_files([(".paseo/hub.yml", HUB), (".paseo/workflows/triage.yml", WORKFLOW)])?;
    let engine = Engine::builder(plan, MemoryStore::default()).runner(Rules).start().await?;

    for (message, pages) in [("a typo in the footer", 0), ("the shop is down", 1)] {
        let run = engine.run(Start::new("triage", message)).await?;
        println!("{message}: {}, replies {:?}", run.status, run.replies);
        assert_eq!((run.status.as_str(), run.replies.len()), ("succeeded", pages));
    }
    engine.shutdown().await;
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
