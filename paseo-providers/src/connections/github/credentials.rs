//! A token for a step's `github` block: for just those repositories and permissions, and just while the step runs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use paseo_engine::{AdapterError, CredentialRequest, Credentials, ExecutionId};
use secrecy::SecretString;
use tokio::task::JoinSet;

use super::api::{Scope, TOKEN_LIFE, Token};
use super::git_setup::{self, Dispenser};
use super::leases::Leases;
use super::{Apps, Github};

pub(super) struct Tokens {
    apps: Apps,
    leases: Leases,
    live: Mutex<HashMap<ExecutionId, Live>>,
}

/// What runs for an execution until it ends.
#[derive(Default)]
struct Live {
    /// Held while a token is minted, and true once no more may be.
    ended: Arc<tokio::sync::Mutex<bool>>,
    tasks: JoinSet<()>,
}

/// Mints for one execution.
#[derive(Clone)]
struct Mint {
    app: Arc<Github>,
    leases: Leases,
    holder: String,
    ended: Arc<tokio::sync::Mutex<bool>>,
    scope: Scope,
    life: Duration,
}

impl Mint {
    /// The work is a task of its own, so that a step which ends meanwhile does not leave a token off the record.
    async fn token(self) -> Result<Token, AdapterError> {
        let ended = self.ended.clone().lock_owned().await;
        if *ended {
            return Err(AdapterError::Permanent("the step has ended".into()));
        }
        let task = tokio::spawn(async move {
            let _minting = ended;
            self.leases.issue(&self.app, &self.holder, &self.scope, self.life).await
        });
        task.await.map_err(|error| AdapterError::Transient(error.to_string()))?
    }
}

impl Tokens {
    pub(super) fn new(apps: Apps, leases: Leases) -> Self {
        Self { apps, leases, live: Mutex::default() }
    }

    fn mint(&self, execution: ExecutionId, app: &Arc<Github>, scope: Scope, life: Duration) -> Mint {
        let ended = self.live.lock().entry(execution).or_default().ended.clone();
        Mint { app: app.clone(), leases: self.leases.clone(), holder: execution.to_string(), ended, scope, life }
    }

    fn while_live(&self, execution: ExecutionId, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(live) = self.live.lock().get_mut(&execution) {
            live.tasks.spawn(task);
        }
    }
}

#[async_trait]
impl Credentials for Tokens {
    async fn grant(&self, request: CredentialRequest) -> Result<BTreeMap<String, SecretString>, AdapterError> {
        let CredentialRequest { execution, grant, repository, local } = request;
        let app = self.apps.named(&grant.connection)?;
        let repositories =
            if grant.repositories.is_empty() { Vec::from_iter(repository) } else { grant.repositories.clone() };
        let permissions = grant.permissions.iter().map(|(name, level)| (name.clone(), level.as_str().into())).collect();
        let mint = self.mint(execution, app, Scope::Exactly { repositories, permissions }, grant.duration);
        let token = mint.clone().token().await?;
        let mut env = git_setup::for_step(app, &token).await?;
        if grant.duration < TOKEN_LIFE {
            let (leases, apps) = (self.leases.clone(), self.apps.clone());
            self.while_live(execution, async move {
                tokio::time::sleep(mint.life).await;
                leases.settle(&apps, &mint.holder).await;
            });
        } else if local {
            let dispenser = Dispenser::open(&mut env)?;
            self.while_live(execution, dispenser.serve(token, move || mint.clone().token()));
        }
        Ok(env)
    }

    async fn value(&self, execution: ExecutionId, slug: &str, name: &str) -> Result<SecretString, AdapterError> {
        let app = self.apps.named(slug)?;
        let scope = match (name, &app.settings.accounts[..]) {
            ("token", [account]) => Scope::Everything { account: account.clone() },
            ("token", _) => {
                let advice =
                    format!("connection `{slug}` has several accounts, and so no one token: use a `github` block");
                return Err(AdapterError::Permanent(advice));
            }
            _ => return Err(AdapterError::Permanent(format!("connection `{slug}` has no value `{name}`"))),
        };
        Ok(self.mint(execution, app, scope, TOKEN_LIFE).token().await?.secret)
    }

    async fn revoke(&self, execution: ExecutionId) {
        let ended = self.live.lock().remove(&execution).unwrap_or_default().ended;
        let (leases, apps) = (self.leases.clone(), self.apps.clone());
        within_grace(async move {
            *ended.lock().await = true;
            leases.end(&apps, &execution.to_string()).await;
        })
        .await;
    }
}

/// Waits a little for tokens to be revoked. If GitHub is down, the work goes on and holds no run up.
pub(super) async fn within_grace(revoking: impl Future<Output = ()> + Send + 'static) {
    tokio::time::timeout(Duration::from_secs(5), tokio::spawn(revoking)).await.ok();
}
