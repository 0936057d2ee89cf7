//! The statements that read.

use std::collections::BTreeMap;

use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::Fault;
use crate::clock::Time;
use crate::id::{NodeId, RunId};
use crate::status::RunStatus;
use crate::store::columns::{
    count_column, holder_from_column, time_column, time_from_column, unless_damaged, upper_bound,
};
use crate::store::{Audience, DroppedEvent, Journal, RunListing, RunQuery, Summary};

pub(super) const DUE: &str = "SELECT id FROM runs WHERE holder = ? AND wake_at <= ?";
pub(super) const NEXT_HOLDER: &str = "SELECT holder FROM runs WHERE holder > ? ORDER BY holder LIMIT 1";

/// A run's row.
pub(super) struct Entry {
    pub(super) summary: Summary,
    pub(super) holder: Option<i64>,
    pub(super) length: u64,
    pub(super) head: i64,
}

fn status(row: &Row<'_>, column: usize) -> Result<RunStatus> {
    let word = row.get::<_, String>(column)?.parse::<RunStatus>();
    word.map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

/// Reads a row that starts with `holder, status, busy, asking, wake_at`.
fn summary(row: &Row<'_>) -> Result<Summary> {
    Ok(Summary {
        live: row.get::<_, Option<i64>>(0)?.is_some(),
        status: status(row, 1)?,
        busy: row.get(2)?,
        asking: row.get::<_, Option<_>>(3)?.map(Audience),
        wake_at: row.get::<_, Option<i64>>(4)?.map(time_from_column),
    })
}

pub(super) fn entry(db: &Connection, run: RunId) -> Result<Option<Entry>> {
    db.prepare_cached("SELECT holder, status, busy, asking, wake_at, length, head FROM runs WHERE id = ?")?
        .query_row([run.as_bytes()], |row| {
            let length = row.get::<_, i64>(5)?.cast_unsigned();
            Ok(Entry { summary: summary(row)?, holder: row.get(0)?, length, head: row.get(6)? })
        })
        .optional()
}

/// The runs that `holder` holds.
pub(super) fn held(db: &Connection, holder: NodeId) -> Result<Vec<(RunId, Summary)>> {
    let mut held = db.prepare_cached("SELECT holder, status, busy, asking, wake_at, id FROM runs WHERE holder = ?")?;
    let rows = held.query_map([holder.0], |row| {
        let run = RunId::from_bytes(row.get(5)?);
        Ok(unless_damaged(run, summary(row)).map(|summary| (run, summary)))
    })?;
    rows.filter_map(Result::transpose).collect()
}

/// The distinct holders of live runs, at one seek each however many runs they hold.
pub(super) fn holders(db: &Connection) -> Result<Vec<NodeId>> {
    let mut after = db.prepare_cached(NEXT_HOLDER)?;
    let (mut holders, mut last) = (Vec::new(), i64::MIN);
    while let Some(holder) = after.query_row([last], |row| row.get(0)).optional()? {
        holders.push(NodeId(holder));
        last = holder;
    }
    Ok(holders)
}

/// The nodes that have not been seen dead, with the names of their locks.
pub(super) fn nodes(db: &Connection) -> Result<BTreeMap<NodeId, i64>> {
    let mut nodes = db.prepare_cached("SELECT id, lock FROM nodes")?;
    nodes.query_map([], |row| Ok((NodeId(row.get(0)?), row.get(1)?)))?.collect()
}

pub(super) fn due(db: &Connection, node: NodeId, now: Time) -> Result<Vec<RunId>> {
    let mut due = db.prepare_cached(DUE)?;
    due.query_map([node.0, time_column(now)], |row| row.get(0).map(RunId::from_bytes))?.collect()
}

pub(super) fn journal(db: &Connection, run: RunId, from: u64) -> Result<Option<Journal>, Fault> {
    let snapshot = db.unchecked_transaction()?;
    let Some(entry) = entry(&snapshot, run)? else { return Ok(None) };
    let mut commit = snapshot.prepare_cached("SELECT previous, body FROM commits WHERE id = ?")?;
    let (mut commits, mut next) = (Vec::new(), Some(entry.head));
    for position in (from..entry.length).rev() {
        let row: Option<(Option<i64>, Vec<u8>)> = commit.query_row([next], |row| row.try_into()).optional()?;
        let Some((previous, body)) = row else {
            return Err(Fault::Failed(format!("commit {position} of run {run} is missing").into()));
        };
        commits.push(body);
        next = previous;
    }
    commits.reverse();
    Ok(Some(Journal { holder: holder_from_column(entry.holder), summary: entry.summary, commits }))
}

pub(super) fn plan(db: &Connection, digest: &str) -> Result<Option<Vec<u8>>> {
    db.prepare_cached("SELECT body FROM plans WHERE digest = ?")?.query_row([digest], |row| row.get(0)).optional()
}

pub(super) fn listing(query: &RunQuery) -> String {
    // The store gathers no statistics, so the index that is likely the smallest is named.
    let (index, condition) = match query {
        RunQuery { asking: true, .. } => ("INDEXED BY runs_asking", "AND asking IS NOT NULL"),
        RunQuery { status: Some(status), .. } if *status != RunStatus::Succeeded => {
            ("INDEXED BY runs_by_status", "AND status <> 'succeeded' AND status = ?3")
        }
        RunQuery { workflow: Some(_), .. } => ("INDEXED BY runs_by_workflow", "AND workflow = ?2"),
        _ => ("", ""),
    };
    format!(
        "SELECT id, workflow, status, preview, asking FROM runs {index}
         WHERE id < ?1 AND (?2 IS NULL OR workflow = ?2) AND (?3 IS NULL OR status = ?3) {condition}
         ORDER BY id DESC LIMIT ?4"
    )
}

pub(super) fn runs(db: &Connection, query: &RunQuery) -> Result<Vec<RunListing>> {
    let mut runs = db.prepare_cached(&listing(query))?;
    let RunQuery { workflow, status: wanted, before, limit, .. } = query;
    let filter = params![upper_bound(before), workflow, wanted.map(RunStatus::as_str), count_column(*limit)];
    let listings = runs.query_map(filter, |row| {
        let id = RunId::from_bytes(row.get(0)?);
        let read = || -> Result<_> {
            let asking = row.get::<_, Option<_>>(4)?.map(Audience);
            Ok(RunListing { id, workflow: row.get(1)?, status: status(row, 2)?, preview: row.get(3)?, asking })
        };
        Ok(unless_damaged(id, read()))
    })?;
    listings.filter_map(Result::transpose).collect()
}

pub(super) fn dropped(db: &Connection, before: Option<RunId>, limit: usize) -> Result<Vec<DroppedEvent>, Fault> {
    let mut dropped = db.prepare_cached("SELECT event FROM dropped WHERE id < ? ORDER BY id DESC LIMIT ?")?;
    let events =
        dropped.query_map(params![upper_bound(&before), count_column(limit)], |row| row.get::<_, String>(0))?;
    events.map(|event| Ok(serde_json::from_str(&event?)?)).collect()
}

pub(super) fn record(db: &Connection, space: &str, key: &str) -> Result<Option<String>> {
    let mut record = db.prepare_cached("SELECT value FROM records WHERE space = ? AND key = ?")?;
    record.query_row([space, key], |row| row.get(0)).optional()
}

pub(super) fn records(db: &Connection, space: &str) -> Result<Vec<(String, String)>> {
    let mut records = db.prepare_cached("SELECT key, value FROM records WHERE space = ? ORDER BY key")?;
    records.query_map([space], |row| row.try_into())?.collect()
}
