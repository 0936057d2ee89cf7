//! What the language means by true, equal and printed.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::Write as _;
use std::io;

use serde::Serialize;
use serde_json::{Number, Value};

/// Whether a condition with this value holds: all but `false`, `null`, zero and `""` do.
#[inline]
pub fn truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(_) | Value::Object(_) => true,
    }
}

/// The `==` operator: deep and without coercion. Numbers compare by value, and the order of keys does not count.
#[inline]
pub fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Null, other) | (other, Value::Null) => other.is_null(),
        (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::String(a), Value::String(b)) => a == b,
        _ => equal_deeply(left, right),
    }
}

/// Apart from [`equal`], because recursion would keep the common cases from being inlined.
#[inline(never)]
fn equal_deeply(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(a), Value::Number(b)) => compare(a, b) == Some(Ordering::Equal),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equal(a, b)))
        }
        _ => false,
    }
}

/// Orders numbers exactly, so that two 19-digit ids that round to one float stay distinct.
pub(crate) fn compare(left: &Number, right: &Number) -> Option<Ordering> {
    match (whole(left), whole(right)) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

/// The number as an integer, however it is stored.
pub(crate) fn whole(number: &Number) -> Option<i128> {
    number.as_i128().or_else(|| number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 1e38).map(|n| n as i128))
}

/// The value as a template prints it: a string as it is, and anything else as compact JSON.
pub fn format(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text),
        _ => Cow::Owned(to_json(value)),
    }
}

/// Appends what [`format`] returns, without allocating for scalars.
#[inline]
pub(crate) fn format_into(value: &Value, out: &mut String) {
    match value {
        Value::String(text) => out.push_str(text),
        Value::Null => out.push_str("null"),
        Value::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
        Value::Number(number) => match number.as_f64() {
            Some(float) if number.is_f64() => out.push_str(ryu_js::Buffer::new().format(float)),
            _ => write!(out, "{number}").expect("a String accepts every write"),
        },
        Value::Array(_) | Value::Object(_) => out.push_str(&to_json(value)),
    }
}

/// Compact JSON, with floats as ECMAScript prints them.
pub(crate) fn to_json(value: &Value) -> String {
    struct EcmaScript;

    impl serde_json::ser::Formatter for EcmaScript {
        fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
            writer.write_all(ryu_js::Buffer::new().format(value).as_bytes())
        }
    }

    let mut bytes = Vec::new();
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, EcmaScript))
        .expect("a JSON value always serializes");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

/// The value's type, worded for a message.
pub(crate) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
