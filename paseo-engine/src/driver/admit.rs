//! Turning events and requests into stored runs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use paseo_config::{Plan, StepKind, Workflow};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::Message;
use super::actor::Actor;
use super::jobs::NO_MACHINE;
use crate::adapter::Metering;
use crate::engine::{Engine, Submitted};
use crate::error::{Error, Refusal};
use crate::event::{Event, ReplyTo, Start};
use crate::id::RunId;
use crate::invocation::{self, InputError, Invocation};
use crate::routing::{Router, check_inputs};
use crate::run::{Ending, Origin, Program, Role, Run, Turn, check_depth};
use crate::status::RunStatus;
use crate::store::{Admission, Admitted, DroppedEvent, NewRun, StoreError, Summary};
use crate::update::Update;

const PREVIEW_CHARS: usize = 120;
/// The seconds between looks for a run whose admission is in doubt. A store that is away for longer ends the lease.
const LOOKS: [u64; 5] = [0, 1, 4, 15, 60];

/// A plan, ready for events.
pub(crate) struct Catalogue {
    pub(crate) plan: Plan,
    /// Built for the first event. A host that only starts runs by hand or shows them never needs it.
    router: OnceLock<Router>,
    /// A workflow is pinned when it first runs, so that a thousand of them cost nothing at start.
    pinned: Mutex<HashMap<String, Arc<Pinned>>>,
}

struct Pinned {
    program: Arc<Program>,
    stored: Arc<[u8]>,
    /// The store has it.
    saved: AtomicBool,
    /// Why this host cannot run it: as written, and with daemon environments on this machine.
    objections: [Option<Ending>; 2],
}

impl Catalogue {
    pub(crate) fn new(plan: &Plan) -> Self {
        Self { plan: plan.clone(), router: OnceLock::new(), pinned: Mutex::default() }
    }
}

/// A run that is decided and not yet stored.
struct Candidate {
    state: Box<(Run, Summary)>,
    row: NewRun,
    pinned: Arc<Pinned>,
}

fn rejected(reason: &str, message: impl ToString) -> Ending {
    Ending::new(RunStatus::Rejected, reason, message)
}

impl From<InputError> for Ending {
    fn from(error: InputError) -> Self {
        rejected(error.code(), &error)
    }
}

fn needs_machine(step: &StepKind) -> bool {
    match step {
        StepKind::Agent(agent) => agent.reads_files(),
        step => matches!(step, StepKind::Command(_)),
    }
}

fn shallow(value: Option<Value>) -> Result<Option<Value>, Refusal> {
    value.iter().try_for_each(check_depth).map_err(Refusal::TooLarge)?;
    Ok(value)
}

impl Engine {
    pub(crate) async fn admit_event(&self, event: Event) -> Result<Submitted, Error> {
        let catalogue = Arc::clone(&self.shared.catalogue.borrow());
        let routed = catalogue.router.get_or_init(|| Router::new(&catalogue.plan)).route(&event);
        let requester = event.sender.values.first().cloned();
        let origin = Origin {
            requester: requester.clone(),
            repository: event.facts.get("repo").and_then(|fact| fact.values.first()).cloned(),
            context: shallow(event.context)?.map(Arc::new),
            reply_to: event
                .connection
                .zip(shallow(event.reply_to)?)
                .map(|(connection, address)| ReplyTo { connection, address }),
            conversation: event.conversation,
            ..Origin::default()
        };
        let candidates = routed.matches.into_iter().map(|found| {
            let name = found.workflow.on.iter().find(|name| event.names.contains(name)).cloned();
            let origin = Origin { event: name, ..origin.clone() };
            self.candidate(&catalogue, &found.workflow, origin, &event.text, found.invocation.map_err(Ending::from))
        });
        let candidates: Vec<_> = candidates.collect();
        let rows = candidates.iter().map(|candidate| &candidate.row);
        let mut rejected: Vec<_> =
            rows.filter(|row| row.summary.status == RunStatus::Rejected).map(|row| row.id).collect();
        let dropped = routed.dropped.clone().map(|why| DroppedEvent {
            id: self.shared.next_id(self.now()),
            events: event.names,
            sender: requester,
            why,
        });
        let (runs, duplicate) = self.admit(event.keys, candidates, dropped).await?;
        if routed.dropped.is_some() {
            self.publish(|| Update::Refresh);
        }
        rejected.retain(|_| !duplicate);
        Ok(Submitted { dropped: routed.dropped.filter(|_| runs.is_empty()), runs, rejected, duplicate })
    }

    pub(crate) async fn admit_start(&self, start: Start) -> Result<RunId, Error> {
        self.admit_start_as(start, Origin::default()).await
    }

    /// `base` has what a start by hand lacks, for one that stands in for an event.
    pub(crate) async fn admit_start_as(&self, start: Start, base: Origin) -> Result<RunId, Error> {
        let catalogue = Arc::clone(&self.shared.catalogue.borrow());
        let workflow = catalogue.plan.workflow(&start.workflow).ok_or_else(|| Error::UnknownWorkflow {
            name: start.workflow.clone(),
            known: catalogue.plan.workflows().iter().take(20).map(|workflow| workflow.name.clone()).collect(),
        })?;
        let invocation = invocation::parse(&workflow.inputs, &start.message, 0..0, &start.inputs).map_err(Ending::from);
        let invocation = invocation.and_then(|invocation| match check_inputs(&workflow.filters, &invocation) {
            Ok(()) => Ok(invocation),
            Err(objection) => Err(rejected("trigger_filters_rejected", objection)),
        });
        let origin = Origin {
            requester: start.requester,
            context: shallow(start.context)?.map(Arc::new),
            conversation: start.conversation,
            local: start.local,
            ..base
        };
        let candidate = self.candidate(&catalogue, workflow, origin, &start.message, invocation);
        let keys = start.key.map(|key| format!("start:{}:{key}", start.workflow)).into_iter().collect();
        let (runs, _) = self.admit(keys, vec![candidate], None).await?;
        runs.first().copied().ok_or_else(|| Refusal::NotRetryable("the run with this key has been pruned").into())
    }

    fn candidate(
        &self,
        catalogue: &Catalogue,
        workflow: &Arc<Workflow>,
        mut origin: Origin,
        message: &str,
        invocation: Result<Invocation, Ending>,
    ) -> Candidate {
        let pinned = self.pin(catalogue, workflow);
        let (Invocation { prompt, inputs }, rejection) = match invocation {
            Ok(invocation) => (invocation, pinned.objections[usize::from(origin.local)].clone()),
            Err(rejection) => (Invocation { prompt: message.to_owned(), ..Invocation::default() }, Some(rejection)),
        };
        let preview = crate::excerpt::start(&prompt, PREVIEW_CHARS);
        origin.message = (prompt != message).then(|| message.to_owned());
        (origin.plan, origin.prompt, origin.inputs) = (pinned.program.digest.clone(), prompt.into(), inputs);

        let now = self.now();
        let mut run = Run::new(self.shared.next_id(now), Arc::clone(&pinned.program), Arc::new(origin));
        let mut turn = Turn::new(&mut run, &self.shared.context, Role::Holder(self.node()), now);
        turn.start(rejection);
        let commit = turn.finish().unwrap_or_default();
        let summary = run.summary(true);
        let row = NewRun { id: run.id, workflow: workflow.name.clone(), preview, commit, summary };
        Candidate { state: Box::new((run, summary)), row, pinned }
    }

    fn pin(&self, catalogue: &Catalogue, workflow: &Arc<Workflow>) -> Arc<Pinned> {
        if let Some(pinned) = catalogue.pinned.lock().get(&workflow.name) {
            return Arc::clone(pinned);
        }
        let (program, stored) = Program::pin(&catalogue.plan, workflow);
        let objections = [false, true].map(|local| self.objection(&program, local));
        let pinned = Arc::new(Pinned { program: Arc::new(program), stored, saved: false.into(), objections });
        self.shared.programs.lock().insert(pinned.program.digest.clone(), Arc::clone(&pinned.program));
        catalogue.pinned.lock().insert(workflow.name.clone(), Arc::clone(&pinned));
        pinned
    }

    /// What is known to go wrong is refused before anything is paid for.
    fn objection(&self, program: &Program, local: bool) -> Option<Ending> {
        let adapters = &self.shared.adapters;
        for (id, step) in program.budgeted_steps() {
            let places = step.process.environment.choices();
            for runner in places.filter_map(|place| adapters.runner(place.daemon.is_some() && !local)) {
                for agent in step.agent.choices().chain(&step.fallback) {
                    let advice = match runner.metering(agent) {
                        Metering::Cost => continue,
                        Metering::Tokens if agent.price.is_some() => continue,
                        Metering::Tokens => "reports no cost: give the agent a `price` per million tokens",
                        Metering::Nothing => "reports neither cost nor tokens: remove the budget or use another agent",
                    };
                    let message = format!("step `{id}` is under a budget, and `{}` {advice}", agent.provider);
                    return Some(rejected("unknown_cost", message));
                }
            }
        }
        for workflow in &program.workflows {
            if let Some(account) = workflow.run_as.as_ref().filter(|name| !self.people().is_active_account(name)) {
                return Some(rejected(
                    "unknown_account",
                    format!("`run_as`: the host has no active account `{account}`"),
                ));
            }
            for step in &workflow.steps {
                if adapters.machine.is_none() && needs_machine(&step.kind) {
                    let message = format!("step `{}` runs a command or reads a file: {NO_MACHINE}", step.id);
                    return Some(rejected("no_machine", message));
                }
                if let StepKind::Write(write) = &step.kind
                    && !adapters.actions.contains_key(&write.action)
                {
                    let known: Vec<_> = adapters.actions.keys().map(String::as_str).collect();
                    let message = format!("this host has no action `{}`; it has: {}", write.action, known.join(", "));
                    return Some(rejected("unknown_action", message));
                }
            }
        }
        None
    }

    /// Starts a run if its first commit, which was reported lost, turns up. This node holds it, so no other would.
    fn look_out_for(&self, run: RunId) {
        self.in_background(|engine| async move {
            for pause in LOOKS {
                engine.sleep(Duration::from_secs(pause)).await;
                engine.send(run, Message::Wake);
            }
        });
    }

    /// Stores runs and starts them, in a task that outlives a caller who gives up. Says whether they were duplicates.
    async fn admit(
        &self,
        keys: Vec<String>,
        candidates: Vec<Candidate>,
        dropped: Option<DroppedEvent>,
    ) -> Result<(Vec<RunId>, bool), Error> {
        if self.shared.closing.is_cancelled() {
            return Err(Error::ShutDown);
        }
        let holder = candidates.first().and_then(|candidate| candidate.state.0.holder).unwrap_or_else(|| self.node());
        let mut admission = Admission { holder, keys, plans: Vec::new(), runs: Vec::new(), dropped };
        let mut starting = Vec::with_capacity(candidates.len());
        for Candidate { state, row, pinned } in candidates {
            if !pinned.saved.load(Ordering::Acquire) {
                admission.plans.push((pinned.program.digest.clone(), Arc::clone(&pinned.stored)));
            }
            // The actor exists before the run does, so that nobody who sees the run can start a second one.
            let (mailbox, inbox) = mpsc::unbounded_channel();
            self.shared.actors.lock().insert(row.id, mailbox.clone());
            starting.push((Actor::new(self.clone(), row.id, mailbox, inbox), state, pinned));
            admission.runs.push(row);
        }
        let (engine, (sender, receiver)) = (self.clone(), oneshot::channel());
        tokio::spawn(async move {
            let ids = admission.runs.iter().map(|run| run.id).collect();
            let admitted = engine.store().admit(admission).await;
            let mut last = None;
            for (mut actor, state, pinned) in starting {
                match &admitted {
                    Ok(Admitted::New) => {
                        pinned.saved.store(true, Ordering::Release);
                        actor.admitted(state);
                    }
                    Err(StoreError::Unavailable(_)) => engine.look_out_for(state.0.id),
                    Ok(Admitted::Duplicate(_)) | Err(_) => {}
                }
                if let Some(earlier) = last.replace(actor) {
                    tokio::spawn(earlier.serve());
                }
            }
            let _ = sender.send(admitted.map(|admitted| match admitted {
                Admitted::New => (ids, false),
                Admitted::Duplicate(runs) => {
                    // The first delivery may have been stored long after it was reported lost.
                    runs.iter().for_each(|&run| engine.send(run, Message::Wake));
                    (runs, true)
                }
            }));
            if let Some(actor) = last {
                actor.serve().await;
            }
        });
        Ok(receiver.await.map_err(|_| Error::ShutDown)??)
    }
}
