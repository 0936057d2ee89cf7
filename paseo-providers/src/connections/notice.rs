//! How a run's progress is shown where it was asked for.

use paseo_engine::{AdapterError, Notice, NoticeKind, RunStatus};

/// What a reaction says. Each replaces those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Queued,
    Started,
    Done,
    Failed,
}

impl Phase {
    pub(super) fn of(notice: &Notice) -> Option<Self> {
        match notice.kind {
            NoticeKind::Queued => Some(Self::Queued),
            NoticeKind::Started => Some(Self::Started),
            NoticeKind::Ended { status: RunStatus::Succeeded, .. } => Some(Self::Done),
            NoticeKind::Ended { .. } => Some(Self::Failed),
            _ => None,
        }
    }

    /// Whether the reaction of `other` must go. A run that is retried starts again after it has failed.
    pub(super) fn replaces(self, other: Self) -> bool {
        match self {
            Self::Queued => false,
            Self::Started => matches!(other, Self::Queued | Self::Failed),
            Self::Done | Self::Failed => matches!(other, Self::Queued | Self::Started),
        }
    }

    pub(super) const ALL: [Self; 4] = [Self::Queued, Self::Started, Self::Done, Self::Failed];
}

/// What to say of a run that did not succeed, as Markdown.
pub(super) fn failure(notice: &Notice) -> Option<String> {
    let NoticeKind::Ended { status, reason, advice } = &notice.kind else { return None };
    let ending = match status {
        RunStatus::Succeeded => return None,
        RunStatus::Rejected => "did not start",
        RunStatus::TimedOut => "timed out",
        RunStatus::Halted => "was halted",
        RunStatus::Cancelled => "was cancelled",
        _ => "failed",
    };
    let why = match (advice, reason) {
        (Some(advice), _) => format!(": {}", advice.trim_end_matches('.')),
        (None, Some(reason)) => format!(" (`{reason}`)"),
        (None, None) => String::new(),
    };
    Some(format!("Workflow `{}` {ending}{why}. Run `{}`.", notice.workflow, notice.run))
}

/// Makes every change even if one fails, as when the bot may post but not react, and returns the error most worth a
/// second try.
pub(super) fn worst(results: impl IntoIterator<Item = Result<(), AdapterError>>) -> Result<(), AdapterError> {
    let errors = results.into_iter().filter_map(Result::err);
    errors.min_by_key(|error| !matches!(error, AdapterError::Transient(_))).map_or(Ok(()), Err)
}
