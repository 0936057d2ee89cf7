//! The operators and functions, defined once for evaluation and for the finite-choice analysis.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::json::{compare, equal, format_into, to_json, truthy, whole};

/// An operator between two expressions. All of them associate to the left.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// `??`
    Coalesce,
    /// `||`
    Or,
    /// `&&`
    And,
    /// `==`
    Eq,
    /// `!=`
    Ne,
    /// `<`
    Lt,
    /// `<=`
    Le,
    /// `>`
    Gt,
    /// `>=`
    Ge,
}

/// A built-in function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Function {
    /// `contains(string, part)`, `contains(list, item)` or `contains(object, key)`
    Contains,
    /// `startsWith(string, prefix)`
    StartsWith,
    /// `endsWith(string, suffix)`
    EndsWith,
    /// `length(value)`: the characters of a string, the items of a list or the keys of an object
    Length,
    /// `join(list)` or `join(list, separator)`
    Join,
    /// `toJSON(value)`
    ToJson,
}

/// Why an operator or function gave no result.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Refusal {
    /// The operand at this position is not of the expected type.
    Type(usize, &'static str),
    TooLarge,
}

impl BinaryOp {
    pub(crate) const ALL: [Self; 9] =
        [Self::Coalesce, Self::Or, Self::And, Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge];

    /// The operator as it is written.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Coalesce => "??",
            Self::Or => "||",
            Self::And => "&&",
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
        }
    }

    /// Higher binds tighter.
    pub(crate) fn precedence(self) -> u8 {
        match self {
            Self::Coalesce => 0,
            Self::Or => 1,
            Self::And => 2,
            Self::Eq | Self::Ne => 3,
            Self::Lt | Self::Le | Self::Gt | Self::Ge => 4,
        }
    }

    /// Whether it yields one of its operands, where a comparison yields a boolean.
    #[inline]
    pub(crate) fn selects(self) -> bool {
        matches!(self, Self::Coalesce | Self::Or | Self::And)
    }

    /// Whether the left operand is the result, so that the right one is not evaluated.
    #[inline]
    pub(crate) fn keeps(self, left: &Value) -> bool {
        match self {
            Self::Coalesce => !left.is_null(),
            Self::Or => truthy(left),
            Self::And => !truthy(left),
            _ => false,
        }
    }

    /// The result of a comparison, that is, of an operator that does not [select](Self::selects).
    #[inline]
    pub(crate) fn holds(self, left: &Value, right: &Value) -> Result<bool, Refusal> {
        let accepts = match self {
            Self::Lt => Ordering::is_lt,
            Self::Le => Ordering::is_le,
            Self::Gt => Ordering::is_gt,
            Self::Ge => Ordering::is_ge,
            _ => return Ok(equal(left, right) == (self == Self::Eq)),
        };
        let left = left.as_number().ok_or(Refusal::Type(0, "a number"))?;
        let right = right.as_number().ok_or(Refusal::Type(1, "a number"))?;
        Ok(compare(left, right).is_some_and(accepts))
    }
}

impl Function {
    pub(crate) const ALL: [Self; 6] =
        [Self::Contains, Self::StartsWith, Self::EndsWith, Self::Length, Self::Join, Self::ToJson];

    /// The name that calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Contains => "contains",
            Self::StartsWith => "startsWith",
            Self::EndsWith => "endsWith",
            Self::Length => "length",
            Self::Join => "join",
            Self::ToJson => "toJSON",
        }
    }

    /// How many arguments it takes, and their names for a message.
    pub(crate) fn signature(self) -> (RangeInclusive<usize>, &'static str) {
        match self {
            Self::Contains => (2..=2, "whole, part"),
            Self::StartsWith => (2..=2, "text, prefix"),
            Self::EndsWith => (2..=2, "text, suffix"),
            Self::Length | Self::ToJson => (1..=1, "value"),
            Self::Join => (1..=2, "list, separator"),
        }
    }

    /// Whether it always yields a boolean.
    pub(crate) fn is_predicate(self) -> bool {
        matches!(self, Self::Contains | Self::StartsWith | Self::EndsWith)
    }

    /// Calls the function. Text that it builds is taken from `room`, in bytes.
    ///
    /// A `null` subject holds nothing, so an input that was left out, or an issue without a body, needs no guard.
    pub(crate) fn apply(self, subject: &Value, second: Option<&Value>, room: &mut usize) -> Result<Value, Refusal> {
        let text = || second.and_then(Value::as_str).ok_or(Refusal::Type(1, "a string"));
        let result: Value = match (self, subject) {
            (Self::Contains | Self::StartsWith | Self::EndsWith, Value::Null) => false.into(),
            (Self::Contains, Value::String(subject)) => subject.contains(text()?).into(),
            (Self::Contains, Value::Array(items)) => second.is_some_and(|x| items.iter().any(|i| equal(i, x))).into(),
            (Self::Contains, Value::Object(members)) => members.contains_key(text()?).into(),
            (Self::StartsWith, Value::String(subject)) => subject.starts_with(text()?).into(),
            (Self::EndsWith, Value::String(subject)) => subject.ends_with(text()?).into(),
            (Self::StartsWith | Self::EndsWith, _) => return Err(Refusal::Type(0, "a string")),
            (Self::Length, Value::Null) => 0.into(),
            (Self::Length, Value::String(subject)) => subject.chars().count().into(),
            (Self::Length, Value::Array(items)) => items.len().into(),
            (Self::Length, Value::Object(members)) => members.len().into(),
            (Self::Contains | Self::Length, _) => return Err(Refusal::Type(0, "a string, a list or an object")),
            (Self::Join, Value::Null) => "".into(),
            (Self::Join, Value::Array(items)) => {
                join(items, if second.is_some() { text()? } else { "," }, *room).into()
            }
            (Self::Join, _) => return Err(Refusal::Type(0, "a list")),
            (Self::ToJson, _) if *room == 0 => return Err(Refusal::TooLarge),
            (Self::ToJson, _) => to_json(subject).into(),
        };
        // A refused result uses up the room too, so that repeating it costs nothing more.
        let left = room.checked_sub(result.as_str().map_or(0, str::len));
        *room = left.unwrap_or(0);
        left.map(|_| result).ok_or(Refusal::TooLarge)
    }
}

/// Stops early once the text is longer than `room`.
fn join(items: &[Value], separator: &str, room: usize) -> String {
    let mut out = String::new();
    for (position, item) in items.iter().enumerate() {
        if out.len() > room {
            break;
        }
        if position > 0 {
            out.push_str(separator);
        }
        format_into(item, &mut out);
    }
    out
}

/// `base[key]`, if there is such a member.
pub(crate) fn member<'v>(base: &'v Value, key: &Value) -> Option<&'v Value> {
    match key {
        Value::String(name) => base.get(name),
        Value::Number(position) => base.get(usize::try_from(whole(position)?).ok()?),
        _ => None,
    }
}
