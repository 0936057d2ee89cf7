//! The gateway's dispatches as events.

use std::collections::HashMap;

use paseo_engine::{Address, DropReason, Event, Fact};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connections::json::Fields;
use crate::connections::service::Rejection;

/// Past this many, channels are forgotten, and looked up again when they are next used.
const MOST_CHANNELS: usize = 100_000;

/// What a message does not say about itself, learnt from other dispatches.
#[derive(Default)]
pub(super) struct Known {
    pub(super) user: Option<String>,
    /// The roles that are the bot's own, by guild.
    roles: HashMap<String, Vec<String>>,
    /// Each channel's parent, if it is a thread.
    parents: HashMap<String, Option<String>>,
}

/// Where a mention was made: an event's `reply_to`.
#[derive(Serialize, Deserialize)]
pub(in crate::connections) struct Place {
    pub(super) guild: String,
    pub(super) channel: String,
    pub(super) in_thread: bool,
    pub(super) parent: Option<String>,
    pub(super) message: String,
    /// The mention itself, for `paseo.context`.
    pub(super) trigger: Value,
    /// The name of the thread, if we start one.
    pub(super) title: String,
}

impl Place {
    /// A thread that is started from a message has that message's id.
    pub(super) fn thread(&self) -> &str {
        if self.in_thread { &self.channel } else { &self.message }
    }
}

fn is_thread(kind: &Value) -> bool {
    matches!(kind.as_u64(), Some(10..=12))
}

impl Known {
    pub(super) fn learn(&mut self, name: &str, data: &Value) {
        let id = data.text("/id").unwrap_or_default();
        match name {
            "READY" => self.user = data.text("/user/id").map(str::to_owned),
            "GUILD_CREATE" | "GUILD_UPDATE" if data["roles"].is_array() => {
                let ours = |role: &&Value| self.user.is_some() && role.text("/tags/bot_id") == self.user.as_deref();
                let roles = data.list("/roles").iter().filter(ours).filter_map(|role| role.text("/id"));
                self.roles.insert(id.to_owned(), roles.map(str::to_owned).collect());
            }
            "GUILD_DELETE" => drop(self.roles.remove(id)),
            "GUILD_ROLE_CREATE" => drop(self.roles.remove(data.text("/guild_id").unwrap_or_default())),
            "THREAD_CREATE" | "THREAD_UPDATE" | "CHANNEL_UPDATE" => self.learn_channel(data),
            "THREAD_DELETE" => drop(self.parents.remove(id)),
            _ => {}
        }
        data.list("/threads").iter().for_each(|thread| self.learn_channel(thread));
    }

    fn learn_channel(&mut self, channel: &Value) {
        if self.parents.len() >= MOST_CHANNELS {
            self.parents.clear();
        }
        // The parent of an ordinary channel is its category, which `channels` does not mean.
        let parent = channel.text("/parent_id").filter(|_| is_thread(&channel["type"]));
        self.parents.insert(channel.text("/id").unwrap_or_default().to_owned(), parent.map(str::to_owned));
    }

    pub(super) fn lacks_roles(&self, message: &Value) -> bool {
        !message.list("/mention_roles").is_empty()
            && message.text("/guild_id").is_some_and(|it| !self.roles.contains_key(it))
    }

    pub(super) fn lacks_parent(&self, message: &Value) -> bool {
        let kind = &message["channel_type"];
        (kind.is_null() || is_thread(kind))
            && !self.parents.contains_key(message.text("/channel_id").unwrap_or_default())
    }
}

/// The event of a gateway frame or a bare message. `bot` is our user id, and then our roles, with commas between.
pub(in crate::connections) fn offline(frame: &Value, bot: Option<&str>) -> Result<Option<Event>, Rejection> {
    let message = match frame.get("op") {
        None => frame,
        Some(_) if frame["t"] == "MESSAGE_CREATE" => &frame["d"],
        Some(_) => return Ok(None),
    };
    let mut ids = bot.into_iter().flat_map(|ids| ids.split(',')).map(|id| id.trim().to_owned());
    let Some(user) = ids.next() else {
        let mut event = unread(message)?;
        event.refused = Some((DropReason::ConfigurationUnavailable, "the bot's own user id is not known".into()));
        return Ok(Some(event));
    };
    let roles = [(message.text("/guild_id").unwrap_or_default().to_owned(), ids.collect())].into();
    let mut known = Known { user: Some(user), roles, ..Known::default() };
    // A message does not name its thread's parent, so whoever replays one may add the channel.
    known.learn_channel(&message["channel"]);
    mention(message, &known)
}

/// What is known of a message's event before its mentions are.
pub(super) fn unread(message: &Value) -> Result<Event, Rejection> {
    let mut event = Event::new("discord.mention", message.text("/content").unwrap_or_default())
        .key(format!("message:{}", message.required("/id")?))
        .sender(message.required("/author/id")?);
    // Anyone may take a name of digits, and it must not pass for the id that it spells.
    let name = message.text("/author/username").filter(|name| !name.bytes().all(|byte| byte.is_ascii_digit()));
    event.sender.values.extend(name.map(str::to_owned));
    Ok(event)
}

/// `None` for the many messages that have nothing to do with us, and for direct messages.
pub(super) fn mention(message: &Value, known: &Known) -> Result<Option<Event>, Rejection> {
    let (Some(guild), Some(us)) = (message.text("/guild_id"), &known.user) else { return Ok(None) };
    let text = message.text("/content").unwrap_or_default();
    let named = |role: &&String| message.list("/mention_roles").iter().any(|named| named == *role);
    let roles: Vec<_> = known.roles.get(guild).into_iter().flatten().filter(named).collect();
    let mentioned = !roles.is_empty() || message.list("/mentions").iter().any(|user| user["id"] == **us);
    let tokens =
        [format!("<@{us}>"), format!("<@!{us}>")].into_iter().chain(roles.iter().map(|role| format!("<@&{role}>")));
    let token = tokens.filter_map(|token| text.find(&token).map(|at| at..at + token.len())).min_by_key(|at| at.start);
    if !mentioned && token.is_none() {
        return Ok(None);
    }

    let channel = message.required("/channel_id")?;
    let parent = known.parents.get(channel).cloned().flatten();
    let mut event = unread(message)?
        .fact("guild", Fact::exact([guild]))
        .fact("channel", Fact::exact([channel].into_iter().chain(parent.as_deref())));
    // A reply that pings the bot has no token in its text.
    let token = token.unwrap_or(0..0);
    let request = format!("{} {}", &text[..token.start], &text[token.end..]);
    let title = request.split_whitespace().collect::<Vec<_>>().join(" ");
    let place = Place {
        guild: guild.to_owned(),
        channel: channel.to_owned(),
        in_thread: parent.is_some() || is_thread(&message["channel_type"]),
        parent,
        message: message.required("/id")?.to_owned(),
        trigger: super::context::message(message),
        title: if title.is_empty() { "Reply".to_owned() } else { format!("{title:.50}") },
    };
    event.address = Address::Mention(token);
    event.conversation = Some(format!("discord:{}", place.thread()));
    event.reply_to = Some(json!(place));
    let author = &message["author"];
    if author["bot"] == true || author["id"] == **us || message.text("/webhook_id").is_some() {
        event.refused = Some((DropReason::TriggerFiltersRejected, "a bot wrote it".into()));
    } else if !mentioned {
        event.refused = Some((DropReason::TriggerFiltersRejected, "it does not mention the bot".into()));
    }
    Ok(Some(event))
}

/// Who pressed a button, and the button's id.
pub(in crate::connections) fn press(interaction: &Value) -> Option<(&str, &str)> {
    let user = interaction.text("/member/user/id").or(interaction.text("/user/id"));
    user.zip(interaction.text("/data/custom_id")).filter(|_| interaction["type"] == 3)
}
