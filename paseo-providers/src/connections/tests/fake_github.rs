//! GitHub as an App meets it: the REST API, and git over HTTP.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{KeyPair, RsaKeyPair};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use super::mock::{Fake, Request, answer};
use super::{now, with};

pub(super) const BOT: &str = "helm[bot]";
static KEY: LazyLock<RsaKeyPair> = LazyLock::new(|| RsaKeyPair::generate(KeySize::Rsa2048).unwrap());

/// The App's key in PKCS#1, as GitHub gives it.
pub(super) fn private_key() -> String {
    const PKCS8_HEADER: usize = 26;
    let der = BASE64_STANDARD.encode(&KEY.as_der().unwrap().as_ref()[PKCS8_HEADER..]);
    let lines: Vec<_> = der.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN RSA {0}-----\n{1}\n-----END RSA {0}-----\n", "PRIVATE KEY", lines.join("\n"))
}

pub(super) struct Token {
    pub(super) secret: String,
    pub(super) scope: Value,
    pub(super) revoked: bool,
    pub(super) expires: Timestamp,
}

#[derive(Default)]
pub(super) struct Github {
    /// Holds `northwind/shop.git`.
    pub(super) repositories: PathBuf,
    /// Whether git takes any password, for when another server mints the tokens.
    pub(super) open_git: bool,
    /// The life of each next token, if not an hour.
    pub(super) lives: Vec<SignedDuration>,
    pub(super) tokens: Vec<Token>,
    pub(super) comments: Vec<Value>,
    pub(super) reactions: Vec<Value>,
    pub(super) pulls: Vec<Value>,
    pub(super) fail_lists_once_opened: bool,
    pub(super) deliveries: Vec<Value>,
    pub(super) redelivered: Vec<String>,
    pub(super) last_id: u64,
}

impl Fake for Github {
    fn handle(&mut self, request: &Request) -> Response {
        if request.path.contains(".git/") {
            return self.git(request);
        }
        assert!(request.header("user-agent").starts_with("paseo-flow/"));
        let bearer = request.header("authorization").trim_start_matches("Bearer ");
        match self.valid(bearer) {
            Some(index) => self.as_installation(request, index),
            None if is_app(bearer) => self.as_app(request),
            None => answer(401, json!({"message": "Bad credentials"})),
        }
    }

    fn limited(&self) -> Response {
        let body = axum::Json(json!({"message": "You have exceeded a secondary rate limit."}));
        (StatusCode::FORBIDDEN, [("retry-after", "1")], body).into_response()
    }
}

fn is_app(jwt: &str) -> bool {
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_issuer(&["42"]);
    jsonwebtoken::decode::<Value>(jwt, &DecodingKey::from_rsa_der(KEY.public_key().as_ref()), &validation).is_ok_and(
        |jwt| {
            let time = |claim: &str| jwt.claims[claim].as_i64().unwrap() - now().as_second();
            time("iat") < 0 && time("exp") <= 600
        },
    )
}

/// Two items a page, so that every list has several.
fn page(request: &Request, name: &str, items: Vec<Value>) -> Response {
    let number: usize = request.query.get(name).map_or(1, |page| page.parse().unwrap());
    let mut response = answer(200, items.iter().skip(2 * (number - 1)).take(2).cloned().collect());
    if items.len() > 2 * number {
        let mut url: url::Url = format!("http://{}{}", request.header("host"), request.path).parse().unwrap();
        let kept = request.query.iter().filter(|(key, _)| *key != name);
        url.query_pairs_mut().extend_pairs(kept).append_pair(name, &(number + 1).to_string());
        response.headers_mut().insert("link", format!("<{url}>; rel=\"next\"").parse().unwrap());
    }
    response
}

impl Github {
    fn valid(&self, secret: &str) -> Option<usize> {
        self.tokens.iter().position(|token| token.secret == secret && !token.revoked && now() < token.expires)
    }

    fn created(&mut self, request: &Request) -> Value {
        self.last_id += 1;
        with(request.body.clone(), json!({"id": self.last_id, "user": {"login": BOT}, "path": request.path}))
    }

    fn as_app(&mut self, request: &Request) -> Response {
        let (method, path) = request.route();
        match (method, &path[..]) {
            ("GET", ["app"]) => answer(200, json!({"slug": "helm"})),
            ("GET", ["repos", "northwind", _, "installation"] | ["users", "northwind", "installation"]) => {
                let permissions =
                    json!({"contents": "write", "issues": "write", "pull_requests": "write", "checks": "write"});
                answer(200, json!({"id": 7, "account": {"login": "Northwind"}, "permissions": permissions}))
            }
            ("POST", ["app", "installations", "7", "access_tokens"]) => {
                let secret = format!("ghs_42_token.{}.{}", self.tokens.len(), "x".repeat(60));
                let expires = now() + self.lives.pop().unwrap_or(SignedDuration::from_hours(1));
                self.tokens.push(Token {
                    secret: secret.clone(),
                    scope: request.body.clone(),
                    revoked: false,
                    expires,
                });
                answer(201, json!({"token": secret, "expires_at": expires}))
            }
            ("GET", ["app", "hook", "deliveries"]) => {
                page(request, "cursor", self.deliveries.iter().rev().cloned().collect())
            }
            ("POST", ["app", "hook", "deliveries", id, "attempts"]) => {
                let failed = self.deliveries.iter().find(|it| it["id"].as_u64() == id.parse().ok()).unwrap().clone();
                self.redelivered.push(failed["guid"].as_str().unwrap().to_owned());
                self.deliveries.push(with(failed, json!({"id": 99, "status_code": 200, "delivered_at": now()})));
                answer(202, json!({}))
            }
            _ => answer(404, json!({"message": "Not Found"})),
        }
    }

    fn as_installation(&mut self, request: &Request, token: usize) -> Response {
        let ((method, path), body) = (request.route(), &request.body);
        let under = |items: &[Value]| {
            items.iter().filter(|it| it["path"].as_str().unwrap().starts_with(&request.path)).cloned().collect()
        };
        let invalid = |message| answer(422, json!({"message": "Validation Failed", "errors": [{"message": message}]}));
        let path = match (method, &path[..]) {
            ("DELETE", ["installation", "token"]) => {
                self.tokens[token].revoked = true;
                return StatusCode::NO_CONTENT.into_response();
            }
            ("GET", ["users", BOT]) => return answer(200, json!({"id": 555})),
            (_, ["repos", "northwind", "shop", rest @ ..]) => rest,
            _ => return answer(404, json!({"message": "Not Found"})),
        };
        if method != "GET" && self.tokens[token].scope["permissions"]["pull_requests"] != "write" {
            return answer(403, json!({"message": "Resource not accessible by integration"}));
        }
        match (method, path) {
            ("POST", _) if body["body"].as_str().is_some_and(|body| body.chars().count() > 65_536) => {
                invalid("too long")
            }
            ("GET", []) => answer(200, json!({"default_branch": "main"})),
            ("GET", [_, _, "comments"]) => page(request, "page", under(&self.comments)),
            ("POST", ["issues", _, "comments"] | ["pulls", _, "comments", _, "replies"]) => {
                let comment = self.created(request);
                self.comments.push(comment.clone());
                answer(201, comment)
            }
            ("GET", [_, "comments", _, "reactions"]) => page(request, "page", under(&self.reactions)),
            ("POST", [_, "comments", _, "reactions"]) => {
                let reaction = self.created(request);
                let same = |it: &Value| ["path", "user", "content"].iter().all(|field| it[field] == reaction[field]);
                if !self.reactions.iter().any(same) {
                    self.reactions.push(reaction.clone());
                }
                answer(201, reaction)
            }
            ("DELETE", [_, "comments", _, "reactions", id]) => {
                self.reactions.retain(|reaction| reaction["id"].as_u64() != id.parse().ok());
                StatusCode::NO_CONTENT.into_response()
            }
            ("GET", ["pulls"]) if self.fail_lists_once_opened && !self.pulls.is_empty() => answer(502, Value::Null),
            ("GET", ["pulls"]) => {
                let head = request.query["head"].strip_prefix("northwind:").unwrap();
                let listed = |pull: &&Value| {
                    pull["head"]["ref"] == head && (request.query["state"] == "all" || pull["state"] == "open")
                };
                page(request, "page", self.pulls.iter().filter(listed).cloned().collect())
            }
            ("POST", ["pulls"])
                if self.pulls.iter().any(|it| it["head"]["ref"] == body["head"] && it["state"] == "open") =>
            {
                invalid("A pull request already exists")
            }
            ("POST", ["pulls"]) => {
                let number = 100 + self.pulls.len();
                let url = format!("https://github.test/northwind/shop/pull/{number}");
                let more = json!({"number": number, "html_url": url, "state": "open", "head": {"ref": body["head"]}});
                let pull = with(self.created(request), more);
                self.pulls.push(pull.clone());
                answer(201, pull)
            }
            _ => answer(404, json!({"message": "Not Found"})),
        }
    }

    /// Git's own server, behind a check of the token.
    fn git(&self, request: &Request) -> Response {
        let login = BASE64_STANDARD.decode(request.header("authorization").trim_start_matches("Basic ")).unwrap();
        let token = String::from_utf8(login).unwrap().strip_prefix("x-access-token:").map(|secret| self.valid(secret));
        match token {
            Some(_) if self.open_git => {}
            Some(Some(token)) if self.tokens[token].scope["permissions"]["contents"] == "write" => {}
            Some(Some(_)) => return StatusCode::FORBIDDEN.into_response(),
            _ => return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"GitHub\"")]).into_response(),
        }
        let query = request.query.get("service").map(|service| format!("service={service}")).unwrap_or_default();
        let mut backend = Command::new("git");
        backend.arg("http-backend").env_clear().env("GIT_PROJECT_ROOT", &self.repositories).envs([
            ("PATH", "/usr/bin:/bin"),
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "app"),
            ("REQUEST_METHOD", &request.method),
            ("PATH_INFO", &request.path),
            ("QUERY_STRING", &query),
            ("CONTENT_TYPE", request.header("content-type")),
            ("CONTENT_LENGTH", &request.bytes.len().to_string()),
        ]);
        let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        backend.stdin.take().unwrap().write_all(&request.bytes).unwrap();
        let output = backend.wait_with_output().unwrap().stdout;
        let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
        let head = String::from_utf8_lossy(&output[..end]);
        let kind = head.lines().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap().to_owned();
        ([("content-type", kind)], output[end + 4..].to_vec()).into_response()
    }
}
