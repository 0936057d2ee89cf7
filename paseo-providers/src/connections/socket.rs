//! A WebSocket that carries JSON.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use paseo_engine::AdapterError;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{Connector, MaybeTlsStream, WebSocketStream};
use url::Url;

use super::http::Http;

/// How long the other end has to shake hands, say hello or take a frame.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Socket(WebSocketStream<MaybeTlsStream<TcpStream>>);

pub(super) enum Frame {
    Json(Value),
    /// A sign of life, and no more.
    Other,
    /// The link is gone, with this close code if the other end gave one.
    Closed(Option<u16>),
}

impl Socket {
    /// Connects, and returns the first message too. The URL may be a secret, so no error holds it.
    pub(super) async fn open(http: &Http, url: &Url) -> Result<(Self, Value), AdapterError> {
        let connector = Some(Connector::Rustls(http.socket_tls(url)?));
        let open = async {
            let connected = tokio_tungstenite::connect_async_tls_with_config(url.as_str(), None, true, connector).await;
            let mut socket = Self(connected.map_err(|error| error.to_string().replace(url.as_str(), "it"))?.0);
            loop {
                match socket.next().await {
                    Frame::Json(hello) => return Ok((socket, hello)),
                    Frame::Other => {}
                    Frame::Closed(_) => return Err("it was closed at once".to_owned()),
                }
            }
        };
        let opened = timeout(PATIENCE, open).await.unwrap_or_else(|_| Err("it did not answer".to_owned()));
        opened.map_err(|why| AdapterError::Transient(format!("cannot open the socket: {why}")))
    }

    /// Safe to cancel. A close frame counts at once, because a server may leave TCP open after it.
    pub(super) async fn next(&mut self) -> Frame {
        match self.0.next().await {
            Some(Ok(Message::Text(text))) => serde_json::from_str(&text).map_or(Frame::Other, Frame::Json),
            Some(Ok(Message::Close(frame))) => Frame::Closed(frame.map(|frame| frame.code.into())),
            Some(Ok(_)) => Frame::Other,
            Some(Err(_)) | None => Frame::Closed(None),
        }
    }

    pub(super) async fn send(&mut self, json: &Value) -> Result<(), AdapterError> {
        self.write(Message::text(json.to_string())).await
    }

    pub(super) async fn ping(&mut self) -> Result<(), AdapterError> {
        self.write(Message::Ping(Default::default())).await
    }

    async fn write(&mut self, message: Message) -> Result<(), AdapterError> {
        match timeout(PATIENCE, self.0.send(message)).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(lost("it takes no more frames")),
        }
    }
}

pub(super) fn lost(why: &str) -> AdapterError {
    AdapterError::Transient(format!("the socket is lost: {why}"))
}
