//! A scope made from a JSON document.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::{EvalError, Expr, LoopField, Root, Scope, StepField, Unavailable, values};

/// A [`Scope`] that is deserialized, for trying expressions outside a run.
///
/// | Key, each optional | Holds |
/// |---|---|
/// | `prompt`, `context`, `execution_id`, `run_id`, `item`, `index` | The `paseo.*` path of that name |
/// | `inputs` | Name to value; any other input is `null` |
/// | `values` | Name to expression |
/// | `steps` | Id to `{status, output, text, previous}`; `status` defaults to `succeeded` |
/// | `loop` | `{iteration, max, feedback}` |
///
/// An unknown key, a value that does not parse and a cycle of values are all errors of deserialization.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Context {
    #[serde(deserialize_with = "given")]
    prompt: Option<Value>,
    #[serde(deserialize_with = "given")]
    context: Option<Value>,
    execution_id: Option<Value>,
    run_id: Option<Value>,
    #[serde(deserialize_with = "given")]
    item: Option<Value>,
    index: Option<Value>,
    inputs: BTreeMap<String, Value>,
    #[serde(deserialize_with = "acyclic")]
    values: BTreeMap<String, Expr>,
    steps: BTreeMap<String, Step>,
    #[serde(rename = "loop")]
    pass: Option<Loop>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    status: Value,
    #[serde(alias = "outputs")]
    output: Value,
    text: Value,
    #[serde(deserialize_with = "previous")]
    previous: Value,
}

impl Default for Step {
    fn default() -> Self {
        Self { status: "succeeded".into(), output: Value::Null, text: Value::Null, previous: Value::Null }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Loop {
    iteration: Option<Value>,
    max: Option<Value>,
    feedback: Value,
}

/// Keeps an explicit `null` apart from a key that is left out.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// Reads the pass before in the same form as a step, and stores it as expressions see it.
fn previous<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let step = Option::<Step>::deserialize(deserializer)?;
    Ok(step.map_or(Value::Null, |step| json!({"status": step.status, "outputs": step.output, "text": step.text})))
}

fn acyclic<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Expr>, D::Error> {
    use serde::de::Error as _;

    let mut defined = BTreeMap::new();
    for (name, source) in BTreeMap::<String, String>::deserialize(deserializer)? {
        let expr = Expr::parse(&source).map_err(|error| D::Error::custom(format!("in `values.{name}`: {error}")))?;
        defined.insert(name, expr);
    }
    let mut checked = HashSet::new();
    for name in defined.keys() {
        let order = values::in_order(name, |name| defined.get(name), |name| checked.contains(name))
            .map_err(|names| D::Error::custom(EvalError::Cycle { names }))?;
        checked.extend(order.into_iter().map(|(name, _)| name));
    }
    Ok(defined)
}

impl Step {
    #[inline]
    fn get(&self, field: StepField) -> Result<&Value, Unavailable> {
        match (field, self.status.as_str()) {
            (StepField::Status, _) => Ok(&self.status),
            (StepField::Previous, _) => Ok(&self.previous),
            (StepField::Outputs, Some("succeeded")) => Ok(&self.output),
            (StepField::Text, Some("succeeded")) => Ok(&self.text),
            _ => Err(self.without_result()),
        }
    }

    #[cold]
    fn without_result(&self) -> Unavailable {
        match self.status.as_str() {
            Some("skipped") => Unavailable::Skipped,
            _ => Unavailable::Other(format!("the step has not succeeded (its status is {})", self.status)),
        }
    }
}

impl Scope for Context {
    fn get(&self, root: &Root) -> Result<Cow<'_, Value>, Unavailable> {
        let found = match root {
            Root::Prompt => self.prompt.as_ref(),
            Root::Context => self.context.as_ref(),
            Root::ExecutionId => self.execution_id.as_ref(),
            Root::RunId => self.run_id.as_ref(),
            Root::Item => self.item.as_ref(),
            Root::Index => self.index.as_ref(),
            Root::Input(name) => Some(self.inputs.get(name).unwrap_or(&Value::Null)),
            Root::Step { id, field } => self.steps.get(id).map(|step| step.get(*field)).transpose()?,
            Root::Loop(field) => self.pass.as_ref().and_then(|pass| match field {
                LoopField::Iteration => pass.iteration.as_ref(),
                LoopField::Max => pass.max.as_ref(),
                LoopField::Feedback => Some(&pass.feedback),
            }),
            Root::Value(_) | Root::Connection { .. } => None,
        };
        found.map(Cow::Borrowed).ok_or_else(|| Unavailable::Other("the context does not give it".into()))
    }

    fn value(&self, name: &str) -> Option<&Expr> {
        self.values.get(name)
    }
}
