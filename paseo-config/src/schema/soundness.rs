//! Whether a schema can be trusted to compile, without compiling the many that plainly will.

use std::sync::OnceLock;

use jsonschema::Draft;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::{APPLICATORS, SCHEMA_MAPS, Schema, Violation, draft, escaped};
use crate::diagnostic::nearest;

/// Keywords that can be valid by the meta-schema and still fail to compile.
const NEED_COMPILING: [&str; 6] = ["$id", "$ref", "$schema", "pattern", "patternProperties", "multipleOf"];

/// Keywords besides the applicators. A key is only compared with them: JSON Schema allows any other.
const PLAIN_KEYWORDS: &str = "type required enum const description title default format pattern examples $ref $id $schema \
    $comment $anchor minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems maxItems \
    uniqueItems minContains maxContains minProperties maxProperties dependentRequired example id";

fn slips(schema: &Value) -> Vec<(String, &'static str)> {
    let keywords = || PLAIN_KEYWORDS.split(' ').chain(SCHEMA_MAPS).chain(APPLICATORS);
    let under = |key: &str, slips: Vec<(String, &'static str)>| -> Vec<_> {
        slips.into_iter().map(|(path, meant)| (format!("/{}{path}", escaped(key)), meant)).collect()
    };
    let in_entry = |(key, value): (&String, &Value)| {
        let found = match value {
            Value::Object(named) if SCHEMA_MAPS.contains(&&**key) => {
                named.iter().flat_map(|(name, inner)| under(name, slips(inner))).collect()
            }
            _ if APPLICATORS.contains(&&**key) => slips(value),
            _ if keywords().any(|keyword| keyword == key) => Vec::new(),
            _ => nearest(key, keywords()).map(|meant| (String::new(), meant)).into_iter().collect(),
        };
        under(key, found)
    };
    let items = schema.as_array().into_iter().flatten().enumerate();
    let in_items = items.flat_map(|(index, item)| under(&index.to_string(), slips(item)));
    in_items
        .chain(schema.as_object().into_iter().flatten().flat_map(in_entry))
        .take(crate::limits::DIAGNOSTICS)
        .collect()
}

impl Schema {
    /// A JSON pointer to each near miss of a keyword, with that keyword.
    pub(crate) fn slips(&self) -> Vec<(String, &'static str)> {
        slips(&self.json)
    }

    /// Checks a schema. The path of an error points into the schema itself.
    pub(crate) fn new(json: Value) -> Result<Self, Violation> {
        let refuse = |path: &str, message: &str| Err(Violation { path: path.to_owned(), message: message.to_owned() });
        match draft(&json) {
            None => return refuse("/$schema", "only draft-07, 2019-09 and 2020-12 are supported"),
            Some(Draft::Draft7) => jsonschema::draft7::meta::validate(&json).map_err(|error| {
                let violation = Violation::new(&error);
                if matches!(error.kind(), ValidationErrorKind::AnyOf { .. }) && violation.path.ends_with("/type") {
                    let types = "`object`, `array`, `string`, `number`, `integer`, `boolean` and `null`";
                    Violation { message: format!("{} is not a type; there are {types}", error.instance()), ..violation }
                } else {
                    violation
                }
            })?,
            Some(_) => {}
        }
        let schema = Self { json, validator: OnceLock::new(), rebased: OnceLock::new() };
        if any_entry(&schema.json, &|key, _| NEED_COMPILING.contains(&key)) {
            schema.check_references(&schema.json, "")?;
            schema.validator().map_err(Violation::clone)?;
        }
        Ok(schema)
    }

    fn check_references(&self, schema: &Value, path: &str) -> Result<(), Violation> {
        let inside = |key: &str| format!("{path}/{}", escaped(key));
        if let Value::Array(schemas) = schema {
            return (0..schemas.len()).try_for_each(|at| self.check_references(&schemas[at], &inside(&at.to_string())));
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let refuse = |message| Err(Violation { path: inside(keyword), message });
            match (keyword.as_str(), value) {
                ("$ref", Value::String(target)) if !target.starts_with('#') => {
                    return refuse(format!("`{target}` is outside this schema; a reference must start with `#`"));
                }
                ("$ref", Value::String(target))
                    if self.pointer(target).is_some_and(|pointer| self.json.pointer(pointer).is_none()) =>
                {
                    return refuse(format!("there is nothing at `{target}`"));
                }
                (keyword, Value::Object(schemas)) if SCHEMA_MAPS.contains(&keyword) => {
                    for (name, schema) in schemas {
                        self.check_references(schema, &format!("{}/{}", inside(keyword), escaped(name)))?;
                    }
                }
                (keyword, value) if APPLICATORS.contains(&keyword) => self.check_references(value, &inside(keyword))?,
                _ => {}
            }
        }
        Ok(())
    }

    /// The JSON pointer from the root that a `$ref` means, unless the validator could take it to mean another.
    pub(super) fn pointer<'r>(&self, reference: &'r str) -> Option<&'r str> {
        let rebases = |key: &str, value: &Value| {
            value.as_str().is_some_and(|text| key == "$schema" || key == "$id" && !text.starts_with('#'))
        };
        let nested = || self.json.as_object().into_iter().flatten().any(|(_, value)| any_entry(value, &rebases));
        let pointer = reference.strip_prefix('#').filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        (!pointer.contains('%') && !*self.rebased.get_or_init(nested)).then_some(pointer)
    }
}

fn any_entry(json: &Value, test: &impl Fn(&str, &Value) -> bool) -> bool {
    match json {
        Value::Array(items) => items.iter().any(|item| any_entry(item, test)),
        Value::Object(entries) => entries.iter().any(|(key, value)| test(key, value) || any_entry(value, test)),
        _ => false,
    }
}
