//! From columns to values.

use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use super::database::failure;
use crate::id::RunId;
use crate::store::columns::time_from_column;
use crate::store::{Audience, RunListing, StoreError, Summary};

pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index).map_err(failure)
}

pub(super) fn text(row: &Row, index: usize) -> Result<String, StoreError> {
    String::from_utf8(column(row, index)?).map_err(failure)
}

pub(super) fn run_id(bytes: &[u8]) -> Result<RunId, StoreError> {
    bytes.try_into().map(RunId::from_bytes).map_err(failure)
}

/// Reads a row that starts with `holder, status, busy, asking, wake_at`.
pub(super) fn summary(row: &Row) -> Result<Summary, StoreError> {
    Ok(Summary {
        live: column::<Option<i64>>(row, 0)?.is_some(),
        status: column::<&str>(row, 1)?.parse().map_err(failure)?,
        busy: column(row, 2)?,
        asking: column::<Option<_>>(row, 3)?.map(Audience),
        wake_at: column::<Option<i64>>(row, 4)?.map(time_from_column),
    })
}

/// Reads a row of `id, workflow, status, preview`.
pub(super) fn listing(id: RunId, row: &Row) -> Result<RunListing, StoreError> {
    let status = column::<&str>(row, 2)?.parse().map_err(failure)?;
    let asking = column::<Option<_>>(row, 4)?.map(Audience);
    Ok(RunListing { id, workflow: text(row, 1)?, status, preview: text(row, 3)?, asking })
}
