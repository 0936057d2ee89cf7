//! Whoever calls the engine: services that deliver events, and people who vote, cancel, resume and retry.

use std::sync::Arc;

use tokio::time::sleep;

use super::world::{Process, World};
use crate::{Ballot, Engine, Error, Event, Outcome, RequestView, RunId, RunView, Start};

/// Calls some serving engine, and gives what it acknowledges.
pub(super) async fn call<T>(world: &Arc<World>, call: impl AsyncFnOnce(Engine) -> Result<T, Error>) -> Option<T> {
    let serving: Vec<_> = world.state().serving.values().cloned().collect();
    let (process, engine) = (!serving.is_empty()).then(|| world.pick(&serving))?;
    answer(&process, call(engine)).await
}

async fn answer<T>(process: &Arc<Process>, call: impl Future<Output = Result<T, Error>>) -> Option<T> {
    let answered = async {
        process.awake().await;
        let result = call.await;
        process.awake().await;
        result
    };
    let result = process.dead.run_until_cancelled(answered).await?;
    if let Err(error @ (Error::Corrupt { .. } | Error::UnknownRun(_))) = &result {
        process.world.check(|_| Err(error.to_string()));
    }
    result.inspect_err(|error| process.note(|| format!("answers: {error}"))).ok()
}

/// Calls a serving engine or, as on the command line, one that lives for just this call.
async fn command<T>(world: &Arc<World>, work: impl AsyncFnOnce(Engine) -> Result<T, Error>) -> Option<T> {
    if !world.mishap(5) {
        return call(world, work).await;
    }
    let (process, engine) = Process::boot(world, false).await?;
    let result = answer(&process, work(engine.clone())).await;
    process.dead.run_until_cancelled(engine.shutdown()).await;
    process.die();
    result
}

/// Checks that what a caller was just told is stored.
pub(super) fn acknowledged(world: &World, run: RunId, mark: &str) {
    world.check(|state| {
        ensure!(state.audits[&run].marks.contains(mark), "run {run}: `{mark}` was acknowledged and is not stored");
        Ok(())
    });
}

fn shown(world: &World, view: Option<RunView>) {
    view.inspect(|view| world.check(|state| state.audits[&view.id].shown(view)));
}

/// Delivers event `number` until it is acknowledged.
pub(super) async fn deliver(world: Arc<World>, number: u64, by_hand: bool) {
    let text = format!("event {number}");
    let runs = loop {
        sleep(world.up_to(20_000)).await;
        let runs = if by_hand {
            let start = Start { key: Some(text.clone()), requester: Some("ann".into()), ..Start::new("main", &text) };
            command(&world, async |engine| Ok(vec![engine.start(start).await?])).await
        } else {
            let event =
                Event::new("slack.mention", &text).key(&text).sender("ann").reply_to("chat", text.clone().into());
            let event = Event { conversation: Some("thread".into()), ..event };
            call(&world, async |engine| Ok(engine.submit(event).await?.runs)).await
        };
        if let Some(runs) = runs {
            break runs;
        }
    };
    world.check(|state| {
        let stored = state.audits.iter().filter(|(_, audit)| audit.replayed.origin.prompt == *text);
        let stored: Vec<RunId> = stored.map(|(run, _)| *run).collect();
        ensure!(runs.len() == 1 && runs == stored, "{text} was acknowledged as {runs:?} and stored as {stored:?}");
        Ok(())
    });
}

pub(super) async fn vote(world: Arc<World>, request: RequestView, person: &str, outcome: Outcome) {
    let note = format!("vote {}", world.serial());
    let digest = (!world.mishap(4)).then_some(request.digest);
    let ballot = Ballot { digest, ..Ballot::new(request.step, person, outcome).note(&note) };
    world.state().facts.ballots.insert(note.clone(), ballot.clone());
    for delay in [2_000].into_iter().chain(world.mishap(4).then_some(60_000)) {
        sleep(world.up_to(delay)).await;
        if command(&world, async |engine| engine.vote(request.run, ballot.clone()).await).await.is_some() {
            acknowledged(&world, request.run, &note);
        }
    }
}

pub(super) async fn cancel(world: Arc<World>, run: RunId) {
    let view = command(&world, async |engine| engine.cancel(run).await).await;
    view.iter().for_each(|_| acknowledged(&world, run, "cancelled"));
    shown(&world, view);
}

pub(super) async fn resume(world: Arc<World>, run: RunId) {
    shown(&world, command(&world, async |engine| engine.resume(run).await).await);
}

async fn retry(world: Arc<World>, run: RunId) {
    let steps = &world.project.plan.workflow("main").unwrap().steps;
    let from = world.mishap(2).then(|| steps[world.below(steps.len() as u64) as usize].id.as_str());
    shown(&world, command(&world, async |engine| engine.retry(run, from).await).await);
}

/// Waits for a run through any node. Once the storm is over, that must end when the run does.
pub(super) async fn follow(world: Arc<World>, run: RunId) {
    shown(&world, call(&world, async |engine| engine.wait(run).await).await);
}

/// Does what people do during the storm. They learn of requests from the journals, so that looking wakes no run.
pub(super) fn meddle(world: &Arc<World>, run: RunId) {
    let (ended, waits, requests) = {
        let run = &world.state().audits[&run].replayed;
        (run.ending.is_some(), run.needs_person(), run.inbox(&crate::People::default(), None))
    };
    for request in requests {
        use Outcome::{Approve, Cancel, Reject, RequestChanges};
        let person = if world.mishap(6) { world.pick(&["dee", "eve"]) } else { world.pick(&["ann", "bob", "cy"]) };
        let person = if request.voters == ["dee"] && !world.mishap(6) { "dee" } else { person };
        let objection = world.pick(&[RequestChanges, RequestChanges, RequestChanges, Reject, Reject, Cancel]);
        tokio::spawn(vote(world.clone(), request, person, if world.mishap(4) { objection } else { Approve }));
    }
    if world.mishap(if waits { 4 } else { 40 }) {
        tokio::spawn(resume(world.clone(), run));
    }
    if world.mishap(if ended { 12 } else { 100 }) {
        tokio::spawn(retry(world.clone(), run));
    }
    if world.mishap(100) {
        tokio::spawn(cancel(world.clone(), run));
    }
    if world.mishap(50) {
        world.state().facts.edits += 1;
    }
    if !ended && world.mishap(world.scenario.look) {
        let world = world.clone();
        tokio::spawn(async move { shown(&world, call(&world, async |engine| engine.view(run).await).await) });
    }
}
