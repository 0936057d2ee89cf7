//! Markdown as the Atlassian Document Format, and back to plain text. Its text nodes cannot mention anyone.

use std::collections::BTreeMap;

use pulldown_cmark::{CodeBlockKind, Event, Tag, TextMergeStream};
use serde_json::{Value, json};

/// Deeper blocks are laid flat, which keeps the JSON shallow enough to write and to parse.
const DEEPEST: usize = 12;

pub(in crate::connections) fn to_adf(markdown: &str) -> Value {
    let mut builder = Builder { nodes: vec![Node::new("doc", None)], ..Builder::default() };
    let parser = super::parse(markdown);
    let definitions = parser.reference_definitions().iter();
    let mut unused: BTreeMap<_, _> = definitions.map(|(label, it)| (it.dest.to_string(), label.to_owned())).collect();
    for event in TextMergeStream::new(parser) {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = &event {
            unused.remove(&**dest_url);
        }
        builder.event(event);
    }
    // What refers to these may be in another part of a long reply.
    for (target, label) in unused {
        builder.close_to(1);
        builder.text(&format!("[{label}]: {target}"), false);
    }
    builder.close_to(1);
    let mut document = builder.nodes.pop().map(Node::finish).unwrap_or_default();
    document["version"] = json!(1);
    document
}

struct Node {
    kind: &'static str,
    attrs: Option<Value>,
    content: Vec<Value>,
}

impl Node {
    fn new(kind: &'static str, attrs: Option<Value>) -> Self {
        Self { kind, attrs, content: Vec::new() }
    }

    fn holds_text(&self) -> bool {
        matches!(self.kind, "paragraph" | "heading" | "codeBlock")
    }

    fn finish(mut self) -> Value {
        let first = self.content.first().and_then(|first| first["type"].as_str());
        let lacks_text = match self.kind {
            "listItem" => !matches!(first, Some("paragraph" | "codeBlock")),
            _ => first.is_none() && !self.holds_text(),
        };
        if lacks_text {
            self.content.insert(0, json!({"type": "paragraph", "content": []}));
        }
        let mut node = json!({"type": self.kind});
        node["content"] = Value::Array(self.content);
        if let Some(attrs) = self.attrs {
            node["attrs"] = attrs;
        }
        node
    }
}

/// What the end of a tag undoes.
enum Open {
    /// Close nodes until this many are left.
    Block(usize),
    Mark,
    Suffix(String),
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    marks: Vec<Value>,
    open: Vec<Open>,
    in_head: bool,
}

impl Builder {
    fn event(&mut self, event: Event) {
        match event {
            Event::Start(tag) => {
                let open = self.start(tag);
                self.open.push(open);
            }
            Event::End(_) => match self.open.pop() {
                Some(Open::Block(depth)) => self.close_to(depth),
                Some(Open::Mark) => drop(self.marks.pop()),
                Some(Open::Suffix(text)) => self.text(&text, false),
                None => {}
            },
            Event::Code(code) => self.text(&code, true),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.text(&text, false),
            Event::InlineMath(text) | Event::DisplayMath(text) => self.text(&text, false),
            Event::FootnoteReference(name) => self.text(&format!("[{name}]"), false),
            Event::TaskListMarker(done) => self.text(if done { "☑ " } else { "☐ " }, false),
            Event::SoftBreak | Event::HardBreak => self.inline(json!({"type": "hardBreak"})),
            Event::Rule => {
                self.end_text();
                if let [document] = &mut self.nodes[..] {
                    document.content.push(json!({"type": "rule"}));
                }
            }
        }
    }

    fn start(&mut self, tag: Tag) -> Open {
        match tag {
            Tag::Emphasis => return self.mark(json!({"type": "em"})),
            Tag::Strong => return self.mark(json!({"type": "strong"})),
            Tag::Strikethrough => return self.mark(json!({"type": "strike"})),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } if super::is_web_link(&dest_url) => {
                return self.mark(json!({"type": "link", "attrs": {"href": &*dest_url}}));
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => return Open::Suffix(format!(" ({dest_url})")),
            _ => self.end_text(),
        }
        // The format allows headings, quotes and tables only at the top.
        let (depth, parent) = (self.nodes.len(), self.nodes.last().map_or("", |node| node.kind));
        self.in_head = matches!(tag, Tag::TableHead) || self.in_head && matches!(tag, Tag::TableCell);
        self.nodes.extend(match (tag, parent) {
            (Tag::Heading { level, .. }, "doc") => Some(Node::new("heading", Some(json!({"level": level as u8})))),
            (Tag::CodeBlock(CodeBlockKind::Fenced(info)), _) => {
                Some(Node::new("codeBlock", info.split_whitespace().next().map(|name| json!({"language": name}))))
            }
            (Tag::CodeBlock(_) | Tag::HtmlBlock, _) => Some(Node::new("codeBlock", None)),
            (Tag::BlockQuote(_), "doc") => Some(Node::new("blockquote", None)),
            (Tag::List(None), _) if depth < DEEPEST => Some(Node::new("bulletList", None)),
            (Tag::List(Some(first)), _) if depth < DEEPEST => {
                Some(Node::new("orderedList", Some(json!({"order": first}))))
            }
            (Tag::Item, "bulletList" | "orderedList") => Some(Node::new("listItem", None)),
            (Tag::Table(_), "doc") => Some(Node::new("table", None)),
            (Tag::TableHead | Tag::TableRow, "table") => Some(Node::new("tableRow", None)),
            (Tag::TableCell, "tableRow") => {
                Some(Node::new(if self.in_head { "tableHeader" } else { "tableCell" }, None))
            }
            _ => None,
        });
        Open::Block(depth)
    }

    fn mark(&mut self, mark: Value) -> Open {
        if self.marks.iter().any(|open| open["type"] == mark["type"]) {
            return Open::Suffix(String::new());
        }
        self.marks.push(mark);
        Open::Mark
    }

    fn end_text(&mut self) {
        if self.nodes.last().is_some_and(Node::holds_text) {
            self.close_to(self.nodes.len() - 1);
        }
    }

    fn close_to(&mut self, depth: usize) {
        while self.nodes.len() > depth
            && let (Some(node), Some(parent)) = (self.nodes.pop(), self.nodes.last_mut())
        {
            parent.content.push(node.finish());
        }
    }

    fn text(&mut self, text: &str, code: bool) {
        if text.is_empty() {
            return;
        }
        // Code combines with no mark but a link.
        let mut marks: Vec<_> = self.marks.iter().filter(|mark| !code || mark["type"] == "link").cloned().collect();
        marks.extend(code.then(|| json!({"type": "code"})));
        let mut node = json!({"type": "text", "text": text});
        if !marks.is_empty() {
            node["marks"] = marks.into();
        }
        self.inline(node);
    }

    fn inline(&mut self, node: Value) {
        if !self.nodes.last().is_some_and(Node::holds_text) {
            self.nodes.push(Node::new("paragraph", None));
        }
        if let Some(parent) = self.nodes.last_mut() {
            parent.content.push(node);
        }
    }
}

/// The text of a field that is a string, a document or null.
pub(in crate::connections) fn from_adf(field: &Value) -> String {
    fn collect(node: &Value, out: &mut String) {
        let attrs = &node["attrs"];
        out.push_str(node["text"].as_str().or(attrs["text"].as_str()).or(attrs["url"].as_str()).unwrap_or_default());
        node["content"].as_array().into_iter().flatten().for_each(|child| collect(child, out));
        if matches!(node["type"].as_str(), Some("paragraph" | "heading" | "codeBlock" | "hardBreak" | "taskItem")) {
            out.push('\n');
        }
    }
    if let Value::String(text) = field {
        return text.clone();
    }
    let mut out = String::new();
    collect(field, &mut out);
    out.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{hostile, seeded};
    use super::*;

    #[test]
    fn markdown_becomes_a_document() {
        let text = |text: &str| json!({"type": "text", "text": text});
        let paragraph = |content: Value| json!({"type": "paragraph", "content": [content]});
        let link = json!([{"type": "link", "attrs": {"href": "https://a.test"}}, {"type": "code"}]);
        assert_eq!(
            to_adf("## Hi\n\n- **[`x`](https://a.test)**\n\n```sh\nls\n```\n[~accountid:1]"),
            json!({"type": "doc", "version": 1, "content": [
                {"type": "heading", "attrs": {"level": 2}, "content": [text("Hi")]},
                {"type": "bulletList", "content": [
                    {"type": "listItem", "content": [paragraph(json!({"type": "text", "text": "x", "marks": link}))]},
                ]},
                {"type": "codeBlock", "attrs": {"language": "sh"}, "content": [text("ls\n")]},
                paragraph(text("[~accountid:1]")),
            ]})
        );
    }

    #[test]
    fn a_field_may_be_a_document() {
        assert_eq!(from_adf(&to_adf("# One\n\ntwo *three*\n\n- four")), "One\ntwo three\nfour");
        assert_eq!(from_adf(&Value::Null), "");
    }

    #[test]
    fn a_links_definition_is_kept_when_its_use_is_elsewhere() {
        assert_eq!(
            from_adf(&to_adf("[here][a]\n\n[a]: https://a.test\n[b]: https://b.test")),
            "here\n[b]: https://b.test"
        );
    }

    #[test]
    fn deep_nesting_is_laid_flat() {
        let document = to_adf(&format!("{}deep", "- ".repeat(5000))).to_string();
        assert_eq!(from_adf(&serde_json::from_str(&document).unwrap()).trim(), "deep");
    }

    fn is_valid(node: &Value) -> bool {
        const BLOCKS: &[&str] = &["paragraph", "codeBlock", "bulletList", "orderedList"];
        let allowed: &[&str] = match node["type"].as_str().unwrap() {
            "text" => return node["text"] != "",
            "hardBreak" | "rule" => return true,
            "doc" => &[BLOCKS, &["heading", "blockquote", "table", "rule"]].concat(),
            "paragraph" | "heading" => &["text", "hardBreak"],
            "codeBlock" => &["text"],
            "bulletList" | "orderedList" => &["listItem"],
            "table" => &["tableRow"],
            "tableRow" => &["tableHeader", "tableCell"],
            _ => BLOCKS,
        };
        let content = node["content"].as_array().unwrap();
        (allowed.contains(&"text") || !content.is_empty())
            && content.iter().all(|child| allowed.contains(&child["type"].as_str().unwrap()) && is_valid(child))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn nodes_nest_as_the_format_allows(markdown in hostile()) {
            let document = to_adf(&markdown);
            prop_assert!(is_valid(&document), "{document}");
        }
    }
}
