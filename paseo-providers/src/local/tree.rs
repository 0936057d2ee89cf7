//! Finding and ending every process of an execution.
//!
//! A process group is easy to leave, and a parent's death hides its children. So processes are known by marks that
//! they inherit, both made from the execution's id. No process id is ever stored, so one that a stranger has since
//! been given cannot be mistaken for ours.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::time::{Duration, Instant};

use paseo_engine::ExecutionId;
use rustix::process::{Signal, kill_process, kill_process_group};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

pub(super) const EXECUTION_VARIABLE: &str = "PASEO_EXECUTION_ID";

/// How long processes have to obey each signal.
const GRACE: Duration = Duration::from_secs(2);

/// The processes of one execution. Dropping it kills them.
pub(super) struct Tree {
    execution: ExecutionId,
    /// The leader of the process group, if this process started it.
    root: Option<Pid>,
    /// Those found so far, with their start times.
    known: HashSet<(Pid, u64)>,
    ended: bool,
}

impl Tree {
    /// The tree of a child that was just started.
    pub(super) fn of(execution: ExecutionId, child: Option<u32>) -> Self {
        let root = child.map(Pid::from_u32);
        if let Some(pid) = root.and_then(raw) {
            limit::mark(pid, execution);
        }
        Self { execution, root, known: HashSet::new(), ended: false }
    }

    /// Whatever an earlier host started for this execution.
    pub(super) fn left_behind(execution: ExecutionId) -> Self {
        Self::of(execution, None)
    }

    /// Asks them to end, then kills them, and returns when they are gone.
    pub(super) async fn end(mut self) {
        // If the runtime is going away and never runs this, dropping `self` still kills them.
        let end = move || {
            self.ended = self.signal(Signal::TERM);
            drop(self);
        };
        tokio::task::spawn_blocking(end).await.ok();
    }

    /// Whether they were all gone within the grace.
    fn signal(&mut self, signal: Signal) -> bool {
        let began = Instant::now();
        let mut signalled = HashSet::new();
        let mut pause = Duration::from_millis(2);
        loop {
            let members = self.members();
            if members.is_empty() {
                return true;
            }
            for pid in members.into_iter().filter(|pid| signalled.insert(*pid)).filter_map(raw) {
                // It may be gone already, or have become another user's.
                kill_process(pid, signal).ok();
            }
            if began.elapsed() > GRACE {
                return false;
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }

    fn members(&mut self) -> Vec<Pid> {
        let Ok(mut system) = System::new() else { return Vec::new() };
        let basics = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, basics);
        let host = Pid::from_u32(std::process::id());
        // What this process started is younger than it, which spares reading the marks of most of the machine.
        let earliest = self.root.and(system.process(host)).map_or(0, sysinfo::Process::start_time);
        let living = system.processes().values().filter(|process| {
            process.pid() != host
                && process.start_time() >= earliest
                && !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead)
        });
        let living: Vec<Pid> = living.map(sysinfo::Process::pid).collect();
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&living),
            true,
            basics.with_environ(UpdateKind::Always),
        );

        let variable = OsString::from(format!("{EXECUTION_VARIABLE}={}", self.execution));
        let mut members = Vec::new();
        let mut children = HashMap::<_, Vec<_>>::new();
        for process in living.iter().filter_map(|pid| system.process(*pid)) {
            let pid = process.pid();
            if self.known.contains(&(pid, process.start_time()))
                || process.environ().contains(&variable)
                || limit::is_marked(pid, self.execution)
            {
                members.push(process);
            } else {
                children.entry(process.parent()).or_default().push(process);
            }
        }
        let mut found = Vec::new();
        while let Some(process) = members.pop() {
            self.known.insert((process.pid(), process.start_time()));
            found.push(process.pid());
            members.extend(children.remove(&Some(process.pid())).unwrap_or_default());
        }
        found
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // For any that lost both marks but never left the group, and for where processes cannot be listed.
        if let Some(group) = self.root.and_then(raw) {
            kill_process_group(group, Signal::KILL).ok();
        }
        if !self.ended && !self.signal(Signal::KILL) {
            tracing::warn!(execution = %self.execution, "some processes of an execution could not be killed");
        }
    }
}

fn raw(pid: Pid) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.as_u32().try_into().ok()?)
}

/// The second mark, for a process that clears or overwrites its environment, as many servers do to set their title.
/// It is the soft limit on file locks: Linux hands it down to every descendant, and has long ceased to enforce it.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod limit {
    use paseo_engine::ExecutionId;
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    fn number(execution: ExecutionId) -> u64 {
        (u128::from_be_bytes(*execution.as_bytes()) as u64 & (u64::MAX >> 2)) | 1 << 62
    }

    pub(super) fn mark(pid: rustix::process::Pid, execution: ExecutionId) {
        let limit = Rlimit { current: Some(number(execution)), ..getrlimit(Resource::Locks) };
        // Where a hard limit forbids it, the other mark has to do.
        prlimit(Some(pid), Resource::Locks, limit).ok();
    }

    pub(super) fn is_marked(pid: sysinfo::Pid, execution: ExecutionId) -> bool {
        std::fs::read_to_string(format!("/proc/{pid}/limits"))
            .is_ok_and(|limits| limits.contains(&number(execution).to_string()))
    }
}

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
mod limit {
    use paseo_engine::ExecutionId;

    pub(super) fn mark(_: rustix::process::Pid, _: ExecutionId) {}

    pub(super) fn is_marked(_: sysinfo::Pid, _: ExecutionId) -> bool {
        false
    }
}
