//! `paseo-flow eval`

use std::path::PathBuf;

use anyhow::Result;
use paseo_expr::{Context, EvalError, Expr, SyntaxError, Template};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::options::Options;
use crate::{input, terminal};

/// Evaluate an expression or a template
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true), after_help = "\
Examples:
  paseo-flow eval \"contains(['bug', 'ui'], 'bug')\"
  paseo-flow eval --template 'Fix ${{ steps.sort.outputs.area }}' --context context.json

A context file:
  {\"prompt\": \"hi\", \"inputs\": {\"repo\": \"api\"}, \"steps\": {\"sort\": {\"output\": {\"area\": \"billing\"}}}}")]
pub(crate) struct Args {
    /// An expression, as in `if`
    #[arg(group = "source", allow_hyphen_values = true)]
    expression: Option<String>,

    /// Text with ${{ }} markers, as in a prompt
    #[arg(long, group = "source", allow_hyphen_values = true)]
    template: Option<String>,

    /// A JSON file with what the expression reads; - is standard input
    #[arg(long, value_name = "FILE")]
    context: Option<PathBuf>,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let context: Context = self.context.as_deref().map(input::json).transpose()?.unwrap_or_default();
        let is_template = self.template.is_some();
        let source = self.template.or(self.expression).unwrap_or_default();
        let (kind, message) = match evaluate(&source, is_template, &context) {
            Ok(Ok(value)) => {
                match value {
                    value if options.json => terminal::json(&json!({ "value": value })),
                    Value::String(text) if is_template => terminal::out(text),
                    value => terminal::json(&value),
                }
                return Ok(Exit::Success);
            }
            Ok(Err(error)) => ("unavailable", error.to_string()),
            Err(error) if options.json => ("syntax", error.message),
            Err(error) => ("syntax", underline(&source, &error)),
        };
        if options.json {
            terminal::json(&json!({ "error": kind, "message": message }));
        } else {
            terminal::error(message);
        }
        Ok(Exit::Failure)
    }
}

fn evaluate(source: &str, is_template: bool, context: &Context) -> Result<Result<Value, EvalError>, SyntaxError> {
    Ok(if is_template {
        Template::parse(source)?.render(context).map(Value::String)
    } else {
        Expr::parse(source)?.eval(context).map(|value| value.into_owned())
    })
}

fn underline(source: &str, error: &SyntaxError) -> String {
    let (before, after) = source.split_at_checked(error.span.start).unwrap_or((source, ""));
    let (before, after) = (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default());
    let marked = after.get(..error.span.end - error.span.start).unwrap_or(after).chars().count().max(1);
    format!("{error}\n  {before}{after}\n  {}{}", " ".repeat(before.chars().count()), "^".repeat(marked))
}
