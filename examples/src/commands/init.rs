//! `paseo-flow init`

use std::path::Path;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use paseo_providers::api::{Preset, PresetError, Project};

use crate::exit::Exit;
use crate::options::Options;
use crate::presets;
use crate::terminal::{DIM, GOOD, Text};

/// Write a starter .paseo/ in this folder, or add a preset to the one that is here
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow init
  paseo-flow init review-gate

Nothing is overwritten. An existing hub.yml gains only the environments and agents that it lacks.")]
pub(crate) struct Args {
    /// The workflow to start with
    #[arg(default_value = "help", value_parser = presets())]
    preset: Preset,
}

fn presets() -> impl TypedValueParser<Value = Preset> {
    let names = presets::summaries().map(|(name, about)| PossibleValue::new(name).help(about));
    let named = |name: String| presets::all().find(|preset| preset.name == name).context("there is no such preset");
    PossibleValuesParser::new(names).try_map(named)
}

impl Args {
    pub(super) fn run(self, options: &Options) -> Result<Exit> {
        let project = Project::new(options.dir.as_deref().unwrap_or(Path::new(".")));
        let added = project.add(&self.preset).map_err(|error| match &error {
            PresetError::Refused(problems) => anyhow::Error::new(problems.diagnostics()).context(error.to_string()),
            _ => error.into(),
        })?;
        options.print(&added, || {
            let mut text = Text::default();
            for (style, verb, whats, remark) in [
                (GOOD, "created", &added.created, ""),
                (GOOD, "added  ", &added.inserted, " to hub.yml"),
                (DIM, "kept   ", &added.kept, ": yours is used, not the preset's"),
            ] {
                for what in whats {
                    text = text.styled(style, verb).plain(format_args!(" {what}{remark}\n"));
                }
            }
            text.plain(format_args!("\nTry: {}", presets::example(&self.preset)))
        });
        Ok(Exit::Success)
    }
}
