//! The Web API, which reports most errors inside an answer of 200.

use paseo_engine::AdapterError;
use reqwest::Method;
use serde_json::Value;

use super::Slack;
use super::event::{Identity, Thread};
use crate::Secret;
use crate::connections::http::{self, Call};
use crate::connections::json::Fields;

const REFUSED_TOKEN: [&str; 8] = [
    "invalid_auth",
    "not_authed",
    "account_inactive",
    "team_disabled",
    "token_revoked",
    "token_expired",
    "missing_scope",
    "not_allowed_token_type",
];
const PASSING: [&str; 5] = ["ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"];
/// What was asked for is so already.
const HARMLESS: [&str; 2] = ["already_reacted", "no_reaction"];
const PAGES: usize = 10;

impl Slack {
    pub(super) fn call(&self, method: &str, token: &Secret) -> Result<Call<'_>, AdapterError> {
        self.http.call(Method::POST, [method]).bucket(method).authorization("Bearer ", &self.link.secret(token)?)
    }

    /// A call that is harmless to repeat. Some of these take only forms.
    pub(super) async fn get(&self, method: &str, arguments: &[(&str, &str)]) -> Result<Value, AdapterError> {
        answer(method, self.call(method, &self.settings.bot_token)?.form(arguments).repeatable()).await
    }

    /// A call about a message. Its rate limit is the channel's.
    pub(super) async fn post(&self, method: &str, message: &Value) -> Result<Value, AdapterError> {
        let bucket = format!("{method} {}", message["channel"]);
        answer(method, self.call(method, &self.settings.bot_token)?.bucket(bucket).json(message)).await
    }

    pub(super) async fn identity(&self) -> Result<&Identity, AdapterError> {
        let ask = || async {
            let us = self.get("auth.test", &[]).await?;
            let user = us.text("/user_id").ok_or_else(|| http::lacks("Slack", "the bot's user id"))?.to_owned();
            let team = us.text("/team_id").filter(|_| us["is_enterprise_install"] != true).map(str::to_owned);
            // This needs `users:read`, without which all else still works.
            let app = match self.get("bots.info", &[("bot", us.text("/bot_id").unwrap_or_default())]).await {
                Err(error @ AdapterError::Transient(_)) => return Err(error),
                bot => bot.unwrap_or_default().text("/bot/app_id").map(str::to_owned),
            };
            Ok(Identity { user, team, app })
        };
        self.identity.get_or_try_init(ask).await
    }

    /// A thread's messages, oldest first, and whether they are all there. An error after the first page leaves some.
    pub(super) async fn replies(
        &self,
        at: &Thread,
        extra: &[(&str, &str)],
    ) -> Result<(Vec<Value>, bool), AdapterError> {
        let (mut messages, mut cursor) = (Vec::new(), String::new());
        for page in 0..PAGES {
            let mut arguments = [&[("channel", &*at.channel), ("ts", &at.thread)], extra].concat();
            arguments.extend((page > 0).then_some(("cursor", &*cursor)));
            let answer = match self.get("conversations.replies", &arguments).await {
                Err(_) if page > 0 => break,
                answer => answer?,
            };
            messages.extend_from_slice(answer.list("/messages"));
            match answer.text("/response_metadata/next_cursor") {
                Some(next) => cursor = next.to_owned(),
                None => return Ok((messages, true)),
            }
        }
        Ok((messages, false))
    }
}

pub(super) async fn answer(method: &str, call: Call<'_>) -> Result<Value, AdapterError> {
    let body = call.send().await?.success("/error")?;
    let error = match body.text("/error") {
        _ if body["ok"] == true => return Ok(body),
        Some(error) if HARMLESS.contains(&error) => return Ok(body),
        Some(error) => error,
        None => return Err(http::lacks("Slack", "a result")),
    };
    let needed = body.text("/needed").map(|scope| format!(" ({scope:.100})")).unwrap_or_default();
    let message = format!("Slack refused {method}: {error:.100}{needed}");
    Err(match error {
        _ if REFUSED_TOKEN.contains(&error) => AdapterError::Credentials(message),
        _ if PASSING.contains(&error) => AdapterError::Transient(message),
        _ => AdapterError::Permanent(message),
    })
}
