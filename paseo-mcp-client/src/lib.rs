//! Client for a Paseo daemon's MCP endpoint, and subagents.
