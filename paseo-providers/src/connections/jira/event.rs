//! Jira's webhooks as events.

use std::collections::BTreeMap;

use paseo_engine::{DropReason, Event, Fact};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connections::json::{Fields, joined};
use crate::connections::markdown::from_adf;
use crate::connections::service::Rejection;

/// The issue that an event is about: its `reply_to`.
#[derive(Serialize, Deserialize)]
pub(super) struct Issue {
    pub(super) key: String,
    /// When the event happened, in milliseconds by Jira's clock.
    pub(super) at: Option<i64>,
    /// The comment that is the event.
    pub(super) comment: Option<String>,
    /// The role or group that alone may read that comment, and so the answers to it.
    pub(super) visibility: Value,
    /// Whether that comment is kept from a service desk's customers.
    pub(super) internal: bool,
}

/// `None` for anything but a new or changed issue and a new comment.
pub(in crate::connections) fn event(payload: &Value, bot: Option<&str>) -> Result<Option<Event>, Rejection> {
    let fields = &payload["issue"]["fields"];
    let about = || joined([fields.text("/summary"), Some(&from_adf(&fields["description"]))], "\n\n");
    let (mut event, sender) = match payload.text("/webhookEvent") {
        Some("jira:issue_created") => (Event::new("jira.issue_created", about()), payload.text("/user/accountId")),
        Some("jira:issue_updated") => (updated(payload, about()), payload.text("/user/accountId")),
        Some("comment_created") => {
            let text = from_adf(&payload["comment"]["body"]);
            (Event::new("jira.comment_created", text), payload.text("/comment/author/accountId"))
        }
        _ => return Ok(None),
    };
    let key = payload.required("/issue/key")?;
    event.sender = Fact::exact(sender);
    event.facts.extend(facts(fields));
    // An issue's key changes when it is moved, and is not unique between sites. Its API address is neither.
    event.conversation = Some(format!("jira:{}", payload.text("/issue/self").unwrap_or(key)));
    let comment = payload.text("/comment/id").map(str::to_owned);
    let (visibility, internal) = (payload["comment"]["visibility"].clone(), payload["comment"]["jsdPublic"] == false);
    let at = payload["timestamp"].as_i64();
    event.reply_to = Some(json!(Issue { key: key.to_owned(), at, comment, visibility, internal }));
    if sender.is_some() && sender == bot {
        event.refused = Some((DropReason::TriggerFiltersRejected, "the connection's own account did it".into()));
    }
    Ok(Some(event))
}

fn updated(payload: &Value, text: String) -> Event {
    let mut event = Event::new("jira.issue_updated", text);
    let changes =
        |field: &'static str| payload.list("/changelog/items").iter().filter(move |item| item["field"] == field);
    let mut added = Vec::new();
    for change in changes("labels") {
        let labels = |pointer| change.text(pointer).unwrap_or_default().split_whitespace();
        let before: std::collections::HashSet<_> = labels("/fromString").collect();
        added.extend(labels("/toString").filter(|label| !before.contains(label)));
    }
    let happened = [
        ("jira.issue_transitioned", changes("status").next().is_some()),
        ("jira.issue_assigned", changes("assignee").any(|change| change.text("/to").is_some())),
        ("jira.issue_label_added", !added.is_empty()),
    ];
    event.names.extend(happened.into_iter().filter(|(_, did)| *did).map(|(name, _)| name.to_owned()));
    event.fact("label", Fact::any_case(added))
}

/// What filters can read of an issue's fields. A field that was not sent gives no fact.
pub(super) fn facts(fields: &Value) -> BTreeMap<String, Fact> {
    let either = |pointers: [&str; 2]| Fact::any_case(pointers.into_iter().filter_map(|pointer| fields.text(pointer)));
    let all = [
        ("project", "project", either(["/project/key", "/project/id"])),
        ("state", "status", either(["/status/name", "/status/id"])),
        ("assignee", "assignee", Fact::exact(fields.text("/assignee/accountId"))),
        ("labels", "labels", Fact::any_case(fields.list("/labels").iter().filter_map(Value::as_str))),
    ];
    all.into_iter()
        .filter(|(_, field, _)| fields.get(field).is_some())
        .map(|(name, _, fact)| (name.into(), fact))
        .collect()
}
