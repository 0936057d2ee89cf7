//! Which files make up a project.

use serde::Serialize;

use super::threads;
use crate::Sources;
use crate::diagnostic::{Code, Diagnostic, File};
use crate::grammar::{Checker, Shape, files};
use crate::sources::{ROOT, TRIGGERS, WORKFLOWS};
use crate::yaml::{Document, Kind};

const HUB_FILES: [&str; 2] = [".paseo/hub.yml", ".paseo/hub.yaml"];

/// How a project's files are laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// Everything is in `hub.yml`.
    SingleFile,
    /// `hub.yml` has environments and agents, and `workflows/` has a file for each workflow.
    Bundle,
    /// `triggers/` has self-contained files of one step each.
    TriggerFile,
}

/// The project's YAML files, parsed and held to their shapes.
#[derive(Default)]
pub(crate) struct Documents {
    pub(super) layout: Option<Layout>,
    pub(super) hub: Option<Document>,
    /// Workflow files or trigger files, in order of path.
    pub(super) definitions: Vec<Document>,
    /// YAML files in folders below those. They are mistakes unless a step names them as its schema.
    pub(super) nested: Vec<String>,
    others: Vec<File>,
}

impl Documents {
    pub(super) fn read(sources: &Sources, checker: &Checker<'_>) -> Self {
        let mut documents = Self::default();
        if let Some(obstacle) = sources.obstacle() {
            documents.others.push(obstacle);
            return documents;
        }
        let hubs: Vec<_> = HUB_FILES.into_iter().filter(|path| sources.contains(path)).collect();
        if sources.has_triggers() {
            documents.layout = Some(Layout::TriggerFile);
            documents.read_folder(sources, checker, TRIGGERS, &files::TRIGGER);
            documents.ignore(hubs.into_iter().chain(yaml_files(sources, WORKFLOWS)), "`.paseo/triggers/` exists");
            return documents;
        }
        let Some(hub) = hubs.first().and_then(|path| parse(sources, checker, path, &files::HUB)) else {
            documents.remark(
                ROOT,
                Code::NoProject,
                "there is no `.paseo/hub.yml` and no `.paseo/triggers/`",
                "create `.paseo/hub.yml`, with the environments and agents that workflows use",
            );
            return documents;
        };
        if let Some(second) = hubs.get(1) {
            documents.remark(second, Code::MisplacedFile, "there is a `hub.yml` as well", "remove one of them");
        }
        let single = hub.root().is_some_and(|root| {
            root.get("triggers").is_some() || root.get("environments").is_some_and(|listed| listed.kind() == Kind::List)
        });
        documents.hub = Some(hub);
        if single {
            documents.layout = Some(Layout::SingleFile);
            documents.ignore(yaml_files(sources, WORKFLOWS), "`hub.yml` has `triggers`, or a list of `environments`");
        } else {
            documents.layout = Some(Layout::Bundle);
            documents.read_folder(sources, checker, WORKFLOWS, &files::WORKFLOW);
        }
        documents
    }

    fn read_folder(&mut self, sources: &Sources, checker: &Checker<'_>, folder: &str, shape: &Shape) {
        let (nested, direct): (Vec<_>, Vec<_>) =
            yaml_files(sources, folder).partition(|path| path[folder.len()..].contains('/'));
        self.nested = nested.into_iter().map(str::to_owned).collect();
        self.definitions =
            threads::map(&direct, |path| parse(sources, checker, path, shape)).into_iter().flatten().collect();
    }

    fn ignore<'p>(&mut self, paths: impl Iterator<Item = &'p str>, because: &str) {
        for path in paths {
            self.remark(
                path,
                Code::IgnoredFile,
                &format!("this file is not loaded, because {because}"),
                "keep a project to one layout",
            );
        }
    }

    fn remark(&mut self, path: &str, code: Code, message: &str, help: &str) {
        let file = File::named(path);
        file.report(code, message).help(help);
        self.others.push(file);
    }

    pub(super) fn take_problems(&self) -> Vec<Diagnostic> {
        let parsed = self.hub.iter().chain(&self.definitions).map(|document| &document.file);
        parsed.chain(&self.others).flat_map(File::take_problems).collect()
    }
}

fn yaml_files<'s>(sources: &'s Sources, folder: &'s str) -> impl Iterator<Item = &'s str> {
    sources.yaml_under(folder).filter(move |path| !path[folder.len()..].starts_with("partials/"))
}

fn parse(sources: &Sources, checker: &Checker<'_>, path: &str, shape: &Shape) -> Option<Document> {
    let document = Document::parse(sources.open(path)?);
    if let Some(root) = document.root() {
        checker.check(root, shape);
    }
    Some(document)
}
