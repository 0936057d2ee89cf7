//! The library on the three-step workload: on SQLite, or on the PostgreSQL database whose URL is given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use paseo_benches::load::{Caller as _, phase, seconds, syncs};
use paseo_benches::process::{Usage, cpu_percent};
use paseo_benches::workload::{Counter, Library, chain, plan};
use paseo_engine::Builder;
use paseo_engine::store::{PostgresStore, SqliteStore, Store};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<()> {
    let (began, dir, pid) = (Instant::now(), paseo_benches::data_dir()?, std::process::id());
    let url = std::env::args().nth(1);
    let (peer, store): (_, Arc<dyn Store>) = match &url {
        Some(url) => ("paseo-postgres", Arc::new(PostgresStore::connect(url).await?)),
        None => ("paseo-sqlite", Arc::new(SqliteStore::open(dir.path().join("runs.db"))?)),
    };
    let library = Library(Builder::new(plan(&chain(3))?, store).runner(Counter).start().await?);
    library.call().await?;
    let startup_ms = began.elapsed().as_millis();

    tokio::time::sleep(Duration::from_secs(1)).await;
    let (idle_cpu_percent, idle_rss_mib) = (cpu_percent(pid, Duration::from_secs(1)).await, Usage::own().rss_mib);
    phase(&library, 8, Duration::from_secs(2), usize::MAX, &[]).await?;
    let c1 = phase(&library, 1, seconds()?, usize::MAX, &[pid]).await?;
    // PostgreSQL syncs in processes of its own.
    let (syncs_per_run, syncs_waited_per_run) =
        if url.is_none() { syncs(&library, pid).await.ok() } else { None }.unzip();
    let c64 = phase(&library, 64, seconds()?, usize::MAX, &[pid]).await?;
    library.0.shutdown().await;

    paseo_benches::report(&json!({
        "peer": peer, "startup_ms": startup_ms, "idle_cpu_percent": idle_cpu_percent, "idle_rss_mib": idle_rss_mib,
        "c1": c1, "syncs_per_run": syncs_per_run, "syncs_waited_per_run": syncs_waited_per_run, "c64": c64,
    }));
    Ok(())
}
