//! The hub's tools over MCP: how an agent replies and finishes.
//!
//! Each execution has an endpoint of its own, at [`path`], that takes only its own bearer token. The server keeps no
//! state, so any node of an engine can answer for any execution.

#[cfg(test)]
#[cfg(feature = "local")]
pub(crate) mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use paseo_engine::{Engine, Error, ExecutionId, HubTools, Refusal};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use crate::bearer::bearer;
use crate::tool_server::{answer, describe, introduce};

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

    fn answers(&self, request: &Request) -> bool {
        let header = || request.headers().get(header::HOST)?.to_str().ok()?.parse::<Authority>().ok();
        request.uri().authority().cloned().or_else(header).is_some_and(|asked| {
            let mut names =
                ["localhost", "127.0.0.1", "[::1]"].into_iter().chain(self.allowed_hosts.iter().map(String::as_str));
            names.any(|name| name.eq_ignore_ascii_case(asked.host()) || name.eq_ignore_ascii_case(asked.as_str()))
        })
    }
}

/// The path of an execution's endpoint, from where the [`router`] is mounted.
pub fn path(execution: ExecutionId) -> String {
    format!("/agent-executions/{execution}/mcp")
}

/// The endpoints of all of an engine's executions.
pub fn router(engine: Engine, settings: Settings) -> Router {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(settings.max_body_bytes)
        .disable_allowed_hosts();
    let mcp = StreamableHttpService::new(|| Ok(Handler), Arc::default(), config);
    let limit = DefaultBodyLimit::max(settings.max_body_bytes);
    let hub = Arc::new(Hub { engine, settings, mcp });
    Router::new().route("/agent-executions/{execution}/mcp", post(serve).layer(limit)).with_state(hub)
}

struct Hub {
    engine: Engine,
    settings: Settings,
    mcp: StreamableHttpService<Handler, NeverSessionManager>,
}

async fn serve(State(hub): State<Arc<Hub>>, Path(execution): Path<String>, request: Request) -> Response {
    let tools = match (execution.parse(), bearer(request.headers())) {
        (Ok(execution), Some(token)) => hub.engine.hub_tools(execution, token).await,
        _ => Err(Refusal::Unauthorized.into()),
    };
    let (status, code) = match tools {
        Ok(tools) if hub.settings.answers(&request) => return hub.answer(tools, request).await,
        Ok(_) => (StatusCode::FORBIDDEN, "foreign_host"),
        Err(Error::Refused(Refusal::ExecutionOver(_))) => (StatusCode::CONFLICT, "execution_not_live"),
        Err(Error::Refused(_) | Error::UnknownRun(_)) => (StatusCode::UNAUTHORIZED, "unauthorized"),
        Err(error) => {
            tracing::warn!(%error, "cannot look up an execution");
            (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
        }
    };
    (status, Json(json!({ "error": code }))).into_response()
}

impl Hub {
    /// A well-formed call of a tool is answered here. The MCP library, which takes all else, would copy its arguments
    /// once for each kind of request that there is, and start three tasks for it.
    async fn answer(&self, tools: HubTools, request: Request) -> Response {
        let (mut parts, body) = request.into_parts();
        let mut limited = Request::new(body);
        *limited.extensions_mut() = std::mem::take(&mut parts.extensions);
        let body = match Bytes::from_request(limited, &()).await {
            Ok(body) => body,
            Err(refusal) => return refusal.into_response(),
        };
        if let Some((id, name, arguments)) = tool_call(&body) {
            let mut result = call(&tools, &name, arguments).await;
            // Only later versions of the protocol than ours have it.
            result.result_type = None;
            return Json(json!({ "jsonrpc": "2.0", "id": id, "result": result })).into_response();
        }
        parts.extensions.insert(Arc::new(tools));
        self.mcp.handle(Request::from_parts(parts, Body::from(body))).await.into_response()
    }
}

/// The id, the tool and the arguments of a `tools/call`.
fn tool_call(body: &[u8]) -> Option<(Value, String, Value)> {
    let mut message: Value = serde_json::from_slice(body).ok()?;
    let id = message.get_mut("id").filter(|id| id.is_string() || id.is_i64())?.take();
    let name = message["params"]["name"].as_str()?.to_owned();
    let arguments = message["params"].get_mut("arguments").filter(|arguments| arguments.is_object())?.take();
    (message["jsonrpc"] == "2.0" && message["method"] == "tools/call").then_some((id, name, arguments))
}

async fn call(tools: &HubTools, name: &str, arguments: Value) -> CallToolResult {
    answer(tools.call(name, arguments).await.map(Value::String).map_err(|error| tool_error(&error)))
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
        introduce("paseo-hub-execution", env!("CARGO_PKG_VERSION"))
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(ProtocolVersion::known_up_to(&ProtocolVersion::V_2025_11_25))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = tools(&context)?.list().into_iter();
        let tools = tools.map(|tool| describe(tool.name, tool.description, &tool.input_schema));
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        Ok(call(tools(&context)?, &request.name, arguments).await.into())
    }
}
