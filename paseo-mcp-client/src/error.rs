//! What a call can fail with.

use std::path::PathBuf;

use crate::client::MAX_REQUEST_BYTES;
use crate::subagents::MAX_ACTIVE;

/// Why a call failed. The text holds no password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The daemon's address cannot be understood.
    #[error("{origin} is not a daemon address: {problem}")]
    InvalidAddress {
        /// The variable or file that it came from.
        origin: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The address is an `ssh://` one.
    #[error("ssh:// daemons are not supported: open a tunnel with `ssh -L` and set PASEO_HOST to its local end")]
    SshUnsupported,
    /// No connection could be made, so the request took no effect.
    #[error("cannot reach the Paseo daemon at {address}: start it, or set PASEO_HOST to where it listens")]
    Unreachable {
        /// Where it was expected.
        address: String,
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The request was sent and no whole answer came. It may have taken effect.
    #[error("the Paseo daemon at {address} did not answer")]
    NoAnswer {
        /// The daemon.
        address: String,
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The daemon has a password and none was given.
    #[error("the Paseo daemon needs a password: set PASEO_PASSWORD")]
    PasswordRequired,
    /// The daemon refused the password.
    #[error("the Paseo daemon refused the password in PASEO_PASSWORD")]
    WrongPassword,
    /// The daemon does not answer to this host name.
    #[error("the Paseo daemon does not answer to `{address}`: use its IP address, or add the name to daemon.hostnames")]
    HostRefused {
        /// The name that was used.
        address: String,
    },
    /// Nothing is served at the endpoint's path.
    #[error("there is no MCP endpoint at {address}: check the address, and that daemon.mcp.enabled is true")]
    McpDisabled {
        /// The daemon.
        address: String,
    },
    /// The request is over the daemon's size limit. It took no effect.
    #[error(
        "the request is {bytes} bytes and the Paseo daemon takes {MAX_REQUEST_BYTES} at most: put long text in a file and name the file in the prompt"
    )]
    TooLarge {
        /// Its size as JSON.
        bytes: usize,
    },
    /// The answer is not one that a daemon gives.
    #[error("unexpected answer from the Paseo daemon: {0}")]
    Protocol(String),
    /// The daemon refused a tool call.
    #[error("the Paseo daemon refused {tool}: {message}")]
    Tool {
        /// The tool.
        tool: String,
        /// The daemon's words.
        message: String,
    },
    /// The daemon has no such agent.
    #[error("the Paseo daemon has no agent {0}")]
    AgentNotFound(String),
    /// The calling agent is not loaded, as after a restart of the daemon.
    #[error("the Paseo daemon is not running agent {0}, which PASEO_AGENT_ID names")]
    CallerNotFound(String),
    /// This process is not inside an agent.
    #[error("PASEO_AGENT_ID is not set: this works only inside an agent that a Paseo daemon runs")]
    AgentContextMissing,
    /// The host has not marked the project as trusted.
    #[error("subagents start only in a project that is marked as trusted")]
    Untrusted,
    /// There is no such agent, or it is not a child of the caller.
    #[error("this agent has no subagent {0}")]
    SubagentNotFound(String),
    /// Too many children are working.
    #[error("{MAX_ACTIVE} subagents are already working: wait for one, or stop one")]
    TooManySubagents,
    /// No profile has this id or name.
    #[error("there is no profile `{name}`; the profiles are: {}", if known.is_empty() { "none".into() } else { known.join(", ") })]
    UnknownProfile {
        /// What was asked for.
        name: String,
        /// The names that there are.
        known: Vec<String>,
    },
    /// An argument is missing, blank or of the wrong kind.
    #[error("{0}")]
    InvalidArgument(String),
    /// The file that keeps concurrent starts in line cannot be locked.
    #[error("cannot lock {}", path.display())]
    Lock {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: std::io::Error,
    },
}

impl Error {
    /// A stable code for programs and agents.
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidAddress { .. } => "paseo_address_invalid",
            Self::SshUnsupported => "paseo_ssh_unsupported",
            Self::Unreachable { .. } => "paseo_unreachable",
            Self::NoAnswer { .. } => "paseo_no_answer",
            Self::PasswordRequired => "paseo_password_required",
            Self::WrongPassword => "paseo_password_wrong",
            Self::HostRefused { .. } => "paseo_host_refused",
            Self::McpDisabled { .. } => "paseo_mcp_disabled",
            Self::TooLarge { .. } => "paseo_request_too_large",
            Self::Protocol(_) => "paseo_protocol_error",
            Self::Tool { .. } => "paseo_tool_failed",
            Self::AgentNotFound(_) => "paseo_agent_not_found",
            Self::CallerNotFound(_) => "paseo_caller_not_found",
            Self::AgentContextMissing => "paseo_agent_context_missing",
            Self::Untrusted => "project_not_trusted",
            Self::SubagentNotFound(_) => "subagent_not_found",
            Self::TooManySubagents => "subagent_limit_reached",
            Self::UnknownProfile { .. } => "profile_not_found",
            Self::InvalidArgument(_) => "invalid_argument",
            Self::Lock { .. } => "subagent_lock_failed",
        }
    }

    /// Whether the daemon was away, so that a later call may work.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::NoAnswer { .. })
    }
}
