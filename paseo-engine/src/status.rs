//! The words for the state of a run or step, and for what a person decides.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A word that is not among those allowed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("`{word}` is not one of: {}", allowed.join(", "))]
#[non_exhaustive]
pub struct UnknownWord {
    /// What was given.
    pub word: String,
    /// What is allowed.
    pub allowed: &'static [&'static str],
}

/// An enum whose variants are words in JSON, on the command line and in the store.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// Every word.
            pub const WORDS: &'static [&'static str] = &[$($word),*];

            /// Its word.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = UnknownWord;

            fn from_str(word: &str) -> Result<Self, UnknownWord> {
                match word {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(UnknownWord { word: word.to_owned(), allowed: Self::WORDS }),
                }
            }
        }
    };
}

words! {
    /// The state of a run.
    RunStatus {
        /// A step is working.
        Running = "running",
        /// It waits for a person, a quota, a daemon or another run.
        Waiting = "waiting",
        /// It needs someone to resume it.
        Suspended = "suspended",
        /// Every step succeeded or was skipped.
        Succeeded = "succeeded",
        /// A step failed.
        Failed = "failed",
        /// It passed its `max_runtime` or `wall_clock`.
        TimedOut = "timed_out",
        /// A decision was rejected or expired.
        Halted = "halted",
        /// Someone cancelled it.
        Cancelled = "cancelled",
        /// It was refused before any step began.
        Rejected = "rejected",
    }
}

impl RunStatus {
    /// Whether the run is over.
    pub const fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Waiting | Self::Suspended)
    }
}

words! {
    /// The state of a step.
    StepStatus {
        /// It has not begun.
        Pending = "pending",
        /// It is working.
        Running = "running",
        /// It waits for a person or a time.
        Waiting = "waiting",
        /// It needs the run to be resumed.
        Suspended = "suspended",
        /// It has its result.
        Succeeded = "succeeded",
        /// Its `if` was false, or a step before it did not succeed.
        Skipped = "skipped",
        /// It failed.
        Failed = "failed",
        /// It, or the run, passed a deadline.
        TimedOut = "timed_out",
        /// A person rejected it.
        Rejected = "rejected",
        /// Nobody decided in time.
        Expired = "expired",
        /// It was stopped.
        Cancelled = "cancelled",
    }
}

words! {
    /// What a person decides.
    Outcome {
        /// Go on, once enough people have said so.
        Approve = "approve",
        /// Go back to `loop_to`, with the note as feedback.
        RequestChanges = "request_changes",
        /// Do not go on.
        Reject = "reject",
        /// End the whole run.
        Cancel = "cancel",
    }
}
