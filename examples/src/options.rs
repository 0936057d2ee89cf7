//! The options of every command, and what they lead to.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::host_file::HostFile;
use crate::project::Project;
use crate::terminal::{self, Text};

/// Names the store. A database's URL may hold its password, so agents never inherit it.
pub(crate) const STORE_VARIABLE: &str = "PASEO_FLOW_STORE";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Options {
    /// The project [default: the nearest folder upward with .paseo/]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) dir: Option<PathBuf>,

    /// A SQLite file or a postgres:// URL [default: a file for this project in your data folder]
    #[arg(long, global = true, value_name = "FILE|URL", env = STORE_VARIABLE, hide_env_values = true)]
    store: Option<String>,

    /// The host file: people, accounts and connections [default: paseo-flow/host.yml in your config folder]
    #[arg(long, global = true, value_name = "FILE", env = "PASEO_FLOW_HOST")]
    host: Option<PathBuf>,

    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

/// Where runs are kept. It is not `Debug`, because a URL may hold a password.
pub(crate) enum StoreLocation {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Options {
    /// Prints a command's result: `document` with `--json`, and otherwise what `text` gives.
    pub(crate) fn print<T: Into<Text>>(&self, document: &impl Serialize, text: impl FnOnce() -> T) {
        if self.json { terminal::json(document) } else { terminal::out(text()) }
    }

    pub(crate) fn project(&self) -> Result<Project> {
        match &self.dir {
            Some(dir) => Project::at(dir),
            None => Project::find(),
        }
    }

    /// For commands that need no workflows: without a project, the current folder is one.
    pub(crate) fn project_or_here(&self) -> Result<Project> {
        self.project().or_else(|error| if self.dir.is_some() { Err(error) } else { Project::at(".".as_ref()) })
    }

    /// Makes another `paseo-flow` use the same project, store and host file. A store's URL stays out of its arguments.
    pub(crate) fn pass_on(&self, command: &mut std::process::Command) {
        for (flag, path) in [("--dir", &self.dir), ("--host", &self.host)] {
            if let Some(path) = path {
                command.arg(flag).arg(path);
            }
        }
        command.envs(self.store.iter().map(|store| (STORE_VARIABLE, store)));
    }

    pub(crate) fn host_file(&self) -> Result<HostFile> {
        match &self.host {
            Some(path) => HostFile::read(path),
            None => HostFile::read_default(),
        }
    }

    pub(crate) fn store_location(&self) -> Result<StoreLocation> {
        Ok(match self.store.as_deref().filter(|store| !store.is_empty()) {
            None => StoreLocation::Sqlite(self.project()?.state_dir()?.join("runs.db")),
            Some(store) => match store.split_once("://") {
                None => StoreLocation::Sqlite(store.into()),
                Some(("postgres" | "postgresql", _)) => StoreLocation::Postgres(store.to_owned()),
                Some((scheme, _)) => {
                    let problem = format!("--store takes a file or a postgres:// URL, not a {scheme}:// URL");
                    return Err(crate::exit::Usage(problem).into());
                }
            },
        })
    }
}
