//! A file that collects the problems found in it.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::{Code, Diagnostic, Excerpt, Severity};
use crate::limits;

/// The text of one file, and what is wrong with it so far.
#[derive(Debug)]
pub(crate) struct File {
    pub(crate) path: String,
    /// Without a byte-order mark or carriage returns, so that every editor's file means the same.
    pub(crate) text: Arc<str>,
    line_starts: OnceLock<Vec<usize>>,
    problems: Mutex<Vec<Diagnostic>>,
}

impl File {
    pub(crate) fn new(path: &str, text: &Arc<str>) -> Self {
        let text = if text.starts_with('\u{feff}') || text.contains('\r') {
            text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").into()
        } else {
            Arc::clone(text)
        };
        Self { path: path.to_owned(), text, line_starts: OnceLock::new(), problems: Mutex::default() }
    }

    /// A file or folder that is only named in a message.
    pub(crate) fn named(path: &str) -> Self {
        Self::new(path, &Arc::from(""))
    }

    /// Reports a problem with the file as a whole.
    pub(crate) fn report(&self, code: Code, message: impl Into<String>) -> Report<'_> {
        self.report_at(code, message, || (String::new(), None))
    }

    /// Reports a problem at the field and byte range that `place` gives. Past the limit, `place` is not called.
    pub(crate) fn report_at(
        &self,
        code: Code,
        message: impl Into<String>,
        place: impl FnOnce() -> (String, Option<Range<usize>>),
    ) -> Report<'_> {
        let severity = code.severity();
        if self.problems().iter().filter(|problem| problem.severity == severity).count() >= limits::DIAGNOSTICS {
            return Report { file: self, problem: None };
        }
        let (path, span) = place();
        let mut problem = Diagnostic {
            severity,
            code,
            message: message.into(),
            file: self.path.clone(),
            line: 1,
            column: 1,
            end_column: 1,
            path,
            help: None,
            excerpt: None,
        };
        if let Some(span) = span {
            self.mark(&mut problem, span);
        }
        Report { file: self, problem: Some(problem) }
    }

    fn mark(&self, problem: &mut Diagnostic, span: Range<usize>) {
        let text = &self.text;
        let starts = self.line_starts();
        // The end of a file is shown as the end of its last line.
        let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
        problem.line = self.line_at(start);
        let line = starts[problem.line - 1]..starts.get(problem.line).map_or(text.len(), |next| next - 1);
        let end = text.floor_char_boundary(span.end.clamp(start, line.end));
        problem.column = text[line.start..start].chars().count() + 1;
        problem.end_column = problem.column + text[start..end].chars().count();
        problem.excerpt = Some(Excerpt { text: Arc::clone(text), marked: start - line.start..end - line.start, line });
    }

    /// The line whose no-break space, as text pasted from a web page has, is the likely cause of `problem`.
    fn false_space(&self, problem: &Diagnostic) -> Option<usize> {
        let is_about_shape = matches!(problem.code, Code::YamlSyntax | Code::WrongType | Code::UnknownKey);
        let here = problem.excerpt.as_ref().filter(|_| is_about_shape)?.line.clone();
        let has_one = |line: &str| {
            let line = line.trim_start_matches([' ', '-']);
            line.starts_with('\u{a0}') || line.split_once(':').is_some_and(|(_, rest)| rest.starts_with('\u{a0}'))
        };
        // The parser often notices only on the next line.
        let above = || self.text[..here.start].lines().next_back().is_some_and(has_one).then(|| problem.line - 1);
        has_one(&self.text[here.clone()]).then_some(problem.line).or_else(above)
    }

    /// The line that a byte is on, from 1.
    pub(crate) fn line_at(&self, at: usize) -> usize {
        self.line_starts().partition_point(|&line| line <= at)
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts
            .get_or_init(|| std::iter::once(0).chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect())
    }

    fn problems(&self) -> MutexGuard<'_, Vec<Diagnostic>> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.problems().iter().any(|problem| problem.severity == Severity::Error)
    }

    pub(crate) fn take_problems(&self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.problems())
    }
}

/// A problem being described. It is filed when dropped.
pub(crate) struct Report<'f> {
    file: &'f File,
    problem: Option<Diagnostic>,
}

impl Report<'_> {
    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        if let Some(problem) = &mut self.problem {
            problem.help = Some(help.into());
        }
        self
    }

    /// Offers the valid name nearest to `wrong`, or else lists them. With no valid name, earlier help stays.
    pub(crate) fn suggest<S: AsRef<str>>(self, wrong: &str, valid: impl IntoIterator<Item = S>) -> Self {
        if self.problem.is_none() {
            return self;
        }
        let valid: Vec<S> = valid.into_iter().collect();
        match nearest(wrong, valid.iter().map(AsRef::as_ref)) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if valid.is_empty() => self,
            None => self.help(format!("expected {}", listed(&valid, "or"))),
        }
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        let Some(mut new) = self.problem.take() else { return };
        if let Some(line) = self.file.false_space(&new) {
            new.help = Some(format!("line {line} has a no-break space where YAML needs a plain one: type it again"));
        }
        let mut problems = self.file.problems();
        // An anchor or a partial is checked once for each use, but its slip is still one slip.
        if !problems.iter().any(|old| (old.line, old.column, &old.message) == (new.line, new.column, &new.message)) {
            problems.push(new);
        }
    }
}

/// The valid name that `wrong` is most likely a misspelling of.
pub(crate) fn nearest<'v>(wrong: &str, valid: impl IntoIterator<Item = &'v str>) -> Option<&'v str> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let wrong = plain(wrong);
    let allowed = (wrong.len() / 3).clamp(1, 3);
    valid
        .into_iter()
        .map(|name| (plain(name), name))
        .filter(|(plain, _)| plain.len() <= 100 && plain.len().abs_diff(wrong.len()) <= allowed)
        .map(|(plain, name)| (strsim::osa_distance(&wrong, &plain), name))
        .filter(|&(distance, _)| distance <= allowed)
        .min()
        .map(|(_, name)| name)
}

/// Names in prose: "`a`, `b` or `c`".
pub(crate) fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>, conjunction: &str) -> String {
    const SHOWN: usize = 24;
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names.by_ref().take(SHOWN).map(|name| format!("`{}`", name.as_ref())).collect();
    let last = match names.count() {
        0 => shown.pop().unwrap_or_default(),
        more => format!("{more} more"),
    };
    if shown.is_empty() { last } else { format!("{} {conjunction} {last}", shown.join(", ")) }
}
