//! Schedules: `schedule.tick` for each workflow that has one.
//!
//! The next due time is stored, and a tick's key is its workflow and that time. So a crash between starting the run
//! and storing the time after it, or a second host on the store, gives a duplicate that starts nothing.

mod calendar;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use paseo_config::Schedule;
use paseo_engine::{AdapterError, DropReason, Engine, Error, Event, RunId, Time, TriggerSource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::calendar::Calendar;
use super::json::{iso, timestamp};

const SPACE: &str = "schedules";
const RETRY: Duration = Duration::from_secs(5);

/// Why a schedule cannot be run.
pub(super) fn problem(schedule: &Schedule) -> Option<String> {
    Calendar::new(schedule).err()
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    /// The schedule that `next` comes from, or null while its workflow is disabled or gone.
    schedule: Value,
    next: Option<Time>,
    /// The last run, which holds ticks off until it has ended, whatever becomes of the schedule.
    run: Option<RunId>,
}

struct Scheduled {
    workflow: String,
    schedule: Schedule,
    calendar: Calendar,
}

pub(super) struct Schedules;

#[async_trait]
impl TriggerSource for Schedules {
    async fn listen(&self, engine: Engine) -> Result<(), AdapterError> {
        loop {
            let changed = engine.plan_changed();
            tokio::select! {
                () = changed => {}
                Err(error) = keep(&engine) => {
                    tracing::warn!(%error, "cannot keep the schedules; trying again");
                    engine.clock().sleep_until(engine.now() + RETRY).await;
                }
            }
        }
    }
}

/// Keeps the schedules of the plan in force, until the store fails.
async fn keep(engine: &Engine) -> Result<Infallible, Error> {
    let all = scheduled(engine);
    let mut due = arm(engine, &all).await?;
    while let Some((at, index)) = due.pop_first() {
        engine.clock().sleep_until(at).await;
        due.extend(tick(engine, &all[index], at).await?.map(|next| (next, index)));
    }
    std::future::pending().await
}

fn scheduled(engine: &Engine) -> Vec<Scheduled> {
    let plan = engine.plan();
    let workflows = plan.workflows().iter().filter(|workflow| workflow.enabled);
    let scheduled = workflows.filter_map(|workflow| {
        let (schedule, workflow) = (workflow.schedule.clone()?, workflow.name.clone());
        let calendar =
            Calendar::new(&schedule).inspect_err(|problem| tracing::error!(workflow, problem, "bad schedule"));
        Some(Scheduled { calendar: calendar.ok()?, workflow, schedule })
    });
    scheduled.collect()
}

/// A new, changed or re-enabled schedule begins at its next time; one that is as it was keeps the time that it missed.
async fn arm(engine: &Engine, all: &[Scheduled]) -> Result<BTreeSet<(Time, usize)>, Error> {
    let (records, mut due) = (engine.records(SPACE), BTreeSet::new());
    let names: BTreeSet<_> = all.iter().map(|it| &it.workflow).collect();
    for (gone, _) in records.all::<State>().await?.iter().filter(|(name, _)| !names.contains(name)) {
        records
            .update(gone, |state: Option<State>| state?.run.map(|run| State { run: Some(run), ..State::default() }))
            .await?;
    }
    for (index, it) in all.iter().enumerate() {
        let schedule = json!(it.schedule);
        let update = |state: Option<State>| match state.unwrap_or_default() {
            state if state.schedule == schedule => Some(state),
            state => Some(State { schedule: schedule.clone(), next: it.next_after(engine.now()), ..state }),
        };
        due.extend(records.update(&it.workflow, update).await?.and_then(|state| state.next).map(|next| (next, index)));
    }
    Ok(due)
}

/// Starts the run that was due `at`, however long ago that was, and returns the first time that is still to come.
async fn tick(engine: &Engine, it: &Scheduled, at: Time) -> Result<Option<Time>, Error> {
    let records = engine.records(SPACE);
    let state: State = records.get(&it.workflow).await?.unwrap_or_default();
    let mut event = Event::new("schedule.tick", "").key(format!("schedule:{}:{}", it.workflow, at.as_millis()));
    (event.workflow, event.trusted) = (Some(it.workflow.clone()), true);
    let timezone = calendar::timezone(&it.schedule);
    event.context =
        Some(json!({"schedule": {"trigger_id": it.workflow, "scheduled_at": iso(at), "timezone": timezone}}));
    if let Some(run) = state.run {
        match engine.view(run).await {
            Ok(view) if !view.status.has_ended() => {
                event.refused =
                    Some((DropReason::TriggerFiltersRejected, format!("its last run, {run}, has not ended")));
            }
            Err(error @ (Error::Store(_) | Error::ShutDown)) => return Err(error),
            _ => {}
        }
    }
    let run = engine.submit(event).await?.runs.first().copied();
    let next = it.next_after(engine.now().max(at));
    let advance = |state: Option<State>| {
        state.map(|state| State {
            next: if state.next == Some(at) { next } else { state.next },
            run: run.or(state.run),
            ..state
        })
    };
    records.update(&it.workflow, advance).await?;
    Ok(next)
}

impl Scheduled {
    fn next_after(&self, time: Time) -> Option<Time> {
        let next = self.calendar.next_after(timestamp(time))?;
        next.as_millisecond().try_into().ok().map(Time::from_millis)
    }
}
