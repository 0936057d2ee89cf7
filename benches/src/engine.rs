//! The library on the three-step workload: on SQLite, or on the PostgreSQL database whose URL is given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use paseo_engine::Builder;
use paseo_engine::store::{PostgresStore, SqliteStore, Store};
use serde_json::json;

use crate::load::{Caller as _, phase, seconds, syncs};
use crate::process::{Usage, cpu_percent};
use crate::workload::{Counter, Library, chain, plan};

pub(crate) async fn measure(url: Option<String>) -> Result<()> {
    let (began, dir, pid) = (Instant::now(), crate::data_dir()?, std::process::id());
    let (peer, store): (_, Arc<dyn Store>) = match &url {
        Some(url) => ("paseo-postgres", Arc::new(PostgresStore::connect(url).await?)),
        None => ("paseo-sqlite", Arc::new(SqliteStore::open(dir.path().join("runs.db"))?)),
    };
    let library = Library(Builder::new(plan(&chain(3))?, store).runner(Counter).start().await?);
    library.call().await?;
    let startup_ms = began.elapsed().as_millis();

    tokio::time::sleep(Duration::from_secs(1)).await;
    let (idle_cpu_percent, idle_rss_mib) = (cpu_percent(pid, Duration::from_secs(1)).await, Usage::own().rss_mib);
    let warm_up = phase(&library, 8, Duration::from_secs(2), usize::MAX, &[]).await?;
    let c1 = phase(&library, 1, seconds()?, usize::MAX, &[pid]).await?;
    // PostgreSQL syncs in processes of its own.
    let (syncs_per_run, syncs_waited_per_run) =
        if url.is_none() { syncs(&library, pid).await.ok() } else { None }.unzip();
    let c64 = phase(&library, 64, seconds()?, usize::MAX, &[pid]).await?;
    library.0.shutdown().await;

    crate::report(&json!({
        "peer": peer, "startup_ms": startup_ms, "idle_cpu_percent": idle_cpu_percent, "idle_rss_mib": idle_rss_mib,
        "c1": c1, "syncs_per_run": syncs_per_run, "syncs_waited_per_run": syncs_waited_per_run, "c64": c64,
    }));
    ensure!(warm_up.errors + c1.errors + c64.errors == 0, "some runs failed");
    Ok(())
}
