//! How the process ends.

use std::fmt;
use std::process::ExitCode;

use paseo_config::Diagnostics;
use serde_json::json;

use crate::{report, terminal};

/// The exit codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    /// Something failed, or problems were found.
    Failure = 1,
    Usage = 2,
    /// The run has not ended, and needs a person or a `resume`.
    Waiting = 3,
}

impl Exit {
    pub(crate) fn success_if(ok: bool) -> Self {
        if ok { Self::Success } else { Self::Failure }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// A mistake in the arguments that the parser cannot see. Returned as an error, it gives [`Exit::Usage`].
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Shows the error that ended a command. With `--json` it is also the command's one document.
pub(crate) fn report(error: &anyhow::Error, json: bool) -> Exit {
    let (kind, exit) = if error.is::<Usage>() { ("usage", Exit::Usage) } else { ("failed", Exit::Failure) };
    let mut message = format!("{error:#}");
    let mut document = json!({ "error": kind });
    if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
        terminal::err(report::diagnostics(diagnostics.errors()));
        document["diagnostics"] = json!(diagnostics.errors().collect::<Vec<_>>());
        message = if error.chain().len() > 1 { error.to_string() } else { "the project does not load".to_owned() };
    }
    if json {
        document["message"] = json!(message);
        terminal::json(&document);
    }
    terminal::error(message);
    exit
}
