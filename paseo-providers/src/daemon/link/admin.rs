//! What an admin's command line calls.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use paseo_engine::Engine;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::Daemons;
use crate::api::{Admin, Problem, TokenKind};

pub(super) fn router(daemons: Daemons, engine: Engine) -> Router {
    Router::new().route("/api/v1/daemons/enrollment-tokens", post(mint)).with_state((daemons, engine))
}

async fn mint(
    State((daemons, engine)): State<(Daemons, Engine)>,
    Admin(by): Admin,
) -> Result<(StatusCode, Json<Value>), Problem> {
    if by.kind != TokenKind::Api {
        return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", "enrolling a daemon takes an API token"));
    }
    let token = daemons.enrolment_token(engine.now()).await?;
    tracing::info!(by = by.person, "minted an enrolment token");
    let expires_at =
        jiff::Timestamp::from_millisecond(token.expires_at.as_millis() as i64).unwrap_or(jiff::Timestamp::MAX);
    // Paseo's command line refuses any other status or field.
    Ok((StatusCode::CREATED, Json(json!({ "token": token.secret.expose_secret(), "expiresAt": expires_at }))))
}
