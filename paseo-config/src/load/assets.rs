//! The files that steps name: partials and schemas. Each is read and parsed once.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use paseo_expr::Template;
use percent_encoding::percent_decode_str;

use super::layout::{Documents, Layout};
use crate::check::Site;
use crate::diagnostic::{Code, Diagnostic, File};
use crate::sources::{ROOT, WORKFLOWS};
use crate::yaml::{Document, Node};
use crate::{Schema, Sources, limits};

const BUNDLE_PARTIALS: &str = ".paseo/workflows/partials/";
const SINGLE_FILE_PARTIALS: &str = ".paseo/partials/";
const DECODING_ROUNDS: usize = 8;

pub(crate) struct Assets<'a> {
    sources: &'a Sources,
    partials_folder: &'static str,
    partials: Mutex<BTreeMap<String, Arc<Partial>>>,
    schemas: Mutex<BTreeMap<String, SchemaFile>>,
    /// Those with nothing to report, by their JSON. Steps with the same one share it, and so its validator.
    clean_schemas: Mutex<HashMap<String, Arc<Schema>>>,
}

pub(super) struct Partial {
    pub(super) file: File,
    pub(super) template: Option<Template>,
}

struct SchemaFile {
    bytes: usize,
    schema: Option<Arc<Schema>>,
    problems: Vec<Diagnostic>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Assets<'a> {
    pub(super) fn new(sources: &'a Sources, layout: Option<Layout>) -> Self {
        let partials_folder = if layout == Some(Layout::SingleFile) { SINGLE_FILE_PARTIALS } else { BUNDLE_PARTIALS };
        Self {
            sources,
            partials_folder,
            partials: Mutex::default(),
            schemas: Mutex::default(),
            clean_schemas: Mutex::default(),
        }
    }

    /// The partial that an `include` names.
    pub(super) fn partial(&self, include: Node<'_>) -> Option<Arc<Partial>> {
        let written = relative_path(include, true)?;
        let base = if self.partials_folder == BUNDLE_PARTIALS { WORKFLOWS } else { SINGLE_FILE_PARTIALS };
        let path = format!("{base}{written}");
        let others = || self.sources.under(self.partials_folder).map(|path| &path[base.len()..]);
        if !path.starts_with(self.partials_folder) {
            include
                .report(Code::InvalidPath, format!("`{written}` is outside `{BUNDLE_PARTIALS}`"))
                .help("an include starts with `partials/`")
                .suggest(&format!("partials/{written}"), others());
            return None;
        }
        let mut partials = locked(&self.partials);
        if let Some(known) = partials.get(&path) {
            return Some(Arc::clone(known));
        }
        let Some(file) = self.sources.open(&path) else {
            include.report(Code::MissingFile, format!("there is no partial `{path}`")).suggest(&written, others());
            return None;
        };
        if file.text.len() > limits::PARTIAL_BYTES {
            file.report(Code::LimitExceeded, format!("this partial is larger than {} bytes", limits::PARTIAL_BYTES));
        }
        let template = if file.has_errors() { None } else { Site::Partial(&file).parsed(Template::parse(&file.text)) };
        Some(Arc::clone(partials.entry(path).or_insert(Arc::new(Partial { file, template }))))
    }

    /// The schema under a step's `output`.
    pub(crate) fn schema(&self, output: Node<'_>) -> Option<Arc<Schema>> {
        let source = super::steps::exactly_one(output, &["schema", "schema_file"])?;
        if source.key() == "schema" {
            return self.inline_schema(source);
        }
        let written = relative_path(source, false)?;
        let path = format!("{ROOT}/{written}");
        let mut schemas = locked(&self.schemas);
        if let Some(known) = schemas.get(&path) {
            return known.schema.clone();
        }
        let Some(file) = self.sources.open(&path) else {
            let others = self
                .sources
                .under(".paseo/")
                .filter(|path| path.contains("schema"))
                .map(|path| &path[ROOT.len() + 1..]);
            source
                .report(Code::MissingFile, format!("there is no schema file `{path}`"))
                .help("the path starts at `.paseo/`")
                .suggest(written.trim_start_matches(".paseo/"), others);
            return None;
        };
        let bytes = file.text.len();
        // JSON can escape a character in a way that YAML cannot, so YAML is only asked to place a problem.
        let (schema, problems) =
            match serde_json::from_str(&file.text).ok().filter(|_| bytes <= limits::VALUES).map(Schema::new) {
                Some(Ok(schema)) if schema.slips().is_empty() => (Some(Arc::new(schema)), Vec::new()),
                _ => {
                    let document = Document::parse(file);
                    (document.root().and_then(|root| self.inline_schema(root)), document.file.take_problems())
                }
            };
        schemas.entry(path).or_insert(SchemaFile { bytes, schema, problems }).schema.clone()
    }

    fn inline_schema(&self, node: Node<'_>) -> Option<Arc<Schema>> {
        let json = Some(node).filter(|node| !node.is_rejected())?.json();
        let text = json.to_string();
        if let Some(known) = locked(&self.clean_schemas).get(&text) {
            return Some(Arc::clone(known));
        }
        let refuse = |fault: crate::Violation| {
            node.follow(&fault.path).report(Code::InvalidSchema, "this is not a valid JSON Schema").help(fault.message);
        };
        let schema = Arc::new(Schema::new(json).map_err(refuse).ok()?);
        let slips = schema.slips();
        if slips.is_empty() {
            locked(&self.clean_schemas).insert(text, Arc::clone(&schema));
        }
        for (pointer, meant) in slips {
            let slip = node.follow(&pointer);
            let message = format!("`{}` is no keyword of JSON Schema, and is ignored", slip.key());
            slip.report_key(Code::UnknownKeyword, message).suggest(meant, [meant]);
        }
        Some(schema)
    }

    /// The size of the schema file that `output` names, which the plan holds a copy of for each step.
    pub(super) fn schema_bytes(&self, output: Node<'_>) -> usize {
        let path = output.get("schema_file").and_then(|file| relative_path(file, false));
        path.and_then(|path| Some(locked(&self.schemas).get(&format!("{ROOT}/{path}"))?.bytes)).unwrap_or(0)
    }

    pub(super) fn take_problems(&self) -> Vec<Diagnostic> {
        let partials = locked(&self.partials);
        let folder = File::named(self.partials_folder.trim_end_matches('/'));
        let bytes: usize =
            partials.values().filter(|partial| partial.template.is_some()).map(|partial| partial.file.text.len()).sum();
        if partials.len() > limits::PARTIALS || bytes > limits::ALL_PARTIALS_BYTES {
            let (count, bytes) = (limits::PARTIALS, limits::ALL_PARTIALS_BYTES);
            folder.report(
                Code::LimitExceeded,
                format!("this project includes more than {count} partials or {bytes} bytes of them"),
            );
        }
        let files = partials.values().map(|partial| &partial.file).chain([&folder]);
        let mut problems: Vec<_> = files.flat_map(File::take_problems).collect();
        locked(&self.schemas).values_mut().for_each(|file| problems.append(&mut file.problems));
        problems
    }

    /// Files that nothing names. That is only known of a `sound` project, in which every step was read.
    pub(super) fn unused(&self, documents: &Documents, sound: bool) -> Vec<Diagnostic> {
        let (partials, schemas) = (locked(&self.partials), locked(&self.schemas));
        let remark = |path: &str, code, message: &str, help: &str| {
            let file = File::named(path);
            file.report(code, message).help(help);
            file.take_problems()
        };
        let is_stray = |path: &str| path.ends_with('~') || path.to_ascii_lowercase().ends_with("/readme.md");
        let partials =
            self.sources.under(self.partials_folder).filter(|path| !partials.contains_key(*path) && !is_stray(path));
        let partials = partials
            .filter(|path| sound && documents.layout != Some(Layout::TriggerFile) && !schemas.contains_key(*path));
        let nested = documents.nested.iter().filter(|path| sound && !schemas.contains_key(*path));
        partials
            .flat_map(|path| {
                remark(
                    path,
                    Code::UnusedPartial,
                    "no step includes this partial",
                    "include it in a prompt, or remove it",
                )
            })
            .chain(nested.flat_map(|path| {
                remark(path, Code::MisplacedFile, "files in a subfolder are not loaded", "move it up a folder")
            }))
            .collect()
    }
}

/// A path that cannot leave the folder it starts in. Hub percent-decodes the path of a partial, so `decode` does too.
pub(super) fn relative_path(node: Node<'_>, decode: bool) -> Option<String> {
    let mut path = node.text()?.to_owned();
    for _ in 0..if decode { DECODING_ROUNDS } else { 0 } {
        path = percent_decode_str(&path).decode_utf8_lossy().into_owned();
    }
    let path = path.replace('\\', "/");
    let fault = if decode && path.contains(['%', char::REPLACEMENT_CHARACTER]) {
        "has a `%` that is not a valid escape".to_owned()
    } else if path.contains(char::is_control) {
        "has a control character".to_owned()
    } else if path.starts_with('/') || path.as_bytes().get(1) == Some(&b':') {
        "is absolute".to_owned()
    } else if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
        "has an empty, `.` or `..` part".to_owned()
    } else if path.chars().count() > limits::PATH_CHARS {
        format!("is longer than {} characters", limits::PATH_CHARS)
    } else {
        return Some(path);
    };
    node.report(Code::InvalidPath, format!("this path {fault}"))
        .help("write a plain relative path that stays inside its folder");
    None
}
