//! The hub's tools over MCP: how an agent replies and finishes.
//!
//! Each execution has an endpoint of its own, at [`path`], that takes only its own bearer token. The server keeps no
//! state, so any node of an engine can answer for any execution.

#[cfg(test)]
#[cfg(feature = "local")]
pub(crate) mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use paseo_engine::{Engine, Error, ExecutionId, HubTools, Refusal};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

/// What the server accepts.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The names, each with or without a port, by which agents on other machines reach this server. Loopback names
    /// are always allowed, and a request for any other `Host` is refused.
    pub allowed_hosts: Vec<String>,
    /// The largest request, in bytes: 4 MiB by default.
    pub max_body_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { allowed_hosts: Vec::new(), max_body_bytes: 4 << 20 }
    }
}

impl Settings {
    /// Adds to [`allowed_hosts`](Self::allowed_hosts).
    #[must_use]
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.allowed_hosts.push(host.into());
        self
    }
}

/// The path of an execution's endpoint, from where the [`router`] is mounted.
pub fn path(execution: ExecutionId) -> String {
    format!("/agent-executions/{execution}/mcp")
}

/// The endpoints of all of an engine's executions.
pub fn router(engine: Engine, settings: Settings) -> Router {
    let mut config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(settings.max_body_bytes);
    config.allowed_hosts.extend(settings.allowed_hosts);
    let mcp = StreamableHttpService::new(|| Ok(Handler), Arc::default(), config);
    Router::new().route("/agent-executions/{execution}/mcp", post(serve)).with_state(Arc::new(Hub { engine, mcp }))
}

struct Hub {
    engine: Engine,
    mcp: StreamableHttpService<Handler, NeverSessionManager>,
}

async fn serve(State(hub): State<Arc<Hub>>, Path(execution): Path<String>, mut request: Request) -> Response {
    let tools = match (execution.parse(), bearer(request.headers())) {
        (Ok(execution), Some(token)) => hub.engine.hub_tools(execution, token).await,
        _ => Err(Refusal::Unauthorized.into()),
    };
    let (status, code) = match tools {
        Ok(tools) => {
            request.extensions_mut().insert(Arc::new(tools));
            return hub.mcp.handle(request).await.into_response();
        }
        Err(Error::Refused(Refusal::ExecutionOver(_))) => (StatusCode::CONFLICT, "execution_not_live"),
        Err(Error::Refused(_) | Error::UnknownRun(_)) => (StatusCode::UNAUTHORIZED, "unauthorized"),
        Err(error) => {
            tracing::warn!(%error, "cannot look up an execution");
            (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
        }
    };
    (status, Json(json!({ "error": code }))).into_response()
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// What an agent is told of a failed call. Not every agent shows its model the error flag, so the words say it.
pub(crate) fn tool_error(error: &Error) -> String {
    match error {
        Error::Refused(refusal) => format!("Error: {refusal}"),
        _ => {
            tracing::warn!(%error, "a call to the hub's tools failed");
            "Error: the hub could not record this call. Try again.".to_owned()
        }
    }
}

struct Handler;

fn tools(context: &RequestContext<RoleServer>) -> Result<&Arc<HubTools>, ErrorData> {
    let tools = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
    tools.ok_or_else(|| ErrorData::internal_error("the request names no execution", None))
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("paseo-hub-execution", env!("CARGO_PKG_VERSION")))
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(ProtocolVersion::known_up_to(&ProtocolVersion::V_2025_11_25))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = tools(&context)?.list().into_iter().map(|tool| {
            Tool::new(tool.name, tool.description, tool.input_schema.as_object().cloned().unwrap_or_default())
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let result = match tools(&context)?.call(&request.name, arguments).await {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(tool_error(&error))]),
        };
        Ok(result.into())
    }
}
