//! Signed webhooks against a real `paseo-flow serve` on SQLite: how soon each is acknowledged, and that each delivery
//! gives exactly one run.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::host::Host;

const KEY: &[u8; 32] = b"a key that only a benchmark uses";

const HOST: &str = "connections:\n  ci: {kind: webhook, secret: {file: secret}, prompt: /data/text}\n";
const HUB: &str = "environments:\n  here: {kind: local}\n";
const WORKFLOW: &str = "\
name: received
on: webhook.received
max_runtime: 1h
filters: {from_users: [ci]}
steps:
  - {id: look, kind: gate, gate: length(paseo.prompt) > 0}
";

/// Every tenth request repeats a delivery: by turns one that is still in flight, and one long since answered.
fn delivery_of(request: usize) -> usize {
    match request % 20 {
        9 => request - 1,
        19 => request / 20 * 10,
        _ => request,
    }
}

pub(crate) async fn measure(requests: usize, senders: usize) -> Result<()> {
    let secret = format!("whsec_{}", BASE64_STANDARD.encode(KEY));
    let files =
        [(".paseo/hub.yml", HUB), (".paseo/workflows/received.yml", WORKFLOW), ("host.yml", HOST), ("secret", &secret)];
    let host = Host::new(files)?;
    let (token, server) = (host.run(&["token", "create", "bench"], 0).await?, host.serve().await?);
    let url = &server.url;
    let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(60)).build()?;

    let (next, began) = (Arc::new(AtomicUsize::new(0)), Instant::now());
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..senders {
        let (client, next, url) = (client.clone(), next.clone(), format!("{url}/webhooks/ci"));
        tasks.spawn(async move {
            let mut results = Vec::new();
            while let Some(request) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| *it < requests) {
                let (request, sent) = (signed(client.post(&url), delivery_of(request)), Instant::now());
                let acknowledged = request.send().await.is_ok_and(|response| response.status() == 200);
                results.push((sent.elapsed(), acknowledged));
            }
            results
        });
    }
    let mut results = tasks.join_all().await.concat();
    let seconds = began.elapsed().as_secs_f64();
    results.sort();
    let errors = results.iter().filter(|(_, acknowledged)| !acknowledged).count();
    let millis = |percent: usize| crate::millis(results[(results.len() * percent).div_ceil(100) - 1].0);

    let runs = runs_by_prompt(&client, url, &token).await?;
    let deliveries = (0..requests).filter(|&request| delivery_of(request) == request).count();
    let once = |request| runs.get(&prompt(delivery_of(request))) == Some(&1);
    let exactly_once = errors == 0 && runs.len() == deliveries && (0..requests).all(once);
    crate::report(&json!({
        "benchmark": "webhooks",
        "requests": requests,
        "senders": senders,
        "duplicates": requests - deliveries,
        "runs": runs.values().sum::<usize>(),
        "errors": errors,
        "exactly_once": exactly_once,
        "requests_per_second": (requests as f64 / seconds).round(),
        "p50_ms": millis(50),
        "p99_ms": millis(99),
        "max_ms": millis(100),
    }));
    ensure!(exactly_once, "not every delivery gave one run");
    Ok(())
}

fn prompt(delivery: usize) -> String {
    format!("build {delivery} failed")
}

/// Signs as Standard Webhooks says.
fn signed(request: reqwest::RequestBuilder, delivery: usize) -> reqwest::RequestBuilder {
    let (id, now) = (format!("msg_{delivery}"), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let body =
        json!({ "type": "build.failed", "data": { "text": prompt(delivery), "log": "x".repeat(1000) } }).to_string();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(KEY).expect("HMAC takes any key");
    let tag = mac.chain_update(format!("{id}.{now}.{body}")).finalize().into_bytes();
    let signature = format!("v1,{}", BASE64_STANDARD.encode(tag));
    request.header("webhook-id", id).header("webhook-timestamp", now).header("webhook-signature", signature).body(body)
}

async fn runs_by_prompt(client: &reqwest::Client, url: &str, token: &str) -> Result<HashMap<String, usize>> {
    let (mut runs, mut before) = (HashMap::new(), String::new());
    loop {
        let request = client.get(format!("{url}/api/v1/runs?limit=500{before}")).bearer_auth(token);
        let page: Value = request.send().await?.error_for_status()?.json().await?;
        for run in page["runs"].as_array().context("not a page of runs")? {
            ensure!(run["status"] == "succeeded", "a run did not succeed: {run}");
            *runs.entry(run["preview"].as_str().unwrap_or_default().to_owned()).or_default() += 1;
        }
        match page["next"].as_str() {
            Some(next) => before = format!("&before={next}"),
            None => return Ok(runs),
        }
    }
}
