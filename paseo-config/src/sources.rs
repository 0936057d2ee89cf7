//! A project's files in memory.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use crate::diagnostic::{Code, Diagnostics, File};
use crate::limits;
use crate::yaml::to_yaml;

pub(crate) const ROOT: &str = ".paseo";
pub(crate) const TESTS: &str = ".paseo/tests/";
pub(crate) const TRIGGERS: &str = ".paseo/triggers/";
pub(crate) const WORKFLOWS: &str = ".paseo/workflows/";

/// What [`Sources::read`] takes in. The rest of `.paseo/` is not ours: in a home folder it holds a daemon's keys.
const READ_AT_ONCE: [&str; 6] = ["hub.yml", "hub.yaml", "partials", "schemas", "triggers", "workflows"];

/// The files of a project, keyed by their path from its root, such as `.paseo/hub.yml`.
///
/// Read them from a folder or collect them from `(path, text)` pairs, edit them, and give them to a
/// [`Loader`](crate::Loader). A clone shares the text of each file.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    files: BTreeMap<String, Result<Arc<str>, Unreadable>>,
    /// Where to look for a schema file that is outside the folders read at once.
    project: Option<PathBuf>,
    /// An empty `triggers` folder still decides the layout.
    has_triggers_folder: bool,
}

/// Why a file has no text. It matters only if the file turns out to be needed.
#[derive(Debug, Clone)]
pub(crate) enum Unreadable {
    NotUtf8 { before: Arc<str>, utf16: bool },
    NotRegular,
    TooLarge,
    ProjectTooLarge,
    Io(String),
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl Sources {
    /// No files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the `.paseo/` folder of a project, without its drafts.
    ///
    /// Symbolic links inside it are never followed. A file that cannot be read is reported when it is checked.
    pub fn read(project_dir: impl AsRef<Path>) -> Self {
        Self::read_only(project_dir.as_ref(), &READ_AT_ONCE)
    }

    /// Reads these files and folders of `.paseo/`.
    pub(crate) fn read_only(project: &Path, names: &[&str]) -> Self {
        let mut sources = Self::unread(project);
        let mut pending: Vec<_> =
            names.iter().map(|name| (format!("{ROOT}/{name}"), project.join(ROOT).join(name))).collect();
        let (mut bytes, mut entries) = (0, 0);
        while let Some((path, on_disk)) = pending.pop() {
            let content = match on_disk.symlink_metadata() {
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    continue;
                }
                Err(error) => Err(error.into()),
                Ok(found) if found.is_dir() => match list(&on_disk, &path) {
                    Ok(children) => {
                        sources.has_triggers_folder |= TRIGGERS.strip_suffix('/') == Some(&path);
                        entries += children.len();
                        pending.extend(children);
                        continue;
                    }
                    Err(error) => Err(error.into()),
                },
                Ok(found) => read_file(&on_disk, &found),
            };
            bytes += content.as_ref().map_or(0, |text| text.len());
            if bytes > limits::PROJECT_BYTES || entries > limits::FILES {
                return Self { files: [(ROOT.to_owned(), Err(Unreadable::ProjectTooLarge))].into(), ..sources };
            }
            sources.files.insert(path, content);
        }
        sources
    }

    /// A project of which only files outside the usual folders can be opened.
    pub(crate) fn unread(project: &Path) -> Self {
        Self { project: Some(project.to_owned()), ..Self::default() }
    }

    /// Adds a file, or replaces its text.
    pub fn insert(&mut self, path: impl Into<String>, text: impl Into<String>) {
        self.files.insert(normalize(&path.into()), Ok(text.into().into()));
    }

    /// Adds or replaces a file with the YAML form of a definition that was built in Rust.
    ///
    /// ```
    /// use paseo_config::{Loader, Sources};
    /// use serde_json::json;
    ///
    /// let steps: Vec<_> = ["build", "test"]
    ///     .map(|task| json!({"id": task, "kind": "command", "environment": "here", "run": ["cargo", task]}))
    ///     .into();
    /// let mut sources = Sources::new();
    /// sources.define(".paseo/hub.yml", &json!({"environments": {"here": {"kind": "local"}}}))?;
    /// sources.define(".paseo/workflows/ci.yml", &json!({"name": "ci", "steps": steps}))?;
    /// let plan = Loader::default().check(&sources).into_result()?;
    /// assert_eq!(plan.workflows()[0].steps.len(), 2);
    /// # Ok::<(), paseo_config::Diagnostics>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the definition cannot be serialized. What it says is checked later, like any other file.
    pub fn define(&mut self, path: impl Into<String>, definition: &impl Serialize) -> Result<(), Diagnostics> {
        let path = path.into();
        let text = to_yaml(definition).map_err(|why| Diagnostics::single(&path, Code::YamlSyntax, why))?;
        self.insert(path, text);
        Ok(())
    }

    /// Removes a file, and says whether it was there.
    pub fn remove(&mut self, path: &str) -> bool {
        self.files.remove(&normalize(path)).is_some()
    }

    /// The text of a file, exactly as it was read or inserted.
    pub fn get(&self, path: &str) -> Option<&str> {
        self.files.get(&normalize(path))?.as_deref().ok()
    }

    /// The path and text of every readable file, in order of path.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().filter_map(|(path, text)| Some((path.as_str(), text.as_deref().ok()?)))
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// The paths under `folder`, which ends in a slash, leaving out hidden files and folders.
    pub(crate) fn under<'s>(&'s self, folder: &'s str) -> impl Iterator<Item = &'s str> {
        let paths = self.files.range(folder.to_owned()..).map(|(path, _)| path.as_str());
        paths.take_while(move |path| path.starts_with(folder)).filter(|path| !path.contains("/."))
    }

    /// Those of them that are named as YAML files.
    pub(crate) fn yaml_under<'s>(&'s self, folder: &'s str) -> impl Iterator<Item = &'s str> {
        let is_yaml = |end: &str| end.eq_ignore_ascii_case("yml") || end.eq_ignore_ascii_case("yaml");
        self.under(folder).filter(move |path| path.rsplit_once('.').is_some_and(|(_, end)| is_yaml(end)))
    }

    pub(crate) fn has_triggers(&self) -> bool {
        let first = self.files.range(TRIGGERS.to_owned()..).next();
        self.has_triggers_folder || first.is_some_and(|(path, _)| path.starts_with(TRIGGERS))
    }

    /// What stops the project as a whole from being read: its size, or a workflow folder that is not one.
    pub(crate) fn obstacle(&self) -> Option<File> {
        let bytes: usize = self.iter().map(|(_, text)| text.len()).sum();
        if bytes > limits::PROJECT_BYTES || self.files.len() > limits::FILES {
            return Some(Unreadable::ProjectTooLarge.file(ROOT));
        }
        let folders = [ROOT, TESTS, TRIGGERS, WORKFLOWS].map(|folder| folder.trim_end_matches('/'));
        folders.into_iter().find_map(|folder| Some(self.files.get(folder)?.as_ref().err()?.file(folder)))
    }

    /// The file at `path`, if there is one. An unreadable one has no text and one error.
    pub(crate) fn open(&self, path: &str) -> Option<File> {
        let folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        let linked = || folders.filter_map(|folder| self.files.get(folder)).find(|folder| folder.is_err());
        let content = self.files.get(path).or_else(linked).cloned().or_else(|| self.read_late(path))?;
        Some(match content {
            Ok(text) if text.len() > limits::FILE_BYTES => Unreadable::TooLarge.file(path),
            Ok(text) => File::new(path, &text),
            Err(why) => why.file(path),
        })
    }

    fn read_late(&self, path: &str) -> Option<Result<Arc<str>, Unreadable>> {
        let inside = path.strip_prefix(ROOT)?.strip_prefix('/')?;
        if inside.split('/').next().is_some_and(|first| READ_AT_ONCE.contains(&first)) {
            return None;
        }
        let mut on_disk = self.project.as_ref()?.join(ROOT);
        let mut found = None;
        for segment in inside.split('/') {
            on_disk.push(segment);
            if found.insert(on_disk.symlink_metadata().ok()?).is_symlink() {
                break;
            }
        }
        Some(read_file(&on_disk, &found?))
    }
}

impl<P: Into<String>, T: Into<String>> FromIterator<(P, T)> for Sources {
    fn from_iter<I: IntoIterator<Item = (P, T)>>(files: I) -> Self {
        let mut sources = Self::new();
        files.into_iter().for_each(|(path, text)| sources.insert(path, text));
        sources
    }
}

impl Unreadable {
    fn file(&self, path: &str) -> File {
        let file = if let Self::NotUtf8 { before, .. } = self { File::new(path, before) } else { File::named(path) };
        match self {
            Self::NotUtf8 { utf16: true, .. } => {
                file.report(Code::UnreadableFile, "this file is UTF-16, not UTF-8").help("save it as UTF-8")
            }
            Self::NotUtf8 { .. } => {
                let at = file.text.len() - char::REPLACEMENT_CHARACTER.len_utf8();
                let place = || (String::new(), Some(at..file.text.len()));
                file.report_at(Code::UnreadableFile, "this file is not UTF-8", place).help("save it as UTF-8")
            }
            Self::NotRegular => file
                .report(Code::UnreadableFile, "this is a symbolic link, is behind one, or is not a regular file")
                .help("copy the file here: links are not followed"),
            Self::TooLarge => {
                file.report(Code::LimitExceeded, format!("this file is larger than {} MiB", limits::FILE_BYTES >> 20))
            }
            Self::ProjectTooLarge => {
                let (mebibytes, files) = (limits::PROJECT_BYTES >> 20, limits::FILES);
                file.report(
                    Code::LimitExceeded,
                    format!("this project is larger than {mebibytes} MiB or {files} files"),
                )
            }
            Self::Io(error) => file.report(Code::UnreadableFile, format!("this cannot be read: {error}")),
        };
        file
    }
}

fn normalize(path: &str) -> String {
    path.replace('\\', "/").trim_start_matches("./").to_owned()
}

/// Each entry's path in the project, and on disk. The two differ if its name is not UTF-8.
fn list(folder: &Path, path: &str) -> io::Result<Vec<(String, PathBuf)>> {
    let paths = |entry: std::fs::DirEntry| (format!("{path}/{}", entry.file_name().to_string_lossy()), entry.path());
    folder.read_dir()?.take(limits::FILES + 1).map(|entry| entry.map(paths)).collect()
}

fn read_file(path: &Path, found: &std::fs::Metadata) -> Result<Arc<str>, Unreadable> {
    if !found.is_file() {
        return Err(Unreadable::NotRegular);
    }
    if found.len() > limits::FILE_BYTES as u64 {
        return Err(Unreadable::TooLarge);
    }
    let mut bytes = Vec::with_capacity(found.len() as usize + 1);
    std::fs::File::open(path)?.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    str::from_utf8(&bytes).map(Arc::from).map_err(|error| {
        // Only the line with the bad byte is ever shown, so earlier ones are kept as line feeds.
        let valid = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        let line = valid.rsplit('\n').next().unwrap_or_default();
        let before = format!("{}{line}{}", "\n".repeat(valid.matches('\n').count()), char::REPLACEMENT_CHARACTER);
        Unreadable::NotUtf8 { before: before.into(), utf16: matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) }
    })
}
