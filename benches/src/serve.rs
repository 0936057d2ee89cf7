//! A real `paseo-flow serve` on SQLite, on the three-step workload: runs start and are awaited over HTTP, steps go to a
//! daemon over its socket, and agents finish over MCP. Then the command line, on the store that this has filled.
//!
//! Processor time is that of the server, the callers and the daemon together, as for the peers.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use paseo_benches::host::{self, Host};
use paseo_benches::load::{Caller, phase, seconds, syncs};
use paseo_benches::process::{Usage, cpu_percent};
use paseo_benches::rounded;
use paseo_benches::workload::{INPUT, chain, count, files};
use paseo_providers::daemon::testing::{Act, FakeDaemon, Generation};
use reqwest::{Client, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const HUB: &str = "\
environments:
  here: {kind: daemon, daemon: bench, cwd: /repo}
  local: {kind: local}
  tree: {kind: local, worktree: {mode: branch-off, newBranch: 'bench/${{ paseo.run.id }}'}}
agents:
  counter: {provider: codex}
  echo: {provider: command, options: {run: [cat], finish: stdout}}
";
const ASK: &str = "roles: {reviewers: [bench]}\nsteps: [{id: ask, kind: decision, title: Go on, role: reviewers}]";
/// How often each command is timed.
const REPEATS: usize = 11;
/// The exit code of a run that waits for a person.
const WAITING: i32 = 3;

fn main() -> Result<ExitCode> {
    host::main(measure)
}

async fn measure() -> Result<(Value, bool)> {
    let echo = |place| format!("steps: [{{id: echo, environment: {place}, agent: echo, prompt: hello}}]");
    let workflows = [("main", chain(3)), ("local", echo("local")), ("tree", echo("tree")), ("ask", ASK.into())];
    let host = Host::new(files(HUB, workflows.map(|(name, body)| (name.into(), body))))?;

    let began = Instant::now();
    let server = host.serve().await?;
    let ready_ms = millis(began.elapsed());
    let api = Api::new(&server.url, host.run(&["token", "create", "bench", "--admin"], 0).await?)?;
    let _daemon = daemon(&api, &server.url).await?;
    api.call().await?;
    let startup_ms = millis(began.elapsed());

    let (pid, pids) = (server.pid, [server.pid, std::process::id()]);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (idle_cpu_percent, idle_rss_mib) = (cpu_percent(pid, seconds()?).await, Usage::of(pid).rss_mib);
    let warm_up = phase(&api, 8, Duration::from_secs(2), usize::MAX, &[]).await?;
    let c1 = phase(&api, 1, seconds()?, usize::MAX, &pids).await?;
    let (syncs_per_run, syncs_waited_per_run) = syncs(&api, pid).await.ok().unzip();
    let before = Usage::of(pid).cpu;
    let c64 = phase(&api, 64, seconds()?, usize::MAX, &pids).await?;
    let loaded = Usage::of(pid);
    drop(server);

    let line = json!({
        "peer": "paseo-serve", "ready_ms": ready_ms, "startup_ms": startup_ms,
        "idle_cpu_percent": idle_cpu_percent, "idle_rss_mib": idle_rss_mib,
        "c1": c1, "syncs_per_run": syncs_per_run, "syncs_waited_per_run": syncs_waited_per_run, "c64": c64,
        "c64_server_cpu_ms_per_run": millis(loaded.cpu.saturating_sub(before).div_f64(c64.runs as f64)),
        "loaded_rss_mib": loaded.rss_mib, "cli": commands(&host).await?,
    });
    Ok((line, warm_up.errors + c1.errors + c64.errors == 0))
}

/// Calls the workflow `main` over HTTP.
#[derive(Clone)]
struct Api(Arc<(Client, Url, String)>);

#[derive(Deserialize)]
struct Run {
    id: String,
    status: String,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    #[serde(default)]
    outputs: Value,
}

impl Api {
    fn new(url: &str, token: String) -> Result<Self> {
        let client = Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(90)).build()?;
        Ok(Self(Arc::new((client, format!("{url}/api/v1/").parse()?, token))))
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        how: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<T> {
        let (client, base, token) = &*self.0;
        Ok(how(client, base.join(path)?).bearer_auth(token).send().await?.error_for_status()?.json().await?)
    }
}

impl Caller for Api {
    async fn call(&self) -> Result<()> {
        let start = json!({ "workflow": "main", "message": INPUT });
        let run: Run = self.ask("runs?wait=60", |client, url| client.post(url).json(&start)).await?;
        ensure!(run.status == "succeeded", "run {} is {}", run.id, run.status);
        let last = run.steps.last().map(|step| &step.outputs);
        ensure!(last == Some(&json!({ "n": 3, "repo": "project" })), "run {} gave {last:?}", run.id);
        Ok(())
    }
}

/// Enrols and connects a daemon whose agents count.
async fn daemon(api: &Api, origin: &str) -> Result<FakeDaemon> {
    let agent = |request: &Value| match count(request["prompt"].as_str().unwrap_or_default()) {
        Ok(output) => Act::Finish(json!({ "output": output })),
        Err(error) => Act::Fail(error.to_string()),
    };
    let daemon = FakeDaemon::new("bench", Generation::Permissions { granted: true }, agent).forgetful();
    let minted: Value = api.ask("daemons/enrollment-tokens", |client, url| client.post(url)).await?;
    let refused = |status| anyhow::anyhow!("the daemon was refused with {status}");
    daemon.enrol(origin, minted["token"].as_str().context("no enrolment token")?).await.map_err(refused)?;
    daemon.connect(origin).await.map_err(refused)?;
    Ok(daemon)
}

/// The median time of each command, from the start of its process to the end.
async fn commands(host: &Host) -> Result<Value> {
    let identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"];
    for args in [&["init", "--quiet"][..], &["add", "."], &["commit", "--quiet", "--message=Start"]] {
        ensure!(host.program("git").args(identity).args(args).status().await?.success(), "git {args:?} failed");
    }
    let median = async |args: &[&str], code, right: fn(&Value) -> bool| {
        let mut times = Vec::new();
        for _ in 0..REPEATS {
            let began = Instant::now();
            let printed = host.run(args, code).await?;
            times.push(began.elapsed());
            ensure!(right(&printed.parse()?), "{args:?} printed {printed}");
        }
        times.sort_unstable();
        Ok(millis(times[REPEATS / 2]))
    };
    let echoed = |run: &Value| run["status"] == "succeeded" && run["steps"][0]["text"] == "hello";
    Ok(json!({
        "run_ms": median(&["run", "local", "--json"], 0, echoed).await?,
        "run_in_worktree_ms": median(&["run", "tree", "--json"], 0, echoed).await?,
        "run_to_decision_ms": median(&["run", "ask", "--json"], WAITING, |run| run["status"] == "waiting").await?,
        "runs_ms": median(&["runs", "--json"], 0, |runs| runs[0]["workflow"] == "ask").await?,
        "inbox_ms": median(&["inbox", "--json"], 0, |inbox| inbox.as_array().map(Vec::len) == Some(REPEATS)).await?,
    }))
}

fn millis(time: Duration) -> f64 {
    rounded(time.as_secs_f64() * 1000.0)
}
