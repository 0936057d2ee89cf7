//! An author's mistakes, as data and as a compiler would print them.

mod code;
mod file;

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet, normalize_untrusted_str};
use serde::Serialize;

pub use code::{Code, Severity};
pub(crate) use file::{File, Report, listed, nearest};

/// One problem, with its place and how to fix it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Whether it stops the project from loading.
    pub severity: Severity,
    /// The kind of problem.
    pub code: Code,
    /// What is wrong.
    pub message: String,
    /// The file, relative to the project and with `/` between folders.
    pub file: String,
    /// The line where it starts, from 1. A problem with the whole file is at 1:1.
    pub line: usize,
    /// The column where it starts, in characters from 1.
    pub column: usize,
    /// The column just after the marked text, which never leaves its line.
    pub end_column: usize,
    /// The field in the YAML document, such as `steps[1].agent.model`. Empty for the file as a whole.
    pub path: String,
    /// The fix, or the nearest valid name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    #[serde(skip)]
    excerpt: Option<Excerpt>,
}

/// The line to show. It shares the file's text, since one line can be most of a file.
#[derive(Clone, PartialEq, Eq)]
struct Excerpt {
    text: Arc<str>,
    line: Range<usize>,
    /// Relative to the line.
    marked: Range<usize>,
}

impl fmt::Debug for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text[self.line.clone()][self.marked.clone()].fmt(f)
    }
}

/// A longer line is named but not shown.
const LONGEST_SHOWN_LINE: usize = 10_000;

impl Diagnostic {
    /// The problem as rustc would print it, with terminal colours if `color` is set.
    pub fn render(&self, color: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let title = level.primary_title(self.message.as_str()).id(self.code.as_str());
        // Only the title and the source are cleared of terminal escapes by the renderer.
        let file = normalize_untrusted_str(&self.file);
        let origin = Origin::path(file.as_str());
        let mut group = match &self.excerpt {
            Some(Excerpt { text, line, marked }) if line.len() <= LONGEST_SHOWN_LINE => title.element(
                Snippet::source(&text[line.clone()])
                    .line_start(self.line)
                    .path(file.as_str())
                    .annotation(AnnotationKind::Primary.span(marked.clone())),
            ),
            Some(_) => title.element(origin.line(self.line).char_column(self.column)),
            None => title.element(origin),
        };
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(normalize_untrusted_str(help)));
        }
        if color { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

/// Problems in order of file and position. It dereferences to a slice and serializes as a list.
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// One problem with a file as a whole.
    pub(crate) fn single(path: &str, code: Code, message: impl Into<String>) -> Self {
        let file = File::named(path);
        file.report(code, message);
        Self(file.take_problems())
    }

    /// The problems that stop the project from loading.
    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.iter().filter(|problem| problem.severity == Severity::Error)
    }

    /// The problems that do not.
    pub fn warnings(&self) -> impl Iterator<Item = &Diagnostic> {
        self.iter().filter(|problem| problem.severity == Severity::Warning)
    }

    /// Whether any problem is an error.
    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    /// Every problem as [`Diagnostic::render`] gives it, with a blank line between them.
    pub fn render(&self, color: bool) -> String {
        self.iter().map(|problem| problem.render(color)).collect::<Vec<_>>().join("\n\n")
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(problems: I) -> Self {
        let mut problems: Vec<_> = problems.into_iter().collect();
        problems.sort_by(|a, b| {
            (&a.file, a.line, a.column, a.code, &a.message).cmp(&(&b.file, b.line, b.column, b.code, &b.message))
        });
        Self(problems)
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

/// The rendered form, because this is what `unwrap` and a `main` that returns an error print.
impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}\n")
    }
}

impl std::error::Error for Diagnostics {}
