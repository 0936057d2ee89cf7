//! Steps that run a program.

use paseo_expr::Template;

use super::workflow::Lowering;
use crate::check::code::{self, Danger, Word};
use crate::check::{Field, Reader, parse_template};
use crate::diagnostic::Code;
use crate::plan::{CommandStep, Program};
use crate::yaml::{Kind, Node};

const AS_DATA: &str = "put the text in `env` and read it as \"$NAME\", or pass it after the script and a `--`";

impl<'a> Lowering<'a> {
    pub(super) fn command_step(&self, step: usize, node: Node<'a>) -> Option<CommandStep> {
        let process = self.process(step, node);
        if let Some(remote) =
            process.iter().flat_map(|process| process.environment.choices()).find(|at| at.daemon.is_some())
        {
            node.get("environment")
                .or(node.get("kind"))?
                .report(
                    Code::UnsupportedOnDaemon,
                    format!("environment `{}` is on a daemon, which cannot run a command", remote.name),
                )
                .help("use an environment of kind `local`, or an agent step");
        }
        let stdin = self.template(step, "stdin", Field::Other);
        let run = node.get("run")?;
        let (program, words) = if run.kind() == Kind::List { self.argv(step, run)? } else { shell(run)? };

        let input = stdin.as_ref().map(|stdin| self.facts.word(stdin, step));
        if let Some(danger) = code::danger(&words, matches!(input, Some(Word::Untrusted { .. }))) {
            let (at, word) = match run.items().nth(danger.position) {
                Some(item) => (item, words.get(danger.position)),
                None => (node.get("stdin")?, input.as_ref()),
            };
            report_danger(at, word, &danger);
        }
        Some(CommandStep {
            process: process?,
            run: program,
            stdin,
            allow_failure: node.flag("allow_failure").unwrap_or(false),
            repeatable: node.flag("repeatable").unwrap_or(false),
        })
    }

    fn argv(&self, step: usize, run: Node<'_>) -> Option<(Program, Vec<Word>)> {
        let items: Vec<_> =
            run.items().map(|item| self.facts.template(item, Reader::new(step, Field::Other))).collect();
        let argv: Vec<Template> = items.into_iter().collect::<Option<_>>()?;
        if argv.first()?.as_literal().is_some_and(|program| program.trim().is_empty()) {
            run.items().next()?.report(Code::InvalidValue, "the program's name is empty");
        }
        let words = argv.iter().map(|item| self.facts.word(item, step)).collect();
        Some((Program::Argv(argv), words))
    }
}

/// Shell text, and the words of its first command, which is the one that gets standard input.
fn shell(run: Node<'_>) -> Option<(Program, Vec<Word>)> {
    let template = parse_template(run)?;
    let Some(text) = template.as_literal() else {
        run.report_within(
            template.exprs().next()?.span().range(),
            Code::UntrustedCode,
            "shell text cannot hold a marker",
        )
        .help("put the value in `env` and read it as \"$NAME\", or write `run` as a list");
        return None;
    };
    let first = text.trim().split(['\n', ';', '|', '&']).next().unwrap_or_default();
    Some((
        Program::Shell(text.to_owned()),
        first.split_whitespace().map(|word| Word::Known(vec![word.to_owned()])).collect(),
    ))
}

fn report_danger(at: Node<'_>, word: Option<&Word>, danger: &Danger) {
    let (message, help) = match &danger.program {
        None => (
            "untrusted text could choose the program".to_owned(),
            "name the program, or choose it by an input with `choices`",
        ),
        Some(program) => (format!("`{program}` could run this untrusted text"), AS_DATA),
    };
    match word {
        Some(Word::Untrusted { marker, .. }) => at.report_within(marker.clone(), Code::UntrustedCode, message),
        _ => at.report(Code::UntrustedCode, message),
    }
    .help(help);
}
