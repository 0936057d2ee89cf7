//! `paseo-flow activate`

use anyhow::{Result, bail};
use paseo_config::{Draft, DraftError, Loader};
use serde_json::json;

use crate::exit::Exit;
use crate::operator::require_person;
use crate::options::Options;
use crate::terminal::{GOOD, Text};

/// Make a draft one of the project's workflows
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  less .paseo/drafts/quick-fix.yml
  paseo-flow activate quick-fix")]
pub(crate) struct Args {
    /// The draft's name
    name: String,
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        require_person("activate a draft")?;
        let project = options.project()?;
        let dir = project.dir();
        let draft = match Draft::read(dir, &self.name)
            .and_then(|draft| Loader::default().activate(dir, &draft).map(|_| draft))
        {
            Ok(draft) => draft,
            Err(DraftError::Refused(problems)) => bail!(anyhow::Error::new(problems).context("the draft is refused")),
            Err(error @ DraftError::NotFound { .. }) => match &Draft::list(dir)?[..] {
                [] => bail!("{error}, nor any other"),
                drafts => bail!("{error}; the drafts are: {}", drafts.join(", ")),
            },
            Err(error) => bail!(error),
        };
        // The file could have changed since the person read it, so what went in is shown.
        options.print(&json!({ "name": draft.name(), "file": draft.active_path() }), || {
            Text::from(draft.text()).plain('\n').styled(GOOD, "activated").plain(' ').plain(draft.active_path())
        });
        Ok(Exit::Success)
    }
}
