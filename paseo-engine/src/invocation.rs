//! Reading `key=value` inputs and the prompt out of a message.

use std::ops::Range;

use indexmap::IndexMap;
use paseo_config::{Input, InputType};
use serde_json::{Map, Number, Value};

/// A message, split into its inputs and the rest.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Invocation {
    /// `paseo.prompt`.
    pub prompt: String,
    /// The inputs, with defaults filled in. One that has neither a value nor a default is absent.
    pub inputs: Map<String, Value>,
}

/// Why a message's inputs are refused. The text says what is allowed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("input `{input}` {advice}")]
#[non_exhaustive]
pub struct InputError {
    /// The input's name.
    pub input: String,
    code: &'static str,
    advice: String,
}

impl InputError {
    /// `duplicate_input`, `invalid_type`, `invalid_choice`, `missing_required` or, for inputs given apart from a
    /// message, `unknown_input`.
    pub fn code(&self) -> &'static str {
        self.code
    }

    fn new(input: &str, code: &'static str, advice: impl Into<String>) -> Self {
        Self { input: input.to_owned(), code, advice: advice.into() }
    }
}

/// Reads the inputs that follow `address`, the part of `text` that only called the workflow, and cuts both out.
pub(crate) fn parse(
    declared: &IndexMap<String, Input>,
    text: &str,
    address: Range<usize>,
    given: &Map<String, Value>,
) -> Result<Invocation, InputError> {
    let mut inputs = accept(declared, given)?;
    let mut rest = text[address.end..].trim_start();
    loop {
        let (token, after) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
        let Some((name, written)) = token.split_once('=') else { break };
        let Some(input) = declared.get(name) else { break };
        if inputs.contains_key(name) {
            return Err(InputError::new(name, "duplicate_input", "is given twice: give it once"));
        }
        inputs.insert(name.to_owned(), check(name, input, read(input.kind, written))?);
        rest = after.trim_start();
    }
    let prompt = [text[..address.start].trim_start(), rest].concat();
    Ok(Invocation { prompt, inputs: complete(declared, inputs)? })
}

/// Checks the inputs of a called workflow, and fills in defaults.
pub(crate) fn bind(
    declared: &IndexMap<String, Input>,
    given: &Map<String, Value>,
) -> Result<Map<String, Value>, InputError> {
    complete(declared, accept(declared, given)?)
}

fn accept(declared: &IndexMap<String, Input>, given: &Map<String, Value>) -> Result<Map<String, Value>, InputError> {
    let checked = given.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| {
        let input = declared.get(name).ok_or_else(|| {
            let names: Vec<_> = declared.keys().map(String::as_str).collect();
            InputError::new(name, "unknown_input", format!("is not declared; the inputs are: {}", names.join(", ")))
        })?;
        Ok((name.clone(), check(name, input, value.clone())?))
    });
    checked.collect()
}

fn complete(
    declared: &IndexMap<String, Input>,
    mut inputs: Map<String, Value>,
) -> Result<Map<String, Value>, InputError> {
    for (name, input) in declared {
        match &input.default {
            _ if inputs.contains_key(name) => {}
            Some(default) => drop(inputs.insert(name.clone(), default.clone())),
            None if input.required => {
                let advice = format!("is required: start the message with `{name}=` and {}", allowed(input));
                return Err(InputError::new(name, "missing_required", advice));
            }
            None => {}
        }
    }
    Ok(inputs)
}

/// The value that a token spells. Anything that is not of the type stays text, and so fails the check.
fn read(kind: InputType, written: &str) -> Value {
    let typed = match kind {
        InputType::String => None,
        InputType::Boolean => written.parse().ok().map(Value::Bool),
        // JSON's numbers, without exponents.
        InputType::Number if written.contains(['e', 'E']) => None,
        InputType::Number => written.parse::<Number>().ok().map(Value::Number),
    };
    typed.unwrap_or_else(|| written.into())
}

fn check(name: &str, input: &Input, value: Value) -> Result<Value, InputError> {
    let code = if !input.kind.admits(&value) {
        "invalid_type"
    } else if input.choices.is_empty() || input.choices.iter().any(|choice| paseo_expr::equal(choice, &value)) {
        return Ok(value);
    } else {
        "invalid_choice"
    };
    let shown = crate::excerpt::start(&value.to_string(), 60);
    Err(InputError::new(name, code, format!("cannot be {shown}: it takes {}", allowed(input))))
}

fn allowed(input: &Input) -> String {
    match input.kind {
        _ if !input.choices.is_empty() => {
            let choices: Vec<_> = input.choices.iter().map(paseo_expr::format).collect();
            format!("one of: {}", choices.join(", "))
        }
        InputType::String => "text without spaces".into(),
        InputType::Number => "a number such as 3 or -1.5".into(),
        InputType::Boolean => "true or false".into(),
    }
}
