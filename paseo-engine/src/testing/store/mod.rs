//! The contract of [`Store`], as tests that any implementation can run.
//!
//! ```
//! use paseo_engine::store::MemoryStore;
//!
//! // Two handles on one empty store, and whatever must be kept until the test ends, such as a temporary folder.
//! async fn open() -> (MemoryStore, MemoryStore, ()) {
//!     let store = MemoryStore::new();
//!     (store.clone(), store, ())
//! }
//!
//! paseo_engine::testing::store::contract!(open);
//! ```

use std::time::Duration;

use crate::clock::Time;
use crate::dropped::{DropReason, Dropped, Unmatched};
use crate::id::{NodeId, RunId};
use crate::status::RunStatus;
use crate::store::{Admission, Append, Change, DroppedEvent, NewRun, Store, StoreError, Summary};

#[doc(hidden)]
mod journals;
#[doc(hidden)]
mod leases;
#[doc(hidden)]
mod lists;
#[doc(hidden)]
mod model;

#[doc(inline)]
pub use crate::__store_contract as contract;

/// Expands to one test for each case of the contract.
///
/// It takes an async function that returns two handles on a new, empty store, as two processes would have, and a value
/// to keep until the test ends. Attributes before it, such as `#[ignore]`, are put on every test.
#[doc(hidden)]
#[macro_export]
macro_rules! __store_contract {
    ($(#[$attribute:meta])* $open:path) => {
        $crate::__store_contract! { @cases [$(#[$attribute])*] $open:
            a_journal_reads_back_from_any_position
            an_append_at_the_wrong_position_changes_nothing
            one_of_many_racing_appends_wins
            a_refused_write_does_not_fail_its_neighbours
            a_known_key_makes_an_event_a_duplicate
            racing_deliveries_make_one_run
            a_run_is_never_admitted_twice
            a_plan_is_kept_once
            any_text_and_any_size_survive
            only_the_holder_passes_the_fence
            a_living_nodes_runs_are_never_taken
            a_node_that_left_is_fenced_and_its_runs_move
            racing_claims_take_each_run_once
            an_ended_run_has_no_holder_until_it_is_revived
            due_runs_are_the_holders_own
            writes_reach_the_other_nodes
            departures_reach_every_node
            runs_are_listed_newest_first_by_any_filter
            dropped_events_are_listed_newest_first
            records_are_swapped_only_from_the_expected_value
            racing_swaps_lose_no_update
            only_an_ended_run_is_forgotten
            keys_outlive_their_runs
            random_operations_agree_with_the_memory_store
        }
    };
    (@cases $attributes:tt $open:path: $($case:ident)*) => {
        $($crate::__store_contract! { @case $attributes $open: $case })*
    };
    (@case [$($attribute:tt)*] $open:path: $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::testing::store::cases::run($open(), $crate::testing::store::cases::$case);
        }
    };
}

#[doc(hidden)]
pub mod cases {
    pub use super::journals::*;
    pub use super::leases::*;
    pub use super::lists::*;
    pub use super::model::*;
    use super::{Store, StoreError};

    /// A case whose store fails has failed.
    pub type Checked = Result<(), StoreError>;

    pub fn run<S: Store, Keep>(
        open: impl Future<Output = (S, S, Keep)>,
        case: impl AsyncFnOnce(&dyn Store, &dyn Store) -> Checked,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        runtime.block_on(async {
            let (here, there, _keep) = open.await;
            case(&here, &there).await.expect("the store works");
        });
    }
}

pub(crate) const RUNNING: Summary =
    Summary { status: RunStatus::Running, live: true, busy: true, asking: None, wake_at: None };
pub(crate) const SUCCEEDED: Summary = ended(RunStatus::Succeeded);

pub(crate) const fn ended(status: RunStatus) -> Summary {
    Summary { status, live: false, busy: false, asking: None, wake_at: None }
}

pub(crate) const fn waiting_until(millis: u64) -> Summary {
    let wake_at = Some(Time::from_millis(millis));
    Summary {
        status: RunStatus::Waiting,
        live: true,
        busy: false,
        asking: Some(crate::store::Audience(i64::MIN)),
        wake_at,
    }
}

/// The id of a run made `n` milliseconds after the epoch.
pub(crate) fn id(n: u64) -> RunId {
    RunId::at(Time::from_millis(n), [7; 10])
}

pub(crate) fn new_run(n: u64, workflow: &str, summary: Summary) -> NewRun {
    NewRun { id: id(n), workflow: workflow.into(), preview: format!("prompt {n}"), commit: b"first".into(), summary }
}

pub(crate) fn event(holder: NodeId, keys: &[&str], runs: Vec<NewRun>) -> Admission {
    Admission { holder, keys: keys.iter().map(|&key| key.into()).collect(), plans: vec![], runs, dropped: None }
}

/// An event without keys that starts run `n`.
pub(crate) fn start(holder: NodeId, n: u64) -> Admission {
    event(holder, &[], vec![new_run(n, "help", RUNNING)])
}

pub(crate) fn dropped(holder: NodeId, keys: &[&str], n: u64) -> Admission {
    let unmatched = vec![Unmatched { workflow: "help".into(), why: "the channel differs".into() }];
    let why = Dropped { reason: DropReason::TriggerFiltersRejected, detail: None, unmatched };
    let dropped = DroppedEvent { id: id(n), events: vec!["slack.mention".into()], sender: Some("U\0".into()), why };
    Admission { dropped: Some(dropped), ..event(holder, keys, vec![]) }
}

pub(crate) fn commit(n: u64, position: u64, holder: Option<NodeId>, summary: Option<Summary>) -> Append {
    Append { run: id(n), position, holder, commit: format!("commit {position}").into(), summary }
}

pub(crate) async fn length(store: &dyn Store, n: u64) -> Result<Option<usize>, StoreError> {
    Ok(store.journal(id(n), 0).await?.map(|journal| journal.commits.len()))
}

pub(crate) async fn claimed(store: &dyn Store, node: NodeId, run: Option<u64>) -> Result<Vec<RunId>, StoreError> {
    Ok(sorted(store.claim(node, run.map(id)).await?.into_iter().map(|(run, _)| run).collect()))
}

fn sorted(mut runs: Vec<RunId>) -> Vec<RunId> {
    runs.sort();
    runs
}

/// Waits until `node` is told of `change`, passing over others.
pub(crate) async fn told(store: &dyn Store, node: NodeId, change: Change) {
    let wait = async {
        loop {
            match store.changed(node).await {
                told if told == change => return,
                told => assert_ne!(told, Change::LeaseLost, "while waiting for {change:?}"),
            }
        }
    };
    assert!(tokio::time::timeout(Duration::from_secs(60), wait).await.is_ok(), "{node:?} was never told {change:?}");
}

/// Reads what `node` has been told so far, so that what it is told next is news.
pub(crate) async fn catch_up(store: &dyn Store, node: NodeId) {
    while let Ok(change) = tokio::time::timeout(Duration::from_millis(300), store.changed(node)).await {
        assert_ne!(change, Change::LeaseLost);
    }
}

#[track_caller]
pub(crate) fn assert_fenced<T: std::fmt::Debug>(result: Result<T, StoreError>) {
    assert!(matches!(result, Err(StoreError::Fenced)), "expected to be fenced, got {result:?}");
}

#[track_caller]
fn assert_conflict<T: std::fmt::Debug>(result: Result<T, StoreError>) {
    assert!(matches!(result, Err(StoreError::Conflict)), "expected a conflict, got {result:?}");
}
