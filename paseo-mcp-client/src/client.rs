//! The transport: one JSON-RPC message a request, with no session.

use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::endpoint::Endpoint;
use crate::error::Error;

/// The largest request that a daemon takes, as JSON.
pub const MAX_REQUEST_BYTES: usize = 100_000;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A daemon gives a fetch and a new worktree two minutes each.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

/// A connection to one daemon. Clones share it.
///
/// ```no_run
/// use paseo_mcp_client::{AgentQuery, Client, Endpoint};
///
/// # async fn list() -> Result<(), paseo_mcp_client::Error> {
/// let client = Client::new(Endpoint::from_env()?)?;
/// for agent in client.agents(&AgentQuery::default()).await? {
///     println!("{} is {}", agent.id, agent.status);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Client {
    http: reqwest::Client,
    endpoint: Arc<Endpoint>,
    pub(crate) caller: Option<Arc<str>>,
}

impl Client {
    /// A client for the daemon at `endpoint`. Nothing is dialled before the first call, and never through a proxy.
    ///
    /// # Errors
    ///
    /// If TLS cannot be set up.
    pub fn new(endpoint: Endpoint) -> Result<Self, Error> {
        let mut http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(CALL_TIMEOUT)
            // The daemon closes a connection after five idle seconds, which would race with the next request.
            .pool_idle_timeout(Duration::from_secs(3));
        if endpoint.url.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        if let Some(path) = &endpoint.socket {
            #[cfg(unix)]
            let dialling = http.unix_socket(path.as_path());
            #[cfg(windows)]
            let dialling = http.windows_named_pipe(path.as_path());
            http = dialling;
        }
        let http =
            http.build().map_err(|error| Error::Unreachable { address: endpoint.to_string(), source: error.into() })?;
        Ok(Self { http, endpoint: Arc::new(endpoint), caller: None })
    }

    /// The same connection, calling as this agent: what it creates becomes that agent's child.
    #[must_use]
    pub fn as_agent(&self, id: &str) -> Self {
        Self { caller: Some(id.into()), ..self.clone() }
    }

    /// Calls any of the daemon's tools, and decodes its structured result.
    ///
    /// # Errors
    ///
    /// If the daemon cannot be reached, refuses the call, or answers with something other than a `T`.
    pub async fn call<T: DeserializeOwned>(&self, tool: &str, arguments: Value) -> Result<T, Error> {
        let params = json!({ "name": tool, "arguments": arguments });
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let mut answer = self.post(request.to_string()).await?;
        let refusal = match &answer["result"] {
            result if result["isError"] == true => Some(&result["content"][0]["text"]),
            _ => answer.get("error").filter(|error| !error.is_null()).map(|error| &error["message"]),
        };
        if let Some(message) = refusal {
            return Err(refused(tool, message.as_str().unwrap_or("it gave no reason")));
        }
        let content = answer.pointer_mut("/result/structuredContent").map(Value::take).unwrap_or_default();
        serde_json::from_value(content).map_err(|error| Error::Protocol(format!("{tool}: {error}")))
    }

    /// Sends one message, and returns the object that answers it.
    async fn post(&self, body: String) -> Result<Value, Error> {
        let bytes = body.len();
        if bytes > MAX_REQUEST_BYTES {
            return Err(Error::TooLarge { bytes });
        }
        let mut url = self.endpoint.url.clone();
        let others = self.endpoint.url.query_pairs().filter(|(key, _)| key != "callerAgentId");
        let caller = self.caller.as_deref().map(|id| ("callerAgentId".into(), id.into()));
        url.set_query(None);
        for (key, value) in others.chain(caller) {
            url.query_pairs_mut().append_pair(&key, &value);
        }
        let mut request = self
            .http
            .post(url)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json, text/event-stream")
            .body(body);
        if let Some(password) = &self.endpoint.password {
            request = request.bearer_auth(password.expose_secret());
        }
        let address = || self.endpoint.to_string();
        let lost = |error: reqwest::Error| match error {
            error if error.is_builder() => Error::InvalidArgument("PASEO_PASSWORD holds a control character".into()),
            error if error.is_connect() => {
                Error::Unreachable { address: address(), source: error.without_url().into() }
            }
            error => Error::NoAnswer { address: address(), source: error.without_url().into() },
        };
        let response = request.send().await.map_err(lost)?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED if self.endpoint.password.is_some() => return Err(Error::WrongPassword),
            StatusCode::UNAUTHORIZED => return Err(Error::PasswordRequired),
            StatusCode::FORBIDDEN => return Err(Error::HostRefused { address: address() }),
            StatusCode::NOT_FOUND => return Err(Error::McpDisabled { address: address() }),
            StatusCode::PAYLOAD_TOO_LARGE => return Err(Error::TooLarge { bytes }),
            status if status.is_server_error() => {
                return Err(Error::NoAnswer { address: address(), source: format!("HTTP {status}").into() });
            }
            status => return Err(Error::Protocol(format!("HTTP {status}"))),
        }
        let streamed =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let text = response.text().await.map_err(lost)?;
        let answer =
            if streamed { text.lines().find_map(|line| answer(line.strip_prefix("data:")?)) } else { answer(&text) };
        answer.ok_or_else(|| Error::Protocol("it holds no JSON-RPC response".into()))
    }
}

fn answer(json: &str) -> Option<Value> {
    serde_json::from_str(json).ok().filter(|message: &Value| message.get("result").or(message.get("error")).is_some())
}

/// The daemon has no error codes, so the two refusals that callers act on are told by their text.
fn refused(tool: &str, message: &str) -> Error {
    let missing = |prefix| Some(message.strip_prefix(prefix)?.strip_suffix(" not found")?.to_owned());
    missing("Agent ")
        .map(Error::AgentNotFound)
        .or_else(|| missing("Parent agent ").map(Error::CallerNotFound))
        .unwrap_or_else(|| Error::Tool { tool: tool.to_owned(), message: message.to_owned() })
}

/// The growing pause between looks at an agent. No tool waits for one, and a daemon with a password spends half a
/// second on each call.
#[derive(Debug, Clone, Copy)]
pub struct PollDelay {
    next: Duration,
    longest: Duration,
}

impl PollDelay {
    /// Pauses that start at `first` and grow to six times that.
    pub fn starting_at(first: Duration) -> Self {
        Self { next: first, longest: first * 6 }
    }

    /// Takes the next pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next).await;
        self.next = (self.next * 3 / 2).min(self.longest);
    }
}

impl Default for PollDelay {
    fn default() -> Self {
        Self::starting_at(Duration::from_millis(500))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{FakeDaemon, Reply};

    async fn failure(endpoint: Endpoint) -> Error {
        Client::new(endpoint).unwrap().profiles().await.unwrap_err()
    }

    #[tokio::test]
    async fn each_fault_has_its_own_error() {
        let daemon = FakeDaemon::start(|_| Reply::Hang).await;
        daemon.require_password("right");
        assert!(matches!(failure(daemon.endpoint()).await, Error::PasswordRequired));
        assert!(matches!(failure(daemon.endpoint().password("wrong")).await, Error::WrongPassword));
        let elsewhere = Endpoint::at(&daemon.url().replace("agents", "other")).unwrap();
        assert!(matches!(failure(elsewhere).await, Error::McpDisabled { .. }));

        let client = Client::new(daemon.endpoint().password("right")).unwrap();
        let error = client.prompt("a", &"é".repeat(MAX_REQUEST_BYTES / 2)).await.unwrap_err();
        assert!(matches!(error, Error::TooLarge { .. }), "{error}");
        assert_eq!(daemon.calls("send_agent_prompt").len(), 0);
        assert!(matches!(client.agent("nobody").await, Err(Error::AgentNotFound(id)) if id == "nobody"));
    }

    #[tokio::test]
    async fn a_port_that_nobody_listens_on_is_unreachable() {
        let held = tokio::net::TcpSocket::new_v4().unwrap();
        held.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = held.local_addr().unwrap().to_string();
        let error = failure(Endpoint::at(&format!("http://{address}/mcp/agents?key=hunter2")).unwrap()).await;
        assert!(matches!(&error, Error::Unreachable { address: named, .. } if *named == address), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }

    #[cfg(unix)]
    #[tokio::test]
    async fn a_unix_socket_and_a_plain_json_answer() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("paseo.sock");
        let answer = json!({ "result": { "structuredContent": { "profiles": [{ "name": "One", "model": null }] } } });
        let app = axum::Router::new().route("/mcp/agents", axum::routing::post(async move || axum::Json(answer)));
        tokio::spawn(axum::serve(tokio::net::UnixListener::bind(&path).unwrap(), app).into_future());
        let host = |name: &str| (name == "PASEO_HOST").then(|| path.display().to_string());
        let client = Client::new(Endpoint::discover(host, |_| None).unwrap()).unwrap();
        assert_eq!(client.profiles().await.unwrap()[0].name, "One");
    }
}
