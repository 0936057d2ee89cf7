//! An engine that has many workflows, or many runs that are finished, waiting or interrupted.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use paseo_engine::store::{RunQuery, SqliteStore};
use paseo_engine::{
    AgentExit, AgentRunner, Ballot, Engine, Event, Execution, Fact, Launch, Outcome, Plan, Router, RunStatus, Start,
};
use serde_json::{Value, json};

use crate::load::{Caller, phase};
use crate::process::{Usage, cpu_percent};
use crate::workload::{self, Counter, HUB, INPUT, Library};
use crate::{median, median_ms, millis};

const CALLERS: usize = 100;

pub(super) async fn open(plan: &Plan, dir: &Path) -> Result<Engine> {
    Ok(Engine::builder(plan.clone(), SqliteStore::open(dir.join("runs.db"))?).runner(Counter).start().await?)
}

async fn fill(caller: &impl Caller, runs: usize) -> Result<()> {
    let made = phase(caller, CALLERS, Duration::MAX, runs / CALLERS, &[]).await?;
    ensure!(made.runs == runs, "{} runs failed", made.errors);
    Ok(())
}

fn mention(channel: usize) -> Event {
    Event::new("slack.mention", INPUT).sender("U1").fact("channel", Fact::exact([format!("C{channel}")]))
}

/// `count` workflows that each listen to a channel of their own. The first is `main`.
fn listening(count: usize) -> Result<Plan> {
    let workflow = |index| {
        let name = if index == 0 { "main".into() } else { format!("w{index}") };
        (
            name,
            format!("on: slack.mention\nfilters: {{from_users: [U1], channels: [C{index}]}}\n{}", workload::chain(3)),
        )
    };
    Ok(Plan::from_files(workload::files(HUB, (0..count).map(workflow)))?)
}

/// Times starting an engine, listing a page of runs, and a run from event to result.
async fn everyday(plan: &Plan, dir: &Path) -> Result<Value> {
    let mut starts = Vec::new();
    for _ in 0..51 {
        let began = Instant::now();
        let engine = open(plan, dir).await?;
        starts.push(began.elapsed());
        engine.shutdown().await;
    }
    let engine = open(plan, dir).await?;
    let run_ms = median_ms(2001, async || {
        let run = engine.submit(mention(0)).await?.runs.pop().context("the event started nothing")?;
        workload::check(&engine.wait(run).await?)
    })
    .await?;
    let list_ms = median_ms(2001, async || {
        ensure!(engine.runs(&RunQuery::default()).await?.len() == RunQuery::default().limit, "the page is short");
        Ok(())
    })
    .await?;
    engine.shutdown().await;
    Ok(json!({ "start_ms": median(starts), "run_ms": run_ms, "list_ms": list_ms }))
}

pub(super) async fn workflows(count: usize) -> Result<Value> {
    let plan = listening(count)?;
    let mut result = everyday(&plan, crate::data_dir()?.path()).await?;
    let (router, events) = (Router::new(&plan), (0..1000).map(|index| mention(index % count)).collect::<Vec<_>>());
    let thousand_ms = median_ms(21, async || {
        ensure!(events.iter().all(|event| router.route(event).matches.len() == 1), "an event went astray");
        Ok(())
    });
    result["route_us"] = thousand_ms.await?.into();
    Ok(result)
}

pub(super) async fn finished(runs: usize) -> Result<Value> {
    let (plan, dir) = (listening(1)?, crate::data_dir()?);
    let library = Library(open(&plan, dir.path()).await?);
    if runs > 0 {
        fill(&library, runs).await?;
    }
    library.0.shutdown().await;
    drop(library);
    everyday(&plan, dir.path()).await
}

#[derive(Clone)]
struct Asker(Engine);

impl Caller for Asker {
    async fn call(&self) -> Result<()> {
        let run = self.0.wait_for_person(self.0.start(Start::new("main", INPUT)).await?).await?;
        ensure!(run.status == RunStatus::Waiting, "the run is {}", run.status);
        Ok(())
    }
}

pub(super) async fn waiting(runs: usize) -> Result<Value> {
    let ask = "  - {id: ok, kind: decision, title: 'Ship ${{ steps.s0.outputs.repo }}?', role: team, due: 7d}";
    let plan = workload::plan(&format!("roles: {{team: [lead], others: [guest]}}\n{}{ask}", workload::chain(1)))?;
    let dir = crate::data_dir()?;
    let asker = Asker(open(&plan, dir.path()).await?);
    fill(&asker, runs).await?;
    asker.0.shutdown().await;
    drop(asker);

    let began = Instant::now();
    let engine = open(&plan, dir.path()).await?;
    let restart_ms = began.elapsed().as_millis();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (idle_cpu_percent, rss_mib) =
        (cpu_percent(std::process::id(), Duration::from_secs(10)).await, Usage::own().rss_mib);
    let inbox = async |person, expected| {
        ensure!(engine.inbox(Some(person), None, 50).await?.len() == expected, "{person} has the wrong inbox");
        Ok(())
    };
    let inbox_ms = median_ms(21, async || inbox("lead", 50).await).await?;
    let empty_inbox_ms = median_ms(3, async || inbox("guest", 0).await).await?;
    let mut requests = engine.inbox(None, None, 201).await?;
    let vote_to_end_ms = median_ms(201, async || {
        let run = requests.pop().context("too few requests")?.run;
        engine.vote(run, Ballot::new("ok", "lead", Outcome::Approve)).await?;
        ensure!(engine.wait(run).await?.status == RunStatus::Succeeded, "the approved run did not succeed");
        Ok(())
    })
    .await?;
    engine.shutdown().await;
    Ok(json!({
        "restart_ms": restart_ms, "idle_cpu_percent": idle_cpu_percent, "rss_mib": rss_mib,
        "inbox_ms": inbox_ms, "empty_inbox_ms": empty_inbox_ms, "vote_to_end_ms": vote_to_end_ms,
    }))
}

/// An agent that never ends.
struct Stuck;

#[async_trait::async_trait]
impl AgentRunner for Stuck {
    async fn run(&self, _: Launch, _: Execution) -> AgentExit {
        std::future::pending().await
    }
}

/// Times a restart after `runs` runs have lost their host in their first step, until all of them have succeeded.
pub(super) async fn recovery(runs: usize) -> Result<Value> {
    let (plan, dir) = (workload::plan(&workload::chain(3))?, crate::data_dir()?);
    let doomed = Engine::builder(plan.clone(), SqliteStore::open(dir.path().join("runs.db"))?).runner(Stuck);
    // Its runtime is dropped with every task on it, so the engine stores nothing on its way out.
    let crash = move || {
        tokio::runtime::Runtime::new()?.block_on(async {
            let engine = doomed.start().await?;
            anyhow::Ok(try_join_all((0..runs).map(|_| engine.start(Start::new("main", INPUT)))).await?)
        })
    };
    let interrupted = tokio::task::spawn_blocking(crash).await??;

    let began = Instant::now();
    let engine = open(&plan, dir.path()).await?;
    let ready_ms = millis(began.elapsed());
    let ended = try_join_all(interrupted.into_iter().map(|run| engine.wait(run))).await?;
    let all_succeeded_ms = millis(began.elapsed());
    ended.iter().try_for_each(workload::check)?;
    ensure!(ended.iter().all(|run| run.steps[0].attempt == 2), "a run was not interrupted");
    engine.shutdown().await;
    Ok(json!({ "ready_ms": ready_ms, "all_succeeded_ms": all_succeeded_ms, "rss_mib": Usage::own().rss_mib }))
}
