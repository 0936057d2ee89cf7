//! Where each node is in the text: the one module that knows `saphyr_parser`.

use std::collections::HashMap;
use std::ops::Range;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::parse;
use crate::diagnostic::{Code, File};
use crate::limits;

/// The spans of a document's nodes. An alias shares those of its anchor.
#[derive(Debug, Default)]
pub(super) struct Positions(Vec<Spot>);

#[derive(Debug)]
struct Spot {
    span: Range<usize>,
    /// `None` for a collection.
    style: Option<ScalarStyle>,
    is_map: bool,
    /// Keys and values alternate in a mapping.
    children: Vec<usize>,
}

/// Where a node was written.
pub(super) struct Place {
    pub(super) key: Option<Range<usize>>,
    /// For a collection, its first key or item.
    pub(super) value: Range<usize>,
    /// False if the scan stopped early, and this is the nearest enclosing node.
    pub(super) exact: bool,
    style: Option<ScalarStyle>,
}

/// Turns the parser's character counts, which mostly ascend, into byte offsets.
struct Offsets<'t> {
    text: &'t str,
    chars: usize,
    bytes: usize,
}

impl<'t> Offsets<'t> {
    fn new(text: &'t str) -> Self {
        Self { text, chars: 0, bytes: 0 }
    }

    fn of(&mut self, chars: usize) -> usize {
        while let (true, Some(next)) = (self.chars < chars, self.text[self.bytes..].chars().next()) {
            (self.chars, self.bytes) = (self.chars + 1, self.bytes + next.len_utf8());
        }
        while let (true, Some(last)) = (self.chars > chars, self.text[..self.bytes].chars().next_back()) {
            (self.chars, self.bytes) = (self.chars - 1, self.bytes - last.len_utf8());
        }
        self.bytes
    }
}

impl Positions {
    pub(super) fn scan(text: &str) -> Self {
        let mut spots: Vec<Spot> = Vec::new();
        let mut open: Vec<usize> = Vec::new();
        let mut anchors = HashMap::new();
        let mut offsets = Offsets::new(text);
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let (anchor, style, is_map) = match event {
                Event::Scalar(_, style, anchor, _) => (anchor, Some(style), false),
                Event::SequenceStart(anchor, _) => (anchor, None, false),
                Event::MappingStart(anchor, _) => (anchor, None, true),
                Event::SequenceEnd | Event::MappingEnd => {
                    open.pop();
                    continue;
                }
                Event::Alias(anchor) => {
                    if let (Some(&parent), Some(&target)) = (open.last(), anchors.get(&anchor)) {
                        spots[parent].children.push(target);
                    }
                    continue;
                }
                _ => continue,
            };
            let id = spots.len();
            let start = offsets.of(span.start.index());
            let end = offsets.of(span.end.index()).max(start);
            spots.push(Spot { span: start..end, style, is_map, children: Vec::new() });
            if let Some(&parent) = open.last() {
                spots[parent].children.push(id);
            }
            if anchor != 0 {
                anchors.insert(anchor, id);
            }
            if style.is_none() {
                open.push(id);
            }
        }
        Self(spots)
    }

    /// The node reached from the root by taking the entry or item at each ordinal.
    pub(super) fn find(&self, route: impl Iterator<Item = usize>) -> Option<Place> {
        let (mut spot, mut key, mut exact) = (self.0.first()?, None, true);
        for ordinal in route {
            let at = if spot.is_map { 2 * ordinal + 1 } else { ordinal };
            let Some(&child) = spot.children.get(at) else {
                exact = false;
                break;
            };
            key = spot.is_map.then(|| self.0[spot.children[at - 1]].span.clone());
            spot = &self.0[child];
        }
        let value = spot.children.first().map_or(spot, |&first| &self.0[first]).span.clone();
        Some(Place { key, value, exact, style: spot.style })
    }
}

impl Place {
    /// Where `range` of the string `value` is in the file.
    ///
    /// Folding and indentation only change white space, so the n-th other character is the same in both.
    pub(super) fn within(self, text: &str, value: &str, range: Range<usize>) -> Range<usize> {
        let solid_before = |at| value[..value.floor_char_boundary(at)].chars().filter(|c| !c.is_whitespace()).count();
        let (first, end) = (solid_before(range.start), solid_before(range.end));
        let mut solid = self.solid_characters(text).skip(first);
        match solid.next() {
            Some(start) => start.start..solid.take(end.saturating_sub(first + 1)).last().unwrap_or(start).end,
            None => self.solid_characters(text).last().unwrap_or(self.value.clone()),
        }
    }

    /// The source of each character of a scalar that is not white space.
    fn solid_characters(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let quote = usize::from(matches!(self.style, Some(ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted)));
        let (mut at, end, style) = (self.value.start + quote, self.value.end.saturating_sub(quote), self.style);
        std::iter::from_fn(move || {
            let rest = text.get(at..end)?;
            let first = rest.chars().next()?;
            let (length, blank) = match (style, first) {
                (Some(ScalarStyle::SingleQuoted), '\'') => (2, false),
                (Some(ScalarStyle::DoubleQuoted), '\\') => escape(rest),
                _ => (first.len_utf8(), first.is_whitespace()),
            };
            at += length;
            Some((!blank).then_some(at - length..at))
        })
        .flatten()
    }
}

/// The length of the escape that `text` starts with, and whether it stands for white space or nothing.
fn escape(text: &str) -> (usize, bool) {
    let digits = match text.as_bytes().get(1) {
        Some(b'x') => 2,
        Some(b'u') => 4,
        Some(b'U') => 8,
        letter => return (2, letter.is_some_and(|letter| b"tnvfrN_LP \t\n".contains(letter))),
    };
    let meant = text.get(2..2 + digits).and_then(|hex| char::from_u32(u32::from_str_radix(hex, 16).ok()?));
    (2 + digits, meant.is_some_and(char::is_whitespace))
}

/// Streams through a file in constant memory, and reports it if it is too deep, too large or not YAML.
pub(super) fn measure(file: &File) -> Option<()> {
    let (mut depth, mut nodes) = (0, 0);
    for event in Parser::new_from_str(&file.text) {
        let at = |chars| Offsets::new(&file.text).of(chars);
        let exceeded = |message: String, chars| {
            file.report_at(Code::LimitExceeded, message, || (String::new(), Some(at(chars)..at(chars) + 1)));
            None
        };
        let (event, span) = match event {
            Ok(event) => event,
            Err(error) if error.info().contains("recursion limit") => {
                return exceeded(parse::too_deep(), error.marker().index());
            }
            Err(error) => {
                parse::report_syntax(file, error.info(), Some(at(error.marker().index())));
                return None;
            }
        };
        match event {
            Event::SequenceStart(..) | Event::MappingStart(..) => (depth, nodes) = (depth + 1, nodes + 1),
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            _ => nodes += 1,
        }
        if depth > limits::NESTING + 1 {
            return exceeded(parse::too_deep(), span.start.index());
        }
        // Keys are counted here too, hence the factor.
        if nodes > 2 * limits::VALUES {
            return exceeded(parse::too_many(), span.start.index());
        }
    }
    Some(())
}
