//! Workflows that agents propose. A draft does nothing until a person activates it.

mod directive;
mod lowering;
mod restrictions;

use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

pub use directive::Directive;
pub use lowering::DraftOptions;

use crate::diagnostic::{Code, Diagnostics, File};
use crate::grammar::lexical::is_identifier;
use crate::grammar::{Checker, files};
use crate::sources::WORKFLOWS;
use crate::yaml::Document;
use crate::{Layout, Loader, Plan, Severity, Sources};

const DRAFTS: &str = ".paseo/drafts/";

/// The text of a workflow file that is not in force. Drafts are kept in `.paseo/drafts/`, which loading ignores.
///
/// ```
/// use paseo_config::{Directive, DraftOptions, Loader, Sources};
///
/// let hub = "{environments: {here: {kind: local}}, agents: {coder: {provider: codex}}}";
/// let sources: Sources = [(".paseo/hub.yml", hub)].into_iter().collect();
/// let reply = r#"Here you go. [[workflow: {"name": "Quick fix", "stages": [{"id": "fix", "prompt": "Fix {{input}}"}]}]]"#;
///
/// let directive = Directive::find(reply).remove(0)?;
/// let draft = Loader::default().draft(&sources, &directive, &DraftOptions::default())?;
/// assert_eq!(draft.path(), ".paseo/drafts/quick-fix.yml");
/// assert!(draft.text().contains("Fix ${{ paseo.prompt }}"));
/// # Ok::<(), paseo_config::Diagnostics>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Draft {
    name: String,
    text: String,
}

/// Why a draft was not read, saved or activated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DraftError {
    /// It, or the project, does not pass the checks.
    #[error(transparent)]
    Refused(#[from] Diagnostics),
    /// There is no draft of that name.
    #[error("there is no draft `{name}`")]
    NotFound {
        /// The name that was asked for.
        name: String,
    },
    /// Another file is in the way. It is never overwritten.
    #[error("`{path}` exists already, with other content")]
    Exists {
        /// The file, relative to the project.
        path: String,
    },
    /// The file system refused.
    #[error("cannot access `{path}`")]
    Io {
        /// The file or folder, relative to the project.
        path: String,
        /// The cause.
        source: io::Error,
    },
}

fn io_error(path: &str) -> impl FnOnce(io::Error) -> DraftError {
    move |source| DraftError::Io { path: path.to_owned(), source }
}

impl Draft {
    /// A draft with this text, which is not checked yet.
    ///
    /// # Errors
    ///
    /// If `name` is not a valid name for a workflow.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Result<Self, Diagnostics> {
        let name = name.into();
        if !is_identifier(&name) {
            let message = format!("`{name}` is not a valid name for a workflow");
            return Err(Diagnostics::single(DRAFTS.trim_end_matches('/'), Code::InvalidValue, message));
        }
        Ok(Self { name, text: text.into() })
    }

    /// The name of its workflow.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its YAML.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where it is kept, relative to the project.
    pub fn path(&self) -> String {
        format!("{DRAFTS}{}.yml", self.name)
    }

    /// Where activation puts it, relative to the project.
    pub fn active_path(&self) -> String {
        format!("{WORKFLOWS}{}.yml", self.name)
    }

    /// The names of a project's drafts, in order.
    ///
    /// # Errors
    ///
    /// If the folder is a symbolic link, or exists but cannot be listed.
    pub fn list(project_dir: impl AsRef<Path>) -> Result<Vec<String>, DraftError> {
        let entries = match fs::read_dir(unlinked(project_dir.as_ref(), DRAFTS)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(io_error(DRAFTS))?,
        };
        let name = |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(".yml")?.to_owned());
        let mut names: Vec<_> = entries.into_iter().filter_map(name).filter(|name| is_identifier(name)).collect();
        names.sort();
        Ok(names)
    }

    /// Reads a stored draft.
    ///
    /// # Errors
    ///
    /// If there is none of that name, or it is a symbolic link, too large or not UTF-8.
    pub fn read(project_dir: impl AsRef<Path>, name: &str) -> Result<Self, DraftError> {
        let path = Self::new(name, "")?.path();
        let file = Sources::unread(project_dir.as_ref())
            .open(&path)
            .ok_or_else(|| DraftError::NotFound { name: name.to_owned() })?;
        if file.has_errors() {
            return Err(file.take_problems().into_iter().collect::<Diagnostics>().into());
        }
        Ok(Self::new(name, &*file.text)?)
    }

    /// Stores it at [`path`](Self::path). Saving the same draft again changes nothing.
    ///
    /// # Errors
    ///
    /// If another draft has this name, or the file cannot be written.
    pub fn save(&self, project_dir: impl AsRef<Path>) -> Result<(), DraftError> {
        create(project_dir.as_ref(), DRAFTS, &self.path(), &self.text)
    }

    /// Removes the stored draft, if there is one.
    ///
    /// # Errors
    ///
    /// If the folder is a symbolic link, or the file cannot be removed.
    pub fn discard(&self, project_dir: impl AsRef<Path>) -> Result<(), DraftError> {
        unlinked(project_dir.as_ref(), DRAFTS)?;
        match fs::remove_file(project_dir.as_ref().join(self.path())) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(io_error(&self.path())(error)),
            _ => Ok(()),
        }
    }
}

/// Where a folder is on disk. An agent could make it a link, to have other files written or removed.
fn unlinked(project: &Path, folder: &str) -> Result<PathBuf, DraftError> {
    let on_disk = project.join(folder.trim_end_matches('/'));
    if on_disk.is_symlink() { Err(io_error(folder)(io::Error::other("it is a symbolic link"))) } else { Ok(on_disk) }
}

/// Writes a new file whole or not at all, and never through a symbolic link.
fn create(project: &Path, folder: &str, path: &str, text: &str) -> Result<(), DraftError> {
    let on_disk = unlinked(project, folder)?;
    fs::create_dir_all(&on_disk).map_err(io_error(folder))?;
    // Its name starts with a dot, so a loader that looks meanwhile skips it.
    let mut builder = tempfile::Builder::new();
    let mut file =
        builder.prefix(".new").make_in(&on_disk, |path| fs::File::create_new(path)).map_err(io_error(folder))?;
    file.write_all(text.as_bytes()).and_then(|()| file.as_file().sync_all()).map_err(io_error(path))?;
    match file.persist_noclobber(project.join(path)) {
        Ok(_) => Ok(()),
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(io_error(path)(failure.error)),
        Err(_)
            if project.join(path).is_file() && fs::read(project.join(path)).is_ok_and(|old| old == text.as_bytes()) =>
        {
            Ok(())
        }
        Err(_) => Err(DraftError::Exists { path: path.to_owned() }),
    }
}

impl Loader {
    /// Lowers a directive to an ordinary workflow file, and checks it as part of the project.
    ///
    /// # Errors
    ///
    /// The reasons for refusing it, or the project's own errors.
    pub fn draft(
        &self,
        sources: &Sources,
        directive: &Directive,
        options: &DraftOptions,
    ) -> Result<Draft, Diagnostics> {
        let plan = self.check(sources).into_result()?;
        let draft = lowering::lower(directive, &plan, options)?;
        self.check_draft(sources, &draft)?;
        Ok(draft)
    }

    /// The plan that the project would have with this draft active.
    ///
    /// # Errors
    ///
    /// The project's errors and the draft's. Besides the usual checks, a draft may hold only roster agents, decisions
    /// and gates, and has no events, commands, environments or credentials of its own.
    pub fn check_draft(&self, sources: &Sources, draft: &Draft) -> Result<Plan, Diagnostics> {
        let path = draft.path();
        let document = Document::parse(File::new(&path, &Arc::from(draft.text())));
        if let Some(root) = document.root() {
            Checker::new(self.catalogue()).check(root, &files::WORKFLOW);
            restrictions::check(root, draft.name());
        }
        let checked = self.check_with(sources, Some(document));
        if checked.layout.is_some_and(|layout| layout != Layout::Bundle) {
            let message = "only a project that keeps its workflows in `.paseo/workflows/` can take a draft";
            return Err(Diagnostics::single(&path, Code::MisplacedFile, message));
        }
        let relevant = |problem: &crate::Diagnostic| problem.severity == Severity::Error || problem.file == path;
        checked.into_result().map_err(|all| all.into_iter().filter(relevant).collect())
    }

    /// Checks a draft again, moves it among the project's workflows, and gives the new plan.
    ///
    /// What is written is the text of `draft`, so pass the one that a person has read. Only a person should get here.
    ///
    /// # Errors
    ///
    /// If it fails [`check_draft`](Self::check_draft), or its file cannot be created. The project is then unchanged.
    pub fn activate(&self, project_dir: impl AsRef<Path>, draft: &Draft) -> Result<Plan, DraftError> {
        let project = project_dir.as_ref();
        let plan = self.check_draft(&Sources::read(project), draft)?;
        create(project, WORKFLOWS, &draft.active_path(), draft.text())?;
        if Draft::read(project, draft.name()).is_ok_and(|stored| stored == *draft) {
            draft.discard(project)?;
        }
        Ok(plan)
    }
}
