//! A store of your own, held to the contract suite. This one wraps another and counts the bytes of its journals; one
//! for another database implements the same methods.
//!
//! `cargo run --example custom_store` uses it, and `cargo test --example custom_store` runs the suite on it.

#![expect(clippy::print_stdout, reason = "an example shows its result")]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use paseo_engine::store::{
    Admission, Admitted, Append, Change, DroppedEvent, Journal, MemoryStore, RunListing, RunQuery, Store, StoreError,
    Summary,
};
use paseo_engine::{Engine, NodeId, Plan, RunId, Start, Time};

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Default)]
struct Metered {
    inner: MemoryStore,
    bytes: Arc<AtomicUsize>,
}

#[async_trait::async_trait]
impl Store for Metered {
    async fn admit(&self, admission: Admission) -> Result<Admitted> {
        self.bytes.fetch_add(admission.runs.iter().map(|run| run.commit.len()).sum(), Ordering::Relaxed);
        self.inner.admit(admission).await
    }
    async fn append(&self, append: Append) -> Result<()> {
        self.bytes.fetch_add(append.commit.len(), Ordering::Relaxed);
        self.inner.append(append).await
    }
    async fn journal(&self, run: RunId, from: u64) -> Result<Option<Journal>> {
        self.inner.journal(run, from).await
    }
    async fn plan(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        self.inner.plan(digest).await
    }

    async fn join(&self) -> Result<NodeId> {
        self.inner.join().await
    }
    async fn leave(&self, node: NodeId) -> Result<()> {
        self.inner.leave(node).await
    }
    async fn claim(&self, node: NodeId, run: Option<RunId>) -> Result<Vec<(RunId, Summary)>> {
        self.inner.claim(node, run).await
    }
    async fn due(&self, node: NodeId, now: Time) -> Result<Vec<RunId>> {
        self.inner.due(node, now).await
    }
    async fn changed(&self, node: NodeId) -> Change {
        self.inner.changed(node).await
    }

    async fn runs(&self, query: &RunQuery) -> Result<Vec<RunListing>> {
        self.inner.runs(query).await
    }
    async fn dropped(&self, before: Option<RunId>, limit: usize) -> Result<Vec<DroppedEvent>> {
        self.inner.dropped(before, limit).await
    }
    async fn forget_run(&self, run: RunId, position: u64) -> Result<bool> {
        self.inner.forget_run(run, position).await
    }
    async fn forget_events(&self, before: Time) -> Result<()> {
        self.inner.forget_events(before).await
    }

    async fn record(&self, space: &str, key: &str) -> Result<Option<String>> {
        self.inner.record(space, key).await
    }
    async fn records(&self, space: &str) -> Result<Vec<(String, String)>> {
        self.inner.records(space).await
    }
    async fn swap(&self, space: &str, key: &str, expected: Option<&str>, new: Option<&str>) -> Result<bool> {
        self.inner.swap(space, key, expected, new).await
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let plan = Plan::from_files([
        (".paseo/hub.yml", "environments: {here: {kind: local}}"),
        (
            ".paseo/workflows/polite.yml",
            "{name: polite, steps: [{id: asked, kind: gate, gate: \"contains(paseo.prompt, 'please')\"}]}",
        ),
    ])?;
    let store = Metered::default();
    let engine = Engine::builder(plan, store.clone()).start().await?;
    let run = engine.run(Start::new("polite", "please")).await?;
    println!("{}, in {} bytes", run.status, store.bytes.load(Ordering::Relaxed));
    assert_eq!(run.status.as_str(), "succeeded");
    engine.shutdown().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Metered;

    /// Two handles on one empty store, as two processes would have, and whatever must be kept until the test ends.
    async fn open() -> (Metered, Metered, ()) {
        let store = Metered::default();
        (store.clone(), store, ())
    }

    paseo_engine::testing::store::contract!(open);

    #[test]
    fn runs() {
        super::main().unwrap();
    }
}
