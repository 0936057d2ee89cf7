//! The host file: what belongs to whoever runs the workflows, and so is not in the project.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use paseo_engine::People;
use paseo_engine::store::PostgresStore;
use paseo_providers::api::Site;
use paseo_providers::connections::{Connection, Connections};
use serde::Deserialize;
use url::Url;

use crate::options::STORE_VARIABLE;
use crate::project::Project;
use crate::secret;

/// The host file's contents. Every key is optional, and an unknown one is an error.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HostFile {
    /// Each person's identities, such as `slack:U1`.
    people: BTreeMap<String, Vec<String>>,
    /// The accounts that `run_as` may name.
    service_accounts: BTreeMap<String, ServiceAccount>,
    /// The named agent that does an imported stage which names none.
    pub(crate) primary_runtime: Option<String>,
    pub(crate) local: LocalSettings,
    /// The services that events come from and replies go to, by slug.
    connections: BTreeMap<String, Connection>,
    /// The address that `serve` listens on.
    listen: Option<SocketAddr>,
    /// Where other machines reach `serve`.
    pub(crate) public_url: Option<Url>,
    /// How long a node on PostgreSQL that has gone silent keeps its runs.
    lease_seconds: Option<u64>,
    /// The folders at and under which subagents may be started.
    trusted_projects: Vec<PathBuf>,

    #[serde(skip)]
    dir: PathBuf,
    #[serde(skip)]
    secret_variables: BTreeSet<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceAccount {
    active: bool,
}

/// For agents and commands on this machine.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LocalSettings {
    pub(crate) max_agents: Option<NonZeroUsize>,
    /// Variables that they inherit although they look like secrets.
    pub(crate) pass_env: Vec<String>,
}

impl HostFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut file =
            Self::parse(&crate::input::read(path)?).with_context(|| format!("in the host file {}", path.display()))?;
        file.dir = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        Ok(file)
    }

    /// The one in the user's config folder, which need not exist.
    pub(crate) fn read_default() -> Result<Self> {
        let folders = etcetera::choose_base_strategy().ok();
        match folders.map(|folders| folders.config_dir().join("paseo-flow/host.yml")) {
            Some(path) if path.symlink_metadata().is_ok() => Self::read(&path),
            _ => Ok(Self::default()),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        // A `Value` refuses a repeated key, where a typed map would keep the last. Only the typed pass knows lines.
        let document = crate::input::yaml(text)?;
        if document.is_null() {
            return Ok(Self::default());
        }
        let file = Self { secret_variables: secret::variables(&document), ..serde_yaml::from_str(text)? };
        file.people()?;
        let is_web = |url: &Url| ["http", "https"].contains(&url.scheme()) && url.query().or(url.fragment()).is_none();
        ensure!(file.public_url.iter().all(is_web), "public_url: give an address such as https://flow.example.com");
        Ok(file)
    }

    pub(crate) fn people(&self) -> Result<People> {
        let mut people = People::default();
        for (name, identities) in &self.people {
            people = people.person(name, identities).with_context(|| format!("people.{name}"))?;
        }
        for (name, account) in &self.service_accounts {
            people = people.account(name, account.active).with_context(|| format!("service_accounts.{name}"))?;
        }
        Ok(people)
    }

    pub(crate) fn connections(&self) -> Connections {
        Connections::new(self.connections.clone(), &self.dir)
    }

    pub(crate) fn listen(&self) -> SocketAddr {
        self.listen.unwrap_or((Ipv4Addr::LOCALHOST, 6780).into())
    }

    pub(crate) fn lease(&self) -> Duration {
        self.lease_seconds.map_or(PostgresStore::DEFAULT_LEASE, Duration::from_secs)
    }

    pub(crate) fn site(&self) -> Site {
        self.public_url.clone().map_or_else(Site::default, Site::public)
    }

    pub(crate) fn trusts(&self, project: &Project) -> bool {
        let resolve = |folder: &PathBuf| match folder.strip_prefix("~") {
            Ok(rest) => etcetera::home_dir().ok()?.join(rest).canonicalize().ok(),
            Err(_) => self.dir.join(folder).canonicalize().ok(),
        };
        self.trusted_projects.iter().filter_map(resolve).any(|folder| project.dir().starts_with(folder))
    }

    /// The environment variables that agents and commands must not inherit.
    pub(crate) fn hidden_variables(&self) -> impl Iterator<Item = &str> {
        self.secret_variables.iter().map(String::as_str).chain([STORE_VARIABLE])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(text: &str) -> String {
        format!("{:#}", HostFile::parse(text).unwrap_err())
    }

    #[test]
    fn a_file_of_comments_is_an_empty_one() {
        assert!(HostFile::parse("# nobody yet\n").unwrap().people.is_empty());
    }

    #[test]
    fn an_identity_belongs_to_one_person() {
        assert_eq!(problem("people: {a: [slack:U1], b: [slack:U1]}"), "people.b: `slack:U1` already belongs to `a`");
    }

    #[test]
    fn a_tab_is_named() {
        assert!(problem("people:\n\ta: []\n").starts_with("line 2 is indented with a tab"));
    }

    #[test]
    fn unknown_and_repeated_keys_are_errors() {
        assert!(problem("people: {}\npoeple: {}\n").contains("unknown field `poeple`"));
        assert!(problem("service_accounts:\n  bot: {actve: true}\n").contains("line 2"));
        assert!(problem("people:\n  a: [slack:U1]\n  a: [slack:U2]\n").contains("duplicate"));
    }
}
