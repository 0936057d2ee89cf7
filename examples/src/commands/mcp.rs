//! `paseo-flow mcp`

use anyhow::Result;
use paseo_config::{Loader, Plan};
use paseo_providers::mcp::{Decisions, Proposals, Server};

use super::import::Drafting;
use super::subagent::delegation;
use crate::exit::Exit;
use crate::host::{Host, using};
use crate::operator::{As, os_user, require_person};
use crate::options::Options;
use crate::terminal;

/// Serve your own MCP client on standard input and output: your inbox, your votes, subagents, and proposing workflows
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  claude mcp add paseo-flow -- paseo-flow mcp --dir \"$PWD\"

Inside a workflow's step or a Paseo agent, the inbox and votes are not offered.")]
pub(crate) struct Args {
    #[command(flatten)]
    acting: As,

    #[command(flatten)]
    drafting: Drafting,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let proposals =
            Proposals::new(Loader::default(), options.project_or_here()?.dir(), self.drafting.resolve(options)?);
        let server = Server::new("paseo-flow", env!("CARGO_PKG_VERSION")).with(proposals);
        let server = server.with(delegation(options)?);
        if let Err(refusal) = require_person("decide") {
            terminal::warning(refusal);
            server.serve_stdio().await?;
            return Ok(Exit::Success);
        }
        using(Host::open(options).await?.engine(Plan::default()).await?, async |engine| {
            let decisions = Decisions::new(engine.clone(), self.acting.person());
            server.with(decisions.entered_by(format!("{} through MCP", os_user()))).serve_stdio().await?;
            Ok(Exit::Success)
        })
        .await
    }
}
