//! The gateway: one session, resumed after a dropped link or a restart.
//!
//! There are no acknowledgements. The sequence number stands for one: it moves only once a dispatch is stored, and
//! resuming replays all that came after it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use paseo_engine::{AdapterError, Engine, NodeId, Records, TriggerSource};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use url::Url;

use super::Discord;
use crate::connections::backoff::Backoff;
use crate::connections::json::Fields;
use crate::connections::service::{Delivery, Rejection, Service};
use crate::connections::socket::{Frame, PATIENCE, Socket, lost};
use crate::connections::{http, intake};

const DISPATCH: u64 = 0;
const HEARTBEAT: u64 = 1;
const IDENTIFY: u64 = 2;
const RESUME: u64 = 6;
const RECONNECT: u64 = 7;
const INVALID_SESSION: u64 = 9;
const HELLO: u64 = 10;
const HEARTBEAT_ACK: u64 = 11;

const GUILDS_AND_THEIR_MESSAGES: u64 = 1 | 512;
const MESSAGE_CONTENT: u64 = 32_768;

const BETWEEN_IDENTIFIES: Duration = Duration::from_secs(5);
/// Discord resets the token of a bot that uses up its day's sessions, so the last few are left alone.
const SPARE_SESSIONS: u64 = 10;
/// A session whose own address fails this often in a row is given up.
const RESUME_TRIES: u32 = 8;

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    id: String,
    url: Url,
    sequence: u64,
    /// The node that uses it. Two that resumed one session would take it from each other for ever.
    node: NodeId,
}

pub(super) struct Gateway(pub(super) Arc<Discord>);

#[async_trait]
impl TriggerSource for Gateway {
    async fn listen(&self, engine: Engine) -> Result<(), AdapterError> {
        let records = engine.records("discord.sessions");
        let session = records.get(&self.0.link.slug).await.unwrap_or_default();
        let mut client = Client { discord: &self.0, engine, records, session, identified: None, failed_resumes: 0 };
        client.save().await;
        let mut backoff = Backoff::patient();
        loop {
            let began = Instant::now();
            match client.connect().await {
                Err(error @ AdapterError::Credentials(_)) => return Err(error),
                Err(error) => tracing::warn!(connection = self.0.link.slug, %error, "connecting to Discord again"),
                Ok(()) => {}
            }
            if began.elapsed() > Duration::from_secs(60) {
                backoff = Backoff::patient();
            }
            backoff.wait().await;
            client.yield_session().await;
        }
    }
}

struct Client<'a> {
    discord: &'a Arc<Discord>,
    engine: Engine,
    records: Records,
    session: Option<Session>,
    identified: Option<Instant>,
    failed_resumes: u32,
}

impl Client<'_> {
    /// One connection, from opening to loss. It is dropped without a close frame, which would end the session.
    async fn connect(&mut self) -> Result<(), AdapterError> {
        self.discord.user().await?;
        let mut url = match &self.session {
            Some(session) => session.url.clone(),
            None => self.new_session_url().await?,
        };
        url.set_query(Some("v=10&encoding=json"));
        let opened = Socket::open(&self.discord.http, &url).await;
        self.failed_resumes = if opened.is_err() && self.session.is_some() { self.failed_resumes + 1 } else { 0 };
        if self.failed_resumes >= RESUME_TRIES {
            self.session = None;
        }
        let (mut socket, hello) = opened?;
        let interval = hello["d"]["heartbeat_interval"].as_u64().filter(|_| hello["op"] == HELLO);
        let interval = Duration::from_millis(interval.ok_or_else(|| lost("it did not say hello"))?.clamp(100, 600_000));
        socket.send(&self.greeting()?).await?;

        let (mut next_beat, mut answered) = (Instant::now() + interval.mul_f64(fastrand::f64()), true);
        loop {
            let frame = tokio::select! {
                frame = socket.next() => frame,
                () = sleep_until(next_beat), if answered => {
                    socket.send(&self.heartbeat()).await?;
                    (next_beat, answered) = (Instant::now() + interval, false);
                    self.save().await;
                    continue;
                }
                // An answer that waits behind frames which we were slow to store is no sign of a dead link.
                () = sleep_until(next_beat), if !answered => {
                    timeout(interval.min(PATIENCE), socket.next()).await.map_err(|_| lost("a heartbeat went unanswered"))?
                }
            };
            let frame = match frame {
                Frame::Json(frame) if frame.is_object() => frame,
                Frame::Closed(code) => return Err(self.closed(code)),
                _ => continue,
            };
            match frame["op"].as_u64() {
                Some(DISPATCH) => self.dispatch(frame).await?,
                Some(HEARTBEAT) => socket.send(&self.heartbeat()).await?,
                Some(HEARTBEAT_ACK) => answered = true,
                Some(RECONNECT) => return Ok(()),
                Some(INVALID_SESSION) if frame["d"] == true => return Ok(()),
                Some(INVALID_SESSION) => return Err(self.start_afresh()),
                _ => {}
            }
        }
    }

    async fn new_session_url(&mut self) -> Result<Url, AdapterError> {
        if let Some(identified) = self.identified {
            sleep_until(identified + BETWEEN_IDENTIFIES).await;
        }
        let gateway = self.discord.get(&["gateway", "bot"]).await?;
        let limit = &gateway["session_start_limit"];
        if limit["remaining"].as_u64().is_some_and(|remaining| remaining <= SPARE_SESSIONS) {
            let wait =
                limit["reset_after"].as_f64().and_then(|millis| http::seconds(millis / 1000.0)).unwrap_or(PATIENCE);
            tracing::error!(connection = self.discord.link.slug, ?wait, "the day's Discord sessions are used up");
            sleep(wait).await;
            return Err(lost("there was no session to start"));
        }
        gateway.text("/url").and_then(|url| url.parse().ok()).ok_or_else(|| http::lacks("Discord", "the gateway's URL"))
    }

    fn greeting(&mut self) -> Result<Value, AdapterError> {
        let token = self.discord.link.secret(&self.discord.settings.bot_token)?;
        let token = token.expose_secret();
        if let Some(session) = &self.session {
            return Ok(json!({"op": RESUME, "d": {"token": token, "session_id": session.id, "seq": session.sequence}}));
        }
        self.identified = Some(Instant::now());
        let intents =
            GUILDS_AND_THEIR_MESSAGES | if self.discord.settings.message_content { MESSAGE_CONTENT } else { 0 };
        let properties = json!({"os": std::env::consts::OS, "browser": "paseo-flow", "device": "paseo-flow"});
        Ok(json!({"op": IDENTIFY, "d": {"token": token, "intents": intents, "properties": properties}}))
    }

    fn heartbeat(&self) -> Value {
        json!({"op": HEARTBEAT, "d": self.session.as_ref().map(|session| session.sequence)})
    }

    async fn dispatch(&mut self, mut frame: Value) -> Result<(), AdapterError> {
        let (name, sequence) = (frame.text("/t").unwrap_or_default().to_owned(), frame["s"].as_u64().unwrap_or(0));
        if name == "READY" {
            let url = frame.text("/d/resume_gateway_url").and_then(|url| url.parse().ok());
            let session = |(id, url): (&str, _)| Session { id: id.to_owned(), url, sequence, node: self.engine.node() };
            self.session = frame.text("/d/session_id").zip(url).map(session);
            self.save().await;
            tracing::info!(connection = self.discord.link.slug, "connected to Discord");
        }
        let service: Arc<dyn Service> = self.discord.clone();
        let delivery = Delivery { name, payload: frame["d"].take(), ..Delivery::default() };
        match intake::accept(&service, &self.engine, delivery).await {
            Ok(_) => {}
            Err(Rejection::Unavailable(cause)) => return Err(lost(&format!("an event could not be stored: {cause}"))),
            Err(rejection) => tracing::warn!(connection = self.discord.link.slug, %rejection, "ignored a dispatch"),
        }
        if let Some(session) = &mut self.session {
            session.sequence = session.sequence.max(sequence);
        }
        Ok(())
    }

    fn closed(&mut self, code: Option<u16>) -> AdapterError {
        let fatal = |why: &str| AdapterError::Credentials(format!("Discord closed the gateway: {why}"));
        match code {
            Some(4004) => fatal("it refuses the bot token"),
            Some(4010 | 4011) => fatal("the bot is in so many servers that it needs shards"),
            Some(4012) => fatal("it no longer speaks version 10"),
            Some(4013 | 4014) => fatal("turn on the bot's Message Content intent, or set `message_content: false`"),
            Some(4007 | 4009) => self.start_afresh(),
            _ => lost("Discord closed it"),
        }
    }

    fn start_afresh(&mut self) -> AdapterError {
        self.session = None;
        lost("its session has ended, and mentions that were made meanwhile are missed")
    }

    /// Keeps the session for the next process. An older sequence number only replays more, so failing is harmless.
    async fn save(&mut self) {
        if let Some(session) = &mut self.session {
            session.node = self.engine.node();
            self.records.put(&self.discord.link.slug, session).await.ok();
        }
    }

    /// Leaves the session to another node that has taken it over.
    async fn yield_session(&mut self) {
        if let Ok(Some(stored)) = self.records.get::<Session>(&self.discord.link.slug).await {
            self.session.take_if(|ours| ours.id == stored.id && ours.node != stored.node);
        }
    }
}
