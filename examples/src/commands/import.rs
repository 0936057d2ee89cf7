//! `paseo-flow import`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use paseo_config::{Directive, Draft, DraftError, DraftOptions, Loader, Sources};
use serde_json::json;

use crate::exit::Exit;
use crate::options::Options;
use crate::terminal::{self, GOOD, Text};
use crate::{input, report};

/// Save the [[workflow: {…}]] directives of a text as drafts
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow import reply.md --primary-runtime claude
  paseo-flow show last --json | jq -r '.replies[]' | paseo-flow import -

A draft does nothing until a person runs `paseo-flow activate NAME`.")]
pub(crate) struct Args {
    /// Any text, such as an agent's reply; - is standard input
    file: PathBuf,

    #[command(flatten)]
    drafting: Drafting,
}

/// What a directive leaves to its host.
#[derive(clap::Args)]
pub(super) struct Drafting {
    /// The named agent for a draft's stages that name none [default: the host file's primary_runtime]
    #[arg(long, value_name = "AGENT")]
    primary_runtime: Option<String>,

    /// Where a draft's stages work [default: the project's own folder, or its only environment]
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,

    /// Someone who votes on a draft's gates; repeat it for each [default: whoever starts the run]
    #[arg(long = "approver", value_name = "PERSON")]
    approvers: Vec<String>,
}

impl Drafting {
    pub(super) fn resolve(self, options: &Options) -> Result<DraftOptions> {
        let Self { primary_runtime, environment, approvers } = self;
        Ok(DraftOptions {
            primary_runtime: primary_runtime.or(options.host_file()?.primary_runtime),
            environment,
            approvers,
        })
    }
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let (project, drafting) = (options.project()?, self.drafting.resolve(options)?);
        let directives = Directive::find(&input::read(&self.file)?);
        ensure!(!directives.is_empty(), "{} has no [[workflow: {{…}}]] directive", self.file.display());
        project.plan()?;

        let sources = Sources::read(project.dir());
        let (mut saved, mut refused) = (Vec::new(), Vec::new());
        for directive in directives {
            let save = || -> Result<Draft, DraftError> {
                let draft = Loader::default().draft(&sources, &directive?, &drafting)?;
                draft.save(project.dir()).map(|()| draft)
            };
            match save() {
                Ok(draft) => saved.push(draft),
                Err(DraftError::Refused(problems)) => {
                    terminal::err(report::diagnostics(problems.errors()));
                    refused.extend(problems.errors().map(|problem| json!(problem)));
                }
                Err(error) => {
                    let message = format!("{:#}", anyhow::Error::from(error));
                    terminal::error(&message);
                    refused.push(json!({ "message": message }));
                }
            }
        }

        if options.json {
            let drafts: Vec<_> =
                saved.iter().map(|draft| json!({ "name": draft.name(), "file": draft.path() })).collect();
            terminal::json(&json!({ "drafts": drafts, "refused": refused }));
        } else {
            for draft in &saved {
                let next = format!(" {}\n  Read it, then: paseo-flow activate {}", draft.path(), draft.name());
                terminal::out(Text::default().styled(GOOD, "saved").plain(next));
            }
        }
        Ok(Exit::success_if(refused.is_empty()))
    }
}
