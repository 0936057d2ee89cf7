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

    /// Every template in the argument with this name, at any depth.
    pub(crate) fn templates(&self, name: &str) -> Vec<&Template> {
        let (mut pending, mut templates) = (Vec::from_iter(self.0.get(name)), Vec::new());
        while let Some(argument) = pending.pop() {
            match argument {
                Argument::Text(template) => templates.push(template),
                Argument::List(items) => pending.extend(items),
                Argument::Map(map) => pending.extend(map.0.values()),
                Argument::Scalar(_) => {}
            }
        }
        templates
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
