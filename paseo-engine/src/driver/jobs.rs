//! Starting the task of each kind of job, and the small jobs themselves.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt as _;
use paseo_config::{FailureClass, PromptBlock};

use super::{Mailbox, Message, execute, write};
use crate::adapter::{AdapterError, Failure, Machine, Notice, Output, Reply};
use crate::digest::Digest;
use crate::engine::Engine;
use crate::event::ReplyTo;
use crate::execution::{Execution, Identity, Stop};
use crate::run::{JobId, JobResult, Run, Work, check_depth};

/// How long a call to an output may take.
const OUTPUT_LIMIT: Duration = Duration::from_secs(300);
/// The waits between tries of a notice.
const NOTICE_WAITS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(30)];
/// How long a job other than an execution may go on once shutting down has begun.
const LAST_CALL: Duration = Duration::from_secs(5);

pub(super) const NO_MACHINE: &str = "this host has no machine for commands and files; `Builder::machine` gives it one";

/// Starts the task of an open job, which ends by telling the mailbox.
pub(super) fn start(engine: &Engine, mailbox: &Mailbox, run: &Run, id: JobId) -> Option<Execution> {
    let job = run.job(id);
    // It was stopped before it began. One that is inherited may have begun, and is seen through.
    if job.abandoned && !job.inherited {
        spawn(mailbox, id, async { JobResult::Interrupted });
        return None;
    }
    if let (Some(execution), Some(slot)) = (job.execution, job.work.slot()) {
        let (step, item) = (run.name(slot.step()), run.item_number(slot));
        let identity = Identity { id: execution, run: run.id, step, item, pass: job.pass, attempt: job.attempt };
        let execution = Execution::new(engine.clone(), mailbox.clone(), id, identity);
        signal(&execution, run, id);
        spawn(mailbox, id, execute::task(run, id, execution.clone()));
        return Some(execution);
    }
    let (engine, closing) = (engine.clone(), engine.shared.closing.clone());
    let (run_id, reply_to, repeat) = (run.id, run.origin.reply_to.clone(), job.inherited);
    let work = match &*job.work {
        Work::Prepare { slot, context } => {
            let blocks = run.agent_step(slot.step()).into_iter().flat_map(|step| &step.prompt);
            let paths =
                blocks.filter_map(|block| if let PromptBlock::File(path) = block { Some(path.clone()) } else { None });
            prepare(engine, reply_to.filter(|_| *context), paths.collect()).boxed()
        }
        Work::Snapshot { of, .. } => {
            let place = run.place(*of);
            async move {
                Ok(JobResult::Snapshot(match (&engine.shared.adapters.machine, place) {
                    (Some(machine), Some(place)) => machine.snapshot(&place).await?,
                    _ => None,
                }))
            }
            .boxed()
        }
        Work::Write { .. } => write::task(engine, run, id).boxed(),
        Work::Reply { content, key, repeat: failed_before, .. } => {
            let (content, key, repeat) = (content.clone(), key.clone(), repeat || *failed_before);
            async move {
                let (output, address) = output_of(&engine, reply_to)?;
                limited(&engine, output.reply(Reply { address, content, key, repeat })).await?;
                Ok(JobResult::Done)
            }
            .boxed()
        }
        Work::Notice(tell) => {
            let (kind, workflow) = (run.notice(tell), run.program.root().name.clone());
            let key = Digest::new("notice").bytes(run_id.as_bytes()).number(id.0).hex();
            async move {
                let (output, address) = output_of(&engine, reply_to)?;
                notify(&engine, &*output, Notice { address, run: run_id, workflow, kind, key, repeat }).await
            }
            .boxed()
        }
        Work::Acquire(lock) => {
            let (lock, ticket) = (run.locks()[*lock as usize].clone(), (run_id, run.lock_round()));
            async move { Ok(engine.persist(|| engine.acquire(ticket, &lock)).await) }.boxed()
        }
        Work::Release => {
            let (locks, ticket) = (run.locks().to_vec(), (run_id, run.lock_round()));
            async move { Ok(engine.persist(|| engine.release(ticket, &locks)).await) }.boxed()
        }
        Work::Agent { .. } | Work::Command { .. } => unreachable!("these are executions"),
    };
    spawn(mailbox, id, async move {
        tokio::select! {
            biased;
            result = work => result.unwrap_or_else(|failure| {
                tracing::warn!(run = %run_id, %failure, "a call to an adapter failed");
                JobResult::Failed(failure)
            }),
            () = closing.cancelled().then(|()| tokio::time::sleep(LAST_CALL)) => JobResult::Interrupted,
        }
    });
    None
}

/// Tells an execution what the run has decided about it.
pub(super) fn signal(execution: &Execution, run: &Run, id: JobId) {
    let job = run.job(id);
    if job.output.is_some() {
        execution.change(|signal| signal.finished = true);
    }
    if job.abandoned || job.halt.is_some() {
        execution.stop(Stop::Aborted);
    }
}

fn spawn(mailbox: &Mailbox, job: JobId, work: impl Future<Output = JobResult> + Send + 'static) {
    let mailbox = mailbox.clone();
    // An `async` block would hold `work` twice, and with thousands of jobs their size is what a run costs.
    tokio::spawn(AssertUnwindSafe(work).catch_unwind().map(move |result| {
        let _ = mailbox.send(Message::Closed(job, result.unwrap_or_else(|_| JobResult::Failed(panicked()))));
    }));
}

pub(super) fn panicked() -> Failure {
    Failure::new(FailureClass::AgentError, "an adapter of this host panicked")
}

pub(super) fn machine_of(engine: &Engine) -> Result<&Arc<dyn Machine>, Failure> {
    engine.shared.adapters.machine.as_ref().ok_or_else(|| Failure::could_not_run(NO_MACHINE))
}

fn output_of(engine: &Engine, reply_to: Option<ReplyTo>) -> Result<(Arc<dyn Output>, serde_json::Value), Failure> {
    let ReplyTo { connection, address } =
        reply_to.ok_or_else(|| Failure::could_not_run("the run has no conversation"))?;
    let output = engine.shared.adapters.outputs.get(&connection).cloned();
    Ok((output.ok_or_else(|| Failure::could_not_run(format!("this host has no connection `{connection}`")))?, address))
}

async fn limited<T>(engine: &Engine, call: impl Future<Output = Result<T, AdapterError>>) -> Result<T, AdapterError> {
    tokio::select! {
        biased;
        result = call => result,
        () = engine.sleep(OUTPUT_LIMIT) => Err(AdapterError::Transient("the service did not answer in five minutes".into())),
    }
}

async fn prepare(engine: Engine, reply_to: Option<ReplyTo>, paths: Vec<String>) -> Result<JobResult, Failure> {
    let mut context = None;
    if reply_to.is_some() {
        let (output, address) = output_of(&engine, reply_to)?;
        let fetched = limited(&engine, output.context(&address)).await?;
        check_depth(&fetched).map_err(Failure::could_not_run)?;
        context = Some(Arc::new(fetched));
    }
    let mut files = Vec::new();
    for path in paths {
        files.push(machine_of(&engine)?.read(&path).await?);
    }
    Ok(JobResult::Prepared { context, files })
}

async fn notify(engine: &Engine, output: &dyn Output, mut notice: Notice) -> Result<JobResult, Failure> {
    let mut waits = NOTICE_WAITS.into_iter();
    loop {
        match (limited(engine, output.notify(notice.clone())).await, waits.next()) {
            (Err(AdapterError::Transient(_)), Some(wait)) => engine.sleep(wait).await,
            (result, _) => return Ok(result.map(|()| JobResult::Done)?),
        }
        notice.repeat = true;
    }
}
