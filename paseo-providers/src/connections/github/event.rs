//! GitHub's webhooks as events.

use paseo_engine::{DropReason, Event, Fact, Time};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::connections::json::{Fields, iso, joined};
use crate::connections::service::{Delivery, Rejection};

/// The webhooks whose context is as in Hub. The others' has the payload too.
const SUMMARIZED: [&str; 6] =
    ["issues", "issue_comment", "pull_request", "pull_request_review", "pull_request_review_comment", "push"];
/// What every payload has at length, and says nothing of what happened.
const ENVELOPE: [&str; 5] = ["enterprise", "installation", "organization", "repository", "sender"];
/// Where a payload names the account that it is about, by itself or as a repository's owner.
const ACCOUNT: [&str; 5] = [
    "/repository/full_name",
    "/organization/login",
    "/installation/account/login",
    "/account/login",
    "/sponsorship/sponsorable/login",
];
/// The webhooks about the App itself, or about all of GitHub.
const OF_NO_ACCOUNT: [&str; 3] = ["github_app_authorization", "marketplace_purchase", "security_advisory"];

/// The issue or pull request that an event is about: its `reply_to`.
#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    pub(super) repository: String,
    pub(super) number: u64,
    /// The comment that is the event, which gets the reactions.
    pub(super) comment: Option<u64>,
    /// The first comment of its review thread, if it is in one.
    pub(super) review_thread: Option<u64>,
    pub(super) received: Time,
}

/// The `owner/name#number` that an event's conversation is, if the event was ours.
pub(super) fn issue_of(conversation: &str) -> Option<&str> {
    let plain = |issue: &&str| issue.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./#".contains(&byte));
    conversation.strip_prefix("github:").filter(plain)
}

/// Whether a delivery is about an account that passes `served`, or is of a kind that is about none.
pub(super) fn is_for(delivery: &Delivery, served: impl Fn(&str) -> bool) -> bool {
    let account = ACCOUNT.iter().find_map(|pointer| delivery.payload.text(pointer));
    account.map_or(OF_NO_ACCOUNT.contains(&delivery.name.as_str()), served)
}

/// `None` for a ping.
pub(in crate::connections) fn event(delivery: &Delivery, bot: Option<&str>) -> Result<Option<Event>, Rejection> {
    let (name, payload) = (delivery.name.as_str(), &delivery.payload);
    if name == "ping" {
        return Ok(None);
    }
    let action = payload.text("/action").unwrap_or_default();
    let item = [&payload["issue"], &payload["pull_request"]].into_iter().find(|item| item.is_object());
    let is_pull = payload["pull_request"].is_object() || payload["issue"]["pull_request"].is_object();
    let narrower = match (name, action) {
        ("issues", "opened") => Some("issue_created"),
        ("issues", "labeled") => Some("issue_label_added"),
        ("pull_request", "opened") => Some("pull_request_created"),
        ("pull_request", "labeled") => Some("pull_request_label_added"),
        ("issue_comment", "created") if is_pull => Some("pull_request_comment_created"),
        ("issue_comment", "created") => Some("issue_comment_created"),
        _ => None,
    };
    let is_comment = matches!(name, "issue_comment" | "pull_request_review_comment");
    let text = match (name, item) {
        ("issues" | "pull_request", Some(item)) => joined([item.text("/title"), item.text("/body")], "\n"),
        ("pull_request_review", _) => payload.text("/review/body").unwrap_or_default().to_owned(),
        ("release", _) => joined([payload.text("/release/name"), payload.text("/release/body")], "\n"),
        ("discussion", _) => joined([payload.text("/discussion/title"), payload.text("/discussion/body")], "\n"),
        _ => payload.text("/comment/body").unwrap_or_default().to_owned(),
    };

    let mut event = Event::new(format!("github.{name}"), text);
    event.names.extend(narrower.map(|name| format!("github.{name}")));
    let (sender, repository) = (payload.text("/sender/login"), payload.text("/repository/full_name"));
    // An advisory has no sender for `from_users` to list, so it goes by its publisher.
    event.sender = Fact::any_case(sender.or((name == "security_advisory").then_some("github")));
    if let Some(repository) = repository {
        event = event.fact("repo", Fact::any_case([repository]));
    }
    event = event.fact("action", Fact::any_case(payload.text("/action")));
    event = event.fact("conclusion", Fact::any_case(payload[name].text("/conclusion")));
    if action == "labeled" {
        event = event.fact("label", Fact::any_case(payload.text("/label/name")));
    }
    if let Some(item) = item {
        event =
            event.fact("labels", Fact::any_case(item.list("/labels").iter().filter_map(|label| label.text("/name"))));
    }
    if let (Some(repository), Some(number)) = (repository, item.and_then(|item| item["number"].as_u64())) {
        let comment = &payload["comment"];
        let thread = comment["in_reply_to_id"].as_u64().or(comment["id"].as_u64());
        let gone = action == "deleted";
        event.conversation = Some(format!("github:{}#{number}", repository.to_ascii_lowercase()));
        event.reply_to = Some(json!(Item {
            repository: repository.to_owned(),
            number,
            comment: comment["id"].as_u64().filter(|_| is_comment && !gone),
            review_thread: thread.filter(|_| name == "pull_request_review_comment" && !gone),
            received: delivery.received,
        }));
    }
    let mut context = json!({"github": {
        "delivery_id": delivery.id,
        "event_name": name,
        "repository": {"full_name": repository},
        "received_at": iso(delivery.received),
        "item": item.map(|item| json!({
            "type": if is_pull { "pull_request" } else { "issue" },
            "number": item["number"],
            "title": item["title"],
            "body": item["body"],
            "url": item["html_url"],
            "author": item.text("/user/login").map(|login| json!({"login": login})),
        })),
    }});
    if !SUMMARIZED.contains(&name) {
        let is_told = |key: &str| name.starts_with("installation") && key == "installation" || !ENVELOPE.contains(&key);
        let fields = payload.as_object().into_iter().flatten().filter(|(key, _)| is_told(key));
        context["github"]["payload"] = fields.map(|(key, value)| (key.as_str(), value.clone())).collect();
    }
    event.context = Some(context);
    if sender.zip(bot).is_some_and(|(sender, bot)| sender.eq_ignore_ascii_case(bot)) {
        event.refused = Some((DropReason::TriggerFiltersRejected, "our own App did it".into()));
    }
    Ok(Some(event))
}
