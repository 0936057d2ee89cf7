//! A clock for tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use tokio::time::Instant;

use crate::clock::{Clock, Time};

/// A clock that follows tokio's time.
///
/// On a runtime whose time is paused, as with `#[tokio::test(start_paused = true)]`, it jumps to the next deadline
/// whenever every task is waiting, so a week passes in an instant. Use it with a store that has no thread of its own.
/// Clones share it.
#[derive(Debug, Clone)]
pub struct VirtualClock {
    began: Instant,
    /// Milliseconds from the epoch to `began`.
    offset: Arc<AtomicI64>,
}

impl VirtualClock {
    /// A clock that reads midnight at the start of 2030, UTC.
    pub fn new() -> Self {
        Self::starting_at(Time::from_millis(1_893_456_000_000))
    }

    /// A clock that reads `time`.
    pub fn starting_at(time: Time) -> Self {
        Self { began: Instant::now(), offset: Arc::new((time.as_millis() as i64).into()) }
    }

    /// Sets the clock forwards or back, as an operator might. Sleepers notice when they next wake.
    pub fn jump(&self, millis: i64) {
        self.offset.fetch_add(millis, Ordering::Relaxed);
    }
}

impl Default for VirtualClock {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait::async_trait]
impl Clock for VirtualClock {
    fn now(&self) -> Time {
        Time::from_millis(self.offset.load(Ordering::Relaxed).max(0) as u64) + self.began.elapsed()
    }

    async fn sleep_until(&self, deadline: Time) {
        while self.now() < deadline {
            tokio::time::sleep(deadline.since(self.now())).await;
        }
    }
}
