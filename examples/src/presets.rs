//! The starter workflows that come with the program. The opening comment of each says what it does, then how to run it.

use paseo_providers::api::Preset;

macro_rules! files {
    ($($name:literal),*) => {
        &[$((
            $name,
            include_str!(concat!("../workflows/", $name, ".yml")),
            include_str!(concat!("../cases/", $name, ".yml")),
        )),*]
    };
}

/// The name, workflow and cases of each.
const FILES: &[(&str, &str, &str)] = files![
    "help",
    "review-gate",
    "fan-out-vote",
    "cost-tiered",
    "adversarial-review",
    "team-gate",
    "docs-pipeline",
    "core-dev"
];

pub(crate) fn all() -> impl Iterator<Item = Preset> {
    FILES.iter().map(|&(name, workflow, cases)| Preset {
        name: name.into(),
        about: about(workflow).into(),
        workflow: workflow.into(),
        hub: include_str!("../workflows/hub.yml").into(),
        cases: Some(cases.into()),
    })
}

/// The name of each, and what it does.
pub(crate) fn summaries() -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().map(|&(name, workflow, _)| (name, about(workflow)))
}

fn about(workflow: &str) -> &str {
    workflow.lines().next().unwrap_or_default().trim_start_matches("# ")
}

/// A command line that runs it.
pub(crate) fn example(preset: &Preset) -> &str {
    preset.workflow.lines().find_map(|line| line.strip_prefix("#   ")).unwrap_or_default()
}
