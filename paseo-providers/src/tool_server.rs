//! What the hub's MCP server and a person's have in common: both offer tools and nothing else.

use rmcp::model::{CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig, Tool};
use serde_json::Value;

pub(crate) fn introduce(name: &str, version: &str) -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new(name, version))
}

pub(crate) fn describe(name: &'static str, description: String, input_schema: &Value) -> Tool {
    Tool::new(name, description, input_schema.as_object().cloned().unwrap_or_default())
}

/// A string is sent as text, and any other value as structured content too.
pub(crate) fn answer(result: Result<Value, String>) -> CallToolResult {
    match result {
        Ok(Value::String(text)) => CallToolResult::success(vec![ContentBlock::text(text)]),
        Ok(value) => CallToolResult::structured(value),
        Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
    }
}
