//! Spreads the files of a large project over the cores.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// A thread costs about as much as this many small files.
const ITEMS_PER_THREAD: usize = 16;
const MOST_THREADS: usize = 8;

/// `items.iter().map(work).collect()`, in order.
pub(super) fn map<'i, T: Sync, R: Send>(items: &'i [T], work: impl Fn(&'i T) -> R + Sync) -> Vec<R> {
    let wanted = (items.len() / ITEMS_PER_THREAD).min(MOST_THREADS);
    if wanted < 2 {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let drain = || -> Vec<_> {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claimed.map_while(|index| Some((index, work(items.get(index)?)))).collect()
    };
    let mut results = thread::scope(|scope| {
        let threads = wanted.min(thread::available_parallelism().map_or(1, usize::from));
        // If no thread can be started, this one does all the work.
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, drain).ok()).collect();
        let mut results = drain();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
