//! Which of the host's variables an agent or command gets.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};

use paseo_engine::ExecutionId;
use secrecy::{ExposeSecret, SecretString};

use super::tree::EXECUTION_VARIABLE;
use crate::git::{LOCATING, Variables};

#[derive(Clone)]
pub(super) struct Inheritance {
    pub(super) host: Variables,
    pub(super) hidden: BTreeSet<OsString>,
    pub(super) passed: BTreeSet<OsString>,
}

impl Inheritance {
    pub(super) fn new(host: Variables) -> Self {
        Self { host, hidden: BTreeSet::new(), passed: BTreeSet::new() }
    }

    /// The environment of a process whose program logs in with the variables that start with one of `login`.
    pub(super) fn child(
        &self,
        execution: ExecutionId,
        login: &[&str],
        step: &BTreeMap<String, SecretString>,
    ) -> Variables {
        let mut env = self.host.clone();
        env.retain(|name, value| {
            let text = name.to_string_lossy();
            let wanted = self.passed.contains(name) || login.iter().any(|prefix| text.starts_with(prefix));
            !self.hidden.contains(name) && (wanted || !is_private(&text, &value.to_string_lossy()))
        });
        env.extend(step.iter().map(|(name, value)| (name.into(), value.expose_secret().into())));
        env.insert(EXECUTION_VARIABLE.into(), execution.to_string().into());
        env
    }
}

/// Whether a variable is the host's own business.
fn is_private(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // Git's numbered settings often hold a token, and break if only some of them arrive.
    let gits = ["GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_", "GIT_CONFIG_PARAMETERS"];
    name.starts_with("PASEO_")
        || LOCATING.contains(&name.as_str())
        || gits.iter().any(|prefix| name.starts_with(prefix))
        || (is_secret(&name, value) && !name.ends_with("_PROXY"))
}

fn is_secret(name: &str, value: &str) -> bool {
    const ENDINGS: [&str; 8] = ["TOKEN", "SECRET", "SECRETS", "KEY", "PASSWORD", "PASSWD", "PASSPHRASE", "PASSFILE"];
    const WORDS: [&str; 11] =
        ["AUTH", "BEARER", "COOKIE", "CREDENTIAL", "CREDENTIALS", "DSN", "JWT", "KEYS", "PASS", "PAT", "WEBHOOK"];
    const VALUES: [&str; 10] = [
        "xoxb-",
        "xoxp-",
        "xapp-",
        "ghp_",
        "ghs_",
        "github_pat_",
        "lin_api_",
        "pflow_",
        "postgres://",
        "postgresql://",
    ];
    let name = name.to_ascii_uppercase();
    name.split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending)))
        || VALUES.iter().any(|prefix| value.starts_with(prefix))
        || value.contains("PRIVATE KEY-----")
        || value.contains("password=")
        || url::Url::parse(value).is_ok_and(|url| url.password().is_some())
}

/// `message`, which will be stored, without the secrets that its process was given.
pub(super) fn redact(message: &str, env: &Variables) -> String {
    // Anything shorter is more likely a word of the message than a credential.
    const SHORTEST: usize = 8;
    env.iter()
        .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
        .filter(|(name, value)| value.len() >= SHORTEST && is_secret(name, value))
        .fold(message.to_owned(), |message, (name, value)| message.replace(value, &format!("${name}")))
}

/// The value of a variable, if it is text and not empty.
pub(super) fn value<'a>(env: &'a Variables, name: &str) -> Option<&'a str> {
    env.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
}

/// Keeps calls to the hub, and the token in them, away from a proxy.
pub(super) fn bypass_proxy(env: &mut Variables) {
    if env.keys().any(|name| name.to_string_lossy().to_ascii_uppercase().ends_with("_PROXY")) {
        let bypassed = match value(env, "no_proxy").or(value(env, "NO_PROXY")) {
            Some("*") => return,
            Some(hosts) => format!("{hosts},127.0.0.1"),
            None => "127.0.0.1".to_owned(),
        };
        env.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), bypassed.clone().into())));
    }
}
