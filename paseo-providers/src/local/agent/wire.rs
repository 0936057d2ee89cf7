//! A child process that is talked to in lines of JSON.

use std::time::Duration;

use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, Stream, StreamExt};
use paseo_config::FailureClass;
use paseo_engine::Failure;
use serde_json::Value;
use tokio_util::bytes::Bytes;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::io::StreamReader;

use super::Context;
use crate::git::Variables;
use crate::local::capture::{Tail, with_stderr};
use crate::local::process::{Pipe, Process, Program};

/// How long an agent has to save its session and exit by itself.
const GOODBYE: Duration = Duration::from_millis(1500);

pub(super) type Lines<S> = FramedRead<StreamReader<S, Bytes>, AnyDelimiterCodec>;

/// Splits a stream into lines, each of at most 64 MiB.
pub(super) fn lines<S: Stream<Item = std::io::Result<Bytes>>>(stream: S) -> Lines<S> {
    FramedRead::new(
        StreamReader::new(stream),
        AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), 64 << 20),
    )
}

pub(super) struct Wire {
    name: String,
    process: Process,
    stdout: Lines<Pipe>,
    stderr: Shared<BoxFuture<'static, String>>,
}

impl Wire {
    pub(super) fn spawn(
        cx: &Context<'_>,
        argv: &[String],
        env: &Variables,
        install: Option<&str>,
    ) -> Result<Self, Failure> {
        let (process, stdout, mut stderr) =
            Process::spawn(cx.local, &Program { argv, dir: &cx.dir, env, install }, cx.execution.id())?;
        let stderr = tokio::spawn(async move {
            let mut tail = Tail::new(8 << 10);
            while let Some(Ok(bytes)) = stderr.next().await {
                tail.push(&bytes);
            }
            tail.text()
        });
        let stderr = stderr.map(Result::unwrap_or_default).boxed().shared();
        Ok(Self { name: argv[0].clone(), process, stdout: lines(stdout), stderr })
    }

    pub(super) fn send(&self, message: &Value) {
        self.process.write(format!("{message}\n"));
    }

    /// The next JSON object that it prints. Other lines, such as a launcher's banner, are passed over.
    pub(super) async fn receive(&mut self) -> Result<Value, Failure> {
        while let Some(line) = self.stdout.next().await {
            let line = line.map_err(|error| {
                Failure::new(FailureClass::AgentError, format!("cannot read what `{}` prints: {error}", self.name))
            })?;
            if let Ok(message @ Value::Object(_)) = serde_json::from_slice(&line) {
                return Ok(message);
            }
        }
        let code = self.close().await;
        let class = if let 126 | 127 = code { FailureClass::CouldNotRun } else { FailureClass::AgentError };
        let what = format!("`{}` exited with code {code} before its turn was over", self.name);
        Err(Failure::new(class, with_stderr(what, &self.stderr.clone().await)))
    }

    /// Closes its input, which asks it to exit, and then ends whatever is left. Gives its exit code.
    pub(super) async fn close(&mut self) -> i32 {
        self.process.close_stdin();
        let drained = async { while self.stdout.next().await.is_some() {} };
        tokio::time::timeout(GOODBYE, async { tokio::join!(drained, self.process.exited()) }).await.ok();
        self.process.end().await
    }
}
