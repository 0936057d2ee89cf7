//! The `with` of a write or a call.

use std::collections::BTreeMap;

use paseo_expr::{EvalError, Scope, Template};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A JSON map whose strings are templates. A string that is exactly one marker keeps its JSON type.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Arguments(pub(crate) BTreeMap<String, Argument>);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Argument {
    Text(Template),
    List(Vec<Argument>),
    Map(Arguments),
    /// A number, a boolean or null.
    Scalar(Value),
}

impl Arguments {
    /// Evaluates every marker.
    ///
    /// # Errors
    ///
    /// If a marker reads something that is not available.
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Map<String, Value>, EvalError> {
        self.0.iter().map(|(name, argument)| Ok((name.clone(), argument.evaluate(scope)?))).collect()
    }
}

impl Argument {
    fn evaluate(&self, scope: &dyn Scope) -> Result<Value, EvalError> {
        match self {
            Self::Text(template) => match template.as_expr() {
                Some(expr) => Ok(expr.eval(scope)?.into_owned()),
                None => Ok(template.render(scope)?.into()),
            },
            Self::List(items) => items.iter().map(|item| item.evaluate(scope)).collect(),
            Self::Map(map) => map.evaluate(scope).map(Value::Object),
            Self::Scalar(value) => Ok(value.clone()),
        }
    }
}
