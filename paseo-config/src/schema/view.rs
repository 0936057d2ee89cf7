//! What a schema says about one part of a value.
//!
//! Authority rests on [`View::possible`], so a view is only ever of a schema that the validator is sure to apply.

use paseo_expr::Key;
use serde_json::Value;

use super::Schema;

/// Keywords that may bring in properties which `properties` does not list.
const OPENING: [&str; 7] = ["allOf", "anyOf", "oneOf", "if", "patternProperties", "dependencies", "dependentSchemas"];
const LONGEST_REFERENCE_CHAIN: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct View<'s> {
    /// What references are resolved in. A host's description of its data has none.
    root: Option<&'s Schema>,
    at: &'s Value,
}

/// The result of reading a key.
pub(crate) enum Lookup<T> {
    Found(T),
    Unknown,
    /// The key is not there. These are.
    Absent(Vec<String>),
}

impl Schema {
    pub(crate) fn view(&self) -> Option<View<'_>> {
        View { root: Some(self), at: &self.json }.enter(&self.json)
    }
}

impl<'s> View<'s> {
    pub(crate) fn of(schema: &'s Value) -> Self {
        Self { root: None, at: schema }
    }

    /// Follows `$ref`. Draft 7 ignores what stands beside one, and in later drafts that only narrows the value.
    fn enter(self, mut at: &'s Value) -> Option<Self> {
        for _ in 0..LONGEST_REFERENCE_CHAIN {
            if at.get("$schema").is_some() && !self.root.is_some_and(|root| std::ptr::eq(at, &root.json)) {
                return None;
            }
            let Some(reference) = at.get("$ref") else { return Some(Self { at, ..self }) };
            let root = self.root?;
            at = root.json.pointer(root.pointer(reference.as_str()?)?)?;
        }
        None
    }

    /// Every value that can be here, if the schema lists them.
    pub(crate) fn possible(self) -> Option<&'s [Value]> {
        self.at.get("const").map(std::slice::from_ref).or_else(|| Some(self.at.get("enum")?.as_array()?))
    }

    /// The JSON type, if the schema gives exactly one. An integer is a number.
    pub(crate) fn json_type(self) -> Option<&'s str> {
        self.at.get("type")?.as_str().map(|name| if name == "integer" { "number" } else { name })
    }

    /// The schema of every item of a list.
    pub(crate) fn item(self) -> Option<Self> {
        self.enter(self.at.get("items").filter(|items| items.is_object() && self.at.get("prefixItems").is_none())?)
    }

    pub(crate) fn member(self, key: &Key) -> Lookup<Self> {
        let found = |view: Option<Self>| view.map_or(Lookup::Unknown, Lookup::Found);
        let properties = self.at.get("properties").and_then(Value::as_object);
        let listed = || Lookup::Absent(properties.into_iter().flatten().map(|(name, _)| name.clone()).collect());
        let is_not = |wanted| self.json_type().is_some_and(|actual| actual != wanted);
        let name = match key {
            Key::Index(_) if is_not("array") => return listed(),
            Key::Index(_) => return found(self.item()),
            Key::Name(_) if is_not("object") => return Lookup::Absent(Vec::new()),
            Key::Name(name) => name,
        };
        if let Some(schema) = properties.and_then(|properties| properties.get(name)) {
            return found(self.enter(schema));
        }
        let open = self.at.get("additionalProperties").map_or(properties.is_none(), |extra| extra != false)
            || OPENING.iter().any(|keyword| self.at.get(keyword).is_some())
            || self.at.get("required").and_then(Value::as_array).is_some_and(|names| names.iter().any(|n| n == name));
        if open { Lookup::Unknown } else { listed() }
    }
}
