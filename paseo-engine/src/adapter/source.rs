//! Where events come from.

use async_trait::async_trait;

use super::AdapterError;
use crate::engine::Engine;

/// Brings events to an engine, from a socket, a queue or a timer. Webhooks are routers that the host mounts instead.
#[async_trait]
#[auto_impl::auto_impl(Arc)]
pub trait TriggerSource: Send + Sync + 'static {
    /// [Submits](Engine::submit) events until the engine shuts down, which drops this future.
    ///
    /// Acknowledge an event to its service only once `submit` has returned it as stored.
    ///
    /// # Errors
    ///
    /// If it cannot go on. It is logged, and the source is not started again.
    async fn listen(&self, engine: Engine) -> Result<(), AdapterError>;
}
