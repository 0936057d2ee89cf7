//! Agents, commands and writes that do as a test says.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;
use paseo_config::{Agent, Plan, StepKind};
use secrecy::SecretString;
use serde_json::Value;

use super::Act;
use crate::adapter::{
    Action, AdapterError, AgentExit, AgentRunner, Command, CommandOutput, CredentialRequest, Credentials, Failure,
    Launch, Machine, Metering, Notice, Output, Place, Reply, Snapshot, Write,
};
use crate::builder::Builder;
use crate::driver::Shared;
use crate::engine::Engine;
use crate::error::{Error, Refusal};
use crate::execution::{Execution, Identity};
use crate::id::ExecutionId;
use crate::run::Work;

/// Stands in for every adapter, and records what it is asked to do. Clones share it.
///
/// Each launch of a step takes that step's next act or command output, and the last is repeated. An agent with no script
/// finishes without output, a command with none succeeds, and a write gives its own arguments as its
/// receipt.
///
/// A step is named by its id or, inside a call, as `review/lint`. That covers every item of a `for_each`, apart from one
/// with a script of its own, such as `draft[2]` or `review[0]/lint`.
#[derive(Debug, Clone, Default)]
pub struct Script(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    acts: BTreeMap<String, Part<Act>>,
    otherwise: Option<Improviser>,
    files: BTreeMap<String, Part<String>>,
    checkout: Option<Snapshot>,
    /// What the checkout becomes once it has been looked at again.
    next_checkout: Option<Snapshot>,
    context: Option<Value>,
    errors: VecDeque<AdapterError>,
    /// The engine that it [started](Script::start), which knows the step of a write.
    engine: Weak<Shared>,
    record: Record,
}

struct Improviser(Box<dyn Fn(&str) -> Act + Send>);

impl std::fmt::Debug for Improviser {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Improviser")
    }
}

/// What is given out in turn, the last for ever.
#[derive(Debug)]
struct Part<T> {
    turns: Vec<T>,
    taken: usize,
}

impl<T: Clone> Part<T> {
    fn new(turns: impl IntoIterator<Item = T>) -> Self {
        Self { turns: turns.into_iter().collect(), taken: 0 }
    }

    fn next(&mut self) -> Option<T> {
        self.taken += 1;
        self.turns.get(self.taken - 1).or(self.turns.last()).cloned()
    }
}

/// What a [`Script`] has been asked to do, in order.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Record {
    /// The agents that were launched.
    pub launches: Vec<(Identity, Launch)>,
    /// The commands that were run.
    pub commands: Vec<(Identity, Command)>,
    /// The replies that were delivered through it.
    pub replies: Vec<Reply>,
    /// The notices.
    pub notices: Vec<Notice>,
    /// The writes that were made.
    pub writes: Vec<Write>,
    /// The agents whose reply or result the engine did not take, and why.
    pub refusals: Vec<(Identity, String)>,
}

impl Record {
    /// The prompts that `step` was launched with.
    pub fn prompts(&self, step: &str) -> Vec<&str> {
        self.launches.iter().filter(|(identity, _)| identity.step == step).map(|(_, launch)| &*launch.prompt).collect()
    }
}

/// The most particular name that `has` a script for `path`, such as `review[1]/draft[2]`.
pub(super) fn name_for(path: &str, has: impl Fn(&str) -> bool) -> Option<String> {
    let parts: Vec<_> = path.split('/').map(|part| (part, part.split('[').next().unwrap_or(part))).collect();
    let items = parts.iter().filter(|(part, id)| part != id).count();
    // Each bit leaves one item out, the innermost first.
    let name = |without: u32| {
        let mut bit = items;
        let parts = parts.iter().map(|&(part, id)| {
            bit -= usize::from(part != id);
            if without >> bit & 1 == 1 { id } else { part }
        });
        parts.collect::<Vec<_>>().join("/")
    };
    (0..1 << items).map(name).find(|name| has(name))
}

impl State {
    fn act(&mut self, step: &str, item: Option<u32>) -> Act {
        let path = item.map_or_else(|| step.to_owned(), |item| format!("{step}[{item}]"));
        let name = name_for(&path, |name| self.acts.contains_key(name));
        let scripted = name.and_then(|name| self.acts.get_mut(&name)?.next());
        scripted.or_else(|| Some(self.otherwise.as_ref()?.0(step))).unwrap_or_default()
    }
}

fn snapshot_of(commit: &str) -> Option<Snapshot> {
    Some(Snapshot { commit: commit.into(), tree: commit.into(), ..Snapshot::default() })
}

impl Script {
    /// A script in which everything succeeds.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts an engine for `plan` whose agents, commands, credentials and writes are all this script.
    ///
    /// `builder` gives it the rest: a store, and perhaps people, a clock and outputs.
    ///
    /// # Errors
    ///
    /// As for [`Builder::start`].
    pub async fn start(&self, plan: &Plan, builder: impl FnOnce(Plan) -> Builder) -> Result<Engine, Error> {
        let mut builder = builder(plan.clone()).runner(self.clone()).daemons(self.clone());
        for step in plan.workflows().iter().flat_map(|workflow| &workflow.steps) {
            if let StepKind::Write(write) = &step.kind {
                builder = builder.action(&write.action, self.clone());
            }
        }
        let engine = builder.machine(self.clone()).credentials(self.clone()).start().await?;
        self.0.lock().engine = Arc::downgrade(&engine.shared);
        Ok(engine)
    }

    /// Sets what `step` does. It may be a command too or, on an engine that this script [started](Self::start), a write.
    pub fn agent(&self, step: &str, acts: impl IntoIterator<Item = Act>) -> &Self {
        self.0.lock().acts.insert(step.to_owned(), Part::new(acts));
        self
    }

    /// Sets what the commands of `step` give.
    pub fn command(&self, step: &str, outputs: impl IntoIterator<Item = Result<CommandOutput, Failure>>) -> &Self {
        self.agent(step, outputs.into_iter().map(|output| output.map_or_else(Act::fail, Act::exit)))
    }

    /// Sets what a step with no script does. `act` is given the step's name, and must not use this script.
    pub fn otherwise(&self, act: impl Fn(&str) -> Act + Send + 'static) -> &Self {
        self.0.lock().otherwise = Some(Improviser(Box::new(act)));
        self
    }

    /// Sets the text of a prompt file.
    pub fn file(&self, path: &str, text: &str) -> &Self {
        self.file_versions(path, [text.to_owned()])
    }

    /// Sets the text of a prompt file, read by read.
    pub(super) fn file_versions(&self, path: &str, texts: impl IntoIterator<Item = String>) -> &Self {
        self.0.lock().files.insert(path.to_owned(), Part::new(texts));
        self
    }

    /// Puts every checkout at `commit`.
    pub fn checkout(&self, commit: &str) -> &Self {
        self.0.lock().checkout = snapshot_of(commit);
        self
    }

    /// The same, once a checkout has been looked at one more time.
    pub(super) fn checkout_later(&self, commit: &str) {
        self.0.lock().next_checkout = snapshot_of(commit);
    }

    /// Sets the context that is fetched for an event.
    pub fn context(&self, context: Value) -> &Self {
        self.0.lock().context = Some(context);
        self
    }

    /// Makes the next write or reply fail.
    pub fn fail_next(&self, error: AdapterError) -> &Self {
        self.0.lock().errors.push_back(error);
        self
    }

    /// What has been done so far.
    pub fn record(&self) -> Record {
        self.0.lock().record.clone()
    }

    /// Each step, then each file, with entries that were never asked for: its name, how many were, and how many it has.
    pub fn unused(&self) -> Vec<(String, usize, usize)> {
        let state = self.0.lock();
        let acts = state.acts.iter().map(|(name, part)| (name.clone(), part.taken, part.turns.len()));
        let files = state.files.iter().map(|(name, part)| (name.clone(), part.taken, part.turns.len()));
        acts.chain(files).filter(|(_, taken, all)| taken < all).collect()
    }

    fn unless_failing(&self, record: impl FnOnce(&mut Record)) -> Result<(), AdapterError> {
        let mut state = self.0.lock();
        state.errors.pop_front().map_or(Ok(()), Err)?;
        record(&mut state.record);
        Ok(())
    }

    async fn step_of(&self, write: &Write) -> Option<String> {
        let (engine, wanted) = (Engine { shared: self.0.lock().engine.upgrade()? }, write.key.clone());
        let step = engine.read(write.run, move |seen| {
            seen.run.open_jobs().find_map(|job| match &*seen.run.job(job).work {
                Work::Write { slot, key, .. } if *key == wanted => Some(seen.run.name(slot.step())),
                _ => None,
            })
        });
        step.await.ok().flatten()
    }
}

#[async_trait]
impl AgentRunner for Script {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        let identity = execution.identity();
        if launch.keep_session {
            execution.session(format!("session of {}", identity.step));
        }
        let act = {
            let mut state = self.0.lock();
            state.record.launches.push((identity.clone(), launch));
            state.act(&identity.step, identity.item)
        };
        let refused = |error: &Error| {
            if let Error::Refused(Refusal::ToolCall(why)) = error {
                self.0.lock().record.refusals.push((identity.clone(), why.clone()));
            }
        };
        act.play_agent(&execution, refused).await
    }

    fn metering(&self, _: &Agent) -> Metering {
        Metering::Cost
    }
}

#[async_trait]
impl Machine for Script {
    async fn command(&self, command: Command, execution: Execution) -> Result<CommandOutput, Failure> {
        let identity = execution.identity();
        let act = {
            let mut state = self.0.lock();
            state.record.commands.push((identity.clone(), command));
            state.act(&identity.step, identity.item)
        };
        act.play_command(&execution).await
    }

    async fn recover(&self, _: Execution) {}

    async fn snapshot(&self, _: &Place) -> Result<Option<Snapshot>, Failure> {
        let mut state = self.0.lock();
        let next = state.next_checkout.take().or_else(|| state.checkout.clone());
        Ok(std::mem::replace(&mut state.checkout, next))
    }

    async fn read(&self, path: &str) -> Result<String, Failure> {
        let text = self.0.lock().files.get_mut(path).and_then(Part::next);
        text.ok_or_else(|| Failure::could_not_run(format!("there is no file `{path}`")))
    }
}

#[async_trait]
impl Output for Script {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        self.unless_failing(|record| record.replies.push(reply))
    }

    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        self.0.lock().record.notices.push(notice);
        Ok(())
    }

    async fn context(&self, _: &Value) -> Result<Value, AdapterError> {
        self.0.lock().context.clone().ok_or_else(|| AdapterError::Permanent("the script has no context".into()))
    }
}

#[async_trait]
impl Action for Script {
    async fn perform(&self, write: Write) -> Result<Value, AdapterError> {
        let act = self.step_of(&write).await.map(|step| self.0.lock().act(&step, None)).unwrap_or_default();
        let receipt = act.play_write().await?.unwrap_or_else(|| write.with.clone().into());
        self.unless_failing(|record| record.writes.push(write)).map(|()| receipt)
    }
}

/// It issues nothing, and refuses nothing.
#[async_trait]
impl Credentials for Script {
    async fn grant(&self, _: CredentialRequest) -> Result<BTreeMap<String, SecretString>, AdapterError> {
        Ok(BTreeMap::new())
    }

    async fn value(&self, _: ExecutionId, _: &str, _: &str) -> Result<SecretString, AdapterError> {
        Ok(SecretString::default())
    }

    async fn revoke(&self, _: ExecutionId) {}
}
