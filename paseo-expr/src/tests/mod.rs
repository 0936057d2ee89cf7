//! Tests of the public API.

mod choices;
mod conformance;
mod eval;
mod limits;
mod properties;
mod syntax;

use std::collections::HashMap;

use serde_json::Value;

use crate::{Context, Domain, Expr, Path};

fn expr(source: &str) -> Expr {
    Expr::parse(source).unwrap_or_else(|error| panic!("{source}: {error}"))
}

fn context(document: Value) -> Context {
    serde_json::from_value(document).unwrap()
}

/// A domain that lists its finite paths by their printed form.
#[derive(Default)]
struct Declared {
    paths: Value,
    values: HashMap<String, Expr>,
    items: Option<Expr>,
}

impl Declared {
    fn new(paths: Value, values: &Value) -> Self {
        let values = values.as_object().into_iter().flatten();
        let values = values.map(|(name, source)| (name.clone(), expr(source.as_str().unwrap()))).collect();
        Self { paths, values, items: None }
    }
}

impl Domain for Declared {
    fn possible(&self, path: &Path) -> Option<Vec<Value>> {
        self.paths[path.to_string()].as_array().cloned()
    }

    fn value(&self, name: &str) -> Option<&Expr> {
        self.values.get(name)
    }

    fn items(&self) -> Option<&Expr> {
        self.items.as_ref()
    }
}
