//! One run of a workflow that is large in one way.

use anyhow::{Result, ensure};
use paseo_benches::process::Usage;
use paseo_benches::workload::{self, Counter, INPUT, OUTPUT};
use paseo_engine::store::SqliteStore;
use paseo_engine::{Ballot, Engine, Outcome, RunStatus, RunView, Start};
use serde_json::{Value, json};

use crate::median_ms;

/// Times loading `workflow`, and running it through `drive`.
async fn measure(workflow: &str, drive: impl AsyncFn(&Engine) -> Result<RunView>) -> Result<Value> {
    let load_ms = median_ms(5, async || workload::plan(workflow).map(drop)).await?;
    let dir = paseo_benches::data_dir()?;
    let store = SqliteStore::open(dir.path().join("runs.db"))?;
    let engine = Engine::builder(workload::plan(workflow)?, store).runner(Counter).start().await?;
    drive(&engine).await?;
    let run_ms = median_ms(9, async || {
        let run = drive(&engine).await?;
        ensure!(run.status == RunStatus::Succeeded, "the run is {}: {:?}", run.status, run.message);
        Ok(())
    })
    .await?;
    engine.shutdown().await;
    Ok(json!({ "load_ms": load_ms, "run_ms": run_ms, "rss_mib": Usage::own().rss_mib }))
}

async fn counted(engine: &Engine, input: &str) -> Result<RunView> {
    let run = engine.run(Start::new("main", input)).await?;
    workload::check(&run).map(|()| run)
}

/// Runs `main`, and checks that it launched `launches` agents that each counted to one.
async fn launching(engine: &Engine, launches: usize) -> Result<RunView> {
    let run = engine.run(Start::new("main", INPUT)).await?;
    let results = run.steps.iter().flat_map(|step| &step.executions).filter_map(|launch| launch.outputs.as_deref());
    ensure!(results.filter(|output| output["n"] == 1).count() == launches, "some launches are missing");
    Ok(run)
}

fn counting(keys: &str) -> String {
    format!("  - {{{keys}, prompt: '${{{{ paseo.prompt }}}}', output: {OUTPUT}}}\n")
}

pub(crate) async fn chain(steps: usize) -> Result<Value> {
    measure(&workload::chain(steps), async |engine| counted(engine, INPUT).await).await
}

pub(crate) async fn output(bytes: usize) -> Result<Value> {
    let text: String = "A line of \"quoted\" text, naïve and long.\n".chars().cycle().take(bytes).collect();
    let input = json!({ "n": 0, "repo": text }).to_string();
    measure(&workload::chain(3), async |engine| counted(engine, &input).await).await
}

pub(crate) async fn wide(steps: usize) -> Result<Value> {
    let branches: String = (0..steps).map(|index| counting(&format!("id: s{index}, after: []"))).collect();
    let all: Vec<_> = (0..steps).map(|index| format!("s{index}")).collect();
    let workflow = format!("steps:\n{branches}{}", counting(&format!("id: join, after: [{}]", all.join(", "))));
    measure(&workflow, async |engine| launching(engine, steps + 1).await).await
}

pub(crate) async fn fan_out(items: usize) -> Result<Value> {
    let keys = format!("id: each, for_each: '{:?}', max_items: {items}, max_parallel: 16", vec![0; items]);
    measure(&format!("steps:\n{}", counting(&keys)), async |engine| launching(engine, items).await).await
}

pub(crate) async fn long_loop(passes: usize) -> Result<Value> {
    let gate = format!(
        "{{id: done, kind: gate, gate: 'paseo.loop.iteration == {passes}', loop_to: work, loop_max: {passes}}}"
    );
    let workflow = format!("steps:\n{}  - {gate}", counting("id: work"));
    measure(&workflow, async |engine| launching(engine, passes).await).await
}

pub(crate) async fn decisions(count: usize) -> Result<Value> {
    let steps: String =
        (0..count).map(|index| format!("  - {{id: d{index}, kind: decision, title: Go?, role: team}}\n")).collect();
    let drive = async |engine: &Engine| {
        let run = engine.start(Start::new("main", "")).await?;
        let votes = async {
            for index in 0..count {
                engine.vote(run, Ballot::new(format!("d{index}"), "lead", Outcome::Approve)).await?;
            }
            Ok(())
        };
        Ok(tokio::try_join!(engine.wait(run), votes)?.0)
    };
    measure(&format!("roles: {{team: [lead]}}\nsteps:\n{steps}"), drive).await
}
