//! The memory store as a process sees it: slow, sometimes away, and sometimes wrong about what it did.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt as _;
use tokio::time::{Instant, sleep, sleep_until};

use super::audit::Audit;
use super::world::{Host, Process};
use crate::store::{
    Admission, Admitted, Append, Change, DroppedEvent, Journal, RunListing, RunQuery, Store, StoreError, Summary,
};
use crate::{NodeId, RunId, Time};

type Answer<T> = Result<T, StoreError>;

/// The memory store never waits, so a write and the audit of it are one instant.
fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("the memory store answers at once")
}

impl Host {
    fn fails(&self) -> bool {
        self.0.life.lock().cut_off_until > Instant::now() || self.0.world.mishap(self.0.world.scenario.store_failure)
    }

    /// A call over a cut line is not refused. It hangs until the line is back or its time is up.
    async fn away<T>(&self) -> Answer<T> {
        let until = self.0.life.lock().cut_off_until;
        sleep_until(until.min(Instant::now() + self.0.world.up_to(20_000))).await;
        Err(StoreError::unavailable("it is away"))
    }

    async fn read<T>(&self, call: impl Future<Output = Answer<T>>) -> Answer<T> {
        self.0.moment().await;
        let answer = if self.fails() { self.away().await } else { call.await };
        self.0.moment().await;
        answer
    }

    async fn write<T>(
        &self,
        what: &'static str,
        call: impl FnOnce(&Process) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let (process, world) = (&self.0, &self.0.world);
        process.crash_point().await;
        let answer = if !self.fails() {
            call(process)
        } else {
            let fate = world.pick(&["lost", "made", "made later"]);
            process.note(|| format!("is told that `{what}` failed; it is {fate}"));
            match fate {
                "made" => drop(call(process)),
                // Joining and claiming late is left out: a node's own connection would see those through first.
                "made later" if matches!(what, "admit" | "append" | "swap") => {
                    let (process, delay) = (Arc::clone(process), world.up_to(2_000));
                    tokio::spawn(async move {
                        sleep(delay).await;
                        drop(call(&process));
                    });
                }
                _ => {}
            }
            self.away().await
        };
        process.crash_point().await;
        answer
    }
}

impl Process {
    fn audit(&self, run: RunId, commit: &[u8], summary: Option<Summary>) {
        self.note(|| {
            format!("commits to {run}: {}", String::from_utf8_lossy(commit).replace('\n', "\n               "))
        });
        let world = &self.world;
        world.check(|state| {
            let audit = state.audits.entry(run).or_insert_with(|| Audit::new(run, &world.project.plan, commit));
            audit.commit(commit, summary, &mut state.facts).map_err(|violation| format!("run {run}: {violation}"))
        });
    }
}

#[async_trait]
impl Store for Host {
    async fn join(&self) -> Answer<NodeId> {
        self.write("join", |process| {
            let node = at_once(process.world.store.join())?;
            process.note(|| format!("joins as {node:?}"));
            let mut life = process.life.lock();
            life.nodes.push(node);
            life.leased = true;
            Ok(node)
        })
        .await
    }

    async fn leave(&self, node: NodeId) -> Answer<()> {
        self.0.life.lock().leased = false;
        self.0.world.state().facts.upsets += 1;
        self.write("leave", move |process| at_once(process.world.store.leave(node))).await
    }

    async fn claim(&self, node: NodeId, run: Option<RunId>) -> Answer<Vec<(RunId, Summary)>> {
        self.write("claim", move |process| {
            let taken = at_once(process.world.store.claim(node, run))?;
            taken.iter().for_each(|taken| process.note(|| format!("claims {taken:?}")));
            Ok(taken)
        })
        .await
    }

    async fn due(&self, node: NodeId, now: Time) -> Answer<Vec<RunId>> {
        self.read(self.0.world.store.due(node, now)).await
    }

    async fn changed(&self, node: NodeId) -> Change {
        let change = self.0.world.store.changed(node).await;
        self.0.moment().await;
        change
    }

    async fn admit(&self, admission: Admission) -> Answer<Admitted> {
        self.write("admit", |process| {
            let runs = admission.runs.clone();
            let admitted = at_once(process.world.store.admit(admission))?;
            for run in runs.iter().filter(|_| admitted == Admitted::New) {
                process.audit(run.id, &run.commit, Some(run.summary));
            }
            Ok(admitted)
        })
        .await
    }

    async fn append(&self, append: Append) -> Answer<()> {
        self.write("append", move |process| {
            at_once(process.world.store.append(append.clone()))?;
            process.audit(append.run, &append.commit, append.summary);
            Ok(())
        })
        .await
    }

    async fn journal(&self, run: RunId, from: u64) -> Answer<Option<Journal>> {
        self.read(self.0.world.store.journal(run, from)).await
    }

    async fn plan(&self, digest: &str) -> Answer<Option<Vec<u8>>> {
        self.read(self.0.world.store.plan(digest)).await
    }

    async fn runs(&self, query: &RunQuery) -> Answer<Vec<RunListing>> {
        self.read(self.0.world.store.runs(query)).await
    }

    async fn dropped(&self, before: Option<RunId>, limit: usize) -> Answer<Vec<DroppedEvent>> {
        self.read(self.0.world.store.dropped(before, limit)).await
    }

    async fn record(&self, space: &str, key: &str) -> Answer<Option<String>> {
        self.read(self.0.world.store.record(space, key)).await
    }

    async fn records(&self, space: &str) -> Answer<Vec<(String, String)>> {
        self.read(self.0.world.store.records(space)).await
    }

    async fn swap(&self, space: &str, key: &str, expected: Option<&str>, new: Option<&str>) -> Answer<bool> {
        let (space, key) = (space.to_owned(), key.to_owned());
        let (expected, new) = (expected.map(str::to_owned), new.map(str::to_owned));
        self.write("swap", move |process| {
            let swapped = at_once(process.world.store.swap(&space, &key, expected.as_deref(), new.as_deref()))?;
            process.note(|| format!("swaps {space} {key} to {new:?}: {swapped}"));
            Ok(swapped)
        })
        .await
    }

    async fn forget_run(&self, run: RunId, position: u64) -> Answer<bool> {
        self.write("forget_run", move |process| at_once(process.world.store.forget_run(run, position))).await
    }

    async fn forget_events(&self, before: Time) -> Answer<()> {
        self.write("forget_events", move |process| at_once(process.world.store.forget_events(before))).await
    }
}
