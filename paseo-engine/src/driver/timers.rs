//! One alarm for each run that needs one, and one task for them all.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Message;
use crate::clock::Time;
use crate::engine::Engine;
use crate::id::RunId;

#[derive(Default)]
pub(super) struct Timers {
    alarms: Mutex<Alarms>,
    earlier: Notify,
}

#[derive(Default)]
struct Alarms {
    by_time: BTreeSet<(Time, RunId)>,
    by_run: HashMap<RunId, Time>,
    /// When the task will look next.
    next_look: Option<Time>,
}

impl Timers {
    /// Replaces the run's alarm.
    pub(super) fn set(&self, run: RunId, time: Option<Time>) {
        let mut alarms = self.alarms.lock();
        let old = match time {
            Some(time) => alarms.by_run.insert(run, time),
            None => alarms.by_run.remove(&run),
        };
        if let Some(old) = old {
            alarms.by_time.remove(&(old, run));
        }
        if let Some(time) = time {
            alarms.by_time.insert((time, run));
            if alarms.next_look.is_none_or(|next| time < next) {
                alarms.next_look = Some(time);
                self.earlier.notify_one();
            }
        }
    }

    /// The runs whose alarm has gone off, and when the next one will.
    fn take_due(&self, now: Time) -> (Vec<RunId>, Option<Time>) {
        let mut alarms = self.alarms.lock();
        let mut due = Vec::new();
        while let Some(&(_, run)) = alarms.by_time.first().filter(|(time, _)| *time <= now) {
            alarms.by_time.pop_first();
            alarms.by_run.remove(&run);
            due.push(run);
        }
        alarms.next_look = alarms.by_time.first().map(|(time, _)| *time);
        (due, alarms.next_look)
    }
}

impl Engine {
    pub(super) async fn ring_alarms(&self) {
        let timers = &self.shared.timers;
        loop {
            let (due, next) = timers.take_due(self.now());
            due.into_iter().for_each(|run| self.send(run, Message::Wake));
            tokio::select! {
                biased;
                () = timers.earlier.notified() => {}
                () = self.clock().sleep_until(next.unwrap_or_default()), if next.is_some() => {}
            }
        }
    }
}
