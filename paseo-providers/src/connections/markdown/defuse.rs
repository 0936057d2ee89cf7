//! Markdown that mentions nobody, closes no issue and hides no comment.
//!
//! GitHub looks for these in the rendered text, outside code. So they are found in the parsed text too, where `&#64;`
//! is `@`, and put in code spans; the rest of the source stays as it was written.

use std::ops::Range;

use pulldown_cmark::{Event, Tag, TagEnd, TextMergeWithOffset};

use super::{split, utf16_len};

const CLOSING_WORDS: [&str; 9] =
    ["close", "closes", "closed", "fix", "fixes", "fixed", "resolve", "resolves", "resolved"];

/// The parts of a long text, each defused as it will be parsed: by itself.
pub(in crate::connections) fn defused_parts(markdown: &str, limit: usize) -> Vec<String> {
    split(markdown, limit, |part| utf16_len(&defuse(part))).iter().map(|part| defuse(part)).collect()
}

fn defuse(markdown: &str) -> String {
    let mut text = markdown.to_owned();
    // An edit can change how its neighbours parse, so the result counts only when a fresh parse finds nothing.
    for _ in 0..4 {
        let edits = edits(&text);
        if edits.is_empty() {
            return text;
        }
        text = apply(&text, &edits);
    }
    let longest = markdown.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{markdown}\n{fence}")
}

/// A title is one line of plain text, and becomes the subject of the commit that merges it.
///
/// It is cut before it is defused, or the cut could open a code span.
pub(in crate::connections) fn defuse_title(title: &str, limit: usize) -> String {
    let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut shorter = (0..=limit).rev().map(|length| defuse_line(format!("{title:.length$}")));
    shorter.find(|title| title.chars().count() <= limit).unwrap_or_default()
}

fn defuse_line(title: String) -> String {
    let plain = title.replace('`', "'");
    let found = Scanner::default().hazards(&plain);
    if found.is_empty() {
        return title;
    }
    apply(&plain, &found.into_iter().map(|at| (at.clone(), format!("`{}`", &plain[at]))).collect::<Vec<_>>())
}

type Edit = (Range<usize>, String);

fn apply(source: &str, edits: &[Edit]) -> String {
    let (mut out, mut done) = (String::with_capacity(source.len()), 0);
    for (range, new) in edits {
        // What lies inside a link that was replaced whole is gone.
        if range.start >= done {
            out.push_str(&source[done..range.start]);
            // Backticks that touch would make one longer delimiter.
            out.extend((out.ends_with('`') && new.starts_with('`')).then_some(' '));
            out.push_str(new);
            out.extend((new.ends_with('`') && source[range.end..].starts_with('`')).then_some(' '));
            done = range.end;
        }
    }
    out + &source[done..]
}

/// Nothing if the text is harmless.
fn edits(source: &str) -> Vec<Edit> {
    let (mut edits, mut harmful, mut in_code, mut scanner) = (Vec::new(), false, false, Scanner::default());
    for (event, mut range) in TextMergeWithOffset::new(super::parse(source).into_offset_iter()) {
        let edit = match event {
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => {
                in_code = matches!(event, Event::Start(_));
                continue;
            }
            Event::Text(text) if !in_code => {
                let found = scanner.hazards(&text);
                // The parser leaves the backslash of an escape out of the range.
                if source[..range.start].ends_with('\\') && text.starts_with(|c: char| c.is_ascii_punctuation()) {
                    range.start -= 1;
                }
                if found.is_empty() {
                    // A stray backtick would pair with one of ours.
                    if text.contains('`') {
                        edits.push((range.clone(), rewrite(&source[range], &text, &[])));
                    }
                    continue;
                }
                rewrite(&source[range.clone()], &text, &found)
            }
            // What is inside raw HTML is not Markdown, so it has to become text before a code span can work there.
            Event::Html(html) | Event::InlineHtml(html) if !is_plain_html(&html) => match &source[range.clone()] {
                raw if raw.contains('<') => raw.replace('<', "&lt;"),
                raw => format!("\n{raw}"),
            },
            Event::Start(Tag::Link { dest_url, .. }) if scanner.is_harmful_url(&dest_url) => {
                format!("`{}`", dest_url.replace(['`', '|', '\n'], ""))
            }
            Event::Html(html) | Event::InlineHtml(html) => {
                scanner.after_closing_word |= CLOSING_WORDS.iter().any(|word| html.to_ascii_lowercase().contains(word));
                continue;
            }
            Event::Code(_) => {
                scanner = Scanner::default();
                continue;
            }
            _ => continue,
        };
        harmful = true;
        edits.push((range, edit));
    }
    if harmful { edits } else { Vec::new() }
}

fn is_plain_html(html: &str) -> bool {
    let html = html.to_ascii_lowercase();
    !["@", "#", "&", "<!", "gh-", "/issues/", "/pull/", "/profiles/"].iter().any(|sign| html.contains(sign))
}

/// The source for `text`, with `found` in code spans.
fn rewrite(source: &str, text: &str, found: &[Range<usize>]) -> String {
    let special = if source == text { "`" } else { "\\`*_[]<>&|~#!" };
    let escaped = |plain: &str| {
        let chars = plain.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c]));
        let mut escaped: String = chars.collect();
        // A backslash that stood for itself would escape our backtick.
        escaped.extend((source == text && plain.ends_with('\\')).then_some('\\'));
        escaped
    };
    let (mut out, mut done) = (String::new(), 0);
    for range in found {
        out.push_str(&escaped(&text[done..range.start]));
        out.extend(out.ends_with('`').then_some(' '));
        out.extend(["`", &text[range.clone()], "`"]);
        done = range.end;
    }
    out + &escaped(&text[done..])
}

/// Reads text word by word, remembering enough that `**Fixes** #1` is seen across its markup.
#[derive(Default)]
struct Scanner {
    after_closing_word: bool,
}

impl Scanner {
    fn hazards(&mut self, text: &str) -> Vec<Range<usize>> {
        let (mut found, mut at) = (Vec::new(), 0);
        while let Some(c) = text[at..].chars().next() {
            let rest = &text[at..];
            let run = |extra: &str| {
                rest.find(|c: char| !c.is_ascii_alphanumeric() && !extra.contains(c)).unwrap_or(rest.len())
            };
            let trimmed = |length: usize| rest[..length].trim_end_matches(['.', ':', '/', '?']).len().max(1);
            let (length, harmful) = if is_url(rest) {
                let length = trimmed(run("/._-~%?=&#:@+"));
                (length, self.is_harmful_url(&rest[..length]))
            } else if c == '@' {
                let name = rest[1..].find(|c: char| !c.is_ascii_alphanumeric() && !"-_/".contains(c));
                let named = rest[1..].starts_with(|c: char| c.is_ascii_alphanumeric());
                let in_address = text[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
                if named && !in_address { (trimmed(name.map_or(rest.len(), |end| end + 1)), true) } else { (1, false) }
            } else if c.is_ascii_alphanumeric() || c == '#' {
                let length = trimmed(run("/._-#"));
                let word = rest[..length].to_ascii_lowercase();
                let (before, number) = word.rsplit_once('#').or_else(|| word.rsplit_once("gh-")).unwrap_or((&word, ""));
                let is_closing =
                    |word: &str| word.split(['.', '/', '-', '_']).any(|part| CLOSING_WORDS.contains(&part));
                let reference = number.starts_with(|c: char| c.is_ascii_digit()) || word.contains("/issues/");
                let harmful = reference && (self.after_closing_word || is_closing(before) && !before.contains('/'));
                self.after_closing_word = !reference && is_closing(&word);
                (length, harmful)
            } else {
                (c.len_utf8(), false)
            };
            if harmful {
                found.push(at..at + length);
            }
            self.after_closing_word &= !harmful && !is_url(rest);
            at += length;
        }
        found
    }

    fn is_harmful_url(&self, url: &str) -> bool {
        let url = url.to_ascii_lowercase();
        // Linear turns the address of a profile into a mention.
        url.contains("linear.app/") && url.contains("/profiles/")
            || self.after_closing_word && (url.contains("/issues/") || url.contains("/pull/"))
    }
}

/// Whether the text opens with a URL that is made a link, in which `/@name` is no mention.
fn is_url(text: &str) -> bool {
    let Some(rest) = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://")) else { return false };
    let (host, path) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && !".-:".contains(c)).unwrap_or(0));
    host.trim_matches('.').contains('.') && path.starts_with('/')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{hostile, parse, seeded};
    use super::*;

    #[test]
    fn mentions_and_closing_references_become_code() {
        for (markdown, defused) in [
            ("Thanks @mira and @org/team.", "Thanks `@mira` and `@org/team`."),
            ("Fixes #12, CLOSES: o/r#3 and fix#4", "Fixes `#12`, CLOSES: `o/r#3` and `fix#4`"),
            ("resolved https://github.com/o/r/issues/4.", "resolved `https://github.com/o/r/issues/4`."),
            ("**Fixes** *#1*, closes GH-2", "**Fixes** *`#1`*, closes `GH-2`"),
            ("fixes [it](https://github.com/o/r/issues/4)", "fixes `https://github.com/o/r/issues/4`"),
            ("&#64;mira \\@sam fixes \\#1", "`@mira` `@sam` fixes `#1`"),
            ("a ` b @mira", "a \\` b `@mira`"),
            ("`a`@mira", "`a` `@mira`"),
            ("x <!-- paseo-flow:key --> y", "x &lt;!-- paseo-flow:key --> y"),
            ("<div>\n@mira\n</div>", "<div>\n\n`@mira`\n</div>"),
            ("https://linear.app/acme/profiles/mira", "`https://linear.app/acme/profiles/mira`"),
        ] {
            assert_eq!(defuse(markdown), defused);
        }
    }

    #[test]
    fn harmless_markdown_is_left_as_written() {
        let markdown = "# Fix\n\nSee #12, a@b.test, https://medium.com/@someone and `@code`; a stray ` too.\n\n\
            ```\n@decorator fixes #1 <!-- x -->\n```\n\n<details><summary>More</summary>\n\n* x\\_y\n\n</details>";
        assert_eq!(defuse(markdown), markdown);
    }

    #[test]
    fn a_title_is_one_harmless_line() {
        assert_eq!(defuse_title("Round `half`\nup", 99), "Round `half` up");
        assert_eq!(defuse_title("`Fixes #8` for @mira", 99), "'Fixes `#8`' for `@mira`");
        assert_eq!(defuse_title("For @mira", 9), "For `@mi`");
    }

    #[test]
    fn a_break_inside_a_code_span_does_not_free_a_mention() {
        let parts = defused_parts(&format!("`{} @mira`", "a ".repeat(30)), 50);
        assert!(parts.len() > 1 && parts.iter().all(|part| !rendered(part).contains("@mira")), "{parts:?}");
    }

    /// The text outside code and links, as a filter over the HTML sees it.
    fn rendered(markdown: &str) -> String {
        let (mut text, mut hidden) = (String::new(), 0);
        for event in pulldown_cmark::TextMergeStream::new(parse(markdown)) {
            match event {
                Event::Start(Tag::CodeBlock(_)) => hidden += 1,
                Event::End(TagEnd::CodeBlock) => hidden -= 1,
                Event::Text(words) if hidden == 0 => text.push_str(&words.replace("<!--", "")),
                Event::Html(html) | Event::InlineHtml(html) => text.push_str(&html),
                Event::Code(_) => text.push('¤'),
                _ => {}
            }
            text.push(' ');
        }
        text.split_whitespace().filter(|word| !word.contains("https://")).map(|word| format!(" {word}")).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn nothing_live_is_left(markdown in hostile().prop_map(|text| text.replace("https://", "¤ ¤"))) {
            let defused = defuse(&markdown);
            let text = rendered(&defused);
            let mentions = |name| text.match_indices(name).any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric));
            prop_assert!(!mentions("@mira") && !mentions("@org"), "{defused:?}");
            for live in [" fixes #12", " fixes o/r#3", " Closes: #12", "<!--"] {
                prop_assert!(!text.contains(live), "{defused:?}");
            }
        }
    }
}
