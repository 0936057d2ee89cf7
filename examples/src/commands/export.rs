//! `paseo-flow export`

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use paseo_engine::testing;

use crate::exit::Exit;
use crate::host::{Host, using};
use crate::options::Options;
use crate::run_argument::RunArgument;
use crate::terminal;

/// Write a recorded run as a case for `test`
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow export last .paseo/tests/incident.yml
  paseo-flow export last | less

The case holds the run's prompts, results and replies. Read it before you commit it.")]
pub(crate) struct Args {
    /// A run's id, or `last`
    run: RunArgument,

    /// The file to create [default: print the case]
    file: Option<PathBuf>,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let reader = Host::reader(options).await?;
        let export = async |engine: &_| Ok(testing::export(engine, self.run.resolve(engine).await?).await?);
        let exported = using(reader, export).await?;
        if let Some(file) = &self.file {
            create(file, &exported.yaml).with_context(|| format!("cannot create {}", file.display()))?;
        }
        options.print(&exported, || match &self.file {
            Some(file) => format!("created {}", file.display()),
            None => exported.yaml.strip_suffix('\n').unwrap_or(&exported.yaml).to_owned(),
        });
        if !exported.mismatches.is_empty() {
            terminal::error("the case does not pass as it is written:");
            exported.mismatches.iter().for_each(terminal::err);
        }
        Ok(Exit::success_if(exported.mismatches.is_empty()))
    }
}

fn create(file: &Path, text: &str) -> io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create_new(file)?.write_all(text.as_bytes())
}
