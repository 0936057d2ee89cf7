//! The secrets by which people call the API. Only their hashes are stored.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use paseo_engine::store::{Store, StoreError};
use paseo_engine::{Records, Time};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

/// How every secret begins, so that scanners know one, and agents' environments can be cleared of them.
const PREFIX: &str = "pflow_";
const SECRET_BYTES: usize = 32;
const ID_LENGTH: usize = 12;

/// How long a process trusts what it read of a token. Revoking waits this out, so it holds in every process.
const FRESH: Duration = Duration::from_millis(250);

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// What a token is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TokenKind {
    /// For a program. It lasts until it is revoked.
    Api,
    /// A sign-in link. Within a day it can be exchanged, once, for a session, and it does nothing else.
    Link,
    /// For a browser. It lasts 30 days.
    Session,
}

impl TokenKind {
    /// Its word in JSON.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::Link => "link",
            Self::Session => "session",
        }
    }

    fn lifetime(self) -> Option<Duration> {
        match self {
            Self::Api => None,
            Self::Link => Some(DAY),
            Self::Session => Some(30 * DAY),
        }
    }
}

/// What is known of a token, which is everything but its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Token {
    /// Names it in lists, and for revoking.
    pub id: String,
    /// Who acts when it is used.
    pub person: String,
    /// Whether it may also edit workflows, start any of them, and manage tokens.
    pub admin: bool,
    /// What it is for.
    pub kind: TokenKind,
    /// When it was made.
    pub created_at: Time,
    /// When it stops working.
    pub expires_at: Option<Time>,
}

impl Token {
    fn is_live(&self, now: Time) -> bool {
        self.expires_at.is_none_or(|end| now < end)
    }
}

/// A new token. Its secret cannot be read again.
#[derive(Debug)]
#[non_exhaustive]
pub struct Issued {
    /// What is stored.
    pub token: Token,
    /// What to send as `Authorization: Bearer …`.
    pub secret: SecretString,
}

/// Why no token was made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IssueError {
    /// The name cannot be a person's.
    #[error("a person's name has 1 to 200 characters, with no control character and no space at either end")]
    Name,
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The tokens in a store. A cheap clone.
#[derive(Clone)]
pub struct Tokens {
    records: Records,
    recent: Arc<Mutex<Recent>>,
}

/// Tokens by hash, with when the read that found each began.
type Recent = HashMap<String, (Instant, Arc<Token>)>;

impl Tokens {
    /// The tokens in `store`, which every process on that store shares.
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { records: Records::new(store, "api.tokens"), recent: Arc::default() }
    }

    /// Makes a token for `person`.
    ///
    /// # Errors
    ///
    /// If the name is not fit for a person, or the store fails.
    pub async fn issue(&self, person: &str, admin: bool, kind: TokenKind, now: Time) -> Result<Issued, IssueError> {
        let fits = (1..=200).contains(&person.chars().count());
        if !fits || person.trim() != person || person.contains(char::is_control) {
            return Err(IssueError::Name);
        }
        let mut random = [0; SECRET_BYTES];
        getrandom::fill(&mut random).expect("the operating system has random bytes");
        let secret = format!("{PREFIX}{}", hex::encode(random));
        let hash = hash(&secret);
        let token = Token {
            id: hash[..ID_LENGTH].to_owned(),
            person: person.to_owned(),
            admin,
            kind,
            created_at: now,
            expires_at: kind.lifetime().map(|lifetime| now + lifetime),
        };
        // Links and sessions would pile up otherwise.
        self.remove(|token| !token.is_live(now)).await?;
        self.records.put(&hash, &token).await?;
        Ok(Issued { token, secret: secret.into() })
    }

    /// The tokens that still work, oldest first.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn list(&self, now: Time) -> Result<Vec<Token>, StoreError> {
        let all = self.records.all::<Token>().await?;
        let mut tokens: Vec<_> = all.into_iter().map(|(_, token)| token).filter(|token| token.is_live(now)).collect();
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    }

    /// Revokes the tokens that `which` picks, and returns them. Once it has returned, no process accepts them.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn revoke(&self, which: impl Fn(&Token) -> bool) -> Result<Vec<Token>, StoreError> {
        let revoked = self.remove(which).await?;
        if revoked.iter().any(|token| token.kind != TokenKind::Link) {
            tokio::time::sleep(FRESH).await;
        }
        Ok(revoked)
    }

    /// The token with this secret, if it may call the API. A token in steady use costs four reads a second.
    pub(super) async fn verify(&self, secret: &str, now: Time) -> Result<Option<Arc<Token>>, StoreError> {
        if !is_well_formed(secret) {
            return Ok(None);
        }
        let hash = hash(secret);
        let recent = self.recent.lock().get(&hash).filter(|(read, _)| read.elapsed() < FRESH).cloned();
        let token = match recent {
            Some((_, token)) => token,
            None => {
                let read = Instant::now();
                let Some(token) = self.records.get::<Token>(&hash).await?.map(Arc::new) else { return Ok(None) };
                let mut recent = self.recent.lock();
                recent.retain(|_, (read, _)| read.elapsed() < FRESH);
                recent.insert(hash, (read, token.clone()));
                token
            }
        };
        Ok((token.kind != TokenKind::Link && token.is_live(now)).then_some(token))
    }

    /// Uses a link up. Of several callers with one link, one gets it.
    pub(super) async fn take_link(&self, secret: &str, now: Time) -> Result<Option<Token>, StoreError> {
        if !is_well_formed(secret) {
            return Ok(None);
        }
        let mut link = None;
        let take = |mut stored: Option<Token>| {
            link = stored.take_if(|token| token.kind == TokenKind::Link);
            stored
        };
        self.records.update(&hash(secret), take).await?;
        Ok(link.filter(|link| link.is_live(now)))
    }

    async fn remove(&self, which: impl Fn(&Token) -> bool) -> Result<Vec<Token>, StoreError> {
        let mut removed = Vec::new();
        for (hash, token) in self.records.all::<Token>().await? {
            if which(&token) {
                self.records.remove(&hash).await?;
                removed.push(token);
            }
        }
        Ok(removed)
    }
}

/// Anything else is refused without a look at the store.
fn is_well_formed(secret: &str) -> bool {
    secret.strip_prefix(PREFIX).is_some_and(|random| random.len() == 2 * SECRET_BYTES)
}

/// A secret is 256 random bits, so a fast hash is enough, and the timing of a look-up by it gives nothing away.
fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
