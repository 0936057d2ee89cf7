//! An agent's Markdown, made safe for each service and cut to its size.

#[cfg(feature = "jira")]
mod adf;
#[cfg(any(feature = "github", feature = "linear"))]
mod defuse;
#[cfg(feature = "slack")]
mod mrkdwn;
mod split;

use pulldown_cmark::{Options, Parser};

#[cfg(feature = "jira")]
pub(super) use self::adf::{from_adf, to_adf};
#[cfg(any(feature = "github", feature = "linear"))]
pub(super) use self::defuse::{defuse_title, defused_parts};
#[cfg(feature = "slack")]
pub(super) use self::mrkdwn::to_mrkdwn;
pub(super) use self::split::{split, utf16_len};

fn parse(markdown: &str) -> Parser<'_> {
    let github = Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES | Options::ENABLE_STRIKETHROUGH;
    Parser::new_ext(markdown, github | Options::ENABLE_TASKLISTS)
}

/// Whether a link may be followed. Other targets can ping, as Slack's `!channel` does, or run a script.
fn is_web_link(target: &str) -> bool {
    let starts = |scheme: &str| target.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    // A link must fit in a message, and a document repeats it for each piece of its label.
    target.len() <= 2000 && ["https://", "http://", "mailto:"].into_iter().any(starts)
}

/// Markdown that is rich in what the converters must get right.
#[cfg(test)]
fn hostile() -> impl proptest::strategy::Strategy<Value = String> {
    use proptest::prelude::*;
    const PIECES: &[&str] = &[
        "`",
        "``",
        "```",
        "~~~",
        "\n",
        "\n\n",
        " ",
        "    ",
        "> ",
        "- ",
        "1. ",
        "# ",
        "*",
        "**",
        "_",
        "~~",
        "[",
        "]",
        "](",
        ")",
        "!",
        "\\",
        "|",
        "|-|\n",
        "<",
        ">",
        "<div>",
        "</div>",
        "<!--",
        "-->",
        "<!channel>",
        "<@U1>",
        "&",
        "&#64;",
        "&lt;",
        "@",
        "@mira",
        "@org/team",
        "fixes ",
        "Closes: ",
        "#",
        "#12",
        "o/r#3",
        "https://x.test/",
        "[^1]",
        "[^1]: ",
        "https://github.com/o/r/issues/4",
        "word",
        "é",
        "😀",
        "---\n",
        "[ ] ",
    ];
    prop::collection::vec(prop::sample::select(PIECES), 0..40).prop_map(|pieces| pieces.concat())
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: Config::default().cases.max(2000),
        ..Config::default()
    }
}
