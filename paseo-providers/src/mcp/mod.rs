//! An MCP server on standard input and output, for a person's own client. A workflow's agents get the hub's instead.
//!
//! The server has no tools of its own: a host gives it [`Toolset`]s.
//!
//! ```no_run
//! use paseo_providers::mcp::{Decisions, Server};
//!
//! # async fn host(engine: paseo_engine::Engine) -> std::io::Result<()> {
//! Server::new("my-host", "1.0").with(Decisions::new(engine, "lead")).serve_stdio().await
//! # }
//! ```

mod decisions;
mod delegation;
mod proposals;

use std::io;

use async_trait::async_trait;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams, ServerConfig, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::decisions::Decisions;
pub use self::delegation::{Delegation, DelegationError};
pub use self::proposals::Proposals;
use crate::tool_server::{answer, describe, introduce};

/// Tools that belong together.
#[async_trait]
pub trait Toolset: Send + Sync + 'static {
    /// What it offers. Only these are ever called.
    fn tools(&self) -> Vec<Tool>;

    /// Calls a tool. A string is returned to the client as text, and an object as structured content too.
    /// The future is dropped if the client cancels the call.
    ///
    /// # Errors
    ///
    /// Whatever the model should be told, so that it can try again. The arguments have not been validated.
    async fn call(&self, name: &str, arguments: Value) -> Result<Value, ToolError>;
}

/// Why a tool did not do what was asked. Its text goes to the model.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// A tool, as a client sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct Tool {
    /// Unique in the server.
    pub name: &'static str,
    /// What it does, for the model.
    pub description: String,
    /// A JSON Schema of type `object`.
    pub input_schema: Value,
    /// Whether it changes nothing, which some clients take as leave not to ask first.
    pub read_only: bool,
}

fn arguments<T: DeserializeOwned>(arguments: Value) -> Result<T, ToolError> {
    serde_json::from_value(arguments).map_err(|error| format!("invalid arguments: {error}").into())
}

/// Serves toolsets to one client.
pub struct Server(Handler);

struct Handler {
    info: ServerConfig,
    toolsets: Vec<Box<dyn Toolset>>,
}

impl Server {
    /// A server that introduces itself with this name and version.
    pub fn new(name: &str, version: &str) -> Self {
        Self(Handler { info: introduce(name, version), toolsets: Vec::new() })
    }

    /// Adds tools.
    #[must_use]
    pub fn with(mut self, toolset: impl Toolset) -> Self {
        self.0.toolsets.push(Box::new(toolset));
        self
    }

    /// Serves until the client closes standard input. Nothing else may write to standard output meanwhile.
    ///
    /// # Errors
    ///
    /// If the client does not speak MCP.
    pub async fn serve_stdio(self) -> io::Result<()> {
        match self.0.serve(rmcp::transport::stdio()).await {
            Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(io::Error::other(error.to_string())),
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("name", &self.0.info.server_info.name).finish_non_exhaustive()
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        self.info.clone()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.toolsets.iter().flat_map(|toolset| toolset.tools()).map(|tool| {
            describe(tool.name, tool.description, &tool.input_schema)
                .annotate(ToolAnnotations::new().read_only(tool.read_only))
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let name = &*request.name;
        let toolset = self.toolsets.iter().find(|toolset| toolset.tools().iter().any(|tool| tool.name == name));
        let toolset =
            toolset.ok_or_else(|| ErrorData::invalid_params(format!("there is no tool `{name}` here"), None))?;
        let call = toolset.call(name, Value::Object(request.arguments.unwrap_or_default()));
        let result = context.ct.run_until_cancelled(call).await.unwrap_or_else(|| Err("the call was cancelled".into()));
        Ok(answer(result.map_err(|error| format!("Error: {error}"))).into())
    }
}
