//! Agents, commands and services that misbehave at random, and the invariants of what the engine asks of them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use paseo_config::Agent;
use secrecy::ExposeSecret as _;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::people::{acknowledged, call};
use super::world::{Host, World};
use crate::{
    Action, AdapterError, AgentExit, AgentRunner, Command, CommandOutput, Ending, Execution, ExecutionId, Failure,
    FailureClass, Identity, Launch, Machine, Metering, Notice, NoticeKind, Output, Place, Reply, RunId, Snapshot, Stop,
    Usage, Write,
};

/// What a service knows of an effect key.
pub(super) struct Effect {
    /// What was written, once something was.
    pub(super) content: Option<Value>,
    pub(super) receipt_stored: bool,
    /// Calls that are under way or have succeeded.
    calls: u32,
    upsets_before: u64,
}

impl Effect {
    pub(super) fn new(upsets_before: u64) -> Self {
        Self { content: None, receipt_stored: false, calls: 0, upsets_before }
    }
}

/// An agent or command runs until one node that attends to it sees it end. So it runs on if its host dies.
struct Working(Arc<World>, ExecutionId);

impl Drop for Working {
    fn drop(&mut self) {
        self.0.state().facts.workers.remove(&self.1);
    }
}

/// Panics without printing, since it is meant to.
fn panic_quietly() -> ! {
    std::panic::resume_unwind(Box::new("a planned panic"))
}

fn run_of(address: &Value, world: &World) -> Option<RunId> {
    let state = world.state();
    state.audits.iter().find(|(_, audit)| audit.replayed.origin.prompt == *address).map(|(run, _)| *run)
}

impl Host {
    fn begin(&self, execution: &Execution, recovered: bool) -> Working {
        let (world, new) = (&self.0.world, execution.identity());
        self.0.note(|| format!("{} {new:?}", if recovered { "recovers" } else { "launches" }));
        // What a deposed node starts before it has heard so cannot be prevented, only stopped.
        let trusted = self.0.is_trusted() && execution.signal().stop != Some(Stop::Shutdown);
        let exclusive = world.project.plan.workflow("main").unwrap().concurrency.is_some();
        world.check(|state| {
            let run = &state.audits.get(&new.run).ok_or("a run that is not stored launched something")?.replayed;
            let mut jobs = (0..).map_while(|job| run.find_job(crate::run::JobId(job)));
            ensure!(jobs.any(|job| job.execution == Some(new.id)), "{new:?} was launched before it was stored");
            let facts = &mut state.facts;
            ensure!(recovered || facts.launched.insert(new.id), "{new:?} was launched twice");
            // Recovering an execution that has ended does not bring it back.
            let running = facts.workers.remove(&new.id).is_some() || !recovered;
            if !trusted || !running {
                return Ok(());
            }
            for old in facts.workers.values() {
                let same_step = (old.run, &old.step, old.item) == (new.run, &new.step, new.item);
                ensure!(!same_step, "{new:?} began while {old:?} was running");
                ensure!(!exclusive || old.run == new.run, "{new:?} began while {old:?} had the concurrency key");
            }
            facts.workers.insert(new.id, new.clone());
            Ok(())
        });
        Working(world.clone(), new.id)
    }

    /// Does `work` until it is told to stop, and then takes a while.
    async fn perform<T>(&self, execution: &Execution, work: impl Future<Output = T>) -> Option<T> {
        self.0.crash_point().await;
        let done = tokio::select! {
            biased;
            _ = execution.stopping() => None,
            done = work => Some(done),
        };
        if done.is_none() {
            sleep(self.0.world.up_to(3_000)).await;
        }
        self.0.crash_point().await;
        done
    }

    async fn agent(&self, launch: &Launch, execution: &Execution) -> AgentExit {
        let (world, odds) = (&self.0.world, self.0.world.scenario.bad_work);
        if execution.is_finished() {
            return Ending::TurnOver.into();
        }
        execution.session(format!("session {}", execution.id()));
        sleep(world.up_to(8_000)).await;
        if world.mishap(2) {
            // Quarters, so that sums are exact.
            execution.usage(Usage { cost_usd: Some(world.pick(&[0.25, 0.25, 0.5])), ..Usage::default() });
        }
        if world.mishap(6) {
            world.state().facts.edits += 1;
        }
        if world.mishap(odds) {
            self.0.awake().await;
            match world.below(7) {
                0 => return Ending::TurnOver.into(),
                1 => return Failure::quota("spent", Some(execution.engine().now() + world.up_to(60_000))).into(),
                2 => panic_quietly(),
                3 => execution.set_busy(world.mishap(2)),
                _ => return Failure::new(FailureClass::AgentError, "broke").into(),
            }
            sleep(Duration::from_secs(480)).await;
        }
        self.use_tools(launch, execution).await;
        if world.mishap(odds * 2) {
            // It does not end its turn.
            sleep(Duration::from_secs(60)).await;
        }
        AgentExit { ending: Ending::TurnOver, text: Some("Done.".into()) }
    }

    /// Replies and finishes through any node, as an agent behind a load balancer does.
    async fn use_tools(&self, launch: &Launch, execution: &Execution) {
        let (world, Identity { id, run, step, item, pass, .. }) = (&self.0.world, execution.identity().clone());
        let (token, content) = (launch.token.expose_secret(), format!("{step} {item:?} {pass}"));
        let replies = if world.mishap(3) { 3 } else { 1 };
        let reply = async |engine: crate::Engine| {
            let tools = engine.hub_tools(id, token).await?;
            if !tools.can_reply() {
                return Ok(false);
            }
            tools.reply(&content).await.map(|()| true)
        };
        for _ in 0..replies {
            self.0.awake().await;
            if call(world, reply).await == Some(true) {
                world.check(|state| {
                    let by_hand = state.audits[&run].replayed.origin.reply_to.is_none();
                    let delivered = state.facts.delivered.contains(&(run, content.clone()));
                    ensure!(by_hand || delivered, "a reply was acknowledged and never delivered");
                    Ok(())
                });
            }
        }

        let finish = |delay| {
            let (world, token) = (world.clone(), token.to_owned());
            async move {
                sleep(delay).await;
                let mark = format!("result {}", world.serial());
                let output = json!({ "ok": !world.mishap(3), "items": vec![0; world.below(4) as usize], "mark": mark });
                let finish =
                    async |engine: crate::Engine| engine.hub_tools(id, &token).await?.finish(Some(output)).await;
                call(&world, finish).await.map(|()| acknowledged(&world, run, &mark))
            }
        };
        self.0.awake().await;
        if world.mishap(6) {
            // A second call, which races the first or comes long after it.
            tokio::spawn(finish(world.up_to(world.pick(&[1, 60_000]))));
        }
        if finish(Duration::ZERO).await.is_none() {
            finish(Duration::from_secs(1)).await;
        }
    }

    /// A call to a service, which may fail before or after it takes `effect`.
    async fn service(&self, effect: impl FnOnce()) -> Result<(), AdapterError> {
        let world = &self.0.world;
        self.0.crash_point().await;
        sleep(world.up_to(1_500)).await;
        let result = match world.mishap(world.scenario.bad_work).then(|| world.below(4)) {
            Some(0) => Err(AdapterError::Permanent("refused".into())),
            Some(1) => Err(AdapterError::Credentials("expired".into())),
            Some(2) => Err(AdapterError::Transient("not sent".into())),
            answer_lost => {
                effect();
                answer_lost.map_or(Ok(()), |_| Err(AdapterError::Transient("no answer".into())))
            }
        };
        self.0.crash_point().await;
        result
    }
}

#[async_trait]
impl AgentRunner for Host {
    async fn run(&self, launch: Launch, execution: Execution) -> AgentExit {
        let _working = self.begin(&execution, false);
        self.perform(&execution, self.agent(&launch, &execution)).await.unwrap_or(Ending::TurnOver.into())
    }

    async fn recover(&self, launch: Launch, execution: Execution) -> AgentExit {
        let _working = self.begin(&execution, true);
        let work = async {
            match launch.place.daemon {
                Some(_) => self.agent(&launch, &execution).await,
                None => Ending::Interrupted.into(),
            }
        };
        self.perform(&execution, work).await.unwrap_or(Ending::TurnOver.into())
    }

    fn metering(&self, _: &Agent) -> Metering {
        Metering::Cost
    }
}

#[async_trait]
impl Machine for Host {
    async fn command(&self, _: Command, execution: Execution) -> Result<CommandOutput, Failure> {
        let (_working, world) = (self.begin(&execution, false), &self.0.world);
        let bad = || world.mishap(world.scenario.bad_work);
        let duration = world.up_to(if bad() { 480_000 } else { 8_000 });
        let exit_code = self.perform(&execution, sleep(duration)).await.map_or(143, |()| i32::from(bad()));
        Ok(CommandOutput { exit_code, ..CommandOutput::default() })
    }

    async fn recover(&self, execution: Execution) {
        let _working = self.begin(&execution, true);
        self.perform(&execution, async {}).await;
    }

    async fn snapshot(&self, _: &Place) -> Result<Option<Snapshot>, Failure> {
        self.0.moment().await;
        let edits = self.0.world.state().facts.edits;
        self.0.moment().await;
        Ok(Some(Snapshot { commit: edits.to_string(), tree: (edits / 3).to_string(), ..Snapshot::default() }))
    }

    async fn read(&self, _: &str) -> Result<String, Failure> {
        Err(Failure::could_not_run("no workflow here reads a file"))
    }
}

#[async_trait]
impl Output for Host {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        let (world, run) = (&self.0.world, run_of(&reply.address, &self.0.world));
        world.check(|state| {
            ensure!(run.is_some_and(|run| state.audits[&run].marks.contains(&reply.key)), "{reply:?} is not stored");
            Ok(())
        });
        self.service(|| world.state().facts.delivered.extend(run.map(|run| (run, reply.content)))).await
    }

    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        if matches!(notice.kind, NoticeKind::Ended { .. }) {
            self.0.awake().await;
            self.0.world.state().facts.told_ended.insert(notice.run);
        }
        self.service(|| ()).await
    }

    async fn context(&self, _: &Value) -> Result<Value, AdapterError> {
        self.service(|| ()).await.map(|()| json!({ "thread": [] }))
    }
}

#[async_trait]
impl Action for Host {
    /// Like a real service, it makes one write for each key however often it is called.
    async fn perform(&self, write: Write) -> Result<Value, AdapterError> {
        let (world, key) = (&self.0.world, &write.key);
        self.0.awake().await;
        if world.mishap(world.scenario.bad_work * 4) {
            panic_quietly();
        }
        self.0.note(|| format!("performs {write:?}"));
        world.check(|state| {
            let jobs = || state.audits[&write.run].writes.iter().filter(|job| job.key == *key);
            let commit = write.snapshot.as_ref().map(|snapshot| &snapshot.commit);
            ensure!(jobs().any(|job| job.approved_commit.as_ref() == commit), "{write:?} is not what was approved");
            ensure!(jobs().any(|job| !job.needless), "{write:?} was made again after its receipt was stored");
            let effect = state.facts.effects.get_mut(key).unwrap();
            ensure!(effect.calls == 0 || state.facts.upsets > effect.upsets_before, "{write:?} was made twice");
            effect.calls += 1;
            Ok(())
        });
        let content = json!([write.with, write.snapshot.as_ref().map(|snapshot| &snapshot.tree)]);
        let land = || {
            world.check(|state| {
                let effect = state.facts.effects.get_mut(key).ok_or("an unknown key was written")?;
                let first = effect.content.get_or_insert_with(|| content.clone());
                ensure!(*first == content, "the key `{key}` wrote {first} and then {content}");
                Ok(())
            });
        };
        let result = self.service(land).await;
        if let Some(effect) = world.state().facts.effects.get_mut(key).filter(|_| result.is_err()) {
            effect.calls = effect.calls.saturating_sub(1);
        }
        result.map(|()| json!({ "written": key }))
    }
}
