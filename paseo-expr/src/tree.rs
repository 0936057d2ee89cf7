//! The syntax tree, and how it prints.

use std::fmt;
use std::ops::Range;

use serde_json::Value;

use crate::json::to_json;
use crate::{BinaryOp, Function, Path};

/// A range of bytes in the text that was given to [`Expr::parse`](crate::Expr::parse) or
/// [`Template::parse`](crate::Template::parse). Both ends are on character boundaries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first byte.
    pub start: usize,
    /// One past the last byte.
    pub end: usize,
}

impl Span {
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    /// From the start of this span to the end of a later one.
    pub(crate) fn to(self, last: Self) -> Self {
        Self::new(self.start, last.end)
    }

    /// The span as a range, to slice the source with.
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

/// A node of the syntax tree, at most [`MAX_DEPTH`](crate::MAX_DEPTH) levels high. Equality ignores spans.
///
/// `Display` prints a normal form, with only the parentheses that it needs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Node {
    /// What it is.
    pub kind: NodeKind,
    /// Its text, without any parentheses around it.
    pub span: Span,
}

/// The forms of an expression.
#[derive(Debug, Clone, PartialEq)]
pub enum NodeKind {
    /// A JSON value. Lists and objects hold only literals.
    Literal(Value),
    /// A read of data, together with the constant keys that follow it.
    Path(Path),
    /// `!operand`
    Not(Box<Node>),
    /// `left op right`
    Binary {
        /// The operator.
        op: BinaryOp,
        /// The operand that is evaluated first.
        left: Box<Node>,
        /// The other operand.
        right: Box<Node>,
    },
    /// `base[key]` or `base.key`, where the key is computed or the base is not a plain path.
    Index {
        /// The list or object.
        base: Box<Node>,
        /// The position or key.
        key: Box<Node>,
    },
    /// `function(args)`
    Call {
        /// The function.
        function: Function,
        /// As many arguments as it takes.
        args: Vec<Node>,
    },
}

impl Node {
    /// The nodes directly below this one, in source order.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = &Node> {
        let (first, second) = match &self.kind {
            NodeKind::Literal(_) | NodeKind::Path(_) => (None, None),
            NodeKind::Not(operand) => (Some(&**operand), None),
            NodeKind::Binary { left: a, right: b, .. } | NodeKind::Index { base: a, key: b } => {
                (Some(&**a), Some(&**b))
            }
            NodeKind::Call { args, .. } => (args.first(), args.get(1)),
        };
        first.into_iter().chain(second)
    }

    /// Every path in this node, in source order, whether or not evaluation would reach it.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            loop {
                let node = pending.pop()?;
                if let NodeKind::Path(path) = &node.kind {
                    return Some(path);
                }
                pending.extend(node.children().rev());
            }
        })
    }

    /// Prints the node, in parentheses if it binds less tightly than its place requires.
    fn write_at(&self, f: &mut fmt::Formatter<'_>, required: u8) -> fmt::Result {
        let precedence = match &self.kind {
            NodeKind::Binary { op, .. } => op.precedence(),
            NodeKind::Not(_) => PREFIX,
            _ => POSTFIX,
        };
        if precedence < required { write!(f, "({self})") } else { write!(f, "{self}") }
    }
}

const PREFIX: u8 = 10;
const POSTFIX: u8 = 11;

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            NodeKind::Literal(Value::String(text)) => write_quoted(f, text),
            NodeKind::Literal(value) => f.write_str(&to_json(value)),
            NodeKind::Path(path) => path.fmt(f),
            NodeKind::Not(operand) => {
                f.write_str("!")?;
                operand.write_at(f, PREFIX)
            }
            NodeKind::Binary { op, left, right } => {
                left.write_at(f, op.precedence())?;
                write!(f, " {} ", op.symbol())?;
                right.write_at(f, op.precedence() + 1)
            }
            NodeKind::Index { base, key } => {
                // Without parentheses, a constant key would become part of the path.
                let merges = matches!((&base.kind, &key.kind), (NodeKind::Path(_), NodeKind::Literal(_)));
                base.write_at(f, POSTFIX + u8::from(merges))?;
                write!(f, "[{key}]")
            }
            NodeKind::Call { function, args } => {
                write!(f, "{}(", function.name())?;
                for (position, arg) in args.iter().enumerate() {
                    write!(f, "{}{arg}", if position > 0 { ", " } else { "" })?;
                }
                f.write_str(")")
            }
        }
    }
}

/// Prints a string literal: in single quotes, as people write them, unless it needs an escape.
pub(crate) fn write_quoted(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    if text.contains(|c: char| c == '\'' || c == '\\' || c.is_control()) {
        write!(f, "{}", Value::from(text))
    } else {
        write!(f, "'{text}'")
    }
}
