//! Who is who: one person behind several identities, and the accounts that writes act as.

use std::collections::HashMap;

/// The people and service accounts that a host knows.
///
/// A name that is not mapped here is a person by that name.
///
/// ```
/// use paseo_engine::People;
///
/// let people = People::default().person("mira", ["slack:U1", "github:mira"])?.account("release-bot", true)?;
/// assert_eq!(people.resolve("slack:U1"), "mira");
/// assert_eq!(people.resolve("sam"), "sam");
/// # Ok::<(), paseo_engine::NameTaken>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct People {
    /// Every name and identity, in lower case, to its owner.
    owners: HashMap<String, String>,
    /// Service accounts, and whether each is active.
    accounts: HashMap<String, bool>,
}

/// A name or identity was given to two owners.
#[derive(Debug, Clone, thiserror::Error)]
#[error("`{name}` already belongs to `{owner}`")]
#[non_exhaustive]
pub struct NameTaken {
    /// The name or identity.
    pub name: String,
    /// Who has it.
    pub owner: String,
}

impl People {
    /// Adds a person with identities such as `slack:U1`. Case is ignored.
    ///
    /// # Errors
    ///
    /// If the name or an identity is somebody else's.
    pub fn person(mut self, name: &str, identities: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, NameTaken> {
        self.own(name, name)?;
        for identity in identities {
            self.own(identity.as_ref(), name)?;
        }
        Ok(self)
    }

    /// Adds a service account for `run_as`. It can never vote.
    ///
    /// # Errors
    ///
    /// If the name is taken.
    pub fn account(mut self, name: &str, active: bool) -> Result<Self, NameTaken> {
        if let Some(owner) = self.owner(name) {
            return Err(NameTaken { name: name.to_owned(), owner: owner.to_owned() });
        }
        self.own(name, name)?;
        self.accounts.insert(name.to_owned(), active);
        Ok(self)
    }

    /// The person behind a name or an identity.
    pub fn resolve<'a>(&'a self, name: &'a str) -> &'a str {
        self.owner(name).unwrap_or(name)
    }

    fn own(&mut self, name: &str, owner: &str) -> Result<(), NameTaken> {
        match self.owners.entry(name.to_lowercase()).or_insert_with(|| owner.to_owned()) {
            other if other != owner => Err(NameTaken { name: name.to_owned(), owner: other.clone() }),
            _ => Ok(()),
        }
    }

    fn owner(&self, name: &str) -> Option<&str> {
        self.owners.get(&name.to_lowercase()).map(String::as_str)
    }

    /// As [`resolve`](Self::resolve) within a run that came from `provider`, where `U1` and `slack:U1` are one person.
    pub(crate) fn resolve_from<'a>(&'a self, provider: &str, name: &'a str) -> &'a str {
        let bare = name.strip_prefix(provider).and_then(|rest| rest.strip_prefix(':'));
        self.owner(name)
            .or_else(|| self.owner(&format!("{provider}:{name}")))
            // A stranger whose login is a known person's name must not become that person.
            .or_else(|| bare.filter(|bare| self.owner(bare).is_none()))
            .unwrap_or(name)
    }

    pub(crate) fn is_account(&self, name: &str) -> bool {
        self.accounts.contains_key(self.resolve(name))
    }

    pub(crate) fn is_active_account(&self, name: &str) -> bool {
        self.accounts.get(self.resolve(name)) == Some(&true)
    }
}
