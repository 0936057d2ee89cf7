//! A store in PostgreSQL, which nodes on any number of machines may share.
//!
//! Every write is a single statement. No transaction waits for a client, so a node that stalls holds up no other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use self::address::Address;
use self::batch::{Batches, Write};
use self::database::{Database, failure};
use self::nodes::{DEAD_HOLDERS, Nodes};
use self::rows::{column, run_id, text};
use super::columns::{count_column, first_id_at, holder_from_column, time_column, unless_damaged, upper_bound};
use super::{
    Admission, Admitted, Append, Change, DroppedEvent, Journal, RunListing, RunQuery, Store, StoreError, Summary,
};
use crate::clock::Time;
use crate::id::{NodeId, RunId};
use crate::status::RunStatus;

mod address;
mod batch;
mod database;
mod nodes;
mod rows;
#[cfg(test)]
mod tests;

/// How many rows one statement claims or sweeps. Its answer fits a socket's buffer, so it commits even if the client
/// has stopped reading.
const CHUNK: usize = 1_000;

/// Keeps runs in a PostgreSQL database, in tables whose names start with `paseo_`.
///
/// Clones share one handle, which works on the runtime that connected it.
///
/// ```no_run
/// # async fn connect(plan: paseo_engine::Plan) -> Result<(), paseo_engine::Error> {
/// let store = paseo_engine::store::PostgresStore::connect("postgres://flow@localhost/flow").await?;
/// let engine = paseo_engine::Engine::builder(plan, store).start().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct PostgresStore(Arc<Handle>);

struct Handle {
    database: Arc<Database>,
    nodes: Arc<Nodes>,
    batches: Batches,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.nodes.abandon();
    }
}

impl PostgresStore {
    /// How long a node that has gone silent keeps its runs, unless [another time](Self::connect_with_lease) is given.
    pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);

    /// Connects to the database at a `postgres://` URL, and creates the tables if it has none.
    ///
    /// A server on another machine must offer TLS unless `sslmode` says otherwise. Its certificate is always verified,
    /// against the system's roots or those in the file that `sslrootcert` names.
    ///
    /// # Errors
    ///
    /// [`StoreError::NewerFormat`] if a later release wrote the tables, and [`StoreError::Unavailable`] if the URL is
    /// wrong or the server cannot be used. No error holds the password.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::connect_with_lease(url, Self::DEFAULT_LEASE).await
    }

    /// Connects with another lease time. A node that cannot reach the database for two thirds of it stops working, and
    /// has the last third to end its agents before others take its runs.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect), and if `lease` is under a second or over a day.
    pub async fn connect_with_lease(url: &str, lease: Duration) -> Result<Self, StoreError> {
        if !(Duration::from_secs(1)..=Duration::from_hours(24)).contains(&lease) {
            return Err(StoreError::unavailable("a lease must last between a second and a day"));
        }
        let database = Arc::new(Database::open(Address::parse(url)?).await?);
        let nodes = Arc::new(Nodes::new(database.clone(), lease));
        Ok(Self(Arc::new(Handle { batches: Batches::start(database.clone()), database, nodes })))
    }

    /// Refuses a node that has given up, though the database may not know that yet.
    fn check_alive(&self, node: NodeId) -> Result<(), StoreError> {
        if self.0.nodes.changes.contains(node) { Ok(()) } else { Err(StoreError::Fenced) }
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn join(&self) -> Result<NodeId, StoreError> {
        self.0.nodes.join().await
    }

    async fn leave(&self, node: NodeId) -> Result<(), StoreError> {
        self.0.nodes.leave(node).await
    }

    async fn claim(&self, node: NodeId, run: Option<RunId>) -> Result<Vec<(RunId, Summary)>, StoreError> {
        let database = &self.0.database;
        self.check_alive(node)?;
        self.0.nodes.bury().await?;
        if database.query("SELECT FROM paseo_nodes WHERE id = $1", &[&node.0]).await?.is_empty() {
            return Err(StoreError::Fenced);
        }
        // The dead stay dead, so a run is still free to take for as long as its holder is one of these.
        let dead: Vec<i64> = database.map(DEAD_HOLDERS, &[], |row| column(row, 0)).await?;
        let orphans: Vec<Vec<u8>> = match run {
            _ if dead.is_empty() => Vec::new(),
            Some(run) => vec![run.as_bytes().into()],
            None => {
                let sql = "SELECT id FROM paseo_runs WHERE holder = ANY ($1)";
                database.map(sql, &[&dead], |row| column(row, 0)).await?
            }
        };
        // `+ 0` keeps the planner to the ids: the index of holders would be read whole for every chunk.
        let sql = "UPDATE paseo_runs SET holder = $1 WHERE id = ANY (ARRAY(
                       SELECT id FROM paseo_runs WHERE id = ANY ($2) AND holder + 0 = ANY ($3) ORDER BY id FOR UPDATE
                   )) RETURNING holder, status, busy, asking, wake_at, id";
        let mut taken = Vec::new();
        for chunk in orphans.chunks(CHUNK) {
            for row in database.query(sql, &[&node.0, &chunk, &dead]).await? {
                let run = run_id(column(&row, 5)?)?;
                taken.extend(unless_damaged(run, rows::summary(&row)).map(|summary| (run, summary)));
            }
        }
        Ok(taken)
    }

    async fn due(&self, node: NodeId, now: Time) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT id FROM paseo_runs WHERE holder = $1 AND wake_at <= $2";
        self.0.database.map(sql, &[&node.0, &time_column(now)], |row| run_id(column(row, 0)?)).await
    }

    async fn changed(&self, node: NodeId) -> Change {
        self.0.nodes.changes.next(node).await
    }

    async fn admit(&self, admission: Admission) -> Result<Admitted, StoreError> {
        self.check_alive(admission.holder)?;
        self.0.batches.write(Write::Admit(admission)).await
    }

    async fn append(&self, append: Append) -> Result<(), StoreError> {
        append.holder.map_or(Ok(()), |holder| self.check_alive(holder))?;
        self.0.batches.write(Write::Append(append)).await.map(drop)
    }

    async fn journal(&self, run: RunId, from: u64) -> Result<Option<Journal>, StoreError> {
        let sql = "SELECT holder, status, busy, asking, wake_at, length,
                          ARRAY(SELECT body FROM paseo_commits WHERE run = $1 AND number >= $2 ORDER BY number)
                   FROM paseo_runs WHERE id = $1";
        let read = |row: &Row| {
            let commits: Vec<Vec<u8>> = column(row, 6)?;
            if commits.len() as u64 != column::<i64>(row, 5)?.cast_unsigned().saturating_sub(from) {
                return Err(StoreError::unavailable(format!("a commit of run {run} is missing")));
            }
            Ok(Journal { holder: holder_from_column(column(row, 0)?), summary: rows::summary(row)?, commits })
        };
        Ok(self.0.database.map(sql, &[&&run.as_bytes()[..], &count_column(from)], read).await?.pop())
    }

    async fn plan(&self, digest: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT body FROM paseo_plans WHERE digest = $1";
        Ok(self.0.database.map(sql, &[&digest.as_bytes()], |row| column(row, 0)).await?.pop())
    }

    async fn runs(&self, query: &RunQuery) -> Result<Vec<RunListing>, StoreError> {
        // Spelt out, since a partial index serves only a statement that is known to imply its condition.
        let status =
            query.status.map(RunStatus::as_str).map_or_else(String::new, |word| format!("AND status = '{word}'"));
        let asking = if query.asking { "AND asking IS NOT NULL" } else { "" };
        let (before, limit) = (upper_bound(&query.before), count_column(query.limit));
        let name = query.workflow.as_deref().map(str::as_bytes);
        let mut parameters: Vec<&(dyn ToSql + Sync)> = vec![&before, &limit];
        let workflow = name.as_ref().map_or("", |name| {
            parameters.push(name);
            "AND sha256(workflow) = sha256($3)"
        });
        let sql = format!(
            "SELECT id, workflow, status, preview, asking FROM paseo_runs WHERE id < $1 {status} {asking} {workflow}
             ORDER BY id DESC LIMIT $2"
        );
        let read = |row: &Row| run_id(column(row, 0)?).map(|id| unless_damaged(id, rows::listing(id, row)));
        Ok(self.0.database.map(&sql, &parameters, read).await?.into_iter().flatten().collect())
    }

    async fn dropped(&self, before: Option<RunId>, limit: usize) -> Result<Vec<DroppedEvent>, StoreError> {
        let sql = "SELECT event FROM paseo_dropped WHERE id < $1 ORDER BY id DESC LIMIT $2";
        let read = |row: &Row| serde_json::from_slice(column(row, 0)?).map_err(failure);
        self.0.database.map(sql, &[&upper_bound(&before), &count_column(limit)], read).await
    }

    async fn record(&self, space: &str, key: &str) -> Result<Option<String>, StoreError> {
        let sql = "SELECT value FROM paseo_records WHERE sha256(space) = sha256($1) AND sha256(key) = sha256($2)";
        Ok(self.0.database.map(sql, &[&space.as_bytes(), &key.as_bytes()], |row| text(row, 0)).await?.pop())
    }

    async fn records(&self, space: &str) -> Result<Vec<(String, String)>, StoreError> {
        let sql = "SELECT key, value FROM paseo_records WHERE sha256(space) = sha256($1) ORDER BY key";
        self.0.database.map(sql, &[&space.as_bytes()], |row| Ok((text(row, 0)?, text(row, 1)?))).await
    }

    async fn swap(
        &self,
        space: &str,
        key: &str,
        expected: Option<&str>,
        new: Option<&str>,
    ) -> Result<bool, StoreError> {
        const AS_EXPECTED: &str = "sha256(space) = sha256($1) AND sha256(key) = sha256($2) AND value = $3";
        let change = match (expected, new) {
            (None, None) => return Ok(self.record(space, key).await?.is_none()),
            (None, Some(_)) => "INSERT INTO paseo_records VALUES ($1, $2, $3) ON CONFLICT DO NOTHING".to_owned(),
            (Some(_), Some(_)) => format!("UPDATE paseo_records SET value = $4 WHERE {AS_EXPECTED}"),
            (Some(_), None) => format!("DELETE FROM paseo_records WHERE {AS_EXPECTED}"),
        };
        let sql = format!("WITH changed AS ({change} RETURNING 1) SELECT pg_notify('paseo', '') FROM changed");
        let texts: Vec<&[u8]> = [space, key].into_iter().chain(expected).chain(new).map(str::as_bytes).collect();
        let parameters: Vec<&(dyn ToSql + Sync)> = texts.iter().map(|text| text as _).collect();
        Ok(!self.0.database.query(&sql, &parameters).await?.is_empty())
    }

    async fn forget_run(&self, run: RunId, position: u64) -> Result<bool, StoreError> {
        let sql = "WITH gone AS (DELETE FROM paseo_runs WHERE id = $1 AND length = $2 AND holder IS NULL RETURNING id),
                        journal AS (DELETE FROM paseo_commits WHERE run = $1 AND EXISTS (SELECT FROM gone))
                   SELECT FROM gone";
        Ok(!self.0.database.query(sql, &[&&run.as_bytes()[..], &count_column(position)]).await?.is_empty())
    }

    async fn forget_events(&self, before: Time) -> Result<(), StoreError> {
        let (database, chunk) = (&self.0.database, count_column(CHUNK));
        let sql =
            "DELETE FROM paseo_dropped WHERE id = ANY (ARRAY(SELECT id FROM paseo_dropped WHERE id < $1 LIMIT $2))
                   RETURNING 1";
        while !database.query(sql, &[&first_id_at(before), &chunk]).await?.is_empty() {}

        let sql = "WITH page AS (SELECT key_hash FROM paseo_receipts WHERE key_hash > $1 ORDER BY key_hash LIMIT $2),
                        gone AS (
                            DELETE FROM paseo_receipts WHERE key_hash = ANY (ARRAY(SELECT key_hash FROM page))
                            AND at < $3 AND NOT EXISTS (SELECT FROM paseo_runs WHERE id = ANY (runs))
                        )
                   SELECT key_hash FROM page ORDER BY key_hash DESC LIMIT 1";
        let mut last = Some(Vec::<u8>::new());
        while let Some(after) = last {
            last = database.map(sql, &[&after, &chunk, &time_column(before)], |row| column(row, 0)).await?.pop();
        }
        Ok(())
    }
}
