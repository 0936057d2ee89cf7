//! The REST API: as the App, as one of its installations, and within one repository.

use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use jiff::Timestamp;
use paseo_engine::{AdapterError, Clock, SystemClock, Time};
use reqwest::{Method, StatusCode};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};

use super::Github;
use crate::connections::http::{self, Answer, Call, Limit};
use crate::connections::json::Fields;

pub(super) const TOKEN_LIFE: Duration = Duration::from_secs(3600);
const PAGES: usize = 50;

#[derive(Clone)]
pub(super) struct Token {
    pub(super) secret: SecretString,
    pub(super) expires: Time,
}

impl Token {
    /// Whether it has long enough left for a slow call or a large push.
    pub(super) fn is_fresh(&self) -> bool {
        self.expires.since(SystemClock.now()) > Duration::from_secs(300)
    }
}

/// What a token may do. GitHub reads an empty list as everything, so nothing here can make one by accident.
#[derive(Clone)]
pub(super) enum Scope {
    /// Exactly these permissions on these repositories.
    Exactly { repositories: Vec<String>, permissions: Map<String, Value> },
    /// Those of these permissions that the installation has.
    UpTo { repository: String, permissions: &'static [(&'static str, &'static str)] },
    /// All that the account's installation has.
    Everything { account: String },
}

/// A limit comes as 403 or 429. A 403 that names none is about permissions.
pub(super) fn limit(answer: &Answer) -> Limit {
    if !matches!(answer.status.as_u16(), 403 | 429) {
        return Limit::standard(answer);
    }
    let spent = answer.number("x-ratelimit-remaining") == Some(0.0);
    let reset =
        answer.number("x-ratelimit-reset").filter(|_| spent).and_then(|at| Timestamp::from_second(at as i64).ok());
    let named = answer.body.text("/message").is_some_and(|message| message.to_lowercase().contains("rate limit"));
    let unspecified =
        (spent || named || answer.status == StatusCode::TOO_MANY_REQUESTS).then_some(Duration::from_secs(60));
    let wait =
        Limit::standard(answer).wait.or(reset.map(|at| http::until(at) + Duration::from_secs(1))).or(unspecified);
    Limit { wait, refused: wait.is_some(), everywhere: false }
}

/// The body of an answer, or GitHub's reasons for refusing.
pub(super) fn body(answer: Answer) -> Result<Value, AdapterError> {
    if answer.status.is_success() {
        return Ok(answer.body);
    }
    let details =
        answer.body.list("/errors").iter().filter_map(|error| error.text("/message").or(error.text("/field")));
    Err(answer.failure(&answer.body.text("/message").into_iter().chain(details).collect::<Vec<_>>().join(": ")))
}

/// `owner/name` in its parts, if both could be names on GitHub.
fn owner_and_name(repository: &str) -> Result<(&str, &str), AdapterError> {
    let valid = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let parts = repository.split_once('/').filter(|(owner, name)| valid(owner) && valid(name));
    parts.ok_or_else(|| AdapterError::Permanent(format!("`{}` is not `owner/name`", repository.escape_debug())))
}

impl Github {
    /// Signed here because the usual crate panics when a host's features give it two backends.
    pub(super) fn jwt(&self) -> Result<SecretString, AdapterError> {
        let unusable = || AdapterError::Credentials("GitHub's `private_key` is not an RSA key in PEM form".into());
        // A key that is kept in one line of an environment file has `\n` for its line ends.
        let pem = self.link.secret(&self.settings.private_key)?.expose_secret().replace("\\n", "\n");
        let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| unusable())? {
            PrivateKeyDer::Pkcs1(der) => RsaKeyPair::from_der(der.secret_pkcs1_der()),
            der => RsaKeyPair::from_pkcs8(der.secret_der()),
        };
        let key = key.map_err(|_| unusable())?;
        // Both ends leave a minute for a clock that differs from GitHub's.
        let now = Timestamp::now().as_second();
        let claims = json!({"iss": self.settings.app_id.to_string(), "iat": now - 60, "exp": now + 540});
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).map_err(|_| unusable())?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into())
    }

    fn call(&self, method: Method, path: &[&str], bucket: &str) -> Call<'_> {
        let call = self.http.call(method, path.iter().copied()).bucket(bucket.to_ascii_lowercase());
        call.header("accept", "application/vnd.github+json").header("x-github-api-version", "2022-11-28")
    }

    pub(super) fn as_app(&self, method: Method, path: &[&str]) -> Result<Call<'_>, AdapterError> {
        self.call(method, path, "/app").authorization("Bearer ", &self.jwt()?)
    }

    /// The login that the App's own actions carry.
    pub(super) async fn login(&self) -> Result<&str, AdapterError> {
        let ask = || async {
            let app = body(self.as_app(Method::GET, &["app"])?.send().await?)?;
            app.text("/slug").map(|slug| format!("{slug}[bot]")).ok_or_else(|| http::lacks("GitHub", "the App's slug"))
        };
        self.login.get_or_try_init(ask).await.map(String::as_str)
    }

    /// The address by which GitHub credits a commit to the App.
    pub(super) async fn email(&self, token: &Token) -> Result<&str, AdapterError> {
        let ask = || async {
            let login = self.login().await?;
            let user = self.call(Method::GET, &["users", login], "/users").authorization("Bearer ", &token.secret)?;
            let id = body(user.send().await?)?["id"].as_u64().ok_or_else(|| http::lacks("GitHub", "the bot's id"))?;
            Ok::<_, AdapterError>(format!("{id}+{login}@users.noreply.github.com"))
        };
        self.email.get_or_try_init(ask).await.map(String::as_str)
    }

    /// Asked anew each time, so that installing the App or changing its permissions needs no restart.
    async fn installation(&self, owner: &str, name: Option<&str>) -> Result<Value, AdapterError> {
        let place = name.map_or(owner.to_owned(), |name| format!("{owner}/{name}"));
        if !self.reaches(owner) {
            let problem = format!("{place} does not belong to the `accounts` of connection `{}`", self.link.slug);
            return Err(AdapterError::Permanent(problem));
        }
        let paths = match name {
            Some(name) => vec![vec!["repos", owner, name, "installation"]],
            None => ["orgs", "users"].map(|kind| vec![kind, owner, "installation"]).into(),
        };
        for path in paths {
            let answer = self.as_app(Method::GET, &path)?.send().await?;
            if answer.status != StatusCode::NOT_FOUND {
                // The old name of a repository that was transferred leads to its new owner.
                let installation = body(answer)?;
                if installation.text("/account/login").is_some_and(|account| account.eq_ignore_ascii_case(owner)) {
                    return Ok(installation);
                }
            }
        }
        Err(AdapterError::Credentials(format!("the GitHub App is not installed on {place}")))
    }

    pub(super) async fn mint(&self, scope: &Scope) -> Result<Token, AdapterError> {
        let refuse = |why: &str| Err(AdapterError::Permanent(why.into()));
        let (installation, request) = match scope {
            Scope::Everything { account } => (self.installation(account, None).await?, json!({})),
            Scope::UpTo { repository, permissions } => {
                let (owner, name) = owner_and_name(repository)?;
                let installation = self.installation(owner, Some(name)).await?;
                let mut granted = Map::from_iter([("metadata".to_owned(), json!("read"))]);
                granted.extend(permissions.iter().filter_map(|&(permission, wanted)| {
                    let held = installation["permissions"][permission].as_str()?;
                    Some((permission.to_owned(), json!(if held == "read" { held } else { wanted })))
                }));
                (installation, json!({"repositories": [name], "permissions": granted}))
            }
            Scope::Exactly { repositories, permissions } => {
                let parts = repositories.iter().map(|it| owner_and_name(it)).collect::<Result<Vec<_>, _>>()?;
                let Some(&(owner, first)) = parts.first().filter(|_| !permissions.is_empty()) else {
                    return refuse("a token needs a repository and a permission: give `github.repositories`");
                };
                // Only the bare names are sent, so another owner's would mean this owner's repository of that name.
                if parts.iter().any(|(other, _)| !other.eq_ignore_ascii_case(owner)) {
                    return refuse("the repositories of one `github` block must have one owner");
                }
                let names: Vec<_> = parts.iter().map(|(_, name)| name).collect();
                (
                    self.installation(owner, Some(first)).await?,
                    json!({"repositories": names, "permissions": permissions}),
                )
            }
        };
        // A token whose answer was lost is known to nobody, and lapses.
        let path = ["app", "installations", &installation["id"].to_string(), "access_tokens"];
        let minted = body(self.as_app(Method::POST, &path)?.json(&request).repeatable().send().await?)?;
        let secret = minted.text("/token").ok_or_else(|| http::lacks("GitHub", "a token"))?.into();
        let left = minted.text("/expires_at").and_then(|at| at.parse().ok()).map_or(TOKEN_LIFE, http::until);
        Ok(Token { secret, expires: SystemClock.now() + left })
    }

    pub(super) async fn revoke(&self, token: &SecretString) -> Result<(), AdapterError> {
        let call = self.call(Method::DELETE, &["installation", "token"], "/revoke").authorization("Bearer ", token)?;
        match call.send().await? {
            answer if answer.status == StatusCode::UNAUTHORIZED => Ok(()),
            answer => body(answer).map(drop),
        }
    }

    pub(super) fn repository<'a>(&'a self, full_name: &'a str) -> Result<Repository<'a>, AdapterError> {
        owner_and_name(full_name).map(|(owner, name)| Repository { app: self, full_name, owner, name })
    }
}

/// Our own calls about one repository, with a token that no step ever sees.
#[derive(Clone, Copy)]
pub(super) struct Repository<'a> {
    pub(super) app: &'a Github,
    pub(super) full_name: &'a str,
    pub(super) owner: &'a str,
    name: &'a str,
}

impl<'a> Repository<'a> {
    pub(super) fn call(&self, method: Method, path: &[&str]) -> Call<'a> {
        self.app.call(method, &[&["repos", self.owner, self.name], path].concat(), self.owner)
    }

    pub(super) async fn send(&self, call: Call<'a>) -> Result<Answer, AdapterError> {
        let key = self.full_name.to_ascii_lowercase();
        let kept = self.app.tokens.lock().get(&key).filter(|token| token.is_fresh()).cloned();
        if let Some(token) = kept {
            let answer = call.clone().authorization("Bearer ", &token.secret)?.send().await?;
            // It may have been revoked, or minted before the App was given a permission.
            if !matches!(answer.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(answer);
            }
        }
        let permissions = &[("contents", "read"), ("issues", "write"), ("pull_requests", "write")];
        let token = self.app.mint(&Scope::UpTo { repository: self.full_name.to_owned(), permissions }).await?;
        self.app.tokens.lock().insert(key, token.clone());
        call.authorization("Bearer ", &token.secret)?.send().await
    }

    pub(super) async fn fetch(&self, call: Call<'a>) -> Result<Value, AdapterError> {
        body(self.send(call).await?)
    }

    /// Every page of a list.
    pub(super) async fn list(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Vec<Value>, AdapterError> {
        let (mut items, mut call) =
            (Vec::new(), self.call(Method::GET, path).query(query).query(&[("per_page", "100")]));
        for _ in 0..PAGES {
            let answer = self.send(call.clone()).await?;
            let next = call.next_page(&answer);
            let Value::Array(page) = body(answer)? else { return Err(http::lacks("GitHub", "a list")) };
            items.extend(page);
            match next {
                Some(next) => call = next,
                None => return Ok(items),
            }
        }
        Err(http::lacks("GitHub", "an end to its list"))
    }
}
