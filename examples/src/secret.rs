//! Secrets of the host file, which says where each is and never holds one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use secrecy::SecretString;
use serde::de::{Deserialize, Deserializer, Error};
use serde_yaml::Value;

/// `{env: NAME}` or `{file: PATH}`. Read it with [`HostFile::secret`](crate::host_file::HostFile::secret).
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Secret {
    Env(String),
    File(PathBuf),
}

impl Secret {
    fn from_yaml(value: &Value) -> Option<Self> {
        let (key, place) = value.as_mapping().filter(|mapping| mapping.len() == 1)?.iter().next()?;
        match (key.as_str()?, place.as_str().filter(|place| !place.is_empty())?) {
            ("env", name) => Some(Self::Env(name.to_owned())),
            ("file", path) => Some(Self::File(path.into())),
            _ => None,
        }
    }

    /// Its value, without the white space around it. A relative path starts at `base`.
    pub(crate) fn read(&self, base: &Path) -> Result<SecretString> {
        let (text, place) = match self {
            Self::Env(name) => {
                // The error for a value that is not UTF-8 would print the value.
                let text = std::env::var(name).map_err(|_| anyhow!("the environment variable {name} is not set"))?;
                (text, format!("the environment variable {name}"))
            }
            Self::File(path) => {
                let path = match path.strip_prefix("~") {
                    Ok(rest) => etcetera::home_dir()?.join(rest),
                    Err(_) => base.join(path),
                };
                let place = format!("the secret file {}", path.display());
                (crate::input::read(&path).with_context(|| format!("cannot use {place}"))?, place)
            }
        };
        ensure!(!text.trim().is_empty(), "{place} is empty");
        Ok(text.trim().into())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Serde's own message for a wrong type quotes the value, which here is likely the secret itself.
        Self::from_yaml(&Value::deserialize(deserializer)?).ok_or_else(|| {
            D::Error::custom("a secret is not written in this file: give `{env: NAME}` or `{file: PATH}`")
        })
    }
}

/// The variable of every secret in a document. Found by shape, so that no section can forget to hide its own.
pub(crate) fn variables(document: &Value) -> BTreeSet<String> {
    match (Secret::from_yaml(document), document) {
        (Some(Secret::Env(name)), _) => [name].into(),
        (_, Value::Mapping(mapping)) => mapping.values().flat_map(variables).collect(),
        (_, Value::Sequence(items)) => items.iter().flat_map(variables).collect(),
        (_, Value::Tagged(tagged)) => variables(&tagged.value),
        _ => BTreeSet::new(),
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn a_secret_written_in_place_is_refused_without_being_shown() {
        for yaml in ["xoxb-123", "{value: xoxb-123}", "{env: A, file: xoxb-123}", "[xoxb-123]"] {
            let message = serde_yaml::from_str::<Secret>(yaml).unwrap_err().to_string();
            assert!(message.contains("{env: NAME}") && !message.contains("xoxb"), "{message}");
        }
    }

    #[test]
    fn variables_are_found_at_any_depth() {
        let document = serde_yaml::from_str("a: {b: [{token: {env: ONE}}], key: {file: k}}\nc: {env: TWO}").unwrap();
        assert_eq!(variables(&document), ["ONE".to_owned(), "TWO".to_owned()].into());
    }

    #[test]
    fn a_file_is_relative_to_the_host_file_and_loses_its_line_end() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("token"), "\u{feff}abc\r\n").unwrap();
        std::fs::write(dir.path().join("blank"), "\n").unwrap();
        assert_eq!(Secret::File("token".into()).read(dir.path()).unwrap().expose_secret(), "abc");
        assert!(Secret::File("blank".into()).read(dir.path()).unwrap_err().to_string().ends_with("is empty"));
    }
}
