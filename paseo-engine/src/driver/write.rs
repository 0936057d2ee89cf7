//! Performing a write once for its effect key, across runs, crashes and nodes.

use std::sync::Arc;
use std::time::Duration;

use paseo_config::StepKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Message;
use super::jobs::machine_of;
use crate::adapter::{AdapterError, Failure, Place, Write};
use crate::digest::Digest;
use crate::engine::Engine;
use crate::error::Error;
use crate::id::RunId;
use crate::run::{JobId, JobResult, Run, SlotRef, Work, WriteResult, check_depth};

const EFFECTS: &str = "engine.effects";
/// How often a write looks whether another with its key is done.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// The record of an effect key. It is never pruned.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Effect {
    /// A hash of what is written.
    content: String,
    /// The item that is writing now.
    writer: Option<(RunId, SlotRef)>,
    /// An earlier try may have taken effect.
    tried: bool,
    /// In a list, since a receipt may be null.
    receipt: Option<[Arc<Value>; 1]>,
}

pub(super) fn task(engine: Engine, run: &Run, job: JobId) -> impl Future<Output = Result<JobResult, Failure>> + use<> {
    let Work::Write { slot, ref key, ref with } = *run.job(job).work else { unreachable!("the job is a write") };
    let StepKind::Write(step) = &run.step(slot.step()).kind else { unreachable!("only a write step opens a write") };
    let (place, snapshot) = run.approved_checkout(job).unzip();
    let (run_as, repository) = (run.run_as(slot).cloned(), run.origin.repository.clone());
    let conversation = run.origin.conversation.clone();
    let write = Write { run: run.id, key: key.clone(), with: with.clone(), run_as, snapshot, repository, conversation };
    let action = step.action.clone();
    async move { perform(&engine, &action, slot, write, place).await.map(JobResult::Write) }
}

async fn perform(
    engine: &Engine,
    name: &str,
    slot: SlotRef,
    write: Write,
    place: Option<Place>,
) -> Result<WriteResult, Failure> {
    let (effects, key) = (engine.records(EFFECTS), Digest::new("effect").bytes(&write.key).hex());
    let tree = write.snapshot.as_ref().map_or("", |snapshot| &snapshot.tree);
    let content = Digest::new("content").bytes(name).json(&write.with).bytes(tree).hex();
    let me = Some((write.run, slot));

    let mut dead_writer = None;
    let effect = loop {
        let reserve = |known: Option<Effect>| match known {
            None => Some(Effect { content: content.clone(), writer: me, tried: false, receipt: None }),
            Some(known) if known.content != content || known.receipt.is_some() => Some(known),
            Some(known) if [None, me, dead_writer].contains(&known.writer) => {
                Some(Effect { writer: me, tried: true, ..known })
            }
            known => known,
        };
        let Some(effect) = engine.persist(|| effects.update(&key, reserve)).await else { continue };
        match effect {
            _ if effect.content != content => {
                let message = format!("the effect key `{}` was already used for other content", write.key);
                return Err(Failure::could_not_run(message));
            }
            Effect { receipt: Some([receipt]), .. } => return Ok(WriteResult::Receipt(receipt)),
            Effect { writer: Some(other), .. } if effect.writer != me => {
                if engine.persist(|| is_writing(engine, other)).await {
                    engine.sleep(LOOK_AGAIN).await;
                } else {
                    dead_writer = effect.writer;
                }
            }
            _ => break effect,
        }
    };

    // A write that may have landed is finished as it was approved, even if the checkout has moved on since.
    let place = place.filter(|_| !effect.tried);
    let (result, landed) = match attempt(engine, name, write, place).await {
        Ok(result) => (Ok(result), false),
        Err(AdapterError::Credentials(message)) => (Ok(WriteResult::NoCredentials(message)), false),
        Err(error) => (Err(Failure::from(error.clone())), matches!(error, AdapterError::Transient(_))),
    };
    let receipt = if let Ok(WriteResult::Receipt(receipt)) = &result { Some([Arc::clone(receipt)]) } else { None };
    // This node may have lost the run meanwhile, so the record is amended and not replaced.
    let settle = |known: Option<Effect>| match known.unwrap_or_else(|| effect.clone()) {
        known if known.content != content || known.receipt.is_some() => Some(known),
        Effect { content, writer, tried, .. } => {
            let (writer, tried) = (writer.filter(|_| writer != me), tried || landed);
            let kept = writer.is_some() || tried || receipt.is_some();
            kept.then(|| Effect { content, writer, tried, receipt: receipt.clone() })
        }
    };
    engine.persist(|| effects.update(&key, settle)).await;
    result
}

/// Whether an item that reserved a key is still at it. One whose action panicked or whose node died leaves its name.
async fn is_writing(engine: &Engine, (run, slot): (RunId, SlotRef)) -> Result<bool, Error> {
    engine.send(run, Message::Wake);
    match engine.read(run, move |seen| seen.run.is_writing(slot)).await {
        Err(Error::UnknownRun(_) | Error::Corrupt { .. }) => Ok(false),
        writing => writing,
    }
}

async fn attempt(engine: &Engine, name: &str, write: Write, place: Option<Place>) -> Result<WriteResult, AdapterError> {
    let action = engine.shared.adapters.actions.get(name);
    let action = action.ok_or_else(|| AdapterError::Credentials(format!("this host has no action `{name}`")))?;
    if let Some(account) = write.run_as.as_ref().filter(|account| !engine.people().is_active_account(account)) {
        return Err(AdapterError::Credentials(format!("the account `{account}` is not active")));
    }
    if let (Some(place), Some(approved)) = (place, &write.snapshot) {
        let now = async { machine_of(engine)?.snapshot(&place).await }.await;
        if now.map_err(|failure| AdapterError::Permanent(failure.message))?.is_none_or(|now| !approved.covers(&now)) {
            return Ok(WriteResult::Stale);
        }
    }
    let receipt = action.perform(write).await?;
    Ok(WriteResult::Receipt(Arc::new(check_depth(&receipt).map_or_else(Value::String, |()| receipt))))
}
