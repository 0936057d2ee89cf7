//! `paseo-flow check`

use anyhow::Result;
use paseo_config::report::Report;
use serde_json::json;

use crate::exit::Exit;
use crate::options::Options;
use crate::terminal::{BAD, GOOD, Text};
use crate::{report, revision};

/// Report every problem in the project's files, offline
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow check
  paseo-flow check --deny-warnings --dir ../shop
  paseo-flow check --report
  paseo-flow check --against origin/main --deny-gains")]
pub(crate) struct Args {
    /// Fail on warnings too
    #[arg(long)]
    deny_warnings: bool,

    /// Also say what each workflow can do at most: who starts it, its launches, time, spend and authority
    #[arg(long)]
    report: bool,

    /// Report, with the authority gained since this git revision or over the project in this folder
    #[arg(long, value_name = "REVISION|DIR")]
    against: Option<String>,

    /// Fail if any authority was gained
    #[arg(long, requires = "against")]
    deny_gains: bool,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let project = options.project()?;
        let checked = crate::project::loader().load(project.dir());
        let diagnostics = &checked.diagnostics;
        let ok = if self.deny_warnings { diagnostics.is_empty() } else { !diagnostics.has_errors() };
        let reach = match (&checked.plan, &self.against) {
            (Some(plan), Some(other)) => Some(Report::against(plan, &revision::plan(&project, other)?)),
            (plan, _) => plan.as_ref().filter(|_| self.report).map(Report::new),
        };
        let gains =
            reach.iter().flat_map(|reach| &reach.workflows).flat_map(|workflow| &workflow.gained).flatten().count();
        let ok = ok && !(self.deny_gains && gains > 0);
        let mut document = json!({ "ok": ok, "diagnostics": diagnostics });
        if let Some(reach) = &reach {
            document["report"] = json!(reach.workflows);
        }
        options.print(&document, || {
            let workflows = checked.plan.as_ref().map_or(0, |plan| plan.workflows().len());
            let counts = [
                (workflows, "workflow"),
                (diagnostics.errors().count(), "error"),
                (diagnostics.warnings().count(), "warning"),
                (gains, "gain"),
            ];
            let counts = counts.into_iter().filter(|(count, _)| *count > 0);
            let counts: Vec<_> =
                counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" })).collect();
            let counts = if counts.is_empty() { "no workflows".to_owned() } else { counts.join(", ") };
            let text =
                if diagnostics.is_empty() { Text::default() } else { report::diagnostics(&**diagnostics).plain('\n') };
            let text = reach.iter().fold(text, |text, reach| text.plain(format_args!("{reach}\n\n")));
            (if ok { text.styled(GOOD, "ok") } else { text.styled(BAD, "failed") }).plain(format_args!(": {counts}"))
        });
        Ok(Exit::success_if(ok))
    }
}
