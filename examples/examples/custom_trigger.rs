//! A service of your own: a pager whose alerts start runs, and that gets their replies.
//!
//! `cargo run --example custom_trigger`

#![expect(clippy::print_stdout, reason = "an example shows its result")]

use async_trait::async_trait;
use paseo_config::Plan;
use paseo_engine::store::MemoryStore;
use paseo_engine::{AdapterError, AgentExit, AgentRunner, Ending, Engine, Event, Execution, Failure, Launch};
use paseo_engine::{Output, Reply, TriggerSource};
use serde_json::json;
use tokio::sync::mpsc;

const HUB: &str = "
environments:
  here: {kind: local}
agents:
  echo: {provider: echo}
";

const WORKFLOW: &str = "
name: first-look
on: pager.alert
filters: {from_users: [monitor]}
max_runtime: 1m
steps:
  - id: answer
    environment: here
    agent: echo
    prompt: 'Looking into: ${{ paseo.prompt }}'
    allow_outputs: [{type: pager.reply}]
";

/// Stands in for a socket or a queue. It delivers one alert twice, and has one from a stranger.
struct Alerts;

#[async_trait]
impl TriggerSource for Alerts {
    async fn listen(&self, engine: Engine) -> Result<(), AdapterError> {
        for (id, sender, text) in [(1, "stranger", "hello"), (2, "monitor", "disk full"), (2, "monitor", "disk full")] {
            let event = Event::new("pager.alert", text)
                .key(format!("pager:{id}"))
                .sender(sender)
                .reply_to("pager", json!({ "alert": id }));
            // Once this returns the event is stored, and the service can be told so.
            let submitted = engine.submit(event).await.map_err(|error| AdapterError::Transient(error.to_string()))?;
            let dropped = submitted.dropped.map(|dropped| dropped.reason);
            println!("alert {id}: duplicate {}, dropped {dropped:?}", submitted.duplicate);
        }
        Ok(())
    }
}

/// Stands in for the pager's API.
struct Notes(mpsc::Sender<Reply>);

#[async_trait]
impl Output for Notes {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        // A real one passes `reply.key` on, so that a delivery repeated after a crash posts once.
        self.0.send(reply).await.map_err(|error| AdapterError::Permanent(error.to_string()))
    }
}

/// Replies with its prompt, so that this needs no model. `paseo_providers::local::Local` runs real agents.
struct Echo;

#[async_trait]
impl AgentRunner for Echo {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        match async { execution.tools().await?.reply(&*launch.prompt).await }.await {
            Ok(_) => Ending::Result(json!(null)).into(),
            Err(error) => Failure::could_not_run(error).into(),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let plan = Plan::from_files([(".paseo/hub.yml", HUB), (".paseo/workflows/first-look.yml", WORKFLOW)])?;
    let (notes, mut posted) = mpsc::channel(1);
    let engine =
        Engine::builder(plan, MemoryStore::default()).runner(Echo).source(Alerts).output("pager", Notes(notes));
    let engine = engine.start().await?;

    let note = posted.recv().await.ok_or("no note was posted")?;
    println!("note on {}: {}", note.address, note.content);
    assert_eq!((note.address, note.content.as_str()), (json!({ "alert": 2 }), "Looking into: disk full"));
    engine.shutdown().await;
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
