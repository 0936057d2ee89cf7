//! Replies, reactions and decision buttons in the thread of a mention, whichever chat it was made in.

use std::sync::Arc;

use async_trait::async_trait;
use paseo_engine::store::{Store, StoreError};
use paseo_engine::{AdapterError, Notice, NoticeKind, Output, Records, Reply, RequestView};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ballot;
use super::notice::{self, Phase};
use super::posting::address;

#[async_trait]
pub(super) trait Chat: Send + Sync + 'static {
    /// Where a mention was made: an event's `reply_to`.
    type Place: DeserializeOwned + Send + Sync;

    /// Markdown as messages that the service takes, and that ping nobody.
    fn messages(markdown: &str) -> Vec<Value>;

    /// The message that has a request's buttons while it is open.
    fn state(request: &RequestView) -> Value;

    /// [Delivers](super::posting::Destination::deliver) messages, and returns what [`Chat::edit`] knows the last by.
    async fn say(&self, at: &Self::Place, parts: &[Value], key: &str, repeat: bool) -> Result<String, AdapterError>;

    async fn edit(&self, at: &Self::Place, id: &str, message: Value) -> Result<(), AdapterError>;

    /// Puts a phase's reaction on the mention, or takes it off.
    async fn react(&self, at: &Self::Place, phase: Phase, shown: bool) -> Result<(), AdapterError>;

    async fn context(&self, at: Self::Place) -> Result<Value, AdapterError>;
}

pub(super) struct Replies<C> {
    chat: Arc<C>,
    /// The messages whose buttons are live, so that any process can take them away.
    buttons: Records,
}

impl<C> Replies<C> {
    pub(super) fn new(chat: Arc<C>, store: &Arc<dyn Store>) -> Self {
        Self { chat, buttons: Records::new(store.clone(), "connections.buttons") }
    }
}

#[async_trait]
impl<C: Chat> Output for Replies<C> {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        let at = address(&reply.address)?;
        self.chat.say(&at, &C::messages(&reply.content), &reply.key, reply.repeat).await.map(drop)
    }

    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        let (chat, at) = (&self.chat, address(&notice.address)?);
        let key = |request: &RequestView| format!("{}:{}", request.run, request.number);
        let unavailable = |error: StoreError| AdapterError::Transient(error.to_string());
        match &notice.kind {
            NoticeKind::Asked(request) => {
                let mut parts = C::messages(&ballot::question(request));
                parts.push(C::state(request));
                let id = chat.say(&at, &parts, &notice.key, notice.repeat).await?;
                self.buttons.put(&key(request), &id).await.map_err(unavailable)
            }
            NoticeKind::Answered(request) => {
                if let Some(id) = self.buttons.get::<String>(&key(request)).await.map_err(unavailable)? {
                    chat.edit(&at, &id, C::state(request)).await?;
                }
                self.buttons.remove(&key(request)).await.map(drop).map_err(unavailable)
            }
            _ => {
                let mut results = Vec::new();
                if let Some(text) = notice::failure(&notice) {
                    results.push(chat.say(&at, &C::messages(&text), &notice.key, notice.repeat).await.map(drop));
                }
                if let Some(phase) = Phase::of(&notice) {
                    results.push(chat.react(&at, phase, true).await);
                    for earlier in Phase::ALL.into_iter().filter(|&earlier| phase.replaces(earlier)) {
                        results.push(chat.react(&at, earlier, false).await);
                    }
                }
                notice::worst(results)
            }
        }
    }

    async fn context(&self, place: &Value) -> Result<Value, AdapterError> {
        self.chat.context(address(place)?).await
    }
}
