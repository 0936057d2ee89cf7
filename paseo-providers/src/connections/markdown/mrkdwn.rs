//! Markdown as Slack's mrkdwn, in which the only `<` left opens a web link.

use pulldown_cmark::{Event, LinkType, Tag, TagEnd};

/// Deeper lists and quotes are drawn at this depth, so that the output grows no faster than the input.
const DEEPEST: usize = 6;

pub(in crate::connections) fn to_mrkdwn(markdown: &str) -> String {
    let mut writer = Writer::default();
    super::parse(markdown).for_each(|event| writer.event(event));
    writer.out
}

#[derive(Default)]
struct Writer {
    out: String,
    /// Line ends that are owed before the next text.
    breaks: usize,
    /// Set while a line holds only its bullet.
    bullet: bool,
    quotes: usize,
    /// Each open list's next number.
    lists: Vec<Option<u64>>,
    /// What ends each open link.
    links: Vec<String>,
    in_link: bool,
    in_code: bool,
    bold: usize,
    cells: usize,
}

impl Writer {
    fn event(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Code(code) => self.text(&format!("`{code}`")),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.text(&text),
            Event::InlineMath(text) | Event::DisplayMath(text) => self.text(&text),
            Event::FootnoteReference(name) => self.text(&format!("[{name}]")),
            Event::SoftBreak | Event::HardBreak => self.text("\n"),
            Event::TaskListMarker(done) => self.text(if done { "☑ " } else { "☐ " }),
            Event::Rule => {
                self.gap(2);
                self.text("———");
                self.gap(2);
            }
        }
    }

    fn start(&mut self, tag: Tag) {
        match tag {
            Tag::Paragraph | Tag::HtmlBlock | Tag::Table(_) => self.gap(2),
            Tag::Heading { .. } => {
                self.gap(2);
                self.bold(true);
            }
            Tag::BlockQuote(_) => {
                self.gap(2);
                self.quotes += 1;
            }
            Tag::CodeBlock(_) => {
                (self.bullet, self.in_code) = (false, true);
                self.gap(2);
                self.text("```\n");
            }
            Tag::List(first) => {
                self.gap(if self.lists.is_empty() { 2 } else { 1 });
                self.lists.push(first);
            }
            Tag::Item => {
                let number =
                    self.lists.last_mut().and_then(Option::as_mut).map(|next| std::mem::replace(next, *next + 1));
                let indent = "    ".repeat(self.lists.len().clamp(1, DEEPEST) - 1);
                self.item(&number.map_or(format!("{indent}• "), |number| format!("{indent}{number}. ")));
            }
            Tag::FootnoteDefinition(name) => self.item(&format!("[{name}] ")),
            Tag::TableHead | Tag::TableRow => {
                self.gap(1);
                self.cells = 0;
            }
            Tag::TableCell => {
                self.text(if self.cells > 0 { " | " } else { "" });
                self.cells += 1;
            }
            Tag::Strong => self.bold(true),
            Tag::Emphasis => self.text("_"),
            Tag::Strikethrough => self.text("~"),
            Tag::Link { link_type: LinkType::Email, dest_url, .. } => self.link(&format!("mailto:{dest_url}")),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => self.link(&dest_url),
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Heading(_) | TagEnd::Strong => self.bold(false),
            TagEnd::BlockQuote(_) => self.quotes -= 1,
            TagEnd::CodeBlock => {
                self.gap(1);
                self.text("```");
                self.in_code = false;
                self.gap(1);
            }
            TagEnd::List(_) => drop(self.lists.pop()),
            TagEnd::Item => self.bullet = false,
            TagEnd::Emphasis => self.text("_"),
            TagEnd::Strikethrough => self.text("~"),
            TagEnd::Link | TagEnd::Image => match self.links.pop().unwrap_or_default().as_str() {
                ">" => {
                    self.out.truncate(self.out.trim_end_matches('|').len());
                    self.out.push('>');
                    self.in_link = false;
                }
                other => self.text(other),
            },
            _ => {}
        }
    }

    fn item(&mut self, bullet: &str) {
        self.bullet = false;
        self.gap(1);
        self.text(bullet);
        self.bullet = true;
    }

    fn bold(&mut self, on: bool) {
        let before = self.bold;
        self.bold = if on { before + 1 } else { before - 1 };
        if before.min(self.bold) == 0 {
            self.text("*");
        }
    }

    fn link(&mut self, target: &str) {
        if self.in_link || !super::is_web_link(target) {
            self.links.push(if target.is_empty() { String::new() } else { format!(" ({target})") });
            return;
        }
        self.begin_line();
        self.out.push('<');
        self.in_link = true;
        self.text(&target.replace('|', "%7C").replace(char::is_whitespace, "%20"));
        self.out.push('|');
        self.links.push(">".to_owned());
    }

    fn gap(&mut self, breaks: usize) {
        if !self.bullet {
            self.breaks = self.breaks.max(breaks);
        }
    }

    fn begin_line(&mut self) {
        let starts = self.breaks > 0 || self.out.is_empty();
        if !self.out.is_empty() {
            self.out.extend(std::iter::repeat_n('\n', self.breaks));
        }
        if starts && self.quotes > 0 && !self.in_code {
            self.out.push_str("> ");
        }
        (self.breaks, self.bullet) = (0, false);
    }

    fn text(&mut self, text: &str) {
        for c in text.chars() {
            if c == '\n' && !self.in_link {
                self.breaks += 1;
                continue;
            }
            self.begin_line();
            match c {
                '&' => self.out.push_str("&amp;"),
                '<' => self.out.push_str("&lt;"),
                '>' => self.out.push_str("&gt;"),
                '\n' => self.out.push(' '),
                c => self.out.push(c),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{hostile, is_web_link, seeded};
    use super::*;

    #[test]
    fn markdown_becomes_mrkdwn() {
        for (markdown, mrkdwn) in [
            ("# A **big** title\n**b** *i* ~~s~~ `a<b`", "*A big title*\n\n*b* _i_ ~s~ `a&lt;b`"),
            ("- a\n  1. b\n  2. c\n- [x] d\n\nafter", "• a\n    1. b\n    2. c\n• ☑ d\n\nafter"),
            ("> one\n> two\n\n```rust\na && b\n\nc\n```", "> one\n> two\n\n```\na &amp;&amp; b\n\nc\n```"),
            ("|a|b|\n|-|-|\n|1|2|", "a | b\n1 | 2"),
            (
                "[the docs](https://a.test/?x=1&y=|) ![](http://b.test)",
                "<https://a.test/?x=1&amp;y=%7C|the docs> <http://b.test>",
            ),
            ("x <!channel> <@U1> [hi](!here) [f](src/a.rs)", "x &lt;!channel&gt; &lt;@U1&gt; hi (!here) f (src/a.rs)"),
        ] {
            assert_eq!(to_mrkdwn(markdown), mrkdwn);
        }
    }

    #[test]
    fn deep_nesting_does_not_swell_the_output() {
        let markdown = format!("{}a\n{}", "> - ".repeat(2000), "b\n".repeat(2000));
        assert!(to_mrkdwn(&markdown).len() < markdown.len() * 10);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn nothing_but_a_web_link_opens_a_bracket(markdown in hostile()) {
            let mrkdwn = to_mrkdwn(&markdown);
            prop_assert!(mrkdwn.split('<').skip(1).all(|link| is_web_link(link) && link.contains('>')), "{mrkdwn}");
        }
    }
}
