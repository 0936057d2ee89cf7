//! The identities of runs, executions and nodes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::clock::Time;

/// Text that is not an id.
#[derive(Debug, Clone, thiserror::Error)]
#[error("`{text}` is not an id: expected a UUID")]
#[non_exhaustive]
pub struct InvalidId {
    /// What was given.
    pub text: String,
}

macro_rules! uuid_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Uuid);

        impl $name {
            /// The id with these bytes.
            pub const fn from_bytes(bytes: [u8; 16]) -> Self {
                Self(Uuid::from_bytes(bytes))
            }

            /// The id's bytes, which sort as the id does.
            pub const fn as_bytes(&self) -> &[u8; 16] {
                self.0.as_bytes()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                Uuid::try_parse(text).map(Self).map_err(|_| InvalidId { text: text.to_owned() })
            }
        }
    };
}

uuid_id! {
    /// Names a run. It is a version 7 UUID, so ids sort by the time of creation.
    RunId
}

uuid_id! {
    /// Names one launch of an agent or command. It is derived from the run, step, item, pass and attempt.
    ExecutionId
}

impl RunId {
    /// The id of a run created at `time`; `unique` tells it from the others of that millisecond.
    pub fn at(time: Time, unique: [u8; 10]) -> Self {
        Self(uuid::Builder::from_unix_timestamp_millis(time.as_millis(), &unique).into_uuid())
    }

    /// When the run was created.
    pub fn created_at(&self) -> Time {
        Time::from_millis((self.0.as_u128() >> 80) as u64)
    }
}

impl ExecutionId {
    /// The id that a hash stands for, shaped as a version 4 UUID.
    pub fn from_hash(hash: [u8; 16]) -> Self {
        Self(uuid::Builder::from_random_bytes(hash).into_uuid())
    }
}

/// Names one started engine, which holds the leases of its runs. A store never gives the same id out twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(pub i64);
