//! On a virtual clock that starts at 08:10 on a Monday, in UTC.

use paseo_engine::Time;
use paseo_engine::testing::{Act, Script, VirtualClock};

use super::*;

fn at(time: &str) -> Time {
    Time::from_millis(format!("2027-01-04T{time}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
}

fn scheduled(schedule: Value) -> Value {
    let step = with(agent_step(), json!({"max_runtime": "5h", "idle_timeout": "5h"}));
    with(json!({"on": "schedule.tick", "max_runtime": "5h", "steps": [step]}), schedule)
}

fn hourly() -> Value {
    scheduled(json!({"cron": "0 * * * *"}))
}

async fn start(site: &Site, script: &Script, time: &str, workflow: Value) -> Engine {
    let builder = Builder::new(plan(&[workflow]), site.store.clone()).runner(script.clone());
    site.connections(json!({})).listen(builder.clock(VirtualClock::starting_at(at(time)))).start().await.unwrap()
}

/// Lets the clock run, and returns the times that runs have been started for.
async fn ticks_by(engine: &Engine, time: &str) -> Vec<String> {
    engine.clock().sleep_until(at(time)).await;
    let mut ticks = Vec::new();
    for run in engine.runs(&RunQuery::default()).await.unwrap() {
        let context = engine.view(run.id).await.unwrap().context.unwrap();
        ticks.insert(0, context["schedule"]["scheduled_at"].as_str().unwrap()[11..16].to_owned());
    }
    ticks
}

#[tokio::test(start_paused = true)]
async fn downtime_gives_one_run_for_the_earliest_time_that_was_missed() {
    let (site, script) = (Site::new(), Script::new());
    let engine = start(&site, &script, "08:10", hourly()).await;
    assert_eq!(ticks_by(&engine, "10:10").await, ["09:00", "10:00"]);
    engine.shutdown().await;
    let engine = start(&site, &script, "14:30", hourly()).await;
    assert_eq!(ticks_by(&engine, "15:10").await, ["09:00", "10:00", "11:00", "15:00"]);
}

#[tokio::test(start_paused = true)]
async fn ticks_are_skipped_while_the_last_run_is_active() {
    let (site, script) = (Site::new(), Script::new());
    script.agent("answer", [Act::finish().after(Duration::from_secs(150 * 60)), Act::finish()]);
    let engine = start(&site, &script, "08:10", hourly()).await;
    assert_eq!(ticks_by(&engine, "12:10").await, ["09:00", "12:00"]);
    let dropped = engine.dropped(None, 10).await.unwrap();
    assert!(dropped.len() == 2 && dropped[0].why.detail.as_ref().unwrap().contains("has not ended"), "{dropped:?}");
}

#[tokio::test(start_paused = true)]
async fn a_changed_or_re_enabled_schedule_begins_at_its_next_time() {
    let (site, script) = (Site::new(), Script::new());
    let engine = start(&site, &script, "08:10", hourly()).await;
    ticks_by(&engine, "08:20").await;
    engine.reload(plan(&[with(hourly(), json!({"enabled": false}))]));
    ticks_by(&engine, "10:20").await;
    engine.reload(plan(&[hourly()]));
    assert_eq!(ticks_by(&engine, "11:10").await, ["11:00"]);
    engine.shutdown().await;

    let recurrence =
        json!({"start": "2027-01-01T09:30:00", "rule": "FREQ=HOURLY;INTERVAL=2", "timezone": "Europe/Berlin"});
    let engine = start(&site, &script, "13:10", scheduled(json!({"recurrence": recurrence}))).await;
    assert_eq!(ticks_by(&engine, "17:00").await, ["11:00", "14:30", "16:30"]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_second_host_nor_a_store_that_is_down_doubles_or_loses_a_tick() {
    let (site, script) = (Site::new(), Script::new());
    let (engine, _second) =
        (start(&site, &script, "08:10", hourly()).await, start(&site, &script, "08:10", hourly()).await);
    assert_eq!(ticks_by(&engine, "09:59").await, ["09:00"]);
    site.store.set_down(true);
    assert_eq!(ticks_by(&engine, "10:05").await, ["09:00"]);
    site.store.set_down(false);
    assert_eq!(ticks_by(&engine, "11:10").await, ["09:00", "10:00", "11:00"]);
}

#[tokio::test]
async fn a_tick_reaches_a_real_agent() {
    let site = Site::new();
    let workflow = scheduled(json!({"cron": "* * * * * *", "timezone": "Asia/Tokyo"}));
    let host = site.host_with(json!({}), &[workflow], |builder| builder).await;
    let run = host.succeeded(0).await;
    host.engine.shutdown().await;
    let tick = &run.context.unwrap()["schedule"];
    assert_eq!([&tick["trigger_id"], &tick["timezone"]], ["w0", "Asia/Tokyo"]);
    assert!(run.steps[0].prompt.as_ref().unwrap().contains(tick["scheduled_at"].as_str().unwrap()));
}
