//! Repeats a prompt until a check passes. The worker is a shell script, so this needs no model.

#![expect(clippy::print_stdout, reason = "it shows its result")]

use paseo_engine::store::MemoryStore;
use paseo_engine::{Engine, Start};
use paseo_providers::local::Local;
use paseo_providers::loops::{self, Loop};
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let project = tempfile::tempdir()?;
    let folder = project.path().join("loop");

    // For a real agent: `loops::agent("codex")`, with a `mode` that lets it write.
    let mut worker = loops::agent("command");
    let script = r#"echo line >> notes.txt; echo '{"done": true, "reason": "I added a line."}'"#;
    worker.options = serde_json::from_value(json!({ "run": ["sh", "-c", script], "finish": "stdout" }))?;

    let plan = Loop::new("three-lines", worker, "Add a line to notes.txt.")
        .check("wc -l < notes.txt | grep -w 3")
        .max_iterations(5)
        .create(&folder)?;

    let local = Local::new(project.path(), project.path().join("state"));
    let engine = Engine::builder(plan, MemoryStore::new()).runner(local.clone()).machine(local).start().await?;
    let run = engine.run(Start::new("three-lines", "")).await?;
    println!("{}\n{}", run.status, std::fs::read_to_string(folder.join("history.log"))?);
    assert_eq!((run.status.as_str(), run.steps[0].pass), ("succeeded", 3));
    engine.shutdown().await;
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
