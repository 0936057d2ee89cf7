//! How the SQL stores put values into columns.

use super::StoreError;
use crate::clock::Time;
use crate::id::{NodeId, RunId};

/// The version of the tables that this release writes.
pub(super) const FORMAT: u32 = 1;

/// The `holder` of a live run that has none. Null there means that the run is not live.
pub(super) const NOBODY: i64 = 0;

pub(super) fn check_format(found: i64) -> Result<(), StoreError> {
    match u32::try_from(found) {
        Ok(FORMAT) => Ok(()),
        Ok(found) if found > FORMAT => Err(StoreError::NewerFormat { found, supported: FORMAT }),
        _ => Err(StoreError::unavailable(format!("its format version, {found}, is not one that any release wrote"))),
    }
}

pub(super) fn holder_from_column(holder: Option<i64>) -> Option<NodeId> {
    holder.filter(|holder| *holder != NOBODY).map(NodeId)
}

pub(super) fn time_column(time: Time) -> i64 {
    count_column(time.as_millis())
}

pub(super) fn time_from_column(millis: i64) -> Time {
    Time::from_millis(millis.cast_unsigned())
}

pub(super) fn count_column(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Bytes that sort after just the ids that are older than `before`, or after every id.
pub(super) fn upper_bound(before: &Option<RunId>) -> &[u8] {
    before.as_ref().map_or(&[0xff; 17], |id| id.as_bytes())
}

/// Bytes that sort after just the ids that were made before `time`. An id starts with 48 bits of milliseconds.
pub(super) fn first_id_at(time: Time) -> Vec<u8> {
    match time.as_millis().to_be_bytes() {
        [0, 0, millis @ ..] => millis.to_vec(),
        _ => upper_bound(&None).to_vec(),
    }
}

/// Leaves a run whose row cannot be read out of a list, so that the others are still listed and taken over.
pub(super) fn unless_damaged<T>(run: RunId, row: Result<T, impl std::fmt::Display>) -> Option<T> {
    row.inspect_err(|error| tracing::error!(%run, %error, "a run's entry in the store is damaged")).ok()
}
