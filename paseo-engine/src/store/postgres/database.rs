//! Connections, and statements that always end in time.

use std::error::Error;
use std::fmt::Write;
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::address::Address;
use crate::store::StoreError;
use crate::store::columns::{FORMAT, check_format};

const CONNECTIONS: usize = 8;

/// What the store relies on, whatever the server's defaults are.
///
/// Plans are cached for as long as a connection lasts. One that was made while a table was nearly empty would go on
/// scanning it when it is large, so scans are ruled out: every statement has an index.
pub(super) const SESSION_SETTINGS: &str = "
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET jit = off;
    SET idle_in_transaction_session_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
";

/// A statement gets this long. A connection that was cut without a word would otherwise hold it for many minutes.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

pub(super) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Database {
    pub(super) address: Address,
    pool: Pool,
}

/// An error with its causes spelt out. The client library's own messages are as short as "db error".
#[derive(Debug, thiserror::Error)]
#[error("PostgreSQL: {message}")]
struct Failure {
    message: String,
    #[source]
    cause: Box<dyn Error + Send + Sync>,
}

pub(super) fn failure(cause: impl Error + Send + Sync + 'static) -> StoreError {
    let mut message = cause.to_string();
    for source in std::iter::successors(cause.source(), |&error| error.source()) {
        let _ = write!(message, ": {source}");
    }
    if message.contains("server does not support TLS") {
        message.push_str(" (on a network that you trust, add `?sslmode=disable` to the URL)");
    }
    StoreError::unavailable(Failure { message, cause: cause.into() })
}

pub(super) fn no_answer() -> StoreError {
    StoreError::unavailable("PostgreSQL did not answer in time")
}

impl Database {
    /// Connects, and creates the tables if there are none.
    pub(super) async fn open(address: Address) -> Result<Self, StoreError> {
        let settings = Hook::async_fn(|client: &mut deadpool_postgres::ClientWrapper, _| {
            Box::pin(async { client.batch_execute(SESSION_SETTINGS).await.map_err(HookError::Backend) })
        });
        let manager = Manager::new(address.config.clone(), address.tls.clone());
        let pool = Pool::builder(manager).max_size(CONNECTIONS).post_create(settings).build().map_err(failure)?;
        let database = Self { address, pool };
        let mut client = database.client().await?;
        let format = tokio::time::timeout(PATIENCE, format(&mut client)).await.map_err(|_| no_answer())?;
        check_format(format.map_err(failure)?)?;
        Ok(database)
    }

    async fn client(&self) -> Result<Object, StoreError> {
        tokio::time::timeout(PATIENCE, self.pool.get()).await.map_err(|_| no_answer())?.map_err(|error| match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => failure(error),
            error => failure(error),
        })
    }

    /// Runs one statement, which is its own transaction. The inner error is the statement's.
    pub(super) async fn attempt(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Result<Vec<Row>, tokio_postgres::Error>, StoreError> {
        let client = self.client().await?;
        let query = async { client.query(&client.prepare_cached(sql).await?, parameters).await };
        let answer = tokio::time::timeout(PATIENCE, query).await;
        answer.map_err(|_| {
            drop(Object::take(client));
            // The idle ones went the same way, and each would cost a caller as long to find that out.
            self.pool.retain(|_, _| false);
            no_answer()
        })
    }

    pub(super) async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        self.attempt(sql, parameters).await?.map_err(failure)
    }

    /// Runs a statement and reads each of its rows.
    pub(super) async fn map<T>(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        read: impl FnMut(&Row) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        self.query(sql, parameters).await?.iter().map(read).collect()
    }
}

/// The format of the tables, which are created first if need be.
async fn format(client: &mut Object) -> Result<i64, tokio_postgres::Error> {
    let tx = client.transaction().await?;
    tx.batch_execute("SELECT pg_advisory_xact_lock(1347634764, 0)").await?;
    // Read from the catalogue itself, since `to_regclass` may answer from a cache that is older than the lock.
    let exists = "SELECT FROM pg_tables WHERE tablename = 'paseo_format' AND schemaname = ANY (current_schemas(false))";
    if tx.query(exists, &[]).await?.is_empty() {
        tx.batch_execute(include_str!("schema.sql")).await?;
        tx.execute("INSERT INTO paseo_format VALUES ($1)", &[&i64::from(FORMAT)]).await?;
    }
    let format = tx.query_one("SELECT version FROM paseo_format", &[]).await?.try_get(0)?;
    tx.commit().await?;
    Ok(format)
}
