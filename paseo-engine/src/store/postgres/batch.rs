//! Admissions and appends. Whatever is queued when the last batch returns goes out as one statement.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_postgres::error::SqlState;

use super::database::{Database, failure};
use super::rows::{column, run_id};
use crate::id::NodeId;
use crate::store::columns::{count_column, time_column};
use crate::store::{Admission, Admitted, Append, StoreError, Summary};

const LARGEST_BATCH: usize = 256;

/// A batch is closed once it carries this many bytes, so that it goes out well within a statement's time.
const HEAVY_BATCH: usize = 4 << 20;

const WRITE: &str =
    "SELECT * FROM paseo_write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17,
                                               $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29)";

pub(super) enum Write {
    Admit(Admission),
    Append(Append),
}

/// An append that was made is answered with [`Admitted::New`].
type Answer = Result<Admitted, StoreError>;
type Job = (Write, oneshot::Sender<Answer>);

/// The sending end. The task ends when this is dropped and the queue is empty.
pub(super) struct Batches(mpsc::UnboundedSender<Job>);

impl Batches {
    pub(super) fn start(database: Arc<Database>) -> Self {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                let (mut weight, mut batch) = (first.0.weight(), vec![first]);
                while batch.len() < LARGEST_BATCH
                    && weight < HEAVY_BATCH
                    && let Ok(job) = queue.try_recv()
                {
                    weight += job.0.weight();
                    batch.push(job);
                }
                commit(&database, batch).await;
            }
        });
        Self(jobs)
    }

    pub(super) async fn write(&self, write: Write) -> Answer {
        let (reply, answer) = oneshot::channel();
        // A job that cannot be sent is dropped with its `reply`, which is reported below.
        let _ = self.0.send((write, reply));
        answer.await.unwrap_or_else(|_| Err(StoreError::unavailable("the runtime that connected has stopped")))
    }
}

impl Write {
    fn weight(&self) -> usize {
        match self {
            Self::Admit(Admission { runs, plans, .. }) => {
                runs.iter().map(|run| run.commit.len()).chain(plans.iter().map(|(_, plan)| plan.len())).sum()
            }
            Self::Append(append) => append.commit.len(),
        }
    }

    fn author(&self) -> Option<NodeId> {
        match self {
            Self::Admit(admission) => Some(admission.holder),
            Self::Append(append) => append.holder,
        }
    }
}

async fn commit(database: &Database, batch: Vec<Job>) {
    let (writes, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let answers = match send(database, &writes).await {
        Ok(Ok(answers)) => answers,
        // The server refused the statement and rolled it back. One write may be to blame, and must not fail the others.
        Ok(Err(error)) if writes.len() > 1 && was_rolled_back(&error) => {
            for job in writes.into_iter().zip(replies) {
                Box::pin(commit(database, vec![job])).await;
            }
            return;
        }
        Ok(Err(error)) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => vec![Err(StoreError::Conflict)],
        Ok(Err(error)) => vec![Err(failure(error)); writes.len()],
        Err(error) => vec![Err(error); writes.len()],
    };
    for (reply, answer) in replies.into_iter().zip(answers) {
        let _ = reply.send(answer);
    }
}

/// A fatal error, such as a shutdown, can also come after the commit.
fn was_rolled_back(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|error| error.parsed_severity() == Some(tokio_postgres::error::Severity::Error))
}

async fn send(database: &Database, writes: &[Write]) -> Result<Result<Vec<Answer>, tokio_postgres::Error>, StoreError> {
    let (mut events, mut appends) = (Events::default(), Appends::default());
    let items = writes.iter().map(|write| match write {
        Write::Admit(admission) => events.push(admission),
        Write::Append(append) => Ok(-appends.push(append)),
    });
    let items = items.collect::<Result<Vec<i32>, _>>()?;
    let author = writes.iter().map(Write::author).reduce(|one, other| one.filter(|_| one == other)).flatten();
    let author = author.map_or_else(String::new, |node| node.0.to_string());

    let (e, a) = (&events, &appends);
    #[rustfmt::skip]
    let answer = database.attempt(WRITE, &[
        &author,
        &e.holder, &e.at, &e.keys_end, &e.plans_end, &e.runs_end, &e.dropped_id, &e.dropped,
        &e.keys,
        &e.plan_digest, &e.plan_body,
        &e.run_id, &e.workflow, &e.preview, &e.body,
        &e.summary.status, &e.summary.live, &e.summary.busy, &e.summary.asking, &e.summary.wake_at,
        &a.run, &a.position, &a.holder, &a.body,
        &a.summary.status, &a.summary.live, &a.summary.busy, &a.summary.asking, &a.summary.wake_at,
    ]).await?;
    let rows = match answer {
        Ok(rows) => rows,
        Err(error) => return Ok(Err(error)),
    };

    let mut refusals = BTreeMap::<i32, Answer>::new();
    for row in &rows {
        let answer = match column(row, 1)? {
            "duplicate" => {
                column::<Vec<&[u8]>>(row, 2)?.into_iter().map(run_id).collect::<Result<_, _>>().map(Admitted::Duplicate)
            }
            "fenced" => Err(StoreError::Fenced),
            _ => Err(StoreError::Conflict),
        };
        refusals.insert(column(row, 0)?, answer);
    }
    Ok(Ok(items.iter().map(|item| refusals.remove(item).unwrap_or(Ok(Admitted::New))).collect()))
}

/// The columns of the events, as `paseo_write` takes them.
#[derive(Default)]
struct Events<'a> {
    holder: Vec<i64>,
    at: Vec<Option<i64>>,
    keys_end: Vec<i32>,
    plans_end: Vec<i32>,
    runs_end: Vec<i32>,
    dropped_id: Vec<Option<&'a [u8]>>,
    dropped: Vec<Option<Vec<u8>>>,
    keys: Vec<&'a [u8]>,
    plan_digest: Vec<&'a [u8]>,
    plan_body: Vec<&'a [u8]>,
    run_id: Vec<&'a [u8]>,
    workflow: Vec<&'a [u8]>,
    preview: Vec<&'a [u8]>,
    body: Vec<&'a [u8]>,
    summary: Summaries,
}

impl<'a> Events<'a> {
    /// Returns the event's number.
    fn push(&mut self, admission: &'a Admission) -> Result<i32, StoreError> {
        self.keys.extend(admission.keys.iter().map(String::as_bytes));
        for (digest, plan) in &admission.plans {
            self.plan_digest.push(digest.as_bytes());
            self.plan_body.push(plan);
        }
        for run in &admission.runs {
            self.run_id.push(run.id.as_bytes());
            self.workflow.push(run.workflow.as_bytes());
            self.preview.push(run.preview.as_bytes());
            self.body.push(&run.commit);
            self.summary.push(Some(run.summary));
        }
        self.holder.push(admission.holder.0);
        self.at.push(admission.time().map(time_column));
        self.keys_end.push(self.keys.len() as i32);
        self.plans_end.push(self.plan_digest.len() as i32);
        self.runs_end.push(self.run_id.len() as i32);
        self.dropped_id.push(admission.dropped.as_ref().map(|event| &event.id.as_bytes()[..]));
        self.dropped.push(admission.dropped.as_ref().map(serde_json::to_vec).transpose().map_err(failure)?);
        Ok(self.holder.len() as i32)
    }
}

#[derive(Default)]
struct Appends<'a> {
    run: Vec<&'a [u8]>,
    position: Vec<i64>,
    holder: Vec<Option<i64>>,
    body: Vec<&'a [u8]>,
    summary: Summaries,
}

impl<'a> Appends<'a> {
    /// Returns the append's number.
    fn push(&mut self, append: &'a Append) -> i32 {
        self.run.push(append.run.as_bytes());
        self.position.push(count_column(append.position));
        self.holder.push(append.holder.map(|node| node.0));
        self.body.push(&append.commit);
        self.summary.push(append.summary);
        self.run.len() as i32
    }
}

#[derive(Default)]
struct Summaries {
    status: Vec<Option<&'static str>>,
    live: Vec<Option<bool>>,
    busy: Vec<Option<bool>>,
    asking: Vec<Option<i64>>,
    wake_at: Vec<Option<i64>>,
}

impl Summaries {
    fn push(&mut self, summary: Option<Summary>) {
        self.status.push(summary.map(|summary| summary.status.as_str()));
        self.live.push(summary.map(|summary| summary.live));
        self.busy.push(summary.map(|summary| summary.busy));
        self.asking.push(summary.and_then(|summary| summary.asking).map(|audience| audience.0));
        self.wake_at.push(summary.and_then(|summary| summary.wake_at).map(time_column));
    }
}
