//! Telling a spent quota and a refused login from any other failure of a model's API.

use std::time::Duration;

use paseo_config::FailureClass;
use paseo_engine::{Execution, Failure, Time};

/// What an agent knows of why its model failed.
#[derive(Debug, Default)]
pub(crate) struct ModelError {
    pub(crate) message: String,
    /// The HTTP status.
    pub(crate) status: Option<u64>,
    /// The agent's own name for the error.
    pub(crate) kind: String,
    /// When the provider said that its limit ends.
    pub(crate) resets_at: Option<Time>,
}

impl ModelError {
    pub(crate) fn failure(self, execution: &Execution) -> Failure {
        self.at(execution.engine().now())
    }

    /// For an agent that is about to try again, for the `attempt`th time, after `wait`. Agents would go on for minutes
    /// or sleep for hours. The engine waits better: visibly, and for every run at once.
    #[cfg(feature = "local")]
    pub(crate) fn retry(mut self, execution: &Execution, attempt: u64, wait: Duration) -> Result<(), Failure> {
        // An agent's own backoff stays under a minute, so a longer wait is one that the provider asked for.
        let is_long = wait > Duration::from_secs(60);
        self.resets_at = self.resets_at.or(is_long.then(|| execution.engine().now() + wait));
        let failure = self.failure(execution);
        let gives_up = failure.class != FailureClass::AgentError && (attempt >= 3 || is_long);
        if gives_up { Err(failure) } else { Ok(()) }
    }

    fn at(self, now: Time) -> Failure {
        const QUOTA: [&str; 8] = [
            "ratelimit",
            "quota",
            "usagelimit",
            "spendlimit",
            "toomanyrequests",
            "resourceexhausted",
            "creditbalance",
            "billingerror",
        ];
        const AUTH: [&str; 7] = [
            "authentication",
            "unauthorized",
            "invalidapikey",
            "apikeynotvalid",
            "apikeyismissing",
            "notloggedin",
            "oauthtoken",
        ];
        let (letters, starts) = run_together(&format!("{} {}", self.kind, self.message));
        let says = |phrases: &[&str]| starts.iter().any(|&at| phrases.iter().any(|it| letters[at..].starts_with(it)));
        if matches!(self.status, Some(402 | 429))
            || (self.status != Some(401) && says(&QUOTA) && !says(&["diskquota", "quotation"]))
        {
            let resets_at = self.resets_at.or_else(|| Some(now + wait_in(&self.message)?));
            Failure::quota(self.message, resets_at.filter(|time| *time > now))
        } else if matches!(self.status, Some(401 | 403)) || says(&AUTH) {
            Failure::new(FailureClass::Auth, self.message)
        } else {
            Failure::new(FailureClass::AgentError, self.message)
        }
    }
}

/// The letters of `text` in lower case, and where among them its words start. `rate_limit`, `RateLimit` and
/// `rate limit` then read the same, and `accurate limit` does not.
fn run_together(text: &str) -> (String, Vec<usize>) {
    let (mut letters, mut starts) = (String::new(), Vec::new());
    for word in text.split(|c: char| !c.is_alphabetic()) {
        for (at, letter) in word.char_indices() {
            starts.extend((at == 0 || letter.is_uppercase()).then_some(letters.len()));
            letters.extend(letter.to_lowercase());
        }
    }
    (letters, starts)
}

/// The instant that a JSON count of seconds since the epoch names.
#[cfg(feature = "local")]
pub(crate) fn instant(seconds: &serde_json::Value) -> Option<Time> {
    Some(Time::from_millis(seconds.as_u64()?.saturating_mul(1000)))
}

/// The wait in a sentence such as "Please try again in 6m12s."
pub(crate) fn wait_in(message: &str) -> Option<Duration> {
    let message = message.to_lowercase();
    let leads = ["try again in ", "retry in ", "retrying in ", "retry after ", "reset after ", "resets in "];
    let rest = leads.iter().find_map(|lead| Some(message.split_once(lead)?.1))?;
    let words: Vec<_> = rest.split_whitespace().take(8).collect();
    (1..=words.len()).rev().find_map(|length| {
        let phrase = words[..length].join(" ");
        let span: jiff::Span = phrase.split(['"', '\\']).next()?.trim_end_matches(['.', ',', ')']).parse().ok()?;
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classified(status: Option<u64>, kind: &str, message: &str) -> (FailureClass, Option<u64>) {
        let error = ModelError { status, kind: kind.to_owned(), message: message.to_owned(), resets_at: None };
        let failure = error.at(Time::default());
        (failure.class, failure.retry_at.map(Time::as_millis))
    }

    #[test]
    fn errors_are_told_apart_by_status_kind_or_words() {
        use FailureClass::{AgentError, Auth, Quota};
        for (status, kind, message, class) in [
            (Some(429), "", "slow down", Quota),
            (None, "usageLimitExceeded", "You've hit your limit.", Quota),
            (Some(400), "billing_error", "Credit balance is too low", Quota),
            (None, "", "Internal error: rate_limit_error", Quota),
            (Some(403), "", "Quota exceeded for this project", Quota),
            (Some(401), "", "no quota without a key", Auth),
            (None, "", "Internal error: authentication_error", Auth),
            (None, "authentication_failed", "Not logged in", Auth),
            (Some(404), "", "model not found", AgentError),
            (None, "", "write failed: Disk quota exceeded", AgentError),
            (Some(400), "", "Unclosed quotation mark in the tool's input", AgentError),
            (Some(400), "", "Images have a separate limit", AgentError),
        ] {
            assert_eq!(classified(status, kind, message).0, class, "{message}");
        }
    }

    #[test]
    fn a_wait_is_read_from_the_message() {
        for (message, millis) in [
            ("Please try again in 6m12s. Visit the dashboard.", Some(372_000)),
            ("Please retry in 41.5s.\"}}", Some(41_500)),
            ("Your quota will reset after 2h3m4s.", Some(7_384_000)),
            ("Try again in 1 day 2 hours, or upgrade", Some(93_600_000)),
            ("Retrying in 13s...", Some(13_000)),
            ("Try again in a while", None),
        ] {
            assert_eq!(classified(Some(429), "", message).1, millis, "{message}");
        }
    }
}
