//! The long runs that last began to wait.
//!
//! A run that waits is read back from the store when it next moves. One that waits at every step, for a vote or a
//! gate's sleep, would then cost the square of its length. The state kept here needs only the commits made since.

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::id::RunId;
use crate::run::Run;
use crate::store::Summary;

/// How many runs are kept.
const MOST: usize = 16;
/// A run with fewer commits than this is as soon read again.
const SHORTEST: u64 = 16;

#[derive(Default)]
pub(super) struct Parked(Mutex<IndexMap<RunId, Box<(Run, Summary)>>>);

impl Parked {
    pub(super) fn wants(run: &Run) -> bool {
        run.position >= SHORTEST && run.is_live()
    }

    /// Takes a state that the store has, in place of the oldest if there is no room.
    pub(super) fn keep(&self, state: Box<(Run, Summary)>) {
        let mut runs = self.0.lock();
        runs.insert(state.0.id, state);
        if runs.len() > MOST {
            runs.shift_remove_index(0);
        }
    }

    /// An earlier state of the run. Others may have written since.
    pub(super) fn take(&self, run: RunId) -> Option<Box<(Run, Summary)>> {
        self.0.lock().shift_remove(&run)
    }
}
