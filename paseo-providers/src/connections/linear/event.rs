//! Linear's webhooks as events.

use std::collections::BTreeMap;

use paseo_engine::{DropReason, Event, Fact};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connections::json::{Fields, joined};
use crate::connections::service::{Delivery, Rejection};

/// The issue that an event is about: its `reply_to`.
#[derive(Serialize, Deserialize)]
pub(super) struct Issue {
    pub(super) id: String,
    /// The first comment of the thread, if the event is a comment. Threads are one level deep.
    pub(super) thread: Option<String>,
    /// When the event happened, by Linear's clock.
    pub(super) at: Option<String>,
    /// The part of `paseo.context` that only the webhook has.
    pub(super) about: Value,
}

pub(super) fn issue_id(payload: &Value) -> Option<&str> {
    payload.text(if payload["type"] == "Issue" { "/data/id" } else { "/data/issueId" })
}

/// `issue` is the API's answer about the issue, for what the payload leaves out.
pub(in crate::connections) fn event(
    delivery: &Delivery,
    bot: Option<&str>,
    issue: Option<&Value>,
) -> Result<Option<Event>, Rejection> {
    let payload = &delivery.payload;
    let (data, before, action) = (&payload["data"], &payload["updatedFrom"], payload.text("/action"));
    let (mut sender, mut thread, mut comment) = (payload.text("/actor/id"), None, Value::Null);
    let mut event = match (payload.text("/type"), action) {
        (Some("Issue"), Some("create" | "update")) => {
            let text = joined([data.text("/title"), data.text("/description")], "\n\n");
            let mut event = Event::new("linear.issue_entered_scope", text);
            // A field that was changed and is not in the data is now unset.
            event.facts = facts(before).into_keys().map(|name| (name, Fact::default())).chain(facts(data)).collect();
            if before.get("assigneeId").is_some() && !event.facts["assignee"].values.is_empty() {
                event.names.push("linear.issue_assigned".into());
            }
            event
        }
        (Some("Comment"), Some("create")) if data.text("/issueId").is_some() => {
            sender = sender.or(data.text("/user/id")).or(data.text("/userId"));
            thread = data.text("/parentId").or(data.text("/id")).map(str::to_owned);
            comment = json!({"id": data["id"], "body": data["body"], "parent_id": data["parentId"]});
            Event::new("linear.comment_created", data.text("/body").unwrap_or_default())
        }
        _ => return Ok(None),
    };
    let id = issue_id(payload).ok_or_else(|| Rejection::Malformed("the payload has no issue id".into()))?;
    for (name, fact) in issue.map(facts).unwrap_or_default() {
        event.facts.entry(name).or_insert(fact);
    }
    if action == Some("update") {
        event.earlier_facts = Some(event.facts.clone().into_iter().chain(facts(before)).collect());
    }
    event.sender = Fact::exact(sender);
    event.conversation = Some(format!("linear:{id}"));
    let about = json!({
        "event_type": if comment.is_null() { "issue" } else { "comment" },
        "action": action,
        "delivery_id": delivery.id,
        "organization": {"id": payload["organizationId"]},
        "actor": sender.map(|id| json!({"id": id})),
        "comment": comment,
    });
    let at = data.text(if thread.is_some() { "/createdAt" } else { "/updatedAt" }).or(payload.text("/createdAt"));
    event.reply_to = Some(json!(Issue { id: id.to_owned(), thread, at: at.map(str::to_owned), about }));
    if sender.is_some() && sender == bot {
        event.refused = Some((DropReason::TriggerFiltersRejected, "the connection's own account did it".into()));
    }
    Ok(Some(event))
}

/// The facts that a webhook's data, its `updatedFrom` or the API's answer has. Null is a fact; absent is none.
fn facts(issue: &Value) -> BTreeMap<String, Fact> {
    let one = |name: &str| {
        let id = issue.get(format!("{name}Id")).or_else(|| Some(&issue.get(name)?["id"]))?;
        Some((name.to_owned(), Fact::exact(id.as_str())))
    };
    let labels = match (issue.get("labelIds"), issue.pointer("/labels/nodes").or(issue.get("labels"))) {
        (Some(ids), _) => Some(Fact::exact(ids.list("").iter().filter_map(Value::as_str))),
        (None, labels) => {
            labels.map(|labels| Fact::exact(labels.list("").iter().filter_map(|label| label.text("/id"))))
        }
    };
    ["project", "state", "assignee"].into_iter().filter_map(one).chain(labels.map(|it| ("labels".into(), it))).collect()
}
