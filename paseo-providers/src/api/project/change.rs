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

use super::{Finding, LoadError, Project};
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
    /// Writes one file over `sources`, which were just read, and puts the result in force.
    ///
    /// A project that is broken already can be mended a file at a time, so then only errors in this file count.
    pub(in crate::api) fn change(
        &self,
        sources: &Sources,
        path: &str,
        text: &str,
        engine: &Engine,
    ) -> Result<(), Problem> {
        let old = text_of(sources, path);
        // `sources` holds no link and nothing outside `.paseo/`, so neither can be written through.
        let name = path.strip_prefix(".paseo/workflows/").and_then(|file| file.strip_suffix(".yml"));
        if old.is_none() && !name.is_some_and(is_identifier) {
            return Err(Problem::invalid("a new file must be `.paseo/workflows/NAME.yml`"));
        }
        let mut changed = sources.clone();
        changed.insert(path, text);
        if let Err(LoadError(errors)) = self.judge(&changed).into_plan() {
            let ours = errors.iter().find(|error| path.starts_with(&error.file));
            if let Some(error) = ours.or_else(|| errors.first().filter(|_| self.judge(sources).plan.is_some())) {
                return Err(refused(error, &errors));
            }
        }
        if old != Some(text) {
            write(&self.dir.join(path), text, old.is_some()).map_err(|error| unwritable(path, error))?;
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
            Some(path) if path.exists() => unlinked_folder(&path).and_then(|_| fs::remove_file(&path)),
            _ => Ok(()),
        };
        written.map_err(|error| unwritable("the steps' positions", error))
    }
}

/// Refuses a change for the sake of `error`, which is one of `errors`.
pub(super) fn refused(error: &Finding, errors: &[Finding]) -> Problem {
    let detail = format_args!("nothing was saved, because of a problem in {}: {}", error.file, error.message);
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_configuration", detail).with("diagnostics", json!(errors))
}

fn unwritable(what: &str, error: impl fmt::Display) -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "unwritable", format_args!("cannot write {what}: {error}"))
}

/// The folder of `path`. One under `.paseo/` that is a link could lead a write out of the project.
fn unlinked_folder(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    if folder.is_symlink() && !folder.ends_with(".paseo") {
        return Err(io::Error::other("its folder is a symbolic link"));
    }
    Ok(folder)
}

/// All at once, so that a full disk cannot leave half of someone's file.
pub(super) fn write(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    let folder = unlinked_folder(path)?;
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
