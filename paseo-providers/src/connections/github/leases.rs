//! Tokens that are out, kept in the store until they are revoked, so that a crash leaves none alive.
//!
//! Revoking a token takes the token itself. It is sealed under a key derived from the App's private key: every host
//! that can mint has that, and nobody who can only read the store does.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use paseo_engine::store::{Store, StoreError};
use paseo_engine::{AdapterError, Clock, Engine, Records, SystemClock, Time, TriggerSource};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::api::{Scope, TOKEN_LIFE, Token};
use super::{Apps, Github};
use crate::connections::backoff::Backoff;
use crate::connections::signature;

const SWEEP_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Lease {
    connection: String,
    nonce: String,
    sealed: String,
    /// When it must be revoked.
    due: Time,
    /// When it lapses by itself.
    expires: Time,
}

/// The tokens of each holder: an execution, or one push.
#[derive(Clone)]
pub(super) struct Leases(Records);

impl Leases {
    pub(super) fn new(store: &Arc<dyn Store>) -> Self {
        Self(Records::new(store.clone(), "github.tokens"))
    }

    /// Mints a token that is on record before anyone has it.
    pub(super) async fn issue(
        &self,
        app: &Github,
        holder: &str,
        scope: &Scope,
        life: Duration,
    ) -> Result<Token, AdapterError> {
        let (key, token) = (sealing_key(app)?, app.mint(scope).await?);
        let now = SystemClock.now();
        let mut sealed = token.secret.expose_secret().as_bytes().to_vec();
        let nonce = key.seal_in_place_append_tag(Aad::from(holder), &mut sealed).map_err(|_| unusable_key())?;
        let lease = Lease {
            connection: app.link.slug.clone(),
            nonce: hex::encode(nonce.as_ref()),
            sealed: hex::encode(sealed),
            due: now + life,
            // By our own clock, which may differ from GitHub's.
            expires: now + TOKEN_LIFE,
        };
        if let Err(error) = self.change(holder, |leases| leases.push(lease.clone())).await {
            app.revoke(&token.secret).await.ok();
            return Err(AdapterError::Transient(format!("cannot record a token: {error}")));
        }
        Ok(token)
    }

    /// Revokes all of a holder's tokens.
    pub(super) async fn end(&self, apps: &Apps, holder: &str) {
        let (mut backoff, last) = (Backoff::patient(), SystemClock.now() + TOKEN_LIFE);
        while let Err(error) =
            self.change(holder, |leases| leases.iter_mut().for_each(|it| it.due = Time::default())).await
        {
            tracing::warn!(%error, "cannot find the tokens to revoke");
            if SystemClock.now() > last {
                return;
            }
            backoff.wait().await;
        }
        self.settle(apps, holder).await;
    }

    /// Revokes those that are due, and goes on trying until they have lapsed.
    pub(super) async fn settle(&self, apps: &Apps, holder: &str) {
        let (mut backoff, last) = (Backoff::patient(), SystemClock.now() + TOKEN_LIFE);
        while let Err(error) = self.revoke_due(apps, holder).await
            && SystemClock.now() < last
        {
            tracing::warn!(error, "cannot revoke a GitHub token yet");
            backoff.wait().await;
        }
    }

    async fn revoke_due(&self, apps: &Apps, holder: &str) -> Result<(), String> {
        let leases: Vec<Lease> = self.0.get(holder).await.map_err(|error| error.to_string())?.unwrap_or_default();
        let (now, mut result) = (SystemClock.now(), Ok(()));
        for lease in leases.iter().filter(|lease| lease.due.min(lease.expires) <= now) {
            if now < lease.expires {
                // It is left for a host that has the connection, and the key that it was sealed under.
                let Some((app, token)) =
                    apps.named(&lease.connection).ok().and_then(|app| Some((app, lease.open(app, holder)?)))
                else {
                    continue;
                };
                if let Err(error) = app.revoke(&token).await {
                    result = Err(error.to_string());
                    continue;
                }
            }
            let forget = self.change(holder, |leases| leases.retain(|other| other.sealed != lease.sealed));
            forget.await.map_err(|error| error.to_string())?;
        }
        result
    }

    async fn change(&self, holder: &str, change: impl Fn(&mut Vec<Lease>) + Send + Sync) -> Result<(), StoreError> {
        let update = |leases: Option<Vec<Lease>>| {
            let mut leases = leases.unwrap_or_default();
            change(&mut leases);
            Some(leases).filter(|leases| !leases.is_empty())
        };
        self.0.update(holder, update).await.map(drop)
    }
}

impl Lease {
    fn open(&self, app: &Github, holder: &str) -> Option<SecretString> {
        let nonce = Nonce::try_assume_unique_for_key(&hex::decode(&self.nonce).ok()?).ok()?;
        let mut sealed = hex::decode(&self.sealed).ok()?;
        let token = sealing_key(app).ok()?.open_in_place(nonce, Aad::from(holder), &mut sealed).ok()?;
        Some(std::str::from_utf8(token).ok()?.into())
    }
}

fn sealing_key(app: &Github) -> Result<RandomizedNonceKey, AdapterError> {
    let private_key = app.link.secret(&app.settings.private_key)?;
    let key = signature::sign(private_key.expose_secret().as_bytes(), &[b"paseo-flow tokens to revoke"]);
    RandomizedNonceKey::new(&AES_256_GCM, &key).map_err(|_| unusable_key())
}

fn unusable_key() -> AdapterError {
    AdapterError::Permanent("cannot encrypt a token".into())
}

/// Revokes what fell due while the process that was to do it was down.
pub(super) struct Sweeper(pub(super) Arc<Github>);

#[async_trait]
impl TriggerSource for Sweeper {
    async fn listen(&self, engine: Engine) -> Result<(), AdapterError> {
        let (leases, apps) = (Leases::new(engine.store()), Apps([(self.0.link.slug.clone(), self.0.clone())].into()));
        loop {
            let now = SystemClock.now();
            for (holder, held) in leases.0.all::<Vec<Lease>>().await.unwrap_or_default() {
                if held.iter().any(|lease| lease.due.min(lease.expires) <= now)
                    && let Err(error) = leases.revoke_due(&apps, &holder).await
                {
                    tracing::warn!(error, "cannot revoke a GitHub token yet");
                }
            }
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }
}
