//! `paseo-flow activate`

use anyhow::{Context, Result, bail};
use paseo_config::report::Report;
use paseo_config::{Draft, DraftError, Loader, Sources};
use serde_json::json;

use crate::exit::Exit;
use crate::operator::require_person;
use crate::options::Options;
use crate::terminal::{GOOD, Text};

/// Make a draft one of the project's workflows
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow activate quick-fix --dry-run
  paseo-flow activate quick-fix")]
pub(crate) struct Args {
    /// The draft's name
    name: String,

    /// Only show the draft and the report on what it could do
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        require_person("activate a draft")?;
        let project = options.project()?;
        let dir = project.dir();
        let plan_with = |draft: &Draft| match self.dry_run {
            true => Ok(Loader::default().check_draft(&Sources::read(dir), draft)?),
            false => Loader::default().activate(dir, draft),
        };
        let (plan, draft) = match Draft::read(dir, &self.name).and_then(|draft| Ok((plan_with(&draft)?, draft))) {
            Ok(checked) => checked,
            Err(DraftError::Refused(problems)) => bail!(anyhow::Error::new(problems).context("the draft is refused")),
            Err(error @ DraftError::NotFound { .. }) => match &Draft::list(dir)?[..] {
                [] => bail!("{error}, nor any other"),
                drafts => bail!("{error}; the drafts are: {}", drafts.join(", ")),
            },
            Err(error) => bail!(error),
        };
        // The file could have changed since the person read it, so what went in is shown.
        let report = Report::new(&plan);
        let report = report.workflow(draft.name()).context("the draft is not among the workflows")?;
        let document =
            json!({ "name": draft.name(), "file": draft.active_path(), "activated": !self.dry_run, "report": report });
        options.print(&document, || {
            let text = Text::from(draft.text()).plain(format_args!("\n{report}"));
            if self.dry_run {
                text
            } else {
                text.plain("\n\n").styled(GOOD, "activated").plain(' ').plain(draft.active_path())
            }
        });
        Ok(Exit::Success)
    }
}
