//! Running a program to its end: a `command` step, or an agent that is just a program.

use paseo_config::FailureClass;
use paseo_engine::{Command, CommandLine, CommandOutput, Execution, Failure};

use super::Local;
use super::capture::{Captured, PARSED, SHOWN, capture, with_stderr};
use super::environment::redact;
use super::lock::Access;
use super::process::{Process, Program};

/// What a program did.
pub(super) struct Ran {
    pub(super) exit_code: i32,
    pub(super) stdout: Captured,
    pub(super) stderr: Captured,
}

pub(super) async fn run(local: &Local, command: &Command, execution: &Execution) -> Result<CommandOutput, Failure> {
    let workplace = tokio::select! {
        biased;
        _ = execution.stopping() => return Err(Failure::could_not_run("it was stopped before it began")),
        workplace = local.enter(&command.place, Access::Write, execution) => workplace?,
    };
    let argv = match &command.line {
        CommandLine::Argv(argv) => argv.clone(),
        CommandLine::Shell(source) => ["/bin/sh", "-c", "--", source].map(str::to_owned).into(),
    };
    let env = local.inheritance.child(execution.id(), &[], &command.env);
    let program = Program { argv: &argv, dir: &workplace.dir, env: &env, install: None };
    let stdin = command.stdin.as_deref().unwrap_or_default();
    let Ran { exit_code, stdout, stderr } = to_end(local, execution, &program, stdin, command.whole_stdout).await?;
    let name = |file: Option<std::path::PathBuf>| file.map(|file| file.to_string_lossy().into_owned());
    Ok(CommandOutput {
        exit_code,
        stdout: stdout.text,
        stderr: stderr.text,
        stdout_file: name(stdout.file),
        stderr_file: name(stderr.file),
    })
}

/// Runs `program` until it exits or the execution stops.
pub(super) async fn to_end(
    local: &Local,
    execution: &Execution,
    program: &Program<'_>,
    stdin: &str,
    whole_stdout: bool,
) -> Result<Ran, Failure> {
    let (mut process, stdout, stderr) = Process::spawn(local, program, execution.id())?;
    process.write(stdin);
    process.close_stdin();
    let exit = async {
        tokio::select! {
            code = process.exited() => code,
            _ = execution.stopping() => process.end().await,
        }
    };
    let (exit_code, stdout, stderr) = tokio::join!(
        exit,
        capture(local, execution, "stdout", stdout, if whole_stdout { PARSED } else { SHOWN }),
        capture(local, execution, "stderr", stderr, SHOWN),
    );
    let (stdout, stderr) = (stdout?, stderr?);
    // Shells, `env` and script runners all report a program that they could not start in this way.
    if let 126 | 127 = exit_code {
        let what = format!("a program is missing or not executable (exit code {exit_code})");
        return Err(Failure::could_not_run(with_stderr(what, &redact(&stderr.text, program.env))));
    }
    if let Some(file) = stdout.file.as_ref().filter(|_| whole_stdout) {
        let message =
            format!("the output is over {} MiB, too large to be a result; it is in {}", PARSED >> 20, file.display());
        return Err(Failure::new(FailureClass::NoResult, message));
    }
    Ok(Ran { exit_code, stdout, stderr })
}
