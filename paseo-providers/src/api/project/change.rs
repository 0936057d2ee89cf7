//! Writing to a project: only what passes the checks, and never half a file.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use axum::http::StatusCode;
use paseo_config::Sources;
use paseo_engine::Engine;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Project;
use crate::api::Problem;

/// Where the editor shows each step.
pub(in crate::api) type Positions = BTreeMap<String, Point>;

#[derive(Serialize, Deserialize)]
pub(in crate::api) struct Point {
    x: i32,
    y: i32,
}

pub(in crate::api) fn version_of(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// The file with exactly this path. [`Sources::get`] takes other spellings too, which name other files on disk.
pub(in crate::api) fn text_of<'a>(sources: &'a Sources, path: &str) -> Option<&'a str> {
    sources.iter().find_map(|(known, text)| (known == path).then_some(text))
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}

impl Project {
    /// Writes `files` over `sources`, which were just read, and puts the result in force.
    ///
    /// A project that is broken already can be mended a file at a time, so then only errors in these files count.
    pub(in crate::api) fn change(
        &self,
        sources: &Sources,
        files: &[(String, String)],
        engine: &Engine,
    ) -> Result<(), Problem> {
        let mut changed = sources.clone();
        for (path, text) in files {
            // `sources` holds no link and nothing outside `.paseo/`, so neither can be written through.
            let name = path.strip_prefix(".paseo/workflows/").and_then(|file| file.strip_suffix(".yml"));
            if text_of(sources, path).is_none() && !name.is_some_and(is_identifier) {
                return Err(Problem::invalid("a new file must be `.paseo/workflows/NAME.yml`"));
            }
            changed.insert(path, text);
        }
        let verdict = self.judge(&changed);
        let is_ours = |file: &str| files.iter().any(|(path, _)| path.starts_with(file));
        if let Some(error) = verdict
            .errors()
            .find(|error| is_ours(&error.file))
            .or_else(|| verdict.errors().next().filter(|_| self.judge(sources).plan.is_some()))
        {
            let detail = format_args!("nothing was saved, because of a problem in {}: {}", error.file, error.message);
            let problem = Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_configuration", detail);
            return Err(problem.with("diagnostics", json!(verdict.errors().collect::<Vec<_>>())));
        }
        for (path, text) in files.iter().filter(|(path, text)| text_of(sources, path) != Some(text)) {
            let replace = text_of(sources, path).is_some();
            write(&self.dir.join(path), text, replace).map_err(|error| unwritable(path, error))?;
        }
        self.reload(engine);
        Ok(())
    }

    /// Positions have a file of their own, so that a workflow which was edited here still loads in Hub.
    fn positions_file(&self, workflow: &str) -> Option<PathBuf> {
        is_identifier(workflow).then(|| self.dir.join(format!(".paseo/layout/{workflow}.json")))
    }

    /// Without a readable file the steps are laid out afresh.
    pub(in crate::api) fn positions(&self, workflow: &str) -> Positions {
        let text = self.positions_file(workflow).and_then(|path| fs::read(path).ok());
        text.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default()
    }

    pub(in crate::api) fn keep_positions(&self, workflow: &str, positions: &Positions) -> Result<(), Problem> {
        let written = match self.positions_file(workflow) {
            Some(path) if !positions.is_empty() => write(&path, &format!("{:#}\n", json!(positions)), true),
            Some(path) if path.exists() => fs::remove_file(path),
            _ => Ok(()),
        };
        written.map_err(|error| unwritable("the steps' positions", error))
    }
}

fn unwritable(what: &str, error: impl fmt::Display) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "unwritable", format_args!("cannot write {what}: {error}"))
}

fn write(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // Its name is hidden from the loader, and it is made as any new file is, not as a private one.
    let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    if let Ok(existing) = path.metadata() {
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
    Ok(())
}
