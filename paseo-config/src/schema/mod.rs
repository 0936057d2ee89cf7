//! Output schemas: the one module that knows the validator.

mod soundness;
mod view;

use std::fmt;
use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use view::{Lookup, View};

/// Keywords whose value is a schema or a list of schemas.
const APPLICATORS: [&str; 15] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Keywords whose value maps the author's names to schemas.
const SCHEMA_MAPS: [&str; 6] =
    ["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];

/// Messages are stored, and sent back to agents, so they do not repeat a value of more bytes than this.
const LONGEST_QUOTE: usize = 500;

/// The JSON Schema of a step's result. It is compiled when first used, and serializes as its source.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    json: Value,
    #[serde(skip)]
    validator: OnceLock<Result<Validator, Violation>>,
    /// Whether a part of it changes what `#` means, or the draft.
    #[serde(skip)]
    rebased: OnceLock<bool>,
}

/// One way in which a value does not fit a [`Schema`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// A JSON pointer into the value. Empty for the value as a whole.
    pub path: String,
    /// What is wrong there. For an enum it lists every allowed value.
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() { f.write_str(&self.message) } else { write!(f, "{}: {}", self.path, self.message) }
    }
}

impl Violation {
    /// A list for an agent to read, with `root` before each path. Each line opens with a line break, and after the
    /// fiftieth the rest are only counted.
    pub fn list(root: &str, violations: &[Self]) -> String {
        let (shown, rest) = violations.split_at(violations.len().min(50));
        let line = |Self { path, message }: &Self| {
            format!("\n- {root}{}: {message}", if root.is_empty() && path.is_empty() { "/" } else { path })
        };
        shown.iter().map(line).chain((!rest.is_empty()).then(|| format!("\n- and {} more", rest.len()))).collect()
    }

    fn new(error: &ValidationError<'_>) -> Self {
        let quoted = Some(error.instance().to_string()).filter(|text| text.len() <= LONGEST_QUOTE);
        let message = match (error.kind(), quoted) {
            // The validator's own message stops after three values.
            (ValidationErrorKind::Enum { options }, quoted) => {
                format!("{} is not one of {options}", quoted.as_deref().unwrap_or("the value"))
            }
            (_, Some(_)) => error.to_string(),
            (_, None) => error.masked_with("the value").to_string(),
        };
        Self { path: error.instance_path().to_string(), message }
    }
}

impl Schema {
    /// The schema as written.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Checks a value.
    ///
    /// # Errors
    ///
    /// Every violation, each with its path.
    pub fn validate(&self, value: &Value) -> Result<(), Vec<Violation>> {
        let validator = self.validator().map_err(|broken| vec![broken.clone()])?;
        if validator.is_valid(value) {
            return Ok(());
        }
        Err(validator.iter_errors(value).map(|error| Violation::new(&error)).collect())
    }

    /// The schema as it must be written under `properties.<property>` of another, so that its `$ref`s still resolve.
    pub fn embedded(&self, property: &str) -> Value {
        let mut schema = self.json.clone();
        if let Some(root) = schema.as_object_mut() {
            root.remove("$schema");
            if has_own_base(root) {
                root.remove("$id");
            }
        }
        let token = escaped(property);
        rebase(&mut schema, &format!("#/properties/{token}"));
        schema
    }

    fn validator(&self) -> Result<&Validator, &Violation> {
        let compile = || {
            jsonschema::options()
                .offline()
                .with_draft(draft(&self.json).unwrap_or(Draft::Draft7))
                .should_validate_formats(true)
                .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(100_000))
                .build(&self.json)
                .map_err(|error| Violation::new(&error))
        };
        self.validator.get_or_init(compile).as_ref()
    }
}

/// A key as it is written in a JSON pointer.
fn escaped(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// The draft that `$schema` names (7 if absent), or `None` for one that is not supported.
fn draft(schema: &Value) -> Option<Draft> {
    let Some(uri) = schema.get("$schema") else { return Some(Draft::Draft7) };
    match uri.as_str()?.trim_end_matches('#').split_once("://")?.1 {
        "json-schema.org/draft-07/schema" => Some(Draft::Draft7),
        "json-schema.org/draft/2019-09/schema" => Some(Draft::Draft201909),
        "json-schema.org/draft/2020-12/schema" => Some(Draft::Draft202012),
        _ => None,
    }
}

/// Whether `#` inside this schema means the schema itself instead of the document.
fn has_own_base(schema: &serde_json::Map<String, Value>) -> bool {
    schema.get("$id").and_then(Value::as_str).is_some_and(|id| !id.starts_with('#'))
}

fn rebase(schema: &mut Value, base: &str) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| rebase(schema, base)),
        Value::Object(keywords) if !has_own_base(keywords) => {
            for (keyword, value) in keywords {
                match (keyword.as_str(), value) {
                    ("$ref", Value::String(target)) if target == "#" || target.starts_with("#/") => {
                        target.replace_range(..1, base);
                    }
                    (keyword, Value::Object(schemas)) if SCHEMA_MAPS.contains(&keyword) => {
                        schemas.values_mut().for_each(|schema| rebase(schema, base));
                    }
                    (keyword, value) if APPLICATORS.contains(&keyword) => rebase(value, base),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn schema(json: Value) -> Schema {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_violation_lists_every_allowed_value() {
        let schema = schema(json!({"properties": {"size": {"enum": ["xs", "s", "m", "l", "xl"]}}}));
        assert_eq!(schema.validate(&json!({"size": "m"})), Ok(()));
        let violations = schema.validate(&json!({"size": "huge"})).unwrap_err();
        assert_eq!(violations[0].to_string(), r#"/size: "huge" is not one of ["xs","s","m","l","xl"]"#);
    }

    #[test]
    fn a_violation_does_not_repeat_a_large_value() {
        let schema = schema(json!({"type": "array", "enum": [[]]}));
        let mut messages: Vec<_> =
            schema.validate(&json!("x".repeat(LONGEST_QUOTE))).unwrap_err().into_iter().map(|it| it.message).collect();
        messages.sort();
        assert_eq!(messages, [r#"the value is not of type "array""#, "the value is not one of [[]]"]);
    }

    #[test]
    fn references_still_resolve_when_embedded() {
        let inner = schema(json!({
            "$id": "urn:example:result",
            "properties": {
                "size": {"$ref": "#/$defs/size"},
                "next": {"$ref": "#"},
                "$ref": {"const": {"$ref": "#/data"}},
            },
            "$defs": {"size": {"enum": ["s"]}},
        }));
        let tool = schema(json!({"properties": {"output": inner.embedded("output")}}));
        assert_eq!(tool.validate(&json!({"output": {"next": {"size": "s"}, "$ref": {"$ref": "#/data"}}})), Ok(()));
        let violations = tool.validate(&json!({"output": {"next": {"size": "m"}}})).unwrap_err();
        assert_eq!(violations[0].path, "/output/next/size");
    }
}
