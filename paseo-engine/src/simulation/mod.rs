//! A deterministic simulation of the real core and driver.
//!
//! Several processes run random workflows on one store, in virtual time. First comes a storm: processes crash, pause
//! and lose their leases, clocks jump, the store fails before or after it commits, and inputs come twice or late. Then
//! comes a calm, in which people answer everything and every run must end. One seed decides it all.
//!
//! ```text
//! PASEO_SEEDS=0..100000 cargo test -p paseo-engine --lib manual_simulate -- --ignored --nocapture
//! ```
//!
//! With a single seed, as in `PASEO_SEEDS=17`, it also prints the workflows and everything that happened.

/// Fails the check that it is in, unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        ($condition).then_some(()).ok_or_else(|| format!($($message)*))?
    };
}

mod adapters;
mod audit;
mod bounds;
mod people;
mod store;
mod workflows;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher as _;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub(crate) use self::bounds::hold_to_report;
pub(crate) use self::workflows::Project;
use self::world::{Process, World};
use crate::store::Store as _;
use crate::{Outcome, RunId, RunStatus, StepStatus};

/// An invariant holds, or this is how it was broken.
type Verdict = Result<(), String>;

/// Loading workflows costs as much as running them, so this many seeds share a project.
const SEEDS_A_PROJECT: u64 = 8;

/// Longer than any agent, command or service takes here.
const STALL: Duration = Duration::from_secs(900);

/// What goes wrong, and how often: once in so many moments, or never for 0.
#[derive(Debug, Clone, Default)]
struct Scenario {
    seed: u64,
    hosts: u64,
    events: u64,
    crash: u64,
    pause: u64,
    outage: u64,
    jump: u64,
    store_failure: u64,
    bad_work: u64,
    /// How often someone looks at a run. Looking wakes it, which would hide a lost wake-up.
    look: u64,
    restarts: bool,
    /// The longest that a call is delayed, in milliseconds.
    latency: u64,
    /// The number of a crash point at which a process dies for certain.
    crash_at: Option<u64>,
    traced: bool,
}

impl Scenario {
    /// Each seed leaves some kinds of fault out, since one kind can hide what another would find.
    fn of(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let mut pick = |choices: &[u64]| choices[random.usize(..choices.len())];
        Self {
            seed,
            hosts: pick(&[1, 2, 2, 3]),
            events: pick(&[1, 2, 2, 3]),
            crash: pick(&[0, 80, 400]),
            pause: pick(&[0, 0, 30, 200]),
            outage: pick(&[0, 0, 300]),
            jump: pick(&[0, 0, 300]),
            store_failure: pick(&[0, 8, 50]),
            bad_work: pick(&[0, 4, 12]),
            look: pick(&[0, 0, 4]),
            restarts: pick(&[0, 1]) == 1,
            latency: pick(&[2, 50, 1_000]),
            ..Self::default()
        }
    }
}

struct Report {
    violation: Option<String>,
    trace: Vec<String>,
    fingerprint: u64,
    crash_points: u64,
    seen: BTreeSet<String>,
}

fn simulate(project: &Arc<Project>, scenario: Scenario) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let world = runtime.block_on(async {
        let world = World::new(project.clone(), scenario);
        if let Some(verdict) = world.broken.run_until_cancelled(live(&world)).await {
            world.check(|_| verdict);
        }
        world
    });
    drop(runtime);
    // The engines hold the world, so they must be let go for it to be freed.
    let engines = std::mem::take(&mut world.state().serving);
    drop(engines);
    let state = &mut *world.state();
    Report {
        violation: state.violation.take(),
        trace: std::mem::take(&mut state.trace),
        fingerprint: state.fingerprint.finish(),
        crash_points: state.crash_points,
        seen: std::mem::take(&mut state.facts.seen),
    }
}

/// Keeps one host running, as a service manager does.
async fn supervise(world: Arc<World>) {
    loop {
        if let Some((process, engine)) = Process::boot(&world, true).await {
            world.state().serving.insert(process.number, (process.clone(), engine.clone()));
            let uptime = async {
                sleep(world.up_to(120_000)).await;
                if !(world.scenario.restarts && world.mishap(1)) {
                    std::future::pending::<()>().await;
                }
                process.awake().await;
                process.note(|| "shuts down".into());
                world.state().facts.upsets += 1;
                engine.shutdown().await;
            };
            process.dead.run_until_cancelled(uptime).await;
            process.die();
        }
        sleep(world.up_to(15_000)).await;
    }
}

fn runs(world: &World) -> Vec<RunId> {
    world.state().audits.keys().copied().collect()
}

async fn live(world: &Arc<World>) -> Verdict {
    for _ in 0..world.scenario.hosts {
        tokio::spawn(supervise(world.clone()));
    }
    let mut callers = Vec::new();
    let mut events = world.scenario.events + 2 * u64::from(world.project.crowded);
    for number in 0..events {
        let by_hand = world.mishap(4);
        for _ in 0..=u8::from(world.mishap(3)) {
            callers.push(tokio::spawn(people::deliver(world.clone(), number, by_hand)));
        }
    }
    for _ in 0..5 + world.below(25) {
        sleep(world.up_to(12_000)).await;
        runs(world).into_iter().for_each(|run| people::meddle(world, run));
    }

    world.calm();
    if world.scenario.look > 0 {
        callers.extend(runs(world).into_iter().map(|run| tokio::spawn(people::follow(world.clone(), run))));
    }
    // Whatever the storm set going has played out by then.
    sleep(Duration::from_secs(180)).await;
    settle(world).await?;
    if !world.store.records("engine.locks").await.unwrap().is_empty() {
        // A node that had lost its lease may leave an ended run's name on a lock. That must keep nobody out.
        let earlier = runs(world);
        people::deliver(world.clone(), events, false).await;
        events += 1;
        settle(world).await?;
        for (run, audit) in world.state().audits.iter().filter(|(run, _)| !earlier.contains(run)) {
            ensure!(audit.replayed.view().reason.as_deref() != Some("concurrency_skipped"), "{run} was skipped alone");
        }
    }
    ensure!(runs(world).len() as u64 == events, "{events} events made {} runs", runs(world).len());
    conclude(world, callers).await
}

/// Answers whatever waits for a person, until every run has ended.
async fn settle(world: &Arc<World>) -> Verdict {
    let mut resumes = BTreeMap::<RunId, u32>::new();
    let began = tokio::time::Instant::now();
    while began.elapsed() < Duration::from_hours(48) {
        let mut live = Vec::new();
        for audit in world.state().audits.values().filter(|audit| audit.replayed.is_live()) {
            let run = &audit.replayed;
            let alarm = run.next_wake().filter(|_| run.open_jobs().next().is_none());
            live.push((run.view(), run.needs_person(), alarm, audit.committed_at.max(began).elapsed()));
        }
        if live.is_empty() {
            return Ok(());
        }
        let all_queued = live.iter().all(|(view, ..)| view.reason.as_deref() == Some("queued"));
        for (view, needs_person, alarm, still_for) in live {
            let (run, now) = (view.id, world.time(0));
            let has_time = view.steps.iter().any(|step| step.until.is_some_and(|until| until + STALL > now));
            let sleeps = has_time && alarm.is_some() && view.open_requests().next().is_none();
            let queued = view.reason.as_deref() == Some("queued") && !all_queued;
            ensure!(
                still_for < STALL || sleeps || queued,
                "run {run} is stuck, as {} ({:?})",
                view.status,
                view.reason
            );

            let suspended = view.steps.iter().any(|step| step.status == StepStatus::Suspended);
            let visible = matches!(view.status, RunStatus::Waiting | RunStatus::Suspended) && view.reason.is_some();
            ensure!(!needs_person || visible, "run {run} needs a person, and shows as {}", view.status);
            for request in view.open_requests() {
                // Going on after a failure may fail again for ever.
                let outcome = if request.title == "Go on?" { Outcome::Approve } else { Outcome::Reject };
                for person in
                    ["bob", "cy", "dee"].into_iter().filter(|name| request.voters.iter().any(|voter| voter == name))
                {
                    tokio::spawn(people::vote(world.clone(), request.clone(), person, outcome));
                }
            }
            if suspended {
                let resumes = resumes.entry(run).or_default();
                *resumes += 1;
                match *resumes {
                    ..4 => tokio::spawn(people::resume(world.clone(), run)),
                    _ => tokio::spawn(people::cancel(world.clone(), run)),
                };
            }
        }
        sleep(Duration::from_secs(60)).await;
    }
    Err("the runs never end".into())
}

async fn conclude(world: &World, callers: Vec<JoinHandle<()>>) -> Verdict {
    let answered = timeout(STALL, futures::future::try_join_all(callers)).await;
    ensure!(matches!(answered, Ok(Ok(_))), "a caller was never answered");
    sleep(Duration::from_secs(60)).await;
    for run in runs(world) {
        let journal = world.store.journal(run, u64::MAX).await.unwrap().unwrap();
        ensure!(!journal.summary.live, "run {run} has ended, and the index has {:?}", journal.summary);
        let history = crate::run::History::read(&world.store, run).await.map_err(|error| error.to_string())?;
        let report = paseo_config::report::Report::new(&world.project.plan);
        hold_to_report(&history, &report.workflow("main").unwrap().bounds, false)?;
    }
    let state = world.state();
    ensure!(state.facts.workers.is_empty(), "an agent or command was left running");
    for (run, audit) in &state.audits {
        let told = state.facts.told_ended.contains(run) || audit.replayed.origin.reply_to.is_none();
        ensure!(told, "the conversation of run {run} was not told that it ended");
    }
    Ok(())
}

/// Runs each seed, and gives what was seen. It panics with the seeds that break an invariant.
fn simulate_seeds(seeds: Range<u64>) -> BTreeSet<String> {
    let traced = seeds.end - seeds.start == 1;
    let (mut seen, mut failures, mut project) = (BTreeSet::new(), Vec::new(), None);
    for seed in seeds {
        project.take_if(|_| seed % SEEDS_A_PROJECT == 0);
        let project = project.get_or_insert_with(|| Arc::new(Project::generate(seed / SEEDS_A_PROJECT)));
        let scenario = Scenario { traced, ..Scenario::of(seed) };
        let report = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulate(project, scenario.clone())));
        let mut report = report.unwrap_or_else(|_| panic!("seed {seed} panicked"));
        if traced {
            println!("{}\n{scenario:?}\n{}", project.text, report.trace.join("\n"));
        }
        seen.append(&mut report.seen);
        failures.extend(report.violation.map(|violation| format!("seed {seed}: {violation}")));
        if failures.len() == 20 {
            break;
        }
    }
    assert!(failures.is_empty(), "to see one, give its seed to `manual_simulate`:\n{}", failures.join("\n"));
    seen
}

#[test]
fn the_invariants_hold_in_a_storm() {
    let seen = simulate_seeds(0..320);
    let expected = "agent command write reply notice prepare snapshot acquire release asked voted escalated rewound \
                    called began_each queued reopened rekeyed halted retry interrupted waited fallback allowed \
                    succeeded failed timed_out cancelled";
    let missed: Vec<_> = expected.split_whitespace().filter(|kind| !seen.contains(*kind)).collect();
    assert!(missed.is_empty(), "the simulation never reached {missed:?}");
}

#[test]
fn the_invariants_hold_with_a_crash_at_every_commit_and_effect() {
    for seed in 0..3 {
        let project = Arc::new(Project::generate(seed));
        let fair = Scenario { seed, hosts: 1, events: 1, latency: 2, ..Scenario::default() };
        for point in 1..=simulate(&project, fair.clone()).crash_points {
            let report = simulate(&project, Scenario { crash_at: Some(point), ..fair.clone() });
            assert_eq!(report.violation, None, "seed {seed}, crashing at point {point}");
        }
    }
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in 0..16 {
        let project = Arc::new(Project::generate(seed));
        let [first, second] = [(); 2].map(|()| simulate(&project, Scenario { traced: true, ..Scenario::of(seed) }));
        assert!((first.fingerprint, first.trace) == (second.fingerprint, second.trace), "seed {seed}");
    }
}

#[test]
#[ignore = "long: set PASEO_SEEDS to a seed or a range"]
fn manual_simulate() {
    let seeds = std::env::var("PASEO_SEEDS").expect("PASEO_SEEDS is a seed, or a range such as 0..100000");
    simulate_seeds(match seeds.split_once("..") {
        Some((start, end)) => start.parse().unwrap()..end.parse().unwrap(),
        None => seeds.parse().map(|seed| seed..seed + 1).unwrap(),
    });
}
