//! Reading a service's raw payload with no connection and no I/O.

use paseo_engine::Event;

use super::service::{Delivery, Rejection};
use super::{intake, json};

/// A payload as a service sends it, and what a live connection would know besides.
///
/// ```
/// use paseo_providers::connections::Payload;
///
/// let body = br#"{"action": "opened", "issue": {"number": 8, "title": "Hi"}, "sender": {"login": "octocat"}}"#;
/// let mut payload = Payload::new("github", body);
/// payload.event_type = Some("issues");
/// # #[cfg(feature = "github")]
/// assert_eq!(payload.event()?.unwrap().names, ["github.issues", "github.issue_created"]);
/// # Ok::<(), paseo_providers::connections::PayloadError>(())
/// ```
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Payload<'a> {
    /// One of [`SOURCES`](Self::SOURCES).
    pub source: &'a str,
    /// The webhook's body, a Socket Mode envelope or a gateway frame.
    pub body: &'a [u8],
    /// For GitHub, the header `X-GitHub-Event`.
    pub event_type: Option<&'a str>,
    /// Who we are on the service: the bot's user id, login or account id. For Discord, the ids of its roles may follow
    /// after commas. A Slack payload usually tells.
    pub bot: Option<&'a str>,
    /// The slug of the connection that it came through.
    pub connection: Option<&'a str>,
}

/// Why a [`Payload`] cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PayloadError {
    /// There is no such source in this build.
    #[error("`{0}` is not one of: {known}", known = Payload::SOURCES.join(", "))]
    UnknownSource(String),
    /// GitHub's payloads do not say what they are.
    #[error("a GitHub payload needs its event type, such as `issue_comment`")]
    NoEventType,
    /// A live connection would answer 400.
    #[error("{0}")]
    Malformed(String),
}

impl From<Rejection> for PayloadError {
    fn from(rejection: Rejection) -> Self {
        Self::Malformed(rejection.to_string())
    }
}

impl<'a> Payload<'a> {
    /// The sources of this build.
    pub const SOURCES: &'static [&'static str] = &[
        #[cfg(feature = "slack")]
        "slack",
        #[cfg(feature = "github")]
        "github",
        #[cfg(feature = "discord")]
        "discord",
        #[cfg(feature = "jira")]
        "jira",
        #[cfg(feature = "linear")]
        "linear",
        #[cfg(feature = "webhook")]
        "webhook",
    ];

    /// `body`, as sent by `source`.
    pub fn new(source: &'a str, body: &'a [u8]) -> Self {
        Self { source, body, event_type: None, bot: None, connection: None }
    }

    /// Its event, or `None` if it is only acknowledged, as a ping or a button press is. Whatever a live connection
    /// would look up, such as a Slack user's name, is missing from it.
    ///
    /// # Errors
    ///
    /// If it is not a payload of that source.
    pub fn event(&self) -> Result<Option<Event>, PayloadError> {
        let name = self.event_type.unwrap_or_default().to_owned();
        let delivery = Delivery { name, payload: json::object(self.body)?, ..Delivery::default() };
        let mut event: Option<Event> = match self.source {
            #[cfg(feature = "slack")]
            "slack" => super::slack::offline(&delivery.payload, self.bot),
            #[cfg(feature = "github")]
            "github" if delivery.name.is_empty() => return Err(PayloadError::NoEventType),
            #[cfg(feature = "github")]
            "github" => super::github::event(&delivery, self.bot),
            #[cfg(feature = "discord")]
            "discord" => super::discord::offline(&delivery.payload, self.bot),
            #[cfg(feature = "jira")]
            "jira" => super::jira::event(&delivery.payload, self.bot),
            #[cfg(feature = "linear")]
            "linear" => super::linear::event(&delivery, self.bot, None),
            #[cfg(feature = "webhook")]
            "webhook" => Ok(Some(super::webhook::event(&delivery.payload, self.connection, None))),
            other => Err::<Result<_, Rejection>, _>(PayloadError::UnknownSource(other.to_owned()))?,
        }?;
        if let (Some(event), Some(slug)) = (&mut event, self.connection) {
            intake::came_through(event, slug);
        }
        Ok(event)
    }
}
