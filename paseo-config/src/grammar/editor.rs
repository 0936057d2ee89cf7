//! The shapes as a JSON Schema, for completion and checking in editors.

use serde_json::{Map, Value, json};

use super::lexical::Lexical;
use super::{Field, Shape, Tagged, fact_filters, files};
use crate::Catalogue;

/// A kind of file under `.paseo/`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// `hub.yml`, in the bundle or the single-file layout.
    Hub,
    /// A file in `workflows/`.
    Workflow,
    /// A file in `triggers/`.
    Trigger,
}

/// A draft-07 JSON Schema of one kind of file or, given `None`, of any of them.
///
/// It is generated from the shapes that loading checks, so it knows every key, type and default. It cannot know
/// whether a name exists or an expression is sound.
///
/// ```
/// use paseo_config::{Catalogue, FileKind, json_schema};
///
/// let schema = json_schema(Some(FileKind::Workflow), &Catalogue::default());
/// assert_eq!(schema["required"], serde_json::json!(["name", "steps"]));
/// ```
pub fn json_schema(kind: Option<FileKind>, catalogue: &Catalogue) -> Value {
    let mut writer = Writer { fact_filters: fact_filters(catalogue), definitions: Map::new() };
    let mut schema = match kind {
        Some(FileKind::Hub) => writer.shape(&files::HUB),
        Some(FileKind::Workflow) => writer.shape(&files::WORKFLOW),
        Some(FileKind::Trigger) => writer.shape(&files::TRIGGER),
        None => json!({
            "if": {"required": ["steps"]},
            "then": writer.shape(&files::WORKFLOW),
            "else": {"if": {"required": ["run"]}, "then": writer.shape(&files::TRIGGER), "else": writer.shape(&files::HUB)},
        }),
    };
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "paseo-flow".into();
    schema["definitions"] = writer.definitions.into();
    schema
}

struct Writer<'c> {
    fact_filters: Vec<Field<'c>>,
    definitions: Map<String, Value>,
}

impl Writer<'_> {
    fn shape(&mut self, shape: &Shape) -> Value {
        match shape {
            Shape::Text(lexical) => text(*lexical, json!("string")),
            Shape::Typed(lexical) => text(*lexical, json!(["string", "number", "boolean"])),
            Shape::Bool => json!({"type": "boolean"}),
            Shape::Integer(least, most) => json!({"type": "integer", "minimum": least, "maximum": most}),
            Shape::Dollars { zero: true } => json!({"type": "number", "minimum": 0}),
            Shape::Dollars { zero: false } => json!({"type": "number", "exclusiveMinimum": 0}),
            Shape::Word(words) => json!({"enum": words}),
            Shape::List(item) => json!({"type": "array", "items": self.shape(item)}),
            Shape::Map(key, value) => {
                json!({"type": "object", "propertyNames": text(*key, json!("string")), "additionalProperties": self.shape(value)})
            }
            Shape::NonEmpty(inner) => {
                let mut schema = self.shape(inner);
                schema[if matches!(inner, Shape::List(_)) { "minItems" } else { "minProperties" }] = 1.into();
                schema
            }
            Shape::Record(_, groups) => self.record(&groups.concat()),
            Shape::Filters(groups) => self.record(&[groups.concat(), self.fact_filters.clone()].concat()),
            Shape::Tagged(tagged) => self.tagged(tagged),
            Shape::Either(shapes) => json!({"anyOf": shapes.iter().map(|shape| self.shape(shape)).collect::<Value>()}),
            Shape::Unless(usual, key, other) => {
                json!({"if": {"required": [key]}, "then": self.shape(other), "else": self.shape(usual)})
            }
            Shape::Json => json!({}),
        }
    }

    fn record(&mut self, fields: &[Field<'_>]) -> Value {
        let properties: Map<_, _> = fields
            .iter()
            .map(|field| {
                let mut schema = self.shape(field.shape);
                schema["description"] = field.about.into();
                (field.key.to_owned(), schema)
            })
            .collect();
        let required: Vec<_> = fields.iter().filter(|field| field.required).map(|field| field.key).collect();
        json!({"type": "object", "additionalProperties": false, "required": required, "properties": properties})
    }

    /// These are written once, under `definitions`, because a step holds steps.
    fn tagged(&mut self, tagged: &Tagged) -> Value {
        let (name, key) = (tagged.name.replace(' ', "_"), tagged.key);
        if !self.definitions.contains_key(&name) {
            self.definitions.insert(name.clone(), Value::Null);
            let required = |needed: bool| if needed { json!([key]) } else { json!([]) };
            let variants = tagged.variants.iter().map(|variant| {
                let mut record = self.record(&variant.2.concat());
                record["properties"][key] = json!({});
                let tagged_so = required(tagged.default != Some(variant.0));
                json!({"if": {"properties": {key: {"const": variant.0}}, "required": tagged_so}, "then": record})
            });
            let names: Vec<_> = tagged.variants.iter().map(|variant| variant.0).collect();
            let schema = json!({
                "type": "object",
                "required": required(tagged.default.is_none()),
                "properties": {key: {"enum": names, "description": tagged.about}},
                "allOf": variants.collect::<Value>(),
            });
            self.definitions.insert(name.clone(), schema);
        }
        json!({"$ref": format!("#/definitions/{name}")})
    }
}

fn text(lexical: Lexical, types: Value) -> Value {
    match lexical.pattern() {
        Some(pattern) => json!({"type": types, "pattern": pattern}),
        None => json!({"type": types}),
    }
}
