//! Callers in a closed loop, and the syncs that their runs wait for.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;

use crate::process::{Usage, load};
use crate::{millis, rounded};

/// Starts one run, waits for it and checks its result.
pub(crate) trait Caller: Clone + Send + Sync + 'static {
    /// Makes one run.
    fn call(&self) -> impl Future<Output = Result<()>> + Send;
}

/// What a number of callers achieved. The names are those of the peers' results.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Phase {
    pub(crate) runs: usize,
    pub(crate) errors: usize,
    pub(crate) runs_per_s: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
    pub(crate) cpu_ms_per_run: f64,
    pub(crate) cores_used: f64,
    pub(crate) load: f64,
}

/// How long a measured phase lasts: `PEERS_SECONDS`, as for the peers, or ten seconds.
pub(crate) fn seconds() -> Result<Duration> {
    let given = std::env::var("PEERS_SECONDS").map_or(Ok(10.0), |text| text.parse()).context("PEERS_SECONDS")?;
    Ok(Duration::try_from_secs_f64(given)?)
}

/// Lets `callers` call until `period` is over or each has made `most` runs. Runs in flight then finish, and count.
/// Processor time is that of `pids`.
pub(crate) async fn phase(
    caller: &impl Caller,
    callers: usize,
    period: Duration,
    most: usize,
    pids: &[u32],
) -> Result<Phase> {
    let cpu = || pids.iter().map(|&pid| Usage::of(pid).cpu).sum::<Duration>();
    let (cpu_before, began) = (cpu(), Instant::now());
    let tasks = (0..callers).map(|_| {
        let caller = caller.clone();
        tokio::spawn(async move {
            let (mut times, mut errors) = (Vec::new(), Vec::new());
            while began.elapsed() < period && times.len() + errors.len() < most {
                let start = Instant::now();
                match caller.call().await {
                    Ok(()) => times.push(start.elapsed()),
                    Err(error) => errors.push(error),
                }
            }
            (times, errors)
        })
    });
    let (times, errors): (Vec<_>, Vec<_>) = futures::future::try_join_all(tasks).await?.into_iter().unzip();
    let (took, cpu) = (began.elapsed().as_secs_f64(), cpu().saturating_sub(cpu_before).as_secs_f64());
    let (mut times, errors) = (times.concat(), errors.into_iter().flatten().collect::<Vec<_>>());
    ensure!(!times.is_empty(), "no run succeeded: {:?}", errors.first());
    times.sort_unstable();
    let percentile = |share: usize| millis(times[times.len() * share / 100]);
    Ok(Phase {
        runs: times.len(),
        errors: errors.len(),
        runs_per_s: (times.len() as f64 / took).round(),
        p50_ms: percentile(50),
        p99_ms: percentile(99),
        cpu_ms_per_run: rounded(cpu * 1000.0 / times.len() as f64),
        cores_used: rounded(cpu / took),
        load: load(),
    })
}

/// How many syncs `pid` makes for a run, and how many the run waits for, as the growth in its time when `strace`
/// delays each one.
pub(crate) async fn syncs(caller: &impl Caller, pid: u32) -> Result<(f64, f64)> {
    const DELAY_MS: u32 = 25;
    let (count, plain) = traced(caller, pid, 0).await?;
    let (_, slow) = traced(caller, pid, DELAY_MS).await?;
    Ok((count, ((slow - plain).max(0.0) / f64::from(DELAY_MS) * 10.0).round() / 10.0))
}

async fn traced(caller: &impl Caller, pid: u32, delay_ms: u32) -> Result<(f64, f64)> {
    let log = tempfile::NamedTempFile::new()?;
    let inject = format!("inject=fsync,fdatasync:delay_exit={}", delay_ms * 1000 + 1);
    let mut strace = tokio::process::Command::new("strace");
    strace.args(["-f", "-e", "trace=fsync,fdatasync", "-e", &inject, "-p", &pid.to_string(), "-o"]).arg(log.path());
    let mut tracer = strace.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    tokio::time::sleep(Duration::from_millis(300)).await;
    ensure!(tracer.try_wait()?.is_none(), "strace could not attach");
    let phase = phase(caller, 1, Duration::from_secs(10), 5, &[]).await?;
    tracer.kill().await?;
    Ok((std::fs::read_to_string(log.path())?.matches("sync(").count() as f64 / phase.runs as f64, phase.p50_ms))
}
