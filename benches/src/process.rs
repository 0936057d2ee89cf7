//! What a process uses.

use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// A reading of one process.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    /// Resident memory.
    pub(crate) rss_mib: f64,
    /// Processor time so far.
    pub(crate) cpu: Duration,
}

impl Usage {
    /// That of the process `pid`, or zero if it is gone.
    pub(crate) fn of(pid: u32) -> Self {
        let (mut system, pid) = (System::new().expect("processes can be read"), Pid::from_u32(pid));
        let wanted = ProcessRefreshKind::nothing().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        system.process(pid).map_or_else(Self::default, |process| Self {
            rss_mib: crate::rounded(process.memory() as f64 / f64::from(1 << 20)),
            cpu: Duration::from_millis(process.accumulated_cpu_time()),
        })
    }

    /// That of this process.
    pub(crate) fn own() -> Self {
        Self::of(std::process::id())
    }
}

/// The share of one core, in percent, that `pid` uses over the next `period`.
pub(crate) async fn cpu_percent(pid: u32, period: Duration) -> f64 {
    let before = Usage::of(pid).cpu;
    tokio::time::sleep(period).await;
    crate::rounded(100.0 * Usage::of(pid).cpu.saturating_sub(before).as_secs_f64() / period.as_secs_f64())
}

/// The machine's load average over one minute, which shows how quiet it was.
pub(crate) fn load() -> f64 {
    System::load_average().map_or(f64::NAN, |load| load.one)
}
