//! A store that a test can take down.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use paseo_engine::store::*;
use paseo_engine::{NodeId, RunId, Time};

#[derive(Default)]
pub(super) struct Fallible {
    pub(super) memory: MemoryStore,
    down: AtomicBool,
}

impl Fallible {
    /// While it is down, it takes no new event or record.
    pub(super) fn set_down(&self, down: bool) {
        self.down.store(down, Ordering::SeqCst);
    }
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $output:ty, $fails:literal;)*) => {
        #[async_trait]
        impl Store for Fallible {
            async fn changed(&self, node: NodeId) -> Change {
                self.memory.changed(node).await
            }

            $(async fn $name(&self, $($argument: $kind),*) -> Result<$output, StoreError> {
                if $fails && self.down.load(Ordering::SeqCst) {
                    return Err(StoreError::unavailable("the disk at /secret/path is full"));
                }
                self.memory.$name($($argument),*).await
            })*
        }
    };
}

forward! {
    admit(admission: Admission) -> Admitted, true;
    swap(space: &str, key: &str, expected: Option<&str>, new: Option<&str>) -> bool, true;
    join() -> NodeId, false;
    leave(node: NodeId) -> (), false;
    claim(node: NodeId, run: Option<RunId>) -> Vec<(RunId, Summary)>, false;
    due(node: NodeId, now: Time) -> Vec<RunId>, false;
    append(append: Append) -> (), false;
    journal(run: RunId, from: u64) -> Option<Journal>, false;
    plan(digest: &str) -> Option<Vec<u8>>, false;
    runs(query: &RunQuery) -> Vec<RunListing>, false;
    dropped(before: Option<RunId>, limit: usize) -> Vec<DroppedEvent>, false;
    record(space: &str, key: &str) -> Option<String>, false;
    records(space: &str) -> Vec<(String, String)>, false;
    forget_run(run: RunId, position: u64) -> bool, false;
    forget_events(before: Time) -> (), false;
}
