//! Steps that run a program.

use std::collections::HashSet;
use std::ops::Range;

use paseo_expr::Template;

use super::workflow::Lowering;
use crate::check::code::{self, Word};
use crate::check::{Field, Reader, parse_template, script};
use crate::diagnostic::Code;
use crate::plan::{CommandStep, EnvPart, Process, Program};
use crate::yaml::{Kind, Node};

const AS_DATA: &str = "put the text in `env` and read it as \"$NAME\", or pass it after the script and a `--`";
const AS_ARGUMENT: &str = "give it a script of its own, which reads the text from its environment or as an argument";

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
        let input = stdin.as_ref().and_then(|stdin| self.facts.untrusted(stdin, step));
        let exposure = Exposure {
            stdin: node.get("stdin").zip(input),
            variables: self.untrusted_variables(step, process.as_ref()),
        };
        let program = if run.kind() == Kind::List { self.argv(step, run, exposure)? } else { shell(run, exposure)? };
        Some(CommandStep {
            process: process?,
            run: program,
            stdin,
            allow_failure: node.flag("allow_failure").unwrap_or(false),
            repeatable: node.flag("repeatable").unwrap_or(false),
        })
    }

    fn argv(&self, step: usize, run: Node<'_>, exposure: Exposure<'_>) -> Option<Program> {
        let items: Vec<_> =
            run.items().map(|item| self.facts.template(item, Reader::new(step, Field::Other))).collect();
        let argv: Vec<Template> = items.into_iter().collect::<Option<_>>()?;
        if argv.first()?.as_literal().is_some_and(|program| program.trim().is_empty()) {
            run.items().next()?.report(Code::InvalidValue, "the program's name is empty");
        }
        let mut words = Vec::new();
        for item in &argv {
            let word = self.facts.word(item, step);
            if let (None, Word::Known(texts)) = (item.as_literal(), &word)
                && !self.include(run, texts.iter().map(|text| size_of::<String>() + text.len()).sum())
            {
                return None;
            }
            words.push(word);
        }
        exposure.check_argv(run, &words);
        Some(Program::Argv(argv))
    }

    fn untrusted_variables(&self, step: usize, process: Option<&Process>) -> HashSet<String> {
        let is_open =
            |part: &EnvPart| matches!(part, EnvPart::Text(text) if self.facts.untrusted(text, step).is_some());
        let variables = process.into_iter().flat_map(|process| &process.env);
        // One that loads code has been refused already.
        let open = variables.filter(|(name, parts)| !code::loads_code(name) && parts.iter().any(is_open));
        open.map(|(name, _)| name.clone()).collect()
    }
}

fn shell(run: Node<'_>, exposure: Exposure<'_>) -> Option<Program> {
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
    exposure.check_script(run, text);
    Some(Program::Shell(text.to_owned()))
}

/// The untrusted text that a command gets besides its arguments.
struct Exposure<'d> {
    /// The field, and its first untrusted marker.
    stdin: Option<(Node<'d>, Range<usize>)>,
    variables: HashSet<String>,
}

impl Exposure<'_> {
    fn check_argv(mut self, run: Node<'_>, words: &[Word]) {
        if let Some(danger) = code::danger(words, self.stdin.is_some()) {
            let argument = run.items().zip(words).nth(danger.position).map(|(at, word)| (at, word.marker()));
            return self.report(argument, danger.program, AS_DATA);
        }
        let Some(source) = code::shell_source(words) else { return };
        let (Some(at), Word::Known(texts)) = (run.items().nth(source), &words[source]) else { return };
        for (number, _) in words[source + 1..].iter().enumerate().filter(|(_, word)| word.marker().is_some()) {
            self.variables.insert(number.to_string());
        }
        if self.variables.contains("1") {
            self.variables.extend(["@", "*"].map(String::from));
        }
        texts.iter().any(|text| self.check_script(at, text));
    }

    /// Says whether it found something.
    fn check_script(&self, at: Node<'_>, text: &str) -> bool {
        let Some(misuse) = script::misuse(text, self.variables.clone(), self.stdin.is_some()) else { return false };
        let variable = misuse.variable.map(|range| (at, (at.text() == Some(text)).then_some(range)));
        self.report(variable, misuse.program, AS_ARGUMENT);
        true
    }

    /// Reports at `place`, or else at the input.
    fn report(&self, place: Option<(Node<'_>, Option<Range<usize>>)>, program: Option<String>, help: &str) {
        let (message, help) = match program {
            None => (
                "untrusted text could choose the program".to_owned(),
                "name the program, or choose it by an input with `choices`",
            ),
            Some(program) => (format!("`{program}` could run this untrusted text"), help),
        };
        let Some((at, range)) = place.or(self.stdin.clone().map(|(at, marker)| (at, Some(marker)))) else { return };
        match range {
            Some(range) => at.report_within(range, Code::UntrustedCode, message),
            None => at.report(Code::UntrustedCode, message),
        }
        .help(help);
    }
}
