//! Who is at the keyboard, and whether it is a person at all.

use anyhow::{Result, bail};
use paseo_providers::local::enclosing_agent;

/// The option of commands that act for a person.
#[derive(clap::Args)]
pub(crate) struct As {
    /// Act as this person, by name or identity [default: your user name]
    #[arg(long = "as", value_name = "PERSON", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    person: Option<String>,
}

impl As {
    pub(crate) fn person(&self) -> String {
        self.person.clone().unwrap_or_else(os_user)
    }
}

/// The user that this process runs as. A container's user may have no name, and is then known by its `USER`.
pub(crate) fn os_user() -> String {
    whoami::username().or_else(|_| std::env::var("USER")).unwrap_or_else(|_| "unknown".to_owned())
}

/// Fails if an agent, or a workflow's command, started this process.
pub(crate) fn require_person(to: &str) -> Result<()> {
    match enclosing_agent() {
        Some(name) => {
            bail!("only a person may {to}, and this runs inside an agent or a workflow's step ({name} is set)")
        }
        None => Ok(()),
    }
}
