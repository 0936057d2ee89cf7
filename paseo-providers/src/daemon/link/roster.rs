//! Who is enrolled. It is one record, so that spending a token and taking a name are one atomic write.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use paseo_engine::Time;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const TOKEN_LIFE: Duration = Duration::from_secs(600);
const LONGEST_NAME: usize = 63;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Roster {
    /// By name.
    pub(super) daemons: BTreeMap<String, Enrolment>,
    /// The verifiers of revoked daemons, by id. Only these are ever told to erase their credential.
    pub(super) revoked: BTreeMap<String, String>,
    /// When each unspent token lapses, by its hash.
    tokens: BTreeMap<String, Time>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Enrolment {
    pub(super) id: String,
    pub(super) hostname: String,
    pub(super) may_execute: bool,
    pub(super) enrolled_at: Time,
    server_id: String,
    verifier: String,
    /// The hash of the token and key that it enrolled with.
    receipt: String,
}

/// What a daemon sends to enrol.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Application {
    pub(super) daemon_id: String,
    idempotency_key: String,
    hostname: Option<String>,
    server_id: String,
    credential_verifier: String,
    /// Up to version 0.6.
    pub(super) scopes: Option<Vec<String>>,
    pub(super) permissions: Option<Vec<String>>,
}

/// What a daemon's id and secret amount to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Enrolled,
    Revoked,
    WrongSecret,
    Unknown,
}

pub(super) fn grants_execution(permissions: &[String]) -> bool {
    permissions.iter().any(|permission| permission == "hub.execute" || permission == "hub.execution.*")
}

/// The form in which a daemon commits to its secret.
fn hash(secret: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(secret))
}

impl Application {
    pub(super) fn is_well_formed(&self) -> bool {
        uuid::Uuid::try_parse(&self.daemon_id).is_ok()
            && URL_SAFE_NO_PAD.decode(&self.credential_verifier).is_ok_and(|digest| digest.len() == 32)
            && self.server_id.len().max(self.hostname.as_ref().map_or(0, String::len)) <= 255
    }

    fn receipt(&self, token: &str) -> String {
        hash(&format!("{token} {} {}", self.idempotency_key, self.credential_verifier))
    }
}

impl Roster {
    pub(super) const KEY: &'static str = "roster";

    pub(super) fn add_token(&mut self, secret: &str, now: Time) -> Time {
        self.tokens.retain(|_, expires_at| *expires_at > now);
        *self.tokens.entry(hash(secret)).or_insert(now + TOKEN_LIFE)
    }

    /// Enrols a daemon and gives its name. A daemon that lost the answer asks again with its spent token.
    pub(super) fn enrol(&mut self, token: &str, application: &Application, now: Time) -> Option<String> {
        let id = &application.daemon_id;
        if let Some((name, known)) = self.by_id(id) {
            return (known.receipt == application.receipt(token)).then(|| name.clone());
        }
        if self.revoked.contains_key(id) {
            return None;
        }
        self.tokens.remove(&hash(token)).filter(|expires_at| *expires_at > now)?;

        // A daemon has one hub, so its earlier enrolment is dead, and workflows should go on finding it by its name.
        let hostname = application.hostname.clone().unwrap_or_default();
        let same = |known: &Enrolment| known.server_id == application.server_id && known.hostname == hostname;
        let earlier = self.daemons.iter().find(|(_, known)| same(known)).map(|(name, _)| name.clone());
        if let Some(name) = &earlier {
            self.revoke(name);
        }
        let slug = slug(&hostname);
        let mut names = earlier.into_iter().chain([slug.clone(), format!("{slug}-{}", &id[..8])]);
        let name = names.find(|name| !self.daemons.contains_key(name)).unwrap_or_else(|| format!("{slug}-{id}"));
        let asked = application.permissions.as_deref().or(application.scopes.as_deref());
        let enrolment = Enrolment {
            id: id.clone(),
            hostname,
            may_execute: grants_execution(asked.unwrap_or_default()),
            enrolled_at: now,
            server_id: application.server_id.clone(),
            verifier: application.credential_verifier.clone(),
            receipt: application.receipt(token),
        };
        self.daemons.insert(name.clone(), enrolment);
        Some(name)
    }

    pub(super) fn revoke(&mut self, name_or_id: &str) -> bool {
        let name = self.by_id(name_or_id).map_or(name_or_id, |(name, _)| name).to_owned();
        self.daemons.remove(&name).map(|gone| self.revoked.insert(gone.id, gone.verifier)).is_some()
    }

    pub(super) fn permit(&mut self, id: &str, may_execute: bool) {
        if let Some(enrolment) = self.daemons.values_mut().find(|enrolment| enrolment.id == id) {
            enrolment.may_execute = may_execute;
        }
    }

    pub(super) fn by_id(&self, id: &str) -> Option<(&String, &Enrolment)> {
        self.daemons.iter().find(|(_, enrolment)| enrolment.id == id)
    }

    pub(super) fn standing(&self, id: &str, secret: &str) -> Standing {
        let enrolled = self.by_id(id).map(|(_, enrolment)| (&enrolment.verifier, Standing::Enrolled));
        match enrolled.or_else(|| Some((self.revoked.get(id)?, Standing::Revoked))) {
            Some((verifier, standing)) if verifier.as_bytes().ct_eq(hash(secret).as_bytes()).into() => standing,
            Some(_) => Standing::WrongSecret,
            None => Standing::Unknown,
        }
    }
}

fn slug(hostname: &str) -> String {
    let lower = hostname.to_ascii_lowercase();
    let words: Vec<_> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut slug = if words.is_empty() { "daemon".to_owned() } else { words.join("-") };
    slug.truncate(LONGEST_NAME);
    slug
}

#[cfg(test)]
mod tests {
    use super::*;

    fn application(number: u128, hostname: &str, server: &str) -> Application {
        Application {
            daemon_id: uuid::Uuid::from_u128(number << 96).to_string(),
            idempotency_key: format!("key-{number}"),
            hostname: Some(hostname.into()),
            server_id: server.into(),
            credential_verifier: hash("secret"),
            scopes: None,
            permissions: Some(vec![]),
        }
    }

    #[test]
    fn a_token_enrols_one_daemon_for_ten_minutes() {
        let (mut roster, now) = (Roster::default(), Time::default());
        let expiry = roster.add_token("late", now);
        roster.add_token("good", now);
        let (first, second) = (application(1, "a", "1"), application(2, "b", "2"));
        assert_eq!(roster.enrol("late", &first, expiry), None);
        assert_eq!(roster.enrol("guessed", &first, now), None);
        assert_eq!(roster.enrol("good", &first, now).as_deref(), Some("a"));
        assert_eq!(roster.enrol("good", &first, expiry).as_deref(), Some("a"), "the same request again");
        assert_eq!(roster.enrol("good", &second, now), None);
        let other_secret = Application { credential_verifier: hash("other"), ..application(1, "a", "1") };
        assert_eq!(roster.enrol("good", &other_secret, now), None);
        assert!(roster.revoke("a"));
        assert_eq!(roster.enrol("good", &first, now), None);
    }

    #[test]
    fn a_machine_keeps_its_name_and_a_namesake_gets_another() {
        let mut roster = Roster::default();
        let mut enrol = |application: Application| {
            roster.add_token("token", Time::default());
            roster.enrol("token", &application, Time::default()).unwrap()
        };
        assert_eq!(enrol(application(1, "My Laptop.local", "1")), "my-laptop-local");
        assert_eq!(enrol(application(2, "My Laptop.local", "2")), "my-laptop-local-00000002");
        assert_eq!(enrol(application(3, "My Laptop.local", "1")), "my-laptop-local");
        assert_eq!(enrol(application(4, "电脑", "4")), "daemon");
        let standing = |number, secret| roster.standing(&application(number, "", "").daemon_id, secret);
        assert_eq!(
            [standing(1, "secret"), standing(3, "secret"), standing(3, ""), standing(9, "secret")],
            [Standing::Revoked, Standing::Enrolled, Standing::WrongSecret, Standing::Unknown]
        );
    }
}
