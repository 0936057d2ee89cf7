//! Everything that is printed passes through here.
//!
//! Messages, replies and diffs come from agents and strangers, so control characters are shown and never sent. That
//! holds for pipes too, which often end at a terminal. A reader that goes away is not an error.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const NOTABLE: Style = AnsiColor::Yellow.on_default();

/// Text that is safe to print: its only escape sequences are our own styles.
#[derive(Debug, Clone, Default)]
pub(crate) struct Text(String);

impl Text {
    /// Appends `text` as it is, apart from its control characters.
    pub(crate) fn plain(mut self, text: impl Display) -> Self {
        for c in text.to_string().replace("\r\n", "\n").chars() {
            if steers_terminal(c) { self.0.extend(c.escape_default()) } else { self.0.push(c) }
        }
        self
    }

    /// Appends `text` in a style, which only a terminal gets.
    pub(crate) fn styled(mut self, style: Style, text: impl Display) -> Self {
        let _ = write!(self.0, "{style}");
        self = self.plain(text);
        let _ = write!(self.0, "{style:#}");
        self
    }

    pub(crate) fn append(mut self, more: Self) -> Self {
        self.0.push_str(&more.0);
        self
    }
}

impl<T: Display> From<T> for Text {
    fn from(text: T) -> Self {
        Self::default().plain(text)
    }
}

/// Control characters, and those that reorder a line so that it reads as something else.
fn steers_terminal(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Prints a line of a command's result on standard output.
pub(crate) fn out(text: impl Into<Text>) {
    if let Err(error) = writeln!(anstream::stdout().lock(), "{}", text.into().0)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        let _ = LOST_OUTPUT.set(error);
    }
}

/// Prints a line of progress or advice on standard error.
pub(crate) fn err(text: impl Into<Text>) {
    err_part(text.into().plain('\n'));
}

/// Prints on standard error without ending the line.
pub(crate) fn err_part(text: impl Into<Text>) {
    let _ = anstream::stderr().lock().write_all(text.into().0.as_bytes());
}

pub(crate) fn error(message: impl Display) {
    err(Text::default().styled(BAD, "error").plain(": ").plain(message));
}

pub(crate) fn warning(message: impl Display) {
    err(Text::default().styled(NOTABLE, "warning").plain(": ").plain(message));
}

/// Prints the one document of `--json`.
pub(crate) fn json(document: &impl Serialize) {
    out(Text(safe_json(document)));
}

fn safe_json(document: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(document).expect("documents have string keys");
    // What JSON leaves unescaped can only be inside a string, where `\u` means the same.
    json.chars().fold(String::with_capacity(json.len()), |mut safe, c| {
        let _ = if steers_terminal(c) { write!(safe, "\\u{:04x}", u32::from(c)) } else { safe.write_char(c) };
        safe
    })
}

static LOST_OUTPUT: OnceLock<io::Error> = OnceLock::new();

/// Why some of the result was not written, as on a full disk.
pub(crate) fn lost_output() -> Option<&'static io::Error> {
    LOST_OUTPUT.get()
}

/// Sends the libraries' logs to standard error, at the level that `PASEO_FLOW_LOG` names. A server says more, and
/// says it in JSON unless a person is reading.
pub(crate) fn start_logging(server: bool) {
    struct Log;

    impl Write for Log {
        fn write(&mut self, record: &[u8]) -> io::Result<usize> {
            err_part(String::from_utf8_lossy(record));
            Ok(record.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let usual = if server { LevelFilter::INFO } else { LevelFilter::WARN };
    let level = std::env::var("PASEO_FLOW_LOG").ok().and_then(|word| word.parse().ok()).unwrap_or(usual);
    // Other crates log whole requests and frames, with the prompts and tokens in them.
    let ours = tracing_subscriber::registry().with(Targets::new().with_target("paseo_", level));
    let format = tracing_subscriber::fmt::layer().with_ansi(false).log_internal_errors(false);
    let _ = if server && !io::stderr().is_terminal() {
        ours.with(format.json().flatten_event(true).with_writer(io::stderr)).try_init()
    } else {
        ours.with(format.with_writer(|| Log)).try_init()
    };
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn control_characters_are_shown() {
        let text = Text::from("a\u{1b}[2J\u{9b}b\rc\r\n\td\u{202e}é");
        assert_eq!(text.0, "a\\u{1b}[2J\\u{9b}b\\rc\n\td\\u{202e}é");
    }

    proptest! {
        #[test]
        fn json_keeps_its_meaning_without_control_characters(text in "[\\x00-\\xff\u{202e}]{0,40}") {
            let json = safe_json(&text);
            prop_assert!(!json.chars().any(|c| c.is_control() || c == '\u{202e}'), "{}", json);
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
