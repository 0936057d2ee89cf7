//! `paseo-flow backup`

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use paseo_engine::store::SqliteStore;
use serde_json::json;

use crate::exit::Exit;
use crate::options::{Options, StoreLocation};

/// Copy the SQLite store to a new file, while runs go on
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow backup ~/backups/runs-monday.db
  paseo-flow runs --store ~/backups/runs-monday.db")]
pub(crate) struct Args {
    /// Where the copy goes. It must not exist.
    file: PathBuf,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let StoreLocation::Sqlite(store) = options.store_location()? else {
            bail!("this store is in PostgreSQL: back it up with pg_dump");
        };
        // Opening would create one, and a mistyped path would give an empty backup that looks like a good one.
        ensure!(store.exists(), "there is no store at {}", store.display());
        let file = self.file.display().to_string();
        let copy = async { SqliteStore::open(&store)?.backup(&self.file).await };
        copy.await.with_context(|| format!("cannot back up to {file}"))?;
        options.print(&json!({ "file": file }), || format!("Backed up to {file}"));
        Ok(Exit::Success)
    }
}
