//! One run of a shape through each interface, and what people then do with the run and the workflow.

use std::time::Instant;

use anyhow::{Result, ensure};
use paseo_engine::{Ballot, Outcome, RunView, Start};
use serde::Deserialize;
use serde_json::{Value, json};

use super::shapes::Shape;
use super::stores::open;
use crate::api::{Api, daemon};
use crate::host::{Host, WAITING};
use crate::process::Usage;
use crate::workload::{files, plan};
use crate::{median, median_ms};

pub(super) async fn library(shape: &Shape) -> Result<Value> {
    let load_ms = median_ms(9, async || plan(&shape.workflow)).await?;
    let (plan, dir) = (plan(&shape.workflow)?, crate::data_dir()?);
    let engine = open(&plan, dir.path()).await?;
    let checked = |run: RunView| {
        let results = run.steps.iter().flat_map(|step| &step.executions).filter_map(|launch| launch.outputs.as_deref());
        shape.check(run.status.as_str(), results, shape.depth).map(|()| run)
    };
    let drive = async || {
        let run = engine.start(Start::new("main", &shape.input)).await?;
        for step in &shape.decisions {
            engine.vote(run, Ballot::new(step, "bench", Outcome::Approve)).await?;
        }
        checked(engine.wait(run).await?)
    };
    let first = drive().await?.id;
    let run_ms = median_ms(9, drive).await?;
    let rss_mib = Usage::own().rss_mib;
    engine.shutdown().await;

    // A new engine has neither the journal nor its plan in memory.
    let mut replays = Vec::new();
    for _ in 0..9 {
        let (engine, began) = (open(&plan, dir.path()).await?, Instant::now());
        let _run = checked(engine.view(first).await?)?;
        replays.push(began.elapsed());
        engine.shutdown().await;
    }
    Ok(json!({ "load_ms": load_ms, "run_ms": run_ms, "replay_ms": median(replays), "rss_mib": rss_mib }))
}

/// A run, as the API and the command line print it.
#[derive(Deserialize)]
struct Run {
    id: String,
    status: String,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    executions: Vec<Execution>,
    requests: Vec<Request>,
}

#[derive(Deserialize)]
struct Execution {
    outputs: Value,
}

#[derive(Deserialize)]
struct Request {
    digest: String,
}

impl Run {
    fn checked(self, shape: &Shape, count: usize) -> Result<Self> {
        let results = self.steps.iter().flat_map(|step| &step.executions).map(|launch| &launch.outputs);
        shape.check(&self.status, results, count).map(|()| self)
    }
}

/// Steps go to a daemon over its socket, and agents finish over MCP.
pub(super) async fn http(shape: &Shape) -> Result<Value> {
    let hub = "environments: {here: {kind: daemon, daemon: bench, cwd: /repo}}\nagents: {counter: {provider: codex}}";
    let host = Host::new(files(hub, [("main".into(), shape.workflow.clone())]))?;
    let server = host.serve().await?;
    let api = Api::new(&host, &server).await?;
    let _daemon = daemon(&api, &server.url).await?;
    let start = json!({ "workflow": "main", "message": shape.input });
    let drive = async || api.ask::<Run>("runs?wait=60", |client, url| client.post(url).json(&start)).await;
    let show = async |id: &str| api.ask::<Run>(&format!("runs/{id}?wait=60"), |client, url| client.get(url)).await;

    let mut run = drive().await?;
    let mut result = json!({});
    if shape.decisions.is_empty() {
        result["run_ms"] = median_ms(5, async || drive().await?.checked(shape, shape.depth)).await?.into();
    } else {
        let mut votes = Vec::new();
        for (index, step) in shape.decisions.iter().enumerate() {
            if run.steps[index].requests.is_empty() {
                run = show(&run.id).await?;
            }
            let ballot = json!({ "step": step, "outcome": "approve", "digest": run.steps[index].requests[0].digest });
            let began = Instant::now();
            api.ask::<Request>(&format!("runs/{}/votes", run.id), |client, url| client.post(url).json(&ballot)).await?;
            votes.push(began.elapsed());
        }
        result["vote_ms"] = median(votes).into();
    }
    result["show_ms"] = median_ms(9, async || show(&run.id).await?.checked(shape, shape.depth)).await?.into();
    result["rss_mib"] = Usage::of(server.pid).rss_mib.into();
    Ok(result)
}

/// Each agent is a process of `cat`, so the count stays at nought. Times are from a command's start to its exit.
pub(super) async fn command_line(shape: &Shape) -> Result<Value> {
    let hub = "environments: {here: {kind: local}}
agents: {counter: {provider: command, options: {run: [cat], finish: stdout}}}";
    let mut files = files(hub, [("main".into(), shape.workflow.clone())]);
    files.push(("stdin".into(), shape.input.clone()));
    let host = Host::new(files)?;
    let printed_run = async |args: &[&str]| serde_json::from_str::<Run>(&host.run(args, 0).await?)?.checked(shape, 0);

    let mut result = json!({});
    if shape.decisions.is_empty() {
        result["run_ms"] = median_ms(3, async || printed_run(&["run", "main", "-", "--json"]).await).await?.into();
    } else {
        host.run(&["run", "main"], WAITING).await?;
        let mut votes = Vec::new();
        for step in &shape.decisions {
            let began = Instant::now();
            host.run(&["decide", "last", step, "approve", "--as", "bench"], 0).await?;
            votes.push(began.elapsed());
            host.run(&["resume", "last"], if Some(step) == shape.decisions.last() { 0 } else { WAITING }).await?;
        }
        result["vote_ms"] = median(votes).into();
    }
    result["show_ms"] = median_ms(5, async || printed_run(&["show", "last", "--json"]).await).await?.into();
    let mut commands: Vec<(_, &[_], _)> = vec![
        ("report_ms", &["check", "--report"], "main"),
        ("graph_ms", &["graph"], "flowchart"),
        ("dry_run_ms", &["run", "main", "-", "--dry-run", "--json"], "succeeded"),
    ];
    // A case holds every prompt and result, and a file may have 8 MiB.
    if shape.input.len() < 500_000 {
        host.run(&["export", "last", "case.yml"], 0).await?;
        commands.push(("export_ms", &["export", "last"], "cases:"));
        commands.push(("test_ms", &["test", "case.yml", "--json"], "does as the recorded run did"));
    }
    for (name, args, expected) in commands {
        let call = async || {
            ensure!(host.run(args, 0).await?.contains(expected), "{args:?} did not print `{expected}`");
            Ok(())
        };
        result[name] = median_ms(3, call).await?.into();
    }
    Ok(result)
}
