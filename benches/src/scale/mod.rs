//! How time and memory grow with a workflow's size and a store's.
//!
//! `scale [CASE...]` runs the named cases, or all of them. Each size runs in a process of its own, so that its memory is its own.

mod shapes;
mod stores;

use std::process::Command;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};

/// Each case, and its sizes. Every size is compared with the one before.
const CASES: &[(&str, &[usize])] = &[
    ("chain", &[100, 1_000, 10_000]),
    ("wide", &[100, 1_000, 9_999]),
    ("fan-out", &[100, 1_000, 10_000]),
    ("loop", &[100, 1_000]),
    ("decisions", &[100, 1_000]),
    ("output-kb", &[100, 1_000, 10_000]),
    ("workflows", &[1, 1_000]),
    ("finished", &[0, 1_000_000]),
    ("waiting", &[100_000]),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, case, size] = &arguments[..]
        && flag == "--one"
    {
        paseo_benches::report(&tokio::runtime::Runtime::new()?.block_on(one(case, size.parse()?))?);
        return Ok(());
    }
    for name in &arguments {
        ensure!(CASES.iter().any(|(case, _)| case == name), "there is no case `{name}`");
    }
    for (case, sizes) in
        CASES.iter().filter(|(case, _)| arguments.is_empty() || arguments.iter().any(|name| name == case))
    {
        let mut before = Value::Null;
        for size in *sizes {
            let child = Command::new(std::env::current_exe()?).args(["--one", case, &size.to_string()]).output()?;
            ensure!(child.status.success(), "{case} of {size}: {}", String::from_utf8_lossy(&child.stderr));
            let result: Value = serde_json::from_slice(&child.stdout)?;
            let ratio = |(key, now): (&String, &Value)| {
                Some((key.clone(), json!(paseo_benches::rounded(now.as_f64()? / before[key].as_f64()?))))
            };
            let ratios: serde_json::Map<_, _> =
                result.as_object().context("a result")?.iter().filter_map(ratio).collect();
            paseo_benches::report(
                &json!({ "case": case, "size": size, "result": result, "times_the_size_before": ratios }),
            );
            before = result;
        }
    }
    Ok(())
}

async fn one(case: &str, size: usize) -> Result<Value> {
    match case {
        "chain" => shapes::chain(size).await,
        "wide" => shapes::wide(size).await,
        "fan-out" => shapes::fan_out(size).await,
        "loop" => shapes::long_loop(size).await,
        "decisions" => shapes::decisions(size).await,
        "output-kb" => shapes::output(size * 1000).await,
        "workflows" => stores::workflows(size).await,
        "finished" => stores::finished(size).await,
        "waiting" => stores::waiting(size).await,
        _ => bail!("there is no case `{case}`"),
    }
}

/// The median time of `times` calls, in milliseconds.
async fn median_ms(times: usize, mut call: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..times {
        let began = std::time::Instant::now();
        call().await?;
        samples.push(began.elapsed());
    }
    samples.sort_unstable();
    Ok(paseo_benches::rounded(samples[times / 2].as_secs_f64() * 1000.0))
}
