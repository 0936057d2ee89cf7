//! Running a workflow on the real engine with nothing real behind it.
//!
//! Agents, commands and writes give scripted results at once, decisions are answered, and waits are skipped. What
//! comes out is the route taken, with every prompt as it would have been sent.
//!
//! ```
//! use paseo_engine::{People, Plan, Start};
//! use paseo_providers::dry_run::DryRun;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let hub = "{environments: {here: {kind: local}}, agents: {coder: {provider: codex}}}";
//! let workflow = "
//! name: fix
//! defaults: {environment: here, agent: coder}
//! steps:
//!   - {id: find, prompt: 'Find the cause.'}
//!   - {id: mend, prompt: 'Mend this: ${{ steps.find.text }}'}
//! ";
//! let plan = Plan::from_files([(".paseo/hub.yml", hub), (".paseo/workflows/fix.yml", workflow)])?;
//! let dry_run = DryRun::new(plan, "fix", serde_json::from_str(r#"{"find": "a race"}"#)?)?;
//! let engine = dry_run.engine(People::default()).await?;
//! let run = dry_run.run(&engine, Start::new("fix", "")).await?;
//! assert_eq!(run.steps[1].prompt.as_deref(), Some("Mend this: a race"));
//! # Ok(()) }
//! ```

mod acts;
mod sample;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{Stream, StreamExt};
use paseo_config::{Plan, PromptBlock, Step, StepKind};
use paseo_engine::store::MemoryStore;
use paseo_engine::testing::Script;
use paseo_engine::{
    Ballot, Clock, Engine, Error, Machine, Outcome, People, Refusal, RequestView, RunStatus, RunView, Start,
    StepStatus, StepView, SystemClock, Time, Update,
};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::watch;

/// A script for one workflow: a value for some of its steps, by id.
///
/// | Step | Its value is | Without one |
/// |---|---|---|
/// | agent | its output; with no schema, its final message | an output made up from the schema |
/// | command | its parsed output; with no schema, `{exit_code, stdout, stderr}` | likewise, or a silent success |
/// | decision | an outcome, or `{outcome, note}` | approved |
/// | write | its receipt | its own arguments |
///
/// A step of a called workflow is `call/step`. Every pass and every item gets the same value.
#[derive(Clone)]
pub struct DryRun {
    plan: Plan,
    workflow: String,
    outputs: Arc<Map<String, Value>>,
    files: Option<Arc<dyn Machine>>,
    skipped: SkippingClock,
}

/// A script that does not fit its workflow.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the output for `{step}` cannot be used: {problem}")]
#[non_exhaustive]
pub struct BadScript {
    /// The key of the script.
    pub step: String,
    /// What is wrong with it or its value.
    pub problem: String,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "give an outcome such as `reject`, or `{outcome, note}`")]
enum Verdict {
    Bare(Outcome),
    Noted { outcome: Outcome, note: Option<String> },
}

impl DryRun {
    /// Scripts `workflow`.
    ///
    /// # Errors
    ///
    /// If a key is not a step that takes a value, or a decision's or command's value has the wrong shape.
    pub fn new(plan: Plan, workflow: &str, outputs: Map<String, Value>) -> Result<Self, BadScript> {
        let (workflow, outputs) = (workflow.to_owned(), Arc::new(outputs));
        let dry_run = Self { plan, workflow, outputs, files: None, skipped: SkippingClock::default() };
        for (id, value) in dry_run.outputs.iter() {
            let problem = match dry_run.step(id).map(|step| &step.kind) {
                None => Some(format!("`{}` has no such step", dry_run.workflow)),
                Some(StepKind::Decision(_)) => Verdict::deserialize(value).err().map(|error| error.to_string()),
                Some(StepKind::Command(step)) if step.process.output.is_none() => {
                    acts::command_output(value).err().map(|error| error.to_string())
                }
                Some(StepKind::Agent(_) | StepKind::Command(_) | StepKind::Write(_)) => None,
                Some(kind) => Some(format!("a {} step works its own result out", kind.name())),
            };
            if let Some(problem) = problem {
                return Err(BadScript { step: id.clone(), problem });
            }
        }
        Ok(dry_run)
    }

    /// Reads prompts' `file` blocks through `machine`, which is used for nothing else. Otherwise they are empty.
    #[must_use]
    pub fn files(mut self, machine: impl Machine) -> Self {
        self.files = Some(Arc::new(machine));
        self
    }

    /// An engine that keeps its runs in memory and acts only through this script.
    ///
    /// # Errors
    ///
    /// If the engine cannot start.
    pub async fn engine(&self, people: People) -> Result<Engine, Error> {
        let (script, this) = (Script::new(), self.clone());
        script.otherwise(move |name| {
            this.step(name).map(|step| acts::act(name, step, this.value(name))).unwrap_or_default()
        });
        for step in self.plan.workflows().iter().flat_map(|workflow| &workflow.steps) {
            let StepKind::Agent(step) = &step.kind else { continue };
            for block in &step.prompt {
                let PromptBlock::File(path) = block else { continue };
                let text = match &self.files {
                    Some(machine) => machine.read(path).await.ok(),
                    None => Some(String::new()),
                };
                text.inspect(|text| _ = script.file(path, text));
            }
        }
        let builder = |plan| Engine::builder(plan, MemoryStore::default()).people(people).clock(self.skipped.clone());
        script.start(&self.plan, builder).await
    }

    /// Starts a run on an [`engine`](Self::engine) of this script, and sees it to its end.
    ///
    /// A question about a failure is answered with no, and a suspended run is cancelled.
    ///
    /// # Errors
    ///
    /// If the run cannot be started, or a decision cannot be answered as scripted, as when too few may vote.
    pub async fn run(&self, engine: &Engine, start: Start) -> Result<RunView, Error> {
        let mut updates = engine.subscribe();
        let run = engine.start(start).await?;
        loop {
            let view = engine.view(run).await?;
            let held = view.steps.iter().filter(|step| !is_asking(step.reason.as_deref()));
            let wake_at = held.filter_map(|step| step.until).min();
            match (view.status, view.open_requests().next(), wake_at) {
                (status, ..) if status.has_ended() => return engine.wait(run).await,
                (_, Some(request), Some(_)) => self.answer(engine, request).await?,
                (RunStatus::Suspended, ..) => drop(engine.cancel(run).await?),
                (_, None, Some(time)) => {
                    let works = |step: &StepView| {
                        step.status == StepStatus::Running && !matches!(step.kind, "parallel" | "call")
                    };
                    // Time that is skipped under a working step would count against its deadline.
                    if !view.steps.iter().any(works) {
                        self.skipped.skip_to(time);
                    }
                    updates.next().await.ok_or(Error::ShutDown)?;
                }
                (.., None) => {
                    let mut answered = HashSet::new();
                    for request in view.open_requests() {
                        self.answer(engine, request).await?;
                        answered.insert((request.number, request.votes.len()));
                    }
                    self.follow(engine, &mut updates, &answered).await?;
                }
            }
        }
    }

    /// Answers requests until the run needs something else. A view costs as much as the run is long, so one is not
    /// taken for every step. `answered` has the number, and the count of votes, of those that are old news.
    async fn follow(
        &self,
        engine: &Engine,
        updates: &mut (impl Stream<Item = Update> + Unpin),
        answered: &HashSet<(u32, usize)>,
    ) -> Result<(), Error> {
        loop {
            match updates.next().await.ok_or(Error::ShutDown)? {
                Update::Request { request, .. } if answered.contains(&(request.number, request.votes.len())) => {}
                Update::Request { request, .. } if request.is_open() => self.answer(engine, &request).await?,
                Update::Step { status: StepStatus::Waiting, reason, .. } if !is_asking(reason.as_deref()) => break,
                Update::Run { status, .. } if status.has_ended() || status == RunStatus::Suspended => break,
                Update::Refresh => break,
                _ => {}
            }
        }
        Ok(())
    }

    async fn answer(&self, engine: &Engine, request: &RequestView) -> Result<(), Error> {
        let is_decision = self.step(&request.step).is_some_and(|step| matches!(step.kind, StepKind::Decision(_)));
        let (outcome, note) = match self.value(&request.step).and_then(|value| Verdict::deserialize(value).ok()) {
            _ if !is_decision => (Outcome::Reject, None),
            Some(Verdict::Noted { outcome, note }) => (outcome, note),
            Some(Verdict::Bare(outcome)) => (outcome, None),
            None => (Outcome::Approve, None),
        };
        let mut refusal = Refusal::NotAVoter { person: "anybody".to_owned(), voters: Vec::new() };
        for voter in &request.voters {
            let mut ballot = Ballot::new(&request.step, voter, outcome);
            (ballot.note, ballot.digest) = (note.clone(), Some(request.digest.clone()));
            ballot.entered_by = Some("dry run".to_owned());
            match engine.vote(request.run, ballot).await {
                // Another branch may have rewound or ended the run meanwhile.
                Ok(_) | Err(Error::Refused(Refusal::Stale | Refusal::NotAsking { .. } | Refusal::Ended(_))) => {
                    return Ok(());
                }
                Err(Error::Refused(this_one)) => refusal = this_one,
                Err(error) => return Err(error),
            }
        }
        Err(refusal.into())
    }

    /// The step at a path such as `review[2]/lint`.
    fn step(&self, path: &str) -> Option<&Step> {
        self.plan.step(&self.workflow, path)
    }

    fn value(&self, path: &str) -> Option<&Value> {
        self.outputs.get(path).or_else(|| self.outputs.get(&ids(path).collect::<Vec<_>>().join("/")))
    }
}

impl std::fmt::Debug for DryRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DryRun")
            .field("workflow", &self.workflow)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}

fn is_asking(reason: Option<&str>) -> bool {
    reason == Some("decision")
}

fn ids(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').map(|part| part.split_once('[').map_or(part, |(id, _)| id))
}

/// The system's time, plus the waits that were skipped.
#[derive(Clone, Default)]
struct SkippingClock(watch::Sender<Duration>);

impl SkippingClock {
    fn skip_to(&self, time: Time) {
        let wait = time.since(self.now());
        self.0.send_modify(|skipped| *skipped += wait);
    }
}

#[async_trait]
impl Clock for SkippingClock {
    fn now(&self) -> Time {
        SystemClock.now() + *self.0.borrow()
    }

    async fn sleep_until(&self, deadline: Time) {
        let mut skips = self.0.subscribe();
        while self.now() < deadline {
            let _ = tokio::time::timeout(deadline.since(self.now()), skips.changed()).await;
        }
    }
}
