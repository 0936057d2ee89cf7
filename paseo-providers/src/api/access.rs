//! Signing in and out, and an admin's say over who has access.

use axum::Json;
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admin, Caller, IssueError, Problem, Shared, Token, TokenKind};
use crate::bearer::bearer;

impl From<IssueError> for Problem {
    fn from(error: IssueError) -> Self {
        match error {
            IssueError::Name => Self::invalid(error),
            IssueError::Store(error) => error.into(),
        }
    }
}

pub(super) async fn sign_in(State(api): Shared, headers: HeaderMap) -> Result<(StatusCode, Json<Value>), Problem> {
    let now = api.engine.now();
    let Some(link) = api.tokens.take_link(bearer(&headers).unwrap_or_default(), now).await? else {
        let detail = "this sign-in link has been used or has expired: ask for a new one";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail));
    };
    let session = api.tokens.issue(&link.person, link.admin, TokenKind::Session, now).await?;
    tracing::info!(person = link.person, token = session.token.id, "signed in");
    Ok((StatusCode::CREATED, Json(json!({ "token": session.token, "secret": session.secret.expose_secret() }))))
}

pub(super) async fn me(caller: Caller) -> Json<Token> {
    Json(Token::clone(&caller))
}

pub(super) async fn sign_out(State(api): Shared, caller: Caller) -> Result<StatusCode, Problem> {
    api.tokens.revoke(|token| token.id == caller.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Invitation {
    person: String,
    #[serde(default)]
    admin: bool,
}

pub(super) async fn invite(
    State(api): Shared,
    Admin(by): Admin,
    request: Request,
) -> axum::response::Result<(StatusCode, Json<Value>)> {
    let host = api.site.host(&request)?.to_owned();
    let Json(Invitation { person, admin }) = Json::from_request(request, &()).await?;
    let link = api.tokens.issue(&person, admin, TokenKind::Link, api.engine.now()).await.map_err(Problem::from)?;
    tracing::info!(person, admin, by = by.person, token = link.token.id, "issued a sign-in link");
    Ok((StatusCode::CREATED, Json(json!({ "token": link.token, "url": api.site.sign_in_url(&host, &link.secret) }))))
}

pub(super) async fn list(State(api): Shared, _: Admin) -> Result<Json<Value>, Problem> {
    Ok(Json(json!({ "tokens": api.tokens.list(api.engine.now()).await? })))
}

pub(super) async fn revoke(
    State(api): Shared,
    Admin(by): Admin,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    if api.tokens.revoke(|token| token.id == id).await?.is_empty() {
        return Err(Problem::new(StatusCode::NOT_FOUND, "token_not_found", "there is no token with that id"));
    }
    tracing::info!(token = id, by = by.person, "revoked a token");
    Ok(StatusCode::NO_CONTENT)
}
