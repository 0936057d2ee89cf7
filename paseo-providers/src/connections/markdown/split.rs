//! Cutting a long message into parts that a service takes.

/// The longest fence, indent or language that is carried over to the next part.
const LONGEST_FENCE: usize = 24;

/// Length as JavaScript counts it, which is never less than the count of characters.
pub(in crate::connections) fn utf16_len(text: &str) -> usize {
    text.chars().map(char::len_utf16).sum()
}

/// Parts whose `size` is at most `limit`, broken at a paragraph, else a line, else a word, else a character.
///
/// A code fence that a break falls in is closed, and opened again in the next part.
pub(in crate::connections) fn split(text: &str, limit: usize, size: impl Fn(&str) -> usize) -> Vec<String> {
    let (mut parts, mut rest, mut opening) = (Vec::new(), text.trim_end(), String::new());
    while let Some(first) = rest.chars().next() {
        let mut window = limit * 4;
        let (part, end, fence) = loop {
            let end = break_within(rest, window).max(first.len_utf8());
            let mut part = format!("{opening}{}", rest[..end].trim_end_matches(['\n', '\r']));
            let fence = open_fence(&part);
            if let Some(fence) = &fence {
                part = format!("{part}\n{}{}", fence.indent, fence.marker);
            }
            let size = size(&part);
            if size <= limit || end == first.len_utf8() {
                break (part, end, fence);
            }
            window = (end * limit / size).min(end - 1);
        };
        if !part.trim().is_empty() {
            parts.push(part);
        }
        (rest, opening) = (&rest[end..], String::new());
        if let Some(fence) = fence {
            let line = rest.split_inclusive('\n').next().unwrap_or_default();
            if fence.closes(line) {
                rest = &rest[line.len()..];
            } else {
                opening = format!("{}{}\n", fence.marker, fence.language);
            }
        }
    }
    parts
}

fn break_within(text: &str, window: usize) -> usize {
    if text.len() <= window {
        return text.len();
    }
    let mut head = &text[..text.floor_char_boundary(window)];
    let last = |head: &str, gap: &str| head.rfind(gap).map(|at| at + gap.len()).filter(|&end| end > window / 4);
    if let Some(end) = last(head, "\n\n").or_else(|| last(head, "\n")) {
        return end;
    }
    // Slack's `<link|label>` stays whole, and so does `&amp;`.
    if let Some(at) = head.rfind(['<', '>']).filter(|&at| at > window / 4 && head[at..].starts_with('<')) {
        head = &head[..at];
    }
    let entity = head.rfind(['&', ';']).filter(|&at| at > 0 && head.len() - at < 5 && head[at..].starts_with('&'));
    let in_link = |end: &usize| head[*end..].find(['<', '>']).is_some_and(|at| head[end + at..].starts_with('>'));
    last(head, " ").filter(|end| !in_link(end)).or(entity).unwrap_or(head.len())
}

struct Fence {
    indent: String,
    marker: String,
    language: String,
}

impl Fence {
    fn opened_by(line: &str) -> Option<Self> {
        let code = line.trim_start_matches(' ');
        let mark = code.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
        let info = code.trim_start_matches(mark);
        let (indent, marker) = (&line[..line.len() - code.len()], &code[..code.len() - info.len()]);
        let language = info.split_whitespace().next().filter(|language| language.len() <= LONGEST_FENCE);
        ((3..=LONGEST_FENCE).contains(&marker.len()) && indent.len() <= LONGEST_FENCE && !info.contains('`')).then(
            || Self {
                indent: indent.to_owned(),
                marker: marker.to_owned(),
                language: language.unwrap_or_default().to_owned(),
            },
        )
    }

    fn closes(&self, line: &str) -> bool {
        line.trim()
            .strip_prefix(&self.marker)
            .is_some_and(|rest| rest.chars().all(|mark| self.marker.starts_with(mark)))
    }
}

fn open_fence(text: &str) -> Option<Fence> {
    text.lines().fold(None, |open: Option<Fence>, line| match open {
        Some(fence) => (!fence.closes(line)).then_some(fence),
        None => Fence::opened_by(line),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{hostile, seeded};
    use super::*;

    #[test]
    fn a_paragraph_is_preferred_to_a_line_and_a_line_to_a_word() {
        assert_eq!(split("one two\n\nthree\nfour five six", 20, utf16_len), ["one two", "three\nfour five six"]);
        assert_eq!(split("one two three\nfour five six", 20, utf16_len), ["one two three", "four five six"]);
        assert_eq!(split("😀😀😀😀😀", 4, utf16_len), ["😀😀", "😀😀", "😀"]);
        assert_eq!(split(" \n", 10, utf16_len), [""; 0]);
    }

    #[test]
    fn a_code_fence_is_closed_and_opened_again() {
        let parts = split("```rust\nlet a = 1;\nlet b = 2;\n```\nDone.", 30, utf16_len);
        assert_eq!(parts, ["```rust\nlet a = 1;\n```", "```rust\nlet b = 2;\n```\nDone."]);
    }

    #[test]
    fn links_and_entities_stay_whole() {
        assert_eq!(split("abcdefgh&amp;", 10, utf16_len), ["abcdefgh", "&amp;"]);
        assert_eq!(split("look at this <http://a|b c d>", 26, utf16_len), ["look at this ", "<http://a|b c d>"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn parts_fit_and_nothing_is_lost(text in hostile(), limit in 90..140usize) {
            let text = text.repeat(3);
            let parts = split(&text, limit, utf16_len);
            prop_assert!(parts.iter().all(|part| utf16_len(part) <= limit && open_fence(part).is_none()), "{parts:?}");
            let joined = parts.concat();
            let mut kept = joined.chars();
            let mut wanted = text.chars().filter(|c| !c.is_whitespace() && !matches!(c, '`' | '~'));
            prop_assert!(wanted.all(|c| kept.any(|k| k == c)), "{parts:?}");
        }
    }
}
