//! Errors as RFC 9457 problems, in the shape that Hub's clients read.

use std::fmt::Display;

use axum::body::to_bytes;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use paseo_engine::store::StoreError;
use paseo_engine::{Error, Refusal};
use serde_json::{Map, Value, json};

/// Why a request to the API failed. Routes that are [merged](super::Api::merge) into the API can return it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    status: StatusCode,
    code: &'static str,
    detail: String,
    members: Map<String, Value>,
}

impl Problem {
    /// A problem with a stable `code` for programs, and a `detail` for people.
    pub fn new(status: StatusCode, code: &'static str, detail: impl Display) -> Self {
        Self { status, code, detail: detail.to_string(), members: Map::new() }
    }

    pub(super) fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }

    pub(super) fn forbidden(detail: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub(super) fn unauthorized() -> Self {
        let detail = "send a valid token as `Authorization: Bearer TOKEN`";
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
    }

    pub(super) fn overloaded() -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "overloaded", "too many requests are in progress: try again shortly")
    }

    pub(super) fn with(mut self, member: &str, value: Value) -> Self {
        self.members.insert(member.to_owned(), value);
        self
    }

    /// Gives a failed response its final body. axum's own refusals, which are plain text, become problems too.
    pub(super) async fn complete(response: Response, request_id: &str) -> Response {
        let status = response.status();
        if !status.is_client_error() && !status.is_server_error() {
            return response;
        }
        let (mut parts, body) = response.into_parts();
        let problem = match parts.extensions.remove::<Self>() {
            Some(problem) => problem,
            None => {
                let text = to_bytes(body, super::BODY_LIMIT).await.unwrap_or_default();
                Self::from_refusal(status, &String::from_utf8_lossy(&text))
            }
        };
        let mut response = problem.with("requestId", request_id.into()).into_response();
        if let Some(allowed) = parts.headers.remove(header::ALLOW) {
            response.headers_mut().insert(header::ALLOW, allowed);
        }
        response
    }

    fn from_refusal(status: StatusCode, text: &str) -> Self {
        match status {
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY | StatusCode::UNSUPPORTED_MEDIA_TYPE => {
                Self::invalid(text)
            }
            StatusCode::PAYLOAD_TOO_LARGE => {
                Self::new(status, "too_large", format_args!("the body is larger than {} bytes", super::BODY_LIMIT))
            }
            StatusCode::METHOD_NOT_ALLOWED => Self::new(status, "method_not_allowed", "see the `Allow` header"),
            StatusCode::NOT_FOUND => Self::new(status, "not_found", "no such path: see /api/openapi.json"),
            _ => Self::new(status, "error", text),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut body = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "code": self.code,
            "detail": self.detail,
        });
        for (member, value) in &self.members {
            body[member] = value.clone();
        }
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string()).into_response();
        let headers = response.headers_mut();
        match self.status {
            StatusCode::UNAUTHORIZED => headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"))
            }
            _ => None,
        };
        response.extensions_mut().insert(self);
        response
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Error::Store(error).into()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, code) = match &error {
            Error::UnknownRun(_) => (StatusCode::NOT_FOUND, "run_not_found"),
            Error::UnknownWorkflow { .. } => (StatusCode::NOT_FOUND, "workflow_not_found"),
            Error::Refused(refusal) => of_refusal(refusal),
            Error::ShutDown => (StatusCode::SERVICE_UNAVAILABLE, "infrastructure_unavailable"),
            Error::Store(_) => {
                // The cause can name the database, and the caller may not have shown a token yet.
                tracing::error!(%error, "a request failed");
                let detail = "the store is unavailable: try again";
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, "infrastructure_unavailable", detail);
            }
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
        };
        Self::new(status, code, error)
    }
}

fn of_refusal(refusal: &Refusal) -> (StatusCode, &'static str) {
    match refusal {
        Refusal::NotAVoter { .. } | Refusal::Requester(_) | Refusal::ServiceAccount(_) => {
            (StatusCode::FORBIDDEN, "not_a_voter")
        }
        Refusal::UnknownStep(_) | Refusal::NoSuchOutcome(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
        Refusal::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Refusal::Stale => (StatusCode::CONFLICT, "stale"),
        Refusal::Expired => (StatusCode::CONFLICT, "expired"),
        Refusal::AlreadyVoted(_) => (StatusCode::CONFLICT, "already_voted"),
        Refusal::NotAsking { .. } => (StatusCode::CONFLICT, "not_asking"),
        Refusal::Ended(_) => (StatusCode::CONFLICT, "run_ended"),
        _ => (StatusCode::CONFLICT, "refused"),
    }
}
