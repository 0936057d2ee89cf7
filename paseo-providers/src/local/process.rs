//! A child process that takes its whole tree with it.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use futures::future::{BoxFuture, Shared};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use paseo_engine::{ExecutionId, Failure};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::bytes::Bytes;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use super::Local;
use super::tree::Tree;
use crate::git::Variables;

/// What a process writes to one of its pipes.
pub(super) type Pipe = BoxStream<'static, std::io::Result<Bytes>>;

type Exit = Shared<BoxFuture<'static, i32>>;

/// What to start.
pub(super) struct Program<'a> {
    pub(super) argv: &'a [String],
    pub(super) dir: &'a Path,
    pub(super) env: &'a Variables,
    /// What to tell someone who lacks it.
    pub(super) install: Option<&'a str>,
}

/// Dropping it ends the tree in the background.
pub(super) struct Process {
    stdin: Option<mpsc::UnboundedSender<Vec<u8>>>,
    stop: CancellationToken,
    exit: Exit,
}

impl Process {
    /// Starts it, and gives its standard output and standard error.
    pub(super) fn spawn(
        local: &Local,
        program: &Program<'_>,
        execution: ExecutionId,
    ) -> Result<(Self, Pipe, Pipe), Failure> {
        let Program { argv, dir, env, install } = *program;
        let (name, args) = argv.split_first().ok_or_else(|| Failure::could_not_run("no program is named"))?;
        let file = local.programs.get(name).map_or(Path::new(name), |path| path);
        let path = which::which_in(file, env.get(OsStr::new("PATH")), dir).map_err(|_| {
            let problem = if name.contains('/') { "is not an executable file" } else { "was not found on PATH" };
            let install = install.unwrap_or("install it, or correct its name");
            Failure::could_not_run(format!("the program `{name}` {problem}; {install}"))
        })?;
        let mut command = tokio::process::Command::new(path);
        command.arg0(name).args(args).current_dir(dir).env_clear().envs(env).env("PWD", dir);
        // In a group of its own, Ctrl-C reaches only the host, which then stops it in order.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.spawn().map_err(|error| Failure::could_not_run(format!("cannot start `{name}`: {error}")))?;
        let tree = Tree::of(execution, child.id());
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped")
        };

        // A task of its own writes, so that a child that does not read can never hold up reading it or stopping it.
        let (sender, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(bytes) = queue.recv().await
                && stdin.write_all(&bytes).await.is_ok()
            {}
        });

        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let supervisor = tokio::spawn(async move {
            stopped.run_until_cancelled(child.wait()).await;
            tree.end().await;
            child.start_kill().ok();
            let status = child.wait().await.ok()?;
            status.code().or(status.signal().map(|signal| 128 + signal))
        });
        let exit = supervisor.map(|code| code.ok().flatten().unwrap_or(-1)).boxed().shared();
        let (stdout, stderr) = (pipe(stdout, exit.clone()), pipe(stderr, exit.clone()));
        Ok((Self { stdin: Some(sender), stop, exit }, stdout, stderr))
    }

    pub(super) fn write(&self, bytes: impl Into<Vec<u8>>) {
        if let Some(stdin) = &self.stdin {
            // A child that has closed its input has exited, or does not want it.
            stdin.send(bytes.into()).ok();
        }
    }

    /// Closes its input, after what has been written.
    pub(super) fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Its exit code, once it has exited and the rest of its tree has been ended.
    pub(super) async fn exited(&self) -> i32 {
        self.exit.clone().await
    }

    pub(super) async fn end(&self) -> i32 {
        self.stop.cancel();
        self.exited().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// Ends soon after the process does, even if something beyond our reach still holds the other end.
fn pipe(reader: impl AsyncRead + Send + 'static, exit: Exit) -> Pipe {
    let deadline = exit.then(|_| tokio::time::sleep(Duration::from_secs(2)));
    ReaderStream::with_capacity(reader, 64 << 10).take_until(deadline).boxed()
}
