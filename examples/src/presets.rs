//! The starter workflows, and adding one to a project.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use paseo_config::{Layout, Loader, Plan, Sources, StepKind};
use serde::Serialize;

const HUB: &str = include_str!("../workflows/hub.yml");
const HUB_PATHS: [&str; 2] = [".paseo/hub.yml", ".paseo/hub.yaml"];

/// A workflow file that comes with the program. Its opening comment says what it does, then how to run it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Preset {
    pub(crate) name: &'static str,
    text: &'static str,
    /// Its file of test cases.
    cases: &'static str,
}

macro_rules! presets {
    ($($name:literal),*) => {
        &[$(Preset {
            name: $name,
            text: include_str!(concat!("../workflows/", $name, ".yml")),
            cases: include_str!(concat!("../cases/", $name, ".yml")),
        }),*]
    };
}

pub(crate) const PRESETS: &[Preset] = presets![
    "help",
    "review-gate",
    "fan-out-vote",
    "cost-tiered",
    "adversarial-review",
    "team-gate",
    "docs-pipeline",
    "core-dev"
];

/// What adding a preset comes to.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Changes {
    /// The path and whole text of each file to write.
    #[serde(skip)]
    pub(crate) files: Vec<(String, String)>,
    /// New files, by their path from the project.
    pub(crate) created: Vec<String>,
    /// Entries put into an existing `hub.yml`, such as `agents.coder`.
    pub(crate) inserted: Vec<String>,
    /// Files and entries that the project had already, which are used in place of the preset's.
    pub(crate) kept: Vec<String>,
}

impl Changes {
    fn create(&mut self, path: &str, text: &str) {
        self.files.push((path.to_owned(), text.to_owned()));
        self.created.push(path.to_owned());
    }
}

impl Preset {
    pub(crate) fn named(name: &str) -> Option<Self> {
        PRESETS.iter().find(|preset| preset.name == name).copied()
    }

    pub(crate) fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }

    /// A command line that runs it.
    pub(crate) fn example(&self) -> &'static str {
        self.text.lines().find_map(|line| line.strip_prefix("#   ")).unwrap_or_default()
    }

    /// What adding this preset to a project would change. Nothing that the project has is replaced.
    pub(crate) fn changes(&self, sources: &Sources) -> Result<Changes> {
        let mut changes = Changes::default();
        let path = format!(".paseo/workflows/{}.yml", self.name);
        if sources.get(&path).is_some() {
            changes.kept.push(path);
            return Ok(changes);
        }
        if Loader::default().check(sources).layout.is_some_and(|layout| layout != Layout::Bundle) {
            bail!("only a project that keeps its workflows in .paseo/workflows/ can take a preset");
        }
        match HUB_PATHS.into_iter().find_map(|path| Some((path, sources.get(path)?))) {
            None => changes.create(HUB_PATHS[0], HUB),
            Some((path, hub)) => {
                let hub = self.complete(hub, &mut changes).with_context(|| format!("cannot add to {path}"))?;
                changes.files.extend((!changes.inserted.is_empty()).then(|| (path.to_owned(), hub)));
            }
        }
        changes.create(&path, self.text);
        Ok(changes)
    }

    /// Makes those changes to the project in `dir`, unless the result would not pass `check`.
    pub(crate) fn add_to(&self, dir: &Path) -> Result<Changes> {
        let mut sources = Sources::read(dir);
        let mut changes = self.changes(&sources)?;
        if !changes.files.is_empty() {
            changes.files.iter().for_each(|(path, text)| sources.insert(path, text));
            let checked = Loader::default().check(&sources).into_result();
            checked.context("nothing was written, because the project would not load")?;
            let cases = format!(".paseo/tests/{}.yml", self.name);
            if dir.join(&cases).symlink_metadata().is_ok() {
                changes.kept.push(cases)
            } else {
                changes.create(&cases, self.cases)
            }
        }
        for (path, text) in &changes.files {
            let write = if changes.created.contains(path) { create } else { replace };
            write(&dir.join(path), text).with_context(|| format!("cannot write {path}"))?;
        }
        Ok(changes)
    }

    /// `hub` with the entries that this preset needs. It is edited as text, so that its comments and order stay.
    fn complete(&self, hub: &str, changes: &mut Changes) -> Result<String> {
        let parse = |text: &str| serde_yaml::from_str::<serde_yaml::Value>(text.trim_start_matches('\u{feff}'));
        let (theirs, ours) = (parse(hub)?, parse(HUB)?);
        let mut hub = hub.to_owned();
        for (section, name) in self.needs()?.into_iter().rev() {
            match theirs[section].get(&name) {
                Some(same) if *same == ours[section][&name] => {}
                Some(_) => changes.kept.insert(0, format!("{section}.{name}")),
                None => {
                    let entry = entry(section, &name);
                    let flow_style = || format!("its `{section}` is not a block; add this there yourself:\n{entry}");
                    hub = insert(&hub, section, &entry).with_context(flow_style)?;
                    changes.inserted.insert(0, format!("{section}.{name}"));
                }
            }
        }
        Ok(hub)
    }

    /// The section and name of every entry of our `hub.yml` that a step can use.
    fn needs(&self) -> Result<BTreeSet<(&'static str, String)>> {
        let plan = Plan::from_files([(HUB_PATHS[0], HUB), (".paseo/workflows/preset.yml", self.text)])?;
        let mut needs = BTreeSet::new();
        for step in plan.workflows().iter().flat_map(|workflow| &workflow.steps) {
            let environments = step.kind.process().into_iter().flat_map(|process| process.environment.choices());
            needs.extend(environments.map(|environment| ("environments", environment.name.clone())));
            if let StepKind::Agent(step) = &step.kind {
                needs.extend(
                    step.agent
                        .choices()
                        .chain(&step.fallback)
                        .filter_map(|agent| Some(("agents", agent.name.clone()?))),
                );
            }
        }
        Ok(needs)
    }
}

/// An entry of our `hub.yml` without its indentation. Each has one line of comment above it.
fn entry(section: &str, name: &str) -> String {
    let lines: Vec<_> = HUB.lines().skip_while(|line| line.strip_suffix(':') != Some(section)).collect();
    let at = lines.iter().position(|line| *line == format!("  {name}:")).expect("the plan found it in this text");
    let length = lines[at + 1..].iter().take_while(|line| line.starts_with("    ")).count();
    lines[at - 1..=at + length].iter().map(|line| format!("{}\n", &line[2..])).collect()
}

/// `hub` with `entry` first in `section`, in the file's own indentation and line ends. `None` for a flow mapping.
fn insert(hub: &str, section: &str, entry: &str) -> Option<String> {
    let newline = if hub.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines: Vec<_> = hub.lines().map(str::to_owned).collect();
    let after_key =
        |line: &str| Some(line.trim_start_matches('\u{feff}').strip_prefix(section)?.strip_prefix(':')?.to_owned());
    let is_blank = |text: &str| text.trim_start().chars().next().is_none_or(|first| first == '#');
    let header = match lines.iter().enumerate().find_map(|(at, line)| Some((at, after_key(line)?))) {
        Some((at, rest)) => is_blank(&rest).then_some(at)?,
        None => {
            lines.extend([String::new(), format!("{section}:")]);
            lines.len() - 1
        }
    };
    let first_child = lines[header + 1..].iter().find(|line| !is_blank(line));
    let margin = first_child.map(|line| line.len() - line.trim_start().len()).filter(|margin| *margin > 0).unwrap_or(2);
    lines.splice(header + 1..header + 1, entry.lines().map(|line| format!("{:margin$}{line}", "")));
    Some(lines.join(newline) + newline)
}

pub(crate) fn create(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().context("it has no folder")?)?;
    Ok(fs::File::create_new(path)?.write_all(text.as_bytes())?)
}

/// All at once, so that a full disk cannot leave half of someone's file.
fn replace(path: &Path, text: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
