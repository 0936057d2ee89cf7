//! Reading payloads leniently: only the fields that are needed, with `null` the same as absent.

use jiff::Timestamp;
use paseo_engine::Time;
use serde_json::Value;

use super::service::Rejection;

pub(super) trait Fields {
    /// The string at a JSON pointer, unless it is empty.
    fn text(&self, pointer: &str) -> Option<&str>;

    /// The same, where a payload without it makes no sense.
    fn required(&self, pointer: &str) -> Result<&str, Rejection> {
        self.text(pointer).ok_or_else(|| Rejection::Malformed(format!("the payload has no `{pointer}`")))
    }

    /// The list at a JSON pointer, or an empty one.
    fn list(&self, pointer: &str) -> &[Value];
}

impl Fields for Value {
    fn text(&self, pointer: &str) -> Option<&str> {
        self.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    fn list(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

/// A webhook's body: a JSON object, by itself or as the field `payload` of a form.
pub(super) fn object(body: &[u8]) -> Result<Value, Rejection> {
    let parsed = match body.starts_with(b"payload=").then(|| url::form_urlencoded::parse(body).next()).flatten() {
        Some((_, field)) => serde_json::from_str(&field),
        None => serde_json::from_slice(body),
    };
    match parsed {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(Rejection::Malformed("the payload is not a JSON object".into())),
        Err(error) => Err(Rejection::Malformed(format!("the payload is not JSON: {error}"))),
    }
}

/// The parts that are there, with `between` between them.
pub(super) fn joined(parts: [Option<&str>; 2], between: &str) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(between)
}

pub(super) fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time.as_millis() as i64).unwrap_or(Timestamp::MAX)
}

/// A time as JavaScript writes it, which is how Hub's contexts have it.
pub(super) fn iso(time: Time) -> String {
    format!("{:.3}", timestamp(time))
}
