//! Making up a value for a JSON Schema. It is a guess, which the caller validates.

use serde_json::{Map, Value};

/// Schemas may refer to themselves, so the value's size is bounded here.
const MOST_VALUES: usize = 2_000;
const DEEPEST: usize = 32;
/// Below this depth, what a schema does not require is left out.
const OPTIONAL_DEPTH: usize = 4;

/// The first choice of each enum, `true`, the least number, and strings that say where they are, as `<name.field>`.
pub(super) fn of(schema: &Value, name: &str) -> Value {
    Sampler { root: schema, left: MOST_VALUES }.value(schema, name, 0)
}

struct Sampler<'a> {
    root: &'a Value,
    left: usize,
}

impl Sampler<'_> {
    fn value(&mut self, schema: &Value, name: &str, depth: usize) -> Value {
        if self.left == 0 || depth > DEEPEST {
            return Value::Null;
        }
        self.left -= 1;
        let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| schema.pointer(pointer));
        if let Some(given) = first(&["/const", "/default", "/enum/0", "/examples/0"]) {
            return given.clone();
        }
        let referred = schema["$ref"].as_str().and_then(|to| self.root.pointer(to.strip_prefix('#')?));
        if let Some(inner) = referred.or(first(&["/oneOf/0", "/anyOf/0", "/allOf/0"])) {
            return self.value(inner, name, depth + 1);
        }
        let size = |keyword: &str| schema[keyword].as_u64().map(|size| size.min(MOST_VALUES as u64) as usize);
        let implied = if schema.get("properties").is_some() { "object" } else { "string" };
        match first(&["/type/0", "/type"]).and_then(Value::as_str).unwrap_or(implied) {
            "object" => {
                let required =
                    |key: &str| schema["required"].as_array().is_some_and(|keys| keys.iter().any(|it| it == key));
                let properties = schema["properties"].as_object().into_iter().flatten();
                let wanted = properties.filter(|(key, _)| depth < OPTIONAL_DEPTH || required(key));
                let fields =
                    wanted.map(|(key, inner)| (key.clone(), self.value(inner, &format!("{name}.{key}"), depth + 1)));
                fields.collect::<Map<_, _>>().into()
            }
            "array" => {
                let count = size("minItems").unwrap_or(0).max((depth < OPTIONAL_DEPTH).into());
                let items = 0..count.min(size("maxItems").unwrap_or(count));
                items.map(|index| self.value(&schema["items"], &format!("{name}[{index}]"), depth + 1)).collect()
            }
            "string" => {
                let padded = format!("{:.<1$}", format!("<{name}>"), size("minLength").unwrap_or(0));
                padded.chars().take(size("maxLength").unwrap_or(usize::MAX)).collect::<String>().into()
            }
            "integer" | "number" => first(&["/minimum", "/maximum"]).cloned().unwrap_or(1.into()),
            "boolean" => true.into(),
            _ => Value::Null,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_get_values_that_fit_their_schemas() {
        let schema = json!({
            "$defs": {"level": {"enum": ["low", "high"]}},
            "properties": {
                "level": {"$ref": "#/$defs/level"},
                "files": {"type": "array", "items": {"type": "string"}, "minItems": 2},
                "count": {"type": ["integer", "null"], "minimum": 3},
                "code": {"type": "string", "maxLength": 2},
            },
        });
        let expected = json!({"level": "low", "files": ["<s.files[0]>", "<s.files[1]>"], "count": 3, "code": "<s"});
        assert_eq!(of(&schema, "s"), expected);
    }

    #[test]
    fn a_schema_that_refers_to_itself_gives_a_small_value() {
        let tree = json!({"properties": {"children": {"type": "array", "items": {"$ref": "#"}}}});
        assert_eq!(of(&tree, "s"), json!({"children": [{"children": []}]}));
        let endless = json!({"required": ["a", "b"], "properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}}});
        assert!(of(&endless, "s").to_string().len() < 50_000);
    }
}
