//! JSON-RPC over a [`Wire`], as Codex and ACP agents speak it.

use paseo_engine::Failure;
use serde_json::{Value, json};

use super::text;
use super::wire::Wire;

/// Takes what an agent sends of its own accord.
pub(super) trait Listener {
    fn notified(&mut self, method: &str, params: &Value) -> Result<(), Failure>;

    /// The answer to a request, or `None` if there is no such method.
    fn asked(&mut self, method: &str, params: &Value) -> Option<Value>;
}

/// A request's `result` or `error`.
pub(super) type Answer = Result<Value, Value>;

pub(super) struct Rpc<L> {
    pub(super) wire: Wire,
    pub(super) listener: L,
    requests: u64,
}

impl<L: Listener> Rpc<L> {
    pub(super) fn new(wire: Wire, listener: L) -> Self {
        Self { wire, listener, requests: 0 }
    }

    pub(super) fn notify(&self, method: &str, params: Value) {
        self.wire.send(&json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    /// Sends a request, and gives its id.
    pub(super) fn request(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        self.wire.send(&json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params }));
        self.requests
    }

    pub(super) async fn answer(&mut self, request: u64) -> Result<Answer, Failure> {
        loop {
            if let Some((id, answer)) = self.receive().await?
                && id == request
            {
                return Ok(answer);
            }
        }
    }

    pub(super) async fn call(&mut self, method: &str, params: Value) -> Result<Answer, Failure> {
        let request = self.request(method, params);
        self.answer(request).await
    }

    /// Deals with one message, and gives it back, with its request's id, if it is an answer.
    pub(super) async fn receive(&mut self) -> Result<Option<(Value, Answer)>, Failure> {
        let mut message = self.wire.receive().await?;
        let (id, params) = (message["id"].take(), message["params"].take());
        match text(&message["method"]) {
            "" if message["error"].is_null() => return Ok(Some((id, Ok(message["result"].take())))),
            "" => return Ok(Some((id, Err(message["error"].take())))),
            method if id.is_null() => self.listener.notified(method, &params)?,
            method => self.wire.send(&match self.listener.asked(method, &params) {
                Some(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
                None => {
                    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "Method not found" } })
                }
            }),
        }
        Ok(None)
    }
}

/// Who we say that we are.
pub(super) fn client() -> Value {
    json!({ "name": "paseo-flow", "version": env!("CARGO_PKG_VERSION") })
}
