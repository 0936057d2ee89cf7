//! Why an event starts nothing.

use serde::{Deserialize, Serialize};

/// Why an event started no run at all.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    /// The first reason that applies.
    pub reason: DropReason,
    /// What its source said, if that refused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The first few workflows that listen for such events, and what each objected to.
    pub unmatched: Vec<Unmatched>,
}

/// The kinds of [`Dropped`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DropReason {
    /// Nothing listens to its connection or resource.
    NoProjectRoute,
    /// The connection's own identity is not known.
    ConfigurationUnavailable,
    /// No workflow has a matching `on`.
    NoTriggerForSource,
    /// Some have, and their filters excluded it.
    TriggerFiltersRejected,
}

impl DropReason {
    /// Its word in JSON.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::NoProjectRoute => "no_project_route",
            Self::ConfigurationUnavailable => "configuration_unavailable",
            Self::NoTriggerForSource => "no_trigger_for_source",
            Self::TriggerFiltersRejected => "trigger_filters_rejected",
        }
    }
}

/// A workflow that an event does not start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unmatched {
    /// Its name.
    pub workflow: String,
    /// Why not, in a sentence.
    pub why: String,
}
