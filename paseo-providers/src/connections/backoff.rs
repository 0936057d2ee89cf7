//! Pauses between tries.

use std::time::Duration;

/// Waits that double, each with jitter so that many callers do not return together.
pub(super) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// Between the tries of one call.
    pub(super) fn brief() -> Self {
        Self { next: Duration::from_millis(500), longest: Duration::from_secs(4) }
    }

    /// For something that goes on until it works.
    pub(super) fn patient() -> Self {
        Self { next: Duration::from_secs(1), longest: Duration::from_secs(30) }
    }

    pub(super) async fn wait(&mut self) {
        tokio::time::sleep(self.next.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.next = (self.next * 2).min(self.longest);
    }
}
