//! `paseo-flow check`

use anyhow::Result;
use paseo_config::Loader;
use serde_json::json;

use crate::exit::Exit;
use crate::options::Options;
use crate::report;
use crate::terminal::{BAD, GOOD, Text};

/// Report every problem in the project's files, offline
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow check
  paseo-flow check --deny-warnings --dir ../shop")]
pub(crate) struct Args {
    /// Fail on warnings too
    #[arg(long)]
    deny_warnings: bool,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let checked = Loader::default().load(options.project()?.dir());
        let diagnostics = &checked.diagnostics;
        let ok = if self.deny_warnings { diagnostics.is_empty() } else { !diagnostics.has_errors() };
        options.print(&json!({ "ok": ok, "diagnostics": diagnostics }), || {
            let workflows = checked.plan.as_ref().map_or(0, |plan| plan.workflows().len());
            let counts = [
                (workflows, "workflow"),
                (diagnostics.errors().count(), "error"),
                (diagnostics.warnings().count(), "warning"),
            ];
            let counts = counts.into_iter().filter(|(count, _)| *count > 0);
            let counts: Vec<_> =
                counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" })).collect();
            let counts = if counts.is_empty() { "no workflows".to_owned() } else { counts.join(", ") };
            let text =
                if diagnostics.is_empty() { Text::default() } else { report::diagnostics(&**diagnostics).plain('\n') };
            (if ok { text.styled(GOOD, "ok") } else { text.styled(BAD, "failed") }).plain(format_args!(": {counts}"))
        });
        Ok(Exit::success_if(ok))
    }
}
