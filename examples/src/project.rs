//! Finding the project, and the folder outside it where its runs are kept.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use paseo_config::{Loader, Plan, Workflow};
use sha2::{Digest, Sha256};

use crate::report;

/// A folder of code with workflows in `.paseo/`.
#[derive(Debug, Clone)]
pub(crate) struct Project {
    dir: PathBuf,
}

impl Project {
    /// The project in `dir`, whether or not it has a `.paseo/` just now.
    pub(crate) fn at(dir: &Path) -> Result<Self> {
        let real = fs::canonicalize(dir).with_context(|| format!("cannot open the project {}", dir.display()))?;
        ensure!(real.is_dir(), "the project {} is not a folder", dir.display());
        Ok(Self { dir: real })
    }

    /// The nearest project at or above the current folder.
    pub(crate) fn find() -> Result<Self> {
        let here = Self::at(Path::new("."))?.dir;
        let home = etcetera::home_dir().ok().and_then(|home| fs::canonicalize(home).ok());
        let found = here.ancestors().find(|dir| {
            let paseo = dir.join(".paseo");
            // A Paseo daemon keeps its own state in `~/.paseo`, which does not make the home folder a project.
            if Some(*dir) == home.as_deref() {
                ["hub.yml", "hub.yaml", "triggers"].iter().any(|entry| paseo.join(entry).exists())
            } else {
                paseo.is_dir()
            }
        });
        let dir = found.with_context(|| {
            format!("no .paseo folder in {} or above it: run `paseo-flow init`, or pass --dir", here.display())
        })?;
        Ok(Self { dir: dir.to_owned() })
    }

    /// Its folder: absolute, with symbolic links resolved.
    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether it has the file that names agents.
    pub(crate) fn has_hub_file(&self) -> bool {
        ["hub.yml", "hub.yaml"].iter().any(|name| self.dir.join(".paseo").join(name).exists())
    }

    /// Its workflows. If they do not load, the error is the problems as `check` prints them.
    pub(crate) fn plan(&self) -> Result<Plan> {
        Ok(Plan::load(&self.dir)?)
    }

    /// The folder for this project's default store, worktrees and logs.
    ///
    /// Whoever can write the store can approve anything, so it is kept out of the checkout that agents work in.
    pub(crate) fn state_path(&self) -> Result<PathBuf> {
        let name: String = self.dir.file_name().unwrap_or_default().to_string_lossy().chars().take(40).collect();
        let hash = Sha256::digest(self.dir.as_os_str().as_encoded_bytes());
        let folders = etcetera::choose_base_strategy().context("cannot find your data folder")?;
        Ok(folders.data_dir().join("paseo-flow/projects").join(format!("{name}-{}", hex::encode(&hash[..6]))))
    }

    /// That folder, made private to this user if it is new.
    pub(crate) fn state_dir(&self) -> Result<PathBuf> {
        let dir = self.state_path()?;
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(dir)
    }
}

/// The workflow that an argument names.
pub(crate) fn workflow<'a>(plan: &'a Plan, name: &str) -> Result<&'a Arc<Workflow>> {
    plan.workflow(name).with_context(|| {
        let known: Vec<_> = plan.workflows().iter().map(|workflow| workflow.name.as_str()).collect();
        format!("there is no workflow `{name}`; the workflows are: {}", report::one_line(&known.join(", "), 400))
    })
}

/// A loader that also warns of what this host's runner would refuse.
pub(crate) fn loader() -> Loader {
    Loader::default().local_agents(paseo_providers::local::check_agent)
}
