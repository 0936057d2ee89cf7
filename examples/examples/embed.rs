//! The least that a host does: load a plan, build an engine, run a workflow. It needs no model or key.
//!
//! `cargo run --example embed`

#![expect(clippy::print_stdout, reason = "an example shows its result")]

use paseo_config::Plan;
use paseo_engine::store::SqliteStore;
use paseo_engine::{Engine, Start};
use paseo_providers::local::Local;

const HUB: &str = "
environments:
  here: {kind: local}
agents:
  # Any program can be an agent. For a real one: {provider: claude, mode: read-only}
  shouter: {provider: command, options: {run: [tr, a-z, A-Z], finish: stdout}}
";

const WORKFLOW: &str = "
name: greet
max_runtime: 1m
steps:
  - {id: shout, environment: here, agent: shouter, prompt: 'Hello, ${{ paseo.prompt }}!'}
";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // For a project on disk: `Plan::load(".")`.
    let plan = Plan::from_files([(".paseo/hub.yml", HUB), (".paseo/workflows/greet.yml", WORKFLOW)])?;
    let state = tempfile::tempdir()?;
    let store = SqliteStore::open(state.path().join("runs.db"))?;
    let local = Local::new(".", &state);
    let engine = Engine::builder(plan, store).runner(local.clone()).machine(local).start().await?;

    let run = engine.run(Start::new("greet", "world")).await?;
    println!("{}: {}", run.status, run.steps[0].text.as_deref().unwrap_or_default());
    assert_eq!(run.steps[0].text.as_deref(), Some("HELLO, WORLD!"));
    engine.shutdown().await;
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
