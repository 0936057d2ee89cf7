//! Declared inputs, and the values that files give them.

use serde_json::Value;

use super::project::Names;
use crate::diagnostic::Code;
use crate::plan::{Input, InputType};
use crate::yaml::Node;

pub(super) fn declaration(node: Node<'_>) -> Option<Input> {
    let kinds = [InputType::String, InputType::Number, InputType::Boolean];
    let name = node.get("type")?.text()?;
    let kind = kinds.into_iter().find(|kind| kind.as_str() == name)?;
    let mut input =
        Input { kind, required: node.flag("required").unwrap_or(false), default: None, choices: Vec::new() };
    let choices: Vec<_> = node.list("choices").map(|choice| value(choice, node.key(), &input)).collect();
    input.choices = choices.into_iter().collect::<Option<_>>()?;
    if let Some(default) = node.get("default") {
        if input.required {
            default
                .report_key(Code::ConflictingKeys, "a required input cannot have a default")
                .help("remove `required` or `default`");
        }
        input.default = Some(value(default, node.key(), &input)?);
    }
    (!node.entries().any(Node::is_rejected)).then_some(input)
}

/// The input of `workflow` that an entry's key names.
pub(super) fn named<'i>(entry: Node<'_>, inputs: &'i Names<Input>, workflow: &str) -> Option<&'i Input> {
    let name = entry.key();
    if inputs.lacks(name) {
        entry
            .report_key(Code::UnknownInput, format!("workflow `{workflow}` has no input `{name}`"))
            .help("declare it under `inputs`")
            .suggest(name, inputs.names());
    }
    inputs.get(name)
}

/// A literal that must fit an input's type and choices.
pub(super) fn value(node: Node<'_>, name: &str, input: &Input) -> Option<Value> {
    let value = Some(node).filter(|node| !node.is_rejected())?.json();
    if !input.kind.admits(&value) {
        let message = format!("input `{name}` is a {}, but this is {}", input.kind.as_str(), node.kind().describe());
        let report = node.report(Code::WrongType, message);
        if let Some(typed) = node.typed().filter(|_| input.kind == InputType::String) {
            report.help(format!("quote it: \"{typed}\""));
        }
        return None;
    }
    if !input.choices.is_empty() && !input.choices.iter().any(|choice| paseo_expr::equal(choice, &value)) {
        node.report(Code::InvalidValue, format!("{value} is not one of the choices of input `{name}`"))
            .suggest(&paseo_expr::format(&value), input.choices.iter().map(paseo_expr::format));
        return None;
    }
    Some(value)
}
