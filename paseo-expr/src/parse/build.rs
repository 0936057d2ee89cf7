//! Builds the syntax tree from the grammar's pairs.

use std::iter::Peekable;

use serde_json::{Map, Number, Value};

use super::explain::suggest;
use super::{Rule, roots};
use crate::{BinaryOp, Function, Key, MAX_DEPTH, Node, NodeKind, Segment, Span, SyntaxError};

type Pair<'i> = pest::iterators::Pair<'i, Rule>;
type Pairs<'i> = Peekable<pest::iterators::Pairs<'i, Rule>>;
type Result<T> = std::result::Result<T, SyntaxError>;

/// The tree of an `expr` pair whose input starts at `offset`, and the span of its text.
pub(super) fn tree(pair: Pair<'_>, offset: usize) -> Result<(Node, Span)> {
    Builder { offset }.expr(pair).map(|built| (built.node, built.outer))
}

/// A pair that the grammar guarantees.
pub(super) fn next<'i>(pairs: &mut impl Iterator<Item = Pair<'i>>) -> Pair<'i> {
    pairs.next().expect("the grammar requires this pair")
}

struct Built {
    node: Node,
    /// The node's span with any parentheses around it.
    outer: Span,
    height: usize,
}

impl Built {
    /// A node above operands of which the tallest has the height `below`. No taller tree than the limit ever exists.
    fn new(kind: NodeKind, span: Span, below: usize) -> Result<Self> {
        if below >= MAX_DEPTH {
            let message = format!(
                "the expression is deeper than the limit of {MAX_DEPTH} operators; use `contains([…], x)`, or move a part to `values`"
            );
            return Err(SyntaxError::new(span, message));
        }
        Ok(Self { node: Node { kind, span }, outer: span, height: below + 1 })
    }
}

struct Builder {
    offset: usize,
}

impl Builder {
    fn span(&self, pair: &Pair<'_>) -> Span {
        Span::new(self.offset + pair.as_span().start(), self.offset + pair.as_span().end())
    }

    fn expr(&self, pair: Pair<'_>) -> Result<Built> {
        self.chain(&mut pair.into_inner().peekable(), 0)
    }

    /// Takes an operand, and the operators after it that bind at least as tightly as `loosest`.
    fn chain(&self, pairs: &mut Pairs<'_>, loosest: u8) -> Result<Built> {
        let operator = |pair: &Pair<'_>| BinaryOp::ALL.into_iter().find(|op| op.symbol() == pair.as_str());
        let mut left = self.operand(next(pairs))?;
        while let Some(op) = pairs.peek().and_then(operator).filter(|op| op.precedence() >= loosest) {
            pairs.next();
            let right = self.chain(pairs, op.precedence() + 1)?;
            let kind = NodeKind::Binary { op, left: Box::new(left.node), right: Box::new(right.node) };
            left = Built::new(kind, left.outer.to(right.outer), left.height.max(right.height))?;
        }
        Ok(left)
    }

    fn operand(&self, pair: Pair<'_>) -> Result<Built> {
        let mut pairs = pair.into_inner().peekable();
        let nots: Vec<_> = std::iter::from_fn(|| pairs.next_if(|pair| pair.as_rule() == Rule::not)).collect();
        let primary = next(&mut pairs);
        let mut keys: Vec<Built> = Vec::new();
        for pair in pairs {
            let is_slug = primary.as_str() == "paseo"
                && matches!(&keys[..], [only] if matches!(&only.node.kind, NodeKind::Literal(key) if key == "connections"));
            keys.push(self.key(pair, is_slug)?);
        }
        let mut keys = keys.into_iter().peekable();

        let mut built = if primary.as_rule() == Rule::name && keyword(primary.as_str()).is_none() {
            let mut span = self.span(&primary);
            let mut segments = Vec::new();
            while let Some(segment) = keys.peek().and_then(|key| constant(&key.node)) {
                segments.push(segment);
                span = keys.next().map_or(span, |key| span.to(key.outer));
            }
            Built::new(NodeKind::Path(roots::path(primary.as_str(), segments, span)?), span, 0)?
        } else {
            self.primary(primary)?
        };
        for key in keys {
            let kind = NodeKind::Index { base: Box::new(built.node), key: Box::new(key.node) };
            built = Built::new(kind, built.outer.to(key.outer), built.height.max(key.height))?;
        }
        for not in nots.iter().rev() {
            built = Built::new(NodeKind::Not(Box::new(built.node)), self.span(not).to(built.outer), built.height)?;
        }
        Ok(built)
    }

    /// The key of a `field` or an `index`. Only a connection's slug may start with a digit after a dot.
    fn key(&self, pair: Pair<'_>, is_slug: bool) -> Result<Built> {
        let outer = self.span(&pair);
        let inner = next(&mut pair.into_inner());
        let key = match inner.as_rule() {
            Rule::slug if !is_slug => {
                let word = inner.as_str();
                let quote = if word.bytes().all(|b| b.is_ascii_digit()) { "" } else { "'" };
                let message =
                    format!("a name cannot start with a digit; write `[{quote}{word}{quote}]` without the dot");
                return Err(SyntaxError::new(self.span(&inner), message));
            }
            Rule::name | Rule::slug => Built::new(NodeKind::Literal(inner.as_str().into()), self.span(&inner), 0)?,
            _ => self.expr(inner)?,
        };
        if matches!(key.node.kind, NodeKind::Literal(_)) && constant(&key.node).is_none() {
            let message = "an index is a key in quotes, or a position: a whole number from 0";
            return Err(SyntaxError::new(key.node.span, message));
        }
        Ok(Built { outer, ..key })
    }

    fn primary(&self, pair: Pair<'_>) -> Result<Built> {
        let span = self.span(&pair);
        let value = match pair.as_rule() {
            Rule::group => return Ok(Built { outer: span, ..self.expr(next(&mut pair.into_inner()))? }),
            Rule::call => return self.call(pair),
            Rule::list => Value::Array(pair.into_inner().map(|item| self.literal(item)).collect::<Result<_>>()?),
            Rule::object => Value::Object(self.object(pair)?),
            Rule::number => Value::Number(number(pair.as_str(), span)?),
            Rule::string => Value::String(string(pair.as_str(), span)?),
            _ => keyword(pair.as_str()).expect("any other name starts a path"),
        };
        Built::new(NodeKind::Literal(value), span, 0)
    }

    fn literal(&self, pair: Pair<'_>) -> Result<Value> {
        let built = self.expr(pair)?;
        match built.node.kind {
            NodeKind::Literal(value) => Ok(value),
            _ => Err(SyntaxError::new(
                built.outer,
                "a list or object holds only literals, such as `'text'`, `1` or `true`",
            )),
        }
    }

    fn object(&self, pair: Pair<'_>) -> Result<Map<String, Value>> {
        let mut members = Map::new();
        for entry in pair.into_inner() {
            let mut pairs = entry.into_inner();
            let (key, _colon, value) = (next(&mut pairs), next(&mut pairs), next(&mut pairs));
            if key.as_rule() == Rule::name {
                return Err(SyntaxError::new(
                    self.span(&key),
                    format!("a key needs quotes; write `'{}'`", key.as_str()),
                ));
            }
            members.insert(string(key.as_str(), self.span(&key))?, self.literal(value)?);
        }
        Ok(members)
    }

    fn call(&self, pair: Pair<'_>) -> Result<Built> {
        let span = self.span(&pair);
        let mut pairs = pair.into_inner();
        let word = next(&mut pairs);
        let name = word.as_str();
        let Some(function) = Function::ALL.into_iter().find(|function| function.name() == name) else {
            let fix = match name {
                "not" => "write `!(…)`".into(),
                "len" | "size" | "count" => "did you mean `length`?".into(),
                _ => suggest(name, &Function::ALL.map(Function::name)),
            };
            return Err(SyntaxError::new(self.span(&word), format!("unknown function `{name}`; {fix}")));
        };
        let args = pairs.map(|arg| self.expr(arg)).collect::<Result<Vec<_>>>()?;
        let (counts, parameters) = function.signature();
        if !counts.contains(&args.len()) {
            return Err(SyntaxError::new(span, format!("wrong number of arguments; write `{name}({parameters})`")));
        }
        let below = args.iter().map(|arg| arg.height).max().unwrap_or(0);
        Built::new(NodeKind::Call { function, args: args.into_iter().map(|arg| arg.node).collect() }, span, below)
    }
}

fn keyword(word: &str) -> Option<Value> {
    match word {
        "true" => Some(Value::Bool(true)),
        "false" => Some(Value::Bool(false)),
        "null" => Some(Value::Null),
        _ => None,
    }
}

/// The node as a segment of a path, if it is a constant key.
fn constant(node: &Node) -> Option<Segment> {
    let key = match &node.kind {
        NodeKind::Literal(Value::String(name)) => Key::Name(name.clone()),
        NodeKind::Literal(Value::Number(position)) => Key::Index(position.as_u64()?.try_into().ok()?),
        _ => return None,
    };
    Some(Segment { key, span: node.span })
}

/// Reads a number into the one form that its printed text also has: `4.0` and `4` are the same literal.
fn number(text: &str, span: Span) -> Result<Number> {
    let integer = |text: &str| text.parse().ok().and_then(Number::from_i128);
    if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        let message = format!("`{text}` is not a number such as `7`, `-0.5` or `1e3`; write `'{text}'` for the text");
        return Err(SyntaxError::new(span, message));
    }
    integer(text)
        .or_else(|| {
            let float: f64 = text.parse().ok()?;
            integer(ryu_js::Buffer::new().format(float)).or(Number::from_f64(float))
        })
        .ok_or_else(|| {
            SyntaxError::new(span, format!("`{text}` is too large for a number; the limit is about 1.8e308"))
        })
}

fn string(quoted: &str, span: Span) -> Result<String> {
    if quoted.starts_with('"') {
        return serde_json::from_str(quoted).map_err(|_| {
            let message = "a string in double quotes is JSON: write `\\\\` for a backslash and `\\n` for a line break, or use single quotes";
            SyntaxError::new(span, message)
        });
    }
    let mut text = String::with_capacity(quoted.len());
    let mut chars = quoted[1..quoted.len() - 1].chars().peekable();
    while let Some(c) = chars.next() {
        text.push(chars.next_if(|next| c == '\\' && matches!(next, '\\' | '\'')).unwrap_or(c));
    }
    Ok(text)
}
