//! Being the world for one case: its sender, agents, voters and operator.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use futures::future::{try_join_all, try_join3};
use paseo_config::cases::{self, Case, Operation};
use paseo_config::{Allowlist, Catalogue, Plan, Workflow};
use serde_json::Value;
use tokio::sync::mpsc;

use super::Mismatch;
use crate::dropped::Dropped;
use crate::engine::Engine;
use crate::error::{Error, Refusal};
use crate::event::{Address, Event, Fact, ReplyTo, Start, provider_of};
use crate::id::RunId;
use crate::people::{NameTaken, People};
use crate::run::{History, Origin, Run};
use crate::status::Outcome;
use crate::store::MemoryStore;
use crate::testing::script::name_for;
use crate::testing::{Act, Script, VirtualClock};
use crate::tools::NO_OUTPUT;
use crate::view::{Ballot, RequestView};

/// Virtual time only gets this far when nothing else is left to happen.
const FOR_EVER: Duration = Duration::from_hours(24 * 365 * 100);
/// How often a run may change, and how much more often for each act and vote of its case, before it counts as endless.
const MOST_CHANGES: (u64, u64) = (10_000, 20);
/// Who starts a run by hand, unless the case says.
const OPERATOR: &str = "operator";

/// What came of a case, before it is compared with what was expected.
#[derive(Default)]
pub(super) struct Played {
    /// `None` if no run began.
    pub(super) history: Option<History>,
    pub(super) dropped: Option<Dropped>,
    /// What could not be done as the case says.
    pub(super) problems: Vec<Mismatch>,
}

pub(super) fn play(plan: &Plan, case: &Case) -> Played {
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        runtime.block_on(stage(plan, case))
    };
    // A thread can be in only one runtime, and the caller's may be in one already.
    let played =
        std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    played.unwrap_or_else(|error| Played { problems: vec![Mismatch::new(error)], ..Played::default() })
}

/// Whether events of this name usually come with a conversation.
pub(super) fn can_reply(event: &str) -> bool {
    Catalogue::default().events.get(event).is_none_or(|spec| !spec.outputs.is_empty())
}

async fn stage(plan: &Plan, case: &Case) -> Result<Played, Box<dyn std::error::Error + Send + Sync>> {
    let workflow = plan.workflow(&case.workflow).ok_or_else(|| format!("there is no workflow `{}`", case.workflow))?;
    let script = Script::new();
    script.checkout("0");
    for (step, acts) in &case.script {
        script.agent(step, acts.iter().map(Act::from));
    }
    for (path, texts) in &case.files {
        script.file_versions(path, texts.clone());
    }
    let connection =
        case.event.as_ref().and_then(|event| event.connection.as_ref()).or(workflow.filters.connection.as_ref());
    let (connection, people) = (connection.map_or("test", String::as_str), people(plan, case)?);
    let builder = |plan| {
        let builder = Engine::builder(plan, MemoryStore::new()).people(people).output(connection, script.clone());
        builder.clock(VirtualClock::new()).seed(0)
    };
    let engine = script.start(plan, builder).await?;

    let mut played = Played::default();
    let run = match &case.event {
        Some(event) => {
            let submitted = engine.submit(describe(event, workflow, connection)).await?;
            played.dropped = submitted.dropped;
            submitted.runs.first().copied()
        }
        None => Some(start(&engine, case, connection).await?),
    };
    let mut cast = vec![0; case.votes.len() + 1];
    if let Some(run) = run {
        let world = World { engine: &engine, script: &script, case, run, problems: RefCell::default() };
        world.live(Cell::from_mut(&mut cast[..]).as_slice_of_cells()).await;
        played.problems = world.problems.into_inner();
        played.history = Some(History::read(&**engine.store(), run).await?);
    }
    engine.shutdown().await;

    for (identity, why) in script.record().refusals {
        let (step, why) = (identity.step, why.rsplit_once("call again:").map_or(&*why, |(_, details)| details));
        played.problems.push(Mismatch::new(if why.ends_with(NO_OUTPUT) {
            format!("`{step}` has a schema, so the case must give its result: add `script.{step}.output`")
        } else {
            format!("`{step}` cannot do as its `script` says: {why}").replace(": \n", ":\n")
        }));
    }
    let lists = case.votes.iter().map(|(step, votes)| (format!("the votes on `{step}`"), votes.len()));
    let lists = lists.chain([("`operator`".to_owned(), case.operator.len())]);
    let scripts = script.unused().into_iter().map(|(name, used, all)| (format!("the script of `{name}`"), used, all));
    let unused =
        scripts.chain(lists.zip(cast).map(|((name, all), used)| (name, used, all))).filter(|(_, used, all)| used < all);
    played
        .problems
        .extend(unused.map(|(name, used, all)| Mismatch::new(format!("the run used {used} of {all} in {name}"))));
    played.problems.dedup();
    Ok(played)
}

/// The case's people, and every account that a workflow acts as.
fn people(plan: &Plan, case: &Case) -> Result<People, NameTaken> {
    let mut people = People::default();
    for account in plan.workflows().iter().filter_map(|workflow| workflow.run_as.as_ref()) {
        if !people.is_account(account) {
            people = people.account(account, true)?;
        }
    }
    case.people.iter().try_fold(people, |people, (name, identities)| people.person(name, identities))
}

fn describe(event: &cases::Event, workflow: &Workflow, connection: &str) -> Event {
    let on_github = provider_of(&event.name) == "github";
    let fact = |values: &[String], ignore_case| Fact { values: values.to_vec(), ignore_case };
    Event {
        connection: Some(connection.to_owned()),
        sender: fact(event.sender.as_slice(), on_github),
        address: if event.name.ends_with(".mention") { Address::Mention(0..0) } else { Address::Text },
        facts: (event.facts.iter())
            .map(|(name, values)| (name.clone(), fact(values, on_github || name.starts_with("label"))))
            .collect(),
        context: event.context.clone(),
        reply_to: can_reply(&event.name).then_some(Value::Null),
        conversation: Some("test".to_owned()),
        workflow: Some(workflow.name.clone()),
        trusted: Catalogue::default().events.get(&event.name).is_some_and(|spec| spec.allowlist == Allowlist::NoSender),
        ..Event::new(&event.name, &event.text)
    }
}

async fn start(engine: &Engine, case: &Case, connection: &str) -> Result<RunId, Error> {
    let cases::Start { event, can_reply: replies, by, message, inputs, context, .. } = case.start.clone();
    let requester = by.or_else(|| event.is_none().then(|| OPERATOR.to_owned()));
    let replies = event.as_deref().is_some_and(|event| replies.unwrap_or_else(|| can_reply(event)));
    let reply_to = replies.then(|| ReplyTo { connection: connection.to_owned(), address: Value::Null });
    let start = Start { inputs, requester, context, ..Start::new(&case.workflow, message) };
    engine.admit_start_as(start, Origin { event, reply_to, ..Origin::default() }).await
}

struct World<'a> {
    engine: &'a Engine,
    script: &'a Script,
    case: &'a Case,
    run: RunId,
    problems: RefCell<Vec<Mismatch>>,
}

impl World<'_> {
    /// `done` counts the entries used of each step's votes, and then of the operator's.
    async fn live(&self, done: &[Cell<usize>]) {
        let case = self.case;
        let mut inboxes = HashMap::new();
        let voters = case.votes.iter().zip(done).map(|((step, votes), done)| {
            let (sender, inbox) = mpsc::unbounded_channel();
            inboxes.insert(step.as_str(), sender);
            self.vote(inbox, votes, done)
        });
        let people = try_join3(try_join_all(voters), self.operate(&done[case.votes.len()]), self.hand_out(inboxes));
        let entries = case.script.values().map(Vec::len).chain(case.votes.values().map(Vec::len)).sum::<usize>();
        let most = MOST_CHANGES.0 + MOST_CHANGES.1 * entries as u64;
        let endless = self.engine.until(self.run, move |run| (run.position > most).then_some(()));
        tokio::select! {
            biased;
            Err(error) = people => self.problem(error),
            Ok(()) = endless => {
                self.problem(format!("the run changed {most} times and did not end: the last entry of a script is repeated"));
            }
            () = self.at(case.until.map_or(FOR_EVER, |until| until.0)) => {}
        }
    }

    fn problem(&self, message: impl ToString) {
        self.problems.borrow_mut().push(Mismatch::new(message));
    }

    async fn at(&self, since_start: Duration) {
        self.engine.clock().sleep_until(self.run.created_at() + since_start).await;
    }

    /// Puts the number of each request, as it is asked, in the inbox of the list of votes that answers it.
    async fn hand_out(&self, inboxes: HashMap<&str, mpsc::UnboundedSender<u32>>) -> Result<(), Error> {
        for number in 0.. {
            let request = self.engine.until(self.run, move |run| run.requests_from(number).next()).await?;
            if let Some(name) = name_for(&request.step, |name| inboxes.contains_key(name)) {
                // Its votes may be used up.
                let _ = inboxes[name.as_str()].send(number);
            }
        }
        Ok(())
    }

    async fn vote(
        &self,
        mut inbox: mpsc::UnboundedReceiver<u32>,
        votes: &[cases::Vote],
        done: &Cell<usize>,
    ) -> Result<(), Error> {
        let mut undecided = None;
        for vote in votes {
            let outcome = vote.outcome.parse::<Outcome>().ok();
            let request = loop {
                let number = if undecided.is_some() { undecided.take() } else { inbox.recv().await };
                let request = self.request(number.ok_or(Error::ShutDown)?).await?;
                if request.is_open() || outcome.is_none() {
                    break request;
                }
            };
            if let Some(outcome) = outcome {
                self.engine.clock().sleep_until(request.asked_at + vote.after.0).await;
                match (self.cast(request.number, vote, outcome).await?, vote.refused) {
                    (Err(refusal), false) => {
                        self.problem(format!("a vote on `{}` was refused: {refusal}", request.step))
                    }
                    (Ok(()), true) => self.problem(format!("a vote on `{}` was not refused", request.step)),
                    _ => {}
                }
                undecided = self.request(request.number).await?.is_open().then_some(request.number);
            }
            done.set(done.get() + 1);
        }
        Ok(())
    }

    async fn request(&self, number: u32) -> Result<RequestView, Error> {
        self.engine.read(self.run, move |seen| seen.run.view_request(number)).await
    }

    async fn cast(&self, number: u32, vote: &cases::Vote, outcome: Outcome) -> Result<Result<(), Refusal>, Error> {
        let request = self.request(number).await?;
        let mut refusal = Refusal::NotAVoter { person: "anybody".to_owned(), voters: Vec::new() };
        let mut votes = request.votes.len();
        for person in vote.by.as_ref().map_or(&request.voters[..], std::slice::from_ref) {
            let is_last = vote.by.is_some() || votes + 1 >= request.approvals as usize;
            if vote.checkout_changes && is_last {
                self.script.checkout_later(&format!("after request {number}"));
            }
            let digest = Some(request.digest.clone());
            let ballot = Ballot { note: vote.note.clone(), digest, ..Ballot::new(&request.step, person, outcome) };
            match self.engine.vote(self.run, ballot).await {
                Ok(request) if vote.by.is_some() || !request.is_open() => return Ok(Ok(())),
                Ok(_) => votes += 1,
                Err(Error::Refused(this_one)) => refusal = this_one,
                Err(error) => return Err(error),
            }
        }
        Ok(Err(refusal))
    }

    async fn operate(&self, done: &Cell<usize>) -> Result<(), Error> {
        let (engine, run) = (self.engine, self.run);
        let once = |ready: fn(&Run) -> bool| engine.until(run, move |run| ready(run).then_some(()));
        for action in &self.case.operator {
            self.at(action.at.0).await;
            match action.operation {
                Operation::Resume => {
                    once(Run::has_suspended).await?;
                    engine.resume(run).await?
                }
                Operation::Cancel => engine.cancel(run).await?,
                Operation::Retry => {
                    once(|run| !run.is_live()).await?;
                    engine.retry(run, action.from.as_deref()).await?
                }
            };
            done.set(done.get() + 1);
        }
        Ok(())
    }
}
