//! The loopback server through which this machine's agents reach the hub's tools.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use paseo_engine::{Engine, Execution, Failure};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::hub;

/// One for each engine, from its first agent until it closes.
#[derive(Default)]
pub(super) struct Servers(Mutex<Vec<(Engine, SocketAddr)>>);

impl Servers {
    /// The address of an execution's tools.
    pub(super) async fn url(self: &Arc<Self>, execution: &Execution) -> Result<String, Failure> {
        let address = self.address(execution.engine()).await;
        let address = address.map_err(|error| Failure::could_not_run(format!("cannot listen on loopback: {error}")))?;
        Ok(format!("http://{address}{}", hub::path(execution.id())))
    }

    async fn address(self: &Arc<Self>, engine: &Engine) -> std::io::Result<SocketAddr> {
        let mut servers = self.0.lock().await;
        if let Some((_, address)) = servers.iter().find(|(served, _)| served == engine) {
            return Ok(*address);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        servers.push((engine.clone(), address));
        let (servers, engine) = (Arc::clone(self), engine.clone());
        let server = axum::serve(listener, hub::router(engine.clone(), hub::Settings::default()));
        tokio::spawn(
            server
                .with_graceful_shutdown(async move {
                    engine.closed().await;
                    servers.0.lock().await.retain(|(served, _)| *served != engine);
                })
                .into_future(),
        );
        Ok(address)
    }
}
