//! Settings say where a secret is, and never hold one.

use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use serde::de::{Deserialize, Deserializer, Error};
use serde_json::Value;

/// Where a secret is: `{env: NAME}` or `{file: PATH}` in a settings file.
///
/// ```
/// use paseo_providers::Secret;
///
/// let secret: Secret = serde_json::from_str(r#"{"env": "SLACK_BOT_TOKEN"}"#)?;
/// assert_eq!(secret.variable(), Some("SLACK_BOT_TOKEN"));
/// assert!(serde_json::from_str::<Secret>(r#""xoxb-123""#).is_err());
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone)]
pub enum Secret {
    /// In this environment variable.
    Env(String),
    /// In this file. `~` is the user's home folder.
    File(PathBuf),
    /// Here, for a host that has its own way to get it. A settings file cannot say this.
    Value(SecretString),
}

/// Why a [`Secret`] could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SecretError {
    /// Its variable is not set.
    #[error("the environment variable {0} is not set")]
    Unset(String),
    /// Its file cannot be read as text.
    #[error("cannot use the secret file {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: std::io::Error,
    },
    /// The place that is named holds only white space.
    #[error("{0} is empty")]
    Empty(String),
}

impl Secret {
    /// Its value now, without the white space around it. A relative path starts at `base`.
    ///
    /// # Errors
    ///
    /// If it is missing, unreadable or empty.
    pub fn read(&self, base: &Path) -> Result<SecretString, SecretError> {
        let (text, place): (SecretString, _) = match self {
            Self::Env(name) => {
                // The error for a value that is not UTF-8 would print the value.
                let text = std::env::var(name).map_err(|_| SecretError::Unset(name.clone()))?;
                (text.into(), format!("the environment variable {name}"))
            }
            Self::File(path) => {
                let path = match (path.strip_prefix("~"), std::env::home_dir()) {
                    (Ok(rest), Some(home)) => home.join(rest),
                    _ => base.join(path),
                };
                let place = format!("the secret file {}", path.display());
                (std::fs::read_to_string(&path).map_err(|cause| SecretError::Unreadable { path, cause })?.into(), place)
            }
            Self::Value(value) => (value.clone(), "the secret".to_owned()),
        };
        match text.expose_secret().trim_start_matches('\u{feff}').trim() {
            "" => Err(SecretError::Empty(place)),
            value => Ok(value.into()),
        }
    }

    /// The environment variable that holds it, which agents and commands must not inherit.
    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Env(name) => Some(name),
            Self::File(_) | Self::Value(_) => None,
        }
    }

    fn from_json(value: &Value) -> Option<Self> {
        let (key, place) = value.as_object().filter(|object| object.len() == 1)?.iter().next()?;
        match (key.as_str(), place.as_str().filter(|place| !place.is_empty())?) {
            ("env", name) => Some(Self::Env(name.to_owned())),
            ("file", path) => Some(Self::File(path.into())),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Serde's own message for a wrong type quotes the value, which here is likely the secret itself.
        Value::deserialize(deserializer).ok().as_ref().and_then(Self::from_json).ok_or_else(|| {
            D::Error::custom("a secret is not written in this file: give `{env: NAME}` or `{file: PATH}`")
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_written_in_place_is_refused_without_being_shown() {
        let secret = "xoxb-123";
        for json in [json!(secret), json!({"value": secret}), json!({"env": "A", "file": secret}), json!([secret])] {
            let message = Secret::deserialize(json).unwrap_err().to_string();
            assert!(message.contains("{env: NAME}") && !message.contains("xoxb"), "{message}");
        }
    }

    #[test]
    fn a_file_is_relative_to_the_base_and_loses_its_line_end() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("token"), "\u{feff}abc\r\n").unwrap();
        std::fs::write(dir.path().join("blank"), "\n").unwrap();
        assert_eq!(Secret::File("token".into()).read(dir.path()).unwrap().expose_secret(), "abc");
        assert!(Secret::File("blank".into()).read(dir.path()).unwrap_err().to_string().ends_with("is empty"));
    }
}
