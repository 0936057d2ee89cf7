//! `paseo-flow test`

use std::path::PathBuf;

use anyhow::{Context, Result};
use paseo_config::cases::Case;
use paseo_engine::testing::{self, Results};
use serde_json::json;

use crate::exit::Exit;
use crate::input;
use crate::options::Options;
use crate::terminal::{BAD, GOOD, NOTABLE, Text};

/// Run the cases in .paseo/tests/, with scripted agents and virtual time
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow test
  paseo-flow test .paseo/tests/review-gate.yml

Nothing real is performed. `paseo-flow export` writes a recorded run as a case.")]
pub(crate) struct Args {
    /// Files of cases [default: all in .paseo/tests/]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Fail if some step is reached by no case
    #[arg(long)]
    deny_unreached: bool,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let project = options.project()?;
        let plan = project.plan()?;
        let broken = "the cases do not load";
        let mut cases =
            if self.files.is_empty() { Case::load(project.dir(), &plan).context(broken)? } else { Vec::new() };
        for file in &self.files {
            cases.extend(Case::parse(&file.to_string_lossy(), &input::read(file)?, &plan).context(broken)?);
        }
        let mut results = testing::run_cases(&plan, &cases);
        if !self.files.is_empty() {
            results.unreached.retain(|unreached| cases.iter().any(|case| case.workflow == unreached.workflow));
        }
        let ok = results.passed() && (!self.deny_unreached || results.unreached.is_empty());
        options
            .print(&json!({ "ok": ok, "cases": results.cases, "unreached": results.unreached }), || coloured(&results));
        Ok(Exit::success_if(ok))
    }
}

fn coloured(results: &Results) -> Text {
    let styles = [("ok ", GOOD), ("FAILED ", BAD), ("    - ", BAD), ("    + ", GOOD), ("No case ", NOTABLE)];
    results.to_string().split_inclusive('\n').fold(Text::default(), |text, line| {
        match styles.into_iter().find(|(start, _)| line.starts_with(start)) {
            Some((_, style)) => text.styled(style, line),
            None => text.plain(line),
        }
    })
}
