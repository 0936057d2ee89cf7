//! Slack's payloads as events.

use std::ops::Range;

use paseo_engine::{Address, DropReason, Event, Fact};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connections::json::Fields;
use crate::connections::service::Rejection;

pub(super) const MENTION: &str = "slack.mention";

/// Who our tokens say that we are.
#[derive(Debug, Clone, Default)]
pub(in crate::connections) struct Identity {
    pub(super) user: String,
    /// `None` for an app that is installed across an organization.
    pub(super) team: Option<String>,
    pub(super) app: Option<String>,
}

impl Identity {
    pub(super) fn is_app(&self, app: Option<&str>) -> bool {
        self.app.is_none() || app.is_none() || self.app.as_deref() == app
    }

    fn is_team(&self, team: Option<&str>) -> bool {
        self.team.is_none() || self.team.as_deref() == team
    }
}

/// Where a mention was made: an event's `reply_to`.
#[derive(Serialize, Deserialize)]
pub(in crate::connections) struct Thread {
    pub(super) channel: String,
    pub(super) thread: String,
    pub(super) message: String,
    /// The mention itself, for `paseo.context`.
    pub(super) trigger: Value,
}

/// The event of a callback or a Socket Mode envelope, with no connection to ask.
pub(in crate::connections) fn offline(payload: &Value, bot: Option<&str>) -> Result<Option<Event>, Rejection> {
    let payload = if payload["envelope_id"].is_string() { &payload["payload"] } else { payload };
    let bot = bot.or(payload.text("/authorizations/0/user_id")).or(payload.text("/authed_users/0"));
    mention(payload, bot.map(|user| Identity { user: user.to_owned(), ..Identity::default() }).as_ref())
}

/// `None` for anything but `app_mention`, such as the `message` event that is its twin.
pub(super) fn mention(payload: &Value, us: Option<&Identity>) -> Result<Option<Event>, Rejection> {
    if payload["type"] != "event_callback" || payload["event"]["type"] != "app_mention" {
        return Ok(None);
    }
    let (message, team) = (&payload["event"], payload.required("/team_id")?);
    let (channel, ts) = (payload.required("/event/channel")?, payload.required("/event/ts")?);
    let (user, raw) = (message.text("/user"), message.text("/text").unwrap_or_default());
    let thread = message.text("/thread_ts").unwrap_or(ts);

    // The mention is found before decoding, or a typed `<@U1>` would count as one.
    let found = us.and_then(|us| find_mention(raw, &us.user));
    let mut event = Event::new(MENTION, decode(raw))
        // An edited post comes again under a new event id.
        .key(format!("message:{channel}:{ts}"))
        .fact("workspace", Fact::exact([team]))
        .fact("channel", Fact::exact([channel]));
    event.keys.extend(payload.text("/event_id").map(|id| format!("event:{id}")));
    event.sender.values.extend(user.map(str::to_owned));
    event.conversation = Some(format!("slack:{team}:{channel}:{thread}"));
    if let Some(found) = &found {
        event.address = Address::Mention(decode(&raw[..found.start]).len()..decode(&raw[..found.end]).len());
    }
    let trigger = super::context::message(message, channel);
    event.reply_to =
        Some(json!(Thread { channel: channel.into(), thread: thread.into(), message: ts.into(), trigger }));

    // In a shared channel the envelope may name the other team, and ours is among the authorizations.
    let mut teams = payload.list("/authorizations").iter().chain([payload]).map(|it| it.text("/team_id"));
    let from_bot = message.text("/bot_id").is_some() || message["subtype"] == "bot_message";
    let refused = match us {
        None => Some((DropReason::ConfigurationUnavailable, "the bot's own user id is not known")),
        Some(us) if !us.is_app(payload.text("/api_app_id")) => {
            Some((DropReason::NoProjectRoute, "it is for another app"))
        }
        Some(us) if !teams.any(|team| us.is_team(team)) => {
            Some((DropReason::ConfigurationUnavailable, "the bot token is for another workspace"))
        }
        Some(us) if from_bot || user == Some(&us.user) => Some((DropReason::TriggerFiltersRejected, "a bot wrote it")),
        Some(_) => found.is_none().then_some((DropReason::TriggerFiltersRejected, "it does not mention the bot")),
    };
    event.refused = refused.map(|(reason, why)| (reason, why.to_owned()));
    Ok(Some(event))
}

/// `<@U1>`, or the older `<@U1|name>`.
fn find_mention(text: &str, bot: &str) -> Option<Range<usize>> {
    let opening = format!("<@{bot}");
    let (start, _) = text.match_indices(&opening).find(|(at, _)| text[at + opening.len()..].starts_with(['>', '|']))?;
    Some(start..start + text[start..].find('>')? + 1)
}

pub(super) fn decode(mrkdwn: &str) -> String {
    mrkdwn.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// Who pressed a button in our workspace, and the button's value.
pub(in crate::connections) fn press<'a>(payload: &'a Value, us: &Identity) -> Option<(&'a str, &'a str)> {
    let ours = us.is_app(payload.text("/api_app_id")) && us.is_team(payload.text("/team/id"));
    payload.text("/user/id").zip(payload.text("/actions/0/value")).filter(|_| ours)
}
