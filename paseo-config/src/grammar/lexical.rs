//! The forms of string: names and durations.

use std::time::Duration;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lexical {
    Any,
    NonEmpty,
    Identifier,
    Dotted,
    Slug,
    Variable,
    Repository,
    /// Working time: a day at most.
    Duration,
    /// Elapsed time, which may be in days.
    LongDuration,
}

impl Lexical {
    /// What is wrong with `text`, and how to put it right.
    pub(crate) fn fault(self, text: &str) -> Option<(String, &'static str)> {
        let unless = |valid: bool, what: &str, help| (!valid).then(|| (format!("`{text}` is not {what}"), help));
        match self {
            Self::Any => None,
            _ if text.trim().is_empty() => Some(("this is empty".to_owned(), "give it a value, or remove it")),
            Self::NonEmpty => None,
            Self::Identifier => unless(
                is_identifier(text),
                "a valid name",
                "start with a lower-case letter, then use lower-case letters, digits, `_` and `-`",
            ),
            Self::Dotted => unless(
                text.split_once('.').is_some_and(|(provider, name)| is_identifier(provider) && is_identifier(name)),
                "of the form `provider.name`",
                "join two lower-case names with one dot, as in `slack.mention` or `slack.reply`",
            ),
            Self::Slug => unless(
                is_slug(text),
                "a slug",
                "use up to 100 lower-case letters and digits, with single `-` between them",
            ),
            Self::Variable => unless(
                !text.contains(|c: char| c == '=' || c.is_control()),
                "the name of a variable",
                "a name cannot hold `=` or a control character",
            ),
            Self::Repository => unless(
                text.split_once('/')
                    .is_some_and(|(owner, name)| !owner.is_empty() && !name.is_empty() && !name.contains('/'))
                    && !text.contains(char::is_whitespace),
                "a repository",
                "write it as `owner/name`",
            ),
            Self::Duration => match duration(text) {
                None => unless(
                    false,
                    "a duration",
                    "write one whole number above zero and one of `ms`, `s`, `m` or `h`, as in `90m`",
                ),
                Some(length) if length > DAY => {
                    unless(false, "within 24h", "this counts working time; `wall_clock` and `due` take days")
                }
                Some(_) => unless(!text.ends_with('d'), "in a unit of working time", "write `24h`"),
            },
            Self::LongDuration => unless(
                duration(text).is_some_and(|length| length <= 3650 * DAY),
                "a duration of at most 3650d",
                "write one whole number above zero and one of `ms`, `s`, `m`, `h` or `d`, as in `7d`",
            ),
        }
    }

    /// The same rule for a JSON Schema, as far as a pattern can say it.
    pub(crate) fn pattern(self) -> Option<&'static str> {
        Some(match self {
            Self::Any => return None,
            Self::NonEmpty => r"\S",
            Self::Identifier => "^[a-z][a-z0-9_-]*$",
            Self::Dotted => r"^[a-z][a-z0-9_-]*\.[a-z][a-z0-9_-]*$",
            Self::Slug => "^[a-z0-9]+(-[a-z0-9]+)*$",
            Self::Variable => "^[^=]+$",
            Self::Repository => r"^[^/\s]+/[^/\s]+$",
            Self::Duration => "^[1-9][0-9]*(ms|s|m|h)$",
            Self::LongDuration => "^[1-9][0-9]*(ms|s|m|h|d)$",
        })
    }
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_' || b == b'-')
}

pub(crate) fn is_slug(text: &str) -> bool {
    let word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
    text.len() <= 100 && text.split('-').all(word)
}

/// One number and one unit. A number too large to hold gives the longest duration, which every limit refuses.
pub(crate) fn duration(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, millis) = UNITS.iter().find(|(name, _)| *name == unit)?;
    (!digits.is_empty() && !digits.starts_with('0'))
        .then(|| Duration::from_millis(digits.parse().unwrap_or(u64::MAX).saturating_mul(*millis)))
}

/// A duration of elapsed time as an author would write it.
pub(crate) fn written_long(duration: Duration) -> String {
    let days = duration.as_millis() / DAY.as_millis();
    if days > 1 && days * DAY.as_millis() == duration.as_millis() { format!("{days}d") } else { written(duration) }
}

/// A duration of working time as an author would write it.
pub(crate) fn written(duration: Duration) -> String {
    let millis = duration.as_millis() as u64;
    let (name, unit) = UNITS[1..].iter().find(|(_, unit)| millis.is_multiple_of(*unit)).unwrap_or(&("ms", 1));
    format!("{}{name}", millis / unit)
}
