//! What all processes share, and the things that befall a process.

use std::collections::BTreeMap;
use std::future::pending;
use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::audit::{Audit, Facts};
use super::workflows::Project;
use super::{Scenario, Verdict};
use crate::store::MemoryStore;
use crate::{Clock, Engine, NodeId, People, RunId, Time};

const EPOCH: u64 = 1_893_456_000_000;

/// More moments than any scenario needs. Going past it means that something spins.
const MOST_MOMENTS: u64 = 300_000;

pub(super) struct World {
    pub(super) project: Arc<Project>,
    pub(super) scenario: Scenario,
    pub(super) store: MemoryStore,
    pub(super) broken: CancellationToken,
    began: Instant,
    clocks_set: Notify,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) random: Rng,
    /// While this lasts, things go wrong. After it, every run must come to its end.
    pub(super) storm: bool,
    pub(super) audits: BTreeMap<RunId, Audit>,
    pub(super) facts: Facts,
    pub(super) serving: BTreeMap<u64, (Arc<Process>, Engine)>,
    pub(super) violation: Option<String>,
    pub(super) trace: Vec<String>,
    pub(super) fingerprint: DefaultHasher,
    /// How many commits and effects have been begun or finished.
    pub(super) crash_points: u64,
    moments: u64,
    serial: u64,
    /// How far the fastest clock has ever been ahead, in milliseconds.
    furthest_ahead: i64,
}

impl World {
    pub(super) fn new(project: Arc<Project>, scenario: Scenario) -> Arc<Self> {
        let state = State {
            random: Rng::with_seed(scenario.seed),
            storm: true,
            audits: BTreeMap::new(),
            facts: Facts::default(),
            serving: BTreeMap::new(),
            violation: None,
            trace: Vec::new(),
            fingerprint: DefaultHasher::new(),
            crash_points: 0,
            moments: 0,
            serial: 0,
            furthest_ahead: 0,
        };
        let (store, broken, clocks_set) = Default::default();
        Arc::new(Self { project, scenario, store, broken, began: Instant::now(), clocks_set, state: state.into() })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn below(&self, limit: u64) -> u64 {
        self.state().random.u64(..limit)
    }

    pub(super) fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    /// True once in `odds` times while the storm lasts. Odds of 0 are never.
    pub(super) fn mishap(&self, odds: u64) -> bool {
        let mut state = self.state();
        state.storm && odds > 0 && state.random.u64(..odds) == 0
    }

    pub(super) fn up_to(&self, millis: u64) -> Duration {
        Duration::from_millis(self.below(millis))
    }

    /// A number that is given out once.
    pub(super) fn serial(&self) -> u64 {
        let mut state = self.state();
        state.serial += 1;
        state.serial
    }

    pub(super) fn note(&self, line: impl FnOnce() -> String) {
        if self.scenario.traced {
            let line = format!("{:>10.3} {}", self.began.elapsed().as_secs_f64(), line());
            self.state().trace.push(line);
        }
    }

    /// Runs a check of the invariants. The first that fails ends the simulation.
    pub(super) fn check(&self, check: impl FnOnce(&mut State) -> Verdict) {
        let mut state = self.state();
        if let Err(violation) = check(&mut state) {
            state.violation.get_or_insert(violation);
            self.broken.cancel();
        }
    }

    /// Ends the storm. All clocks agree from here on, and none goes back.
    pub(super) fn calm(&self) {
        self.note(|| "the storm is over".into());
        self.state().storm = false;
        self.clocks_set.notify_waiters();
    }

    /// The time by a clock that was `skew` milliseconds ahead during the storm.
    pub(super) fn time(&self, skew: i64) -> Time {
        let state = self.state();
        let skew = if state.storm { skew } else { state.furthest_ahead };
        Time::from_millis(EPOCH.saturating_add_signed(skew)) + self.began.elapsed()
    }
}

/// One life of a host. It is its engine's store, clock and adapters, so that all of them stop when it does.
pub(super) struct Process {
    pub(super) world: Arc<World>,
    pub(super) number: u64,
    pub(super) dead: CancellationToken,
    pub(super) life: Mutex<Life>,
}

pub(super) struct Life {
    pub(super) nodes: Vec<NodeId>,
    /// Whether its latest node is alive.
    pub(super) leased: bool,
    pub(super) cut_off_until: Instant,
    paused_until: Instant,
    skew: i64,
}

impl Process {
    /// Starts a process, and gives it with its engine unless it fails first.
    pub(super) async fn boot(world: &Arc<World>, adopt: bool) -> Option<(Arc<Self>, Engine)> {
        let now = Instant::now();
        let life = Life { nodes: Vec::new(), leased: false, cut_off_until: now, paused_until: now, skew: 0 }.into();
        let process = Arc::new(Self { world: world.clone(), number: world.serial(), dead: Default::default(), life });
        process.note(|| format!("starts, adopting: {adopt}"));
        let host = Host(process.clone());
        let builder = Engine::builder(world.project.plan.clone(), host.clone())
            .runner(host.clone())
            .daemons(host.clone())
            .machine(host.clone())
            .output("chat", host.clone())
            .action("blog.post", host.clone())
            .clock(host)
            .people(People::default())
            .adopt(adopt)
            .seed(process.number);
        let engine = process.dead.run_until_cancelled(builder.start()).await.and_then(Result::ok);
        if engine.is_none() {
            process.die();
        }
        Some((process, engine?))
    }

    pub(super) fn note(&self, line: impl FnOnce() -> String) {
        self.world.note(|| format!("p{} {}", self.number, line()));
    }

    /// Whether the engine may count on being the only one that works on its runs.
    pub(super) fn is_trusted(&self) -> bool {
        !self.dead.is_cancelled() && self.life.lock().leased
    }

    pub(super) fn lose_lease(&self) {
        self.note(|| "loses its lease".into());
        self.world.state().facts.upsets += 1;
        let mut life = self.life.lock();
        life.leased = false;
        life.nodes.drain(..).for_each(|node| self.world.store.kill(node));
    }

    fn lose_lease_after(self: &Arc<Self>, delay: Duration) {
        let process = self.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            process.lose_lease();
        });
    }

    pub(super) fn die(self: &Arc<Self>) {
        if self.dead.is_cancelled() {
            return;
        }
        self.note(|| "dies".into());
        self.dead.cancel();
        let serving = self.world.state().serving.remove(&self.number);
        drop(serving);
        // Others know at once if they share its machine, and otherwise when its lease runs out.
        self.lose_lease_after(self.world.pick(&[Duration::ZERO, Duration::from_secs(30)]));
    }

    /// Returns when the process is running, which a dead one never is.
    pub(super) async fn awake(&self) {
        loop {
            if self.dead.is_cancelled() || self.world.broken.is_cancelled() {
                return pending().await;
            }
            let until = self.life.lock().paused_until;
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    /// A moment just before or after a commit or an effect.
    pub(super) async fn crash_point(self: &Arc<Self>) {
        self.awake().await;
        let count = {
            let mut state = self.world.state();
            state.crash_points += 1;
            state.crash_points
        };
        if self.world.scenario.crash_at == Some(count) {
            self.die();
        }
        self.moment().await;
    }

    /// A moment at which anything may happen to the process, and other tasks may overtake this one.
    pub(super) async fn moment(self: &Arc<Self>) {
        self.awake().await;
        let (world, odds) = (&self.world, &self.world.scenario);
        world.check(|state| {
            state.moments += 1;
            (self.number, world.began.elapsed()).hash(&mut state.fingerprint);
            ensure!(state.moments < MOST_MOMENTS, "something spins");
            Ok(())
        });
        if world.mishap(odds.crash) {
            self.die();
        } else if world.mishap(odds.pause) {
            let (pause, lease) = (world.up_to(150_000), Duration::from_secs(30));
            self.note(|| format!("pauses for {pause:?}"));
            self.life.lock().paused_until = Instant::now() + pause;
            if pause > lease {
                self.lose_lease_after(lease);
            }
        } else if world.mishap(odds.outage) {
            let outage = world.up_to(40_000);
            self.note(|| format!("cannot reach the store for {outage:?}"));
            self.life.lock().cut_off_until = Instant::now() + outage;
            if outage > Duration::from_secs(20) {
                self.lose_lease_after(Duration::from_secs(20));
            }
        } else if world.mishap(odds.jump) {
            self.jump(world.pick(&[-600_000, -5_000, 5_000, 100_000, 4_000_000]));
        }
        match world.below(4) {
            0 => sleep(world.up_to(odds.latency)).await,
            1 => tokio::task::yield_now().await,
            _ => {}
        }
        self.awake().await;
    }

    fn jump(&self, millis: i64) {
        self.note(|| format!("has its clock set by {millis} ms"));
        let mut life = self.life.lock();
        life.skew += millis;
        let mut state = self.world.state();
        state.furthest_ahead = state.furthest_ahead.max(life.skew);
        self.world.clocks_set.notify_waiters();
    }
}

/// A process, as its engine sees it.
#[derive(Clone)]
pub(super) struct Host(pub(super) Arc<Process>);

#[async_trait]
impl Clock for Host {
    fn now(&self) -> Time {
        let skew = self.0.life.lock().skew;
        self.0.world.time(skew)
    }

    async fn sleep_until(&self, deadline: Time) {
        while self.now() < deadline {
            let _ = tokio::time::timeout(deadline.since(self.now()), self.0.world.clocks_set.notified()).await;
        }
        self.0.awake().await;
    }
}
