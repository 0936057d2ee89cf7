//! Tests through the public API.

mod code;
mod conformance;
mod diagnostics;
mod drafts;
mod files;
mod limits;
mod plans;
mod properties;
mod warnings;

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use crate::{Checked, Loader, Sources, Workflow};

const HUB: &str = "\
environments:
  here: {kind: local}
  far: {kind: daemon, daemon: bench, cwd: /srv/shop}
  branch: {kind: daemon, daemon: bench, cwd: /srv/shop, worktree: {mode: branch-off, newBranch: work}}
agents:
  quick: {provider: claude, model: mini}
  deep: {provider: codex}
";
const MAIN: &str = ".paseo/workflows/main.yml";

/// A bundle whose workflow `main` has this text after its name and defaults, which take two lines.
fn project(body: &str) -> Sources {
    let main = format!("name: main\ndefaults: {{environment: here, agent: quick}}\n{}", body.trim_start_matches('\n'));
    [(".paseo/hub.yml", HUB), (MAIN, &main)].into_iter().collect()
}

fn with(mut sources: Sources, path: &str, text: &str) -> Sources {
    sources.insert(path, text);
    sources
}

fn check(sources: &Sources) -> Checked {
    Loader::default().check(sources)
}

fn workflow(body: &str) -> Arc<Workflow> {
    Arc::clone(check(&project(body)).into_result().unwrap().workflow("main").unwrap())
}

/// The codes of a project's diagnostics. Most tests have no use for a prompt that names its tools.
fn codes_of(sources: &Sources) -> Vec<&'static str> {
    let all = check(sources).diagnostics.into_iter().map(|problem| problem.code.as_str());
    all.filter(|code| *code != "prompt-omits-finish").collect()
}

#[track_caller]
fn assert_codes(body: &str, expected: &[&str]) {
    let sources = project(body);
    assert_eq!(codes_of(&sources), expected, "{body}\n{}", check(&sources).diagnostics);
}

pub(crate) fn seeded() -> Config {
    let default = Config::default();
    let rng_seed = if matches!(default.rng_seed, RngSeed::Random) { RngSeed::Fixed(7) } else { default.rng_seed };
    Config { rng_seed, failure_persistence: None, ..default }
}

/// A file of the repository, which is not part of the published crate.
fn repository_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
