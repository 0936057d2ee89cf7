//! Giving git a token through its environment alone, and a new one when that has lapsed.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use paseo_engine::AdapterError;
use secrecy::{ExposeSecret, SecretString};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::time::timeout;

use super::Github;
use super::api::Token;

type Env = BTreeMap<String, SecretString>;

const SOCKET_VARIABLE: &str = "PASEO_GIT_LOGIN";

/// Asks the [`Dispenser`] if there is one and it can be reached, and else gives the step's first token.
const HELPER: &str = r#"!f() { test "$1" = get || return 0
{ test -n "$PASEO_GIT_LOGIN" && git credential-cache --socket "$PASEO_GIT_LOGIN" get 2>/dev/null | grep .; } ||
printf 'username=x-access-token\npassword=%s\n' "$GH_TOKEN"; }; f"#;

/// Git logs in to GitHub with `token`, and with nothing of the host's user.
pub(super) fn for_push(app: &Github, token: &Token) -> Env {
    environment(app, token, Vec::new())
}

/// The same, and commits are the App's, and SSH remotes use the token too.
pub(super) async fn for_step(app: &Github, token: &Token) -> Result<Env, AdapterError> {
    let host = app.host();
    let rewrite = format!("url.{}/.insteadOf", app.web);
    let settings = vec![
        ("user.name".to_owned(), app.login().await?.to_owned()),
        ("user.email".to_owned(), app.email(token).await?.to_owned()),
        (rewrite.clone(), format!("git@{host}:")),
        (rewrite, format!("ssh://git@{host}/")),
    ];
    let mut env = environment(app, token, settings);
    if host != "github.com" {
        env.extend([("GH_HOST".into(), host.into()), ("GH_ENTERPRISE_TOKEN".into(), token.secret.clone())]);
    }
    Ok(env)
}

fn environment(app: &Github, token: &Token, mut settings: Vec<(String, String)>) -> Env {
    // The empty value drops the repository's own helpers, which git would hand the token to for keeping.
    settings.extend(["", HELPER].map(|helper| (format!("credential.{}.helper", app.web), helper.to_owned())));
    let fixed = [
        ("GH_TOKEN", token.secret.expose_secret()),
        ("GIT_CONFIG_COUNT", &settings.len().to_string()),
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_TERMINAL_PROMPT", "0"),
    ];
    let mut env: Env = fixed.iter().map(|&(name, value)| (name.to_owned(), value.into())).collect();
    for (index, (key, value)) in settings.into_iter().enumerate() {
        env.insert(format!("GIT_CONFIG_KEY_{index}"), key.into());
        env.insert(format!("GIT_CONFIG_VALUE_{index}"), value.into());
    }
    env
}

/// Answers `git credential-cache` on a private socket, which lets a step outlive its token with none written to disk.
pub(super) struct Dispenser {
    listener: UnixListener,
    _dir: TempDir,
}

impl Dispenser {
    pub(super) fn open(env: &mut Env) -> Result<Self, AdapterError> {
        let mut open = || {
            let dir = tempfile::Builder::new().prefix("paseo-").permissions(Permissions::from_mode(0o700)).tempdir()?;
            let path = dir.path().join("git");
            env.insert(SOCKET_VARIABLE.to_owned(), path.to_string_lossy().as_ref().into());
            std::io::Result::Ok(Self { listener: UnixListener::bind(path)?, _dir: dir })
        };
        open().map_err(|error| AdapterError::Transient(format!("cannot open a socket for git's login: {error}")))
    }

    pub(super) async fn serve<F>(self, mut token: Token, renew: impl Fn() -> F)
    where
        F: Future<Output = Result<Token, AdapterError>>,
    {
        const PATIENCE: Duration = Duration::from_secs(5);
        loop {
            let Ok((mut git, _)) = self.listener.accept().await else {
                tokio::time::sleep(PATIENCE).await;
                continue;
            };
            // Git asks only about the host that the helper is set for, so the question is the same every time.
            timeout(PATIENCE, (&mut git).take(1 << 16).read_to_end(&mut Vec::new())).await.ok();
            if !token.is_fresh() {
                match renew().await {
                    Ok(renewed) => token = renewed,
                    Err(error) => tracing::warn!(%error, "cannot renew a step's GitHub token"),
                }
            }
            let login = format!("username=x-access-token\npassword={}\n", token.secret.expose_secret());
            timeout(PATIENCE, git.write_all(login.as_bytes())).await.ok();
        }
    }
}
