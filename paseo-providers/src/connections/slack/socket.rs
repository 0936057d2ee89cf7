//! Socket Mode: events over a connection that we open, so that no port need be public.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use paseo_engine::{AdapterError, Engine, TriggerSource};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::{Slack, api};
use crate::Secret;
use crate::connections::backoff::Backoff;
use crate::connections::json::Fields;
use crate::connections::service::{Delivery, Rejection, Service};
use crate::connections::socket::{Frame, Socket, lost};
use crate::connections::{http, intake};

const SILENCE: Duration = Duration::from_secs(30);
const PONG: Duration = Duration::from_secs(5);
/// How long a socket that is being replaced is still read. Slack closes it sooner.
const OVERLAP: Duration = Duration::from_secs(60);
const OPEN: &str = "apps.connections.open";

pub(super) struct Listener(pub(super) Arc<Slack>);

#[async_trait]
impl TriggerSource for Listener {
    async fn listen(&self, engine: Engine) -> Result<(), AdapterError> {
        let slack = &self.0;
        let Some(token) = &slack.settings.app_token else {
            // The first webhook then need not wait for this, and a bad token shows at once.
            return slack.identity().await.map(drop);
        };
        let (mut backoff, mut retiring) = (Backoff::patient(), JoinSet::new());
        loop {
            let began = Instant::now();
            let ended = async {
                let mut socket = open(slack, token).await?;
                tracing::info!(connection = slack.link.slug, "connected to Slack");
                serve(slack, &engine, &mut socket).await.map(|()| socket)
            };
            match ended.await {
                // Slack goes on sending to the old socket until it closes it.
                Ok(mut socket) => {
                    let (slack, engine) = (slack.clone(), engine.clone());
                    let drain = async move { while serve(&slack, &engine, &mut socket).await.is_ok() {} };
                    retiring.spawn(timeout(OVERLAP, drain));
                }
                Err(error @ AdapterError::Credentials(_)) => return Err(error),
                Err(error) => tracing::warn!(connection = slack.link.slug, %error, "connecting to Slack again"),
            }
            while retiring.try_join_next().is_some() {}
            if began.elapsed() > SILENCE {
                backoff = Backoff::patient();
            }
            backoff.wait().await;
            tokio::time::sleep(slack.http.paused_for(OPEN)).await;
        }
    }
}

async fn open(slack: &Slack, token: &Secret) -> Result<Socket, AdapterError> {
    let us = slack.identity().await?;
    let answer = api::answer(OPEN, slack.call(OPEN, token)?.form(&[])).await?;
    let url =
        answer.text("/url").and_then(|url| url.parse().ok()).ok_or_else(|| http::lacks("Slack", "a socket URL"))?;
    let (socket, hello) = Socket::open(&slack.http, &url).await?;
    if hello["type"] != "hello" {
        return Err(lost(hello.text("/reason").unwrap_or("it did not say hello")));
    }
    if !us.is_app(hello.text("/connection_info/app_id")) {
        return Err(AdapterError::Credentials("Slack's `app_token` and `bot_token` belong to different apps".into()));
    }
    Ok(socket)
}

/// Takes envelopes until Slack asks for a new socket.
async fn serve(slack: &Arc<Slack>, engine: &Engine, socket: &mut Socket) -> Result<(), AdapterError> {
    let service: Arc<dyn Service> = slack.clone();
    loop {
        let frame = match timeout(SILENCE, socket.next()).await {
            Ok(frame) => frame,
            Err(_) => {
                socket.ping().await?;
                timeout(PONG, socket.next()).await.map_err(|_| lost("it fell silent"))?
            }
        };
        let mut envelope = match frame {
            Frame::Json(envelope) if envelope.is_object() => envelope,
            Frame::Closed(_) => return Err(lost("Slack closed it")),
            _ => continue,
        };
        if envelope["type"] == "disconnect" {
            return match envelope.text("/reason").unwrap_or("Slack disconnected") {
                "warning" | "refresh_requested" => Ok(()),
                "link_disabled" => Err(AdapterError::Credentials("Socket Mode is turned off for the Slack app".into())),
                reason => Err(lost(reason)),
            };
        }
        let Some(id) = envelope.text("/envelope_id").map(str::to_owned) else { continue };
        let delivery = Delivery { payload: envelope["payload"].take(), ..Delivery::default() };
        match intake::accept(&service, engine, delivery).await {
            Ok(_) => {}
            // Slack sends it again for want of an acknowledgement.
            Err(Rejection::Unavailable(cause)) => {
                tracing::error!(connection = slack.link.slug, cause, "cannot take an event");
                continue;
            }
            Err(rejection) => tracing::warn!(connection = slack.link.slug, %rejection, "ignored an envelope"),
        }
        socket.send(&json!({"envelope_id": id})).await?;
    }
}
