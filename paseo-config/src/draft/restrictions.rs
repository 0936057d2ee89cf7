//! What a draft may hold. Agents can write to `.paseo/drafts/`, so nothing about a stored draft is taken on trust.

use crate::diagnostic::Code;
use crate::grammar::lexical::is_identifier;
use crate::yaml::{Kind, Node};

/// Keys are listed by what is allowed, so that one added to the format is closed to drafts until it is added here.
const WORKFLOW_KEYS: [&str; 10] =
    ["name", "description", "inputs", "values", "defaults", "max_runtime", "limits", "on_failure", "roles", "steps"];
const STEP_KEYS: [&str; 32] = [
    "id",
    "kind",
    "stage",
    "after",
    "if",
    "on_failure",
    "for_each",
    "max_items",
    "max_parallel",
    "agent",
    "fallback",
    "prompt",
    "output",
    "max_runtime",
    "idle_timeout",
    "budget_usd",
    "tools",
    "title",
    "body",
    "role",
    "approvals",
    "allow_requester",
    "due",
    "escalate_to",
    "on_reject",
    "loop_to",
    "loop_max",
    "gate",
    "feedback",
    "sleep",
    "steps",
    "join",
];
const STEP_KINDS: [&str; 4] = ["agent", "decision", "gate", "parallel"];

pub(super) fn check(root: Node<'_>, name: &str) {
    if let Some(named) = root.get("name").filter(|named| named.text().is_some_and(|text| text != name)) {
        named.report(Code::DraftAuthority, format!("this draft is stored as `{name}`, so it must have that name"));
    }
    only(root, &WORKFLOW_KEYS);
    if let Some(defaults) = root.get("defaults") {
        roster_agent(defaults);
        let is_template = |node: &Node<'_>| node.text().is_some_and(|name| !is_identifier(name));
        if let Some(environment) = defaults.get("environment").filter(is_template) {
            refuse(environment, "anything but one environment's name here");
        }
    }
    root.list("steps").for_each(step);
}

fn step(node: Node<'_>) {
    if let Some((kind, text)) = node.get("kind").and_then(|kind| Some((kind, kind.text()?)))
        && !STEP_KINDS.contains(&text)
    {
        refuse(kind, &format!("a `{text}` step"));
        node.entries().filter(|entry| entry.key() != "id").for_each(Node::reject);
    }
    only(node, &STEP_KEYS);
    roster_agent(node);
    node.list("prompt").for_each(|block| only(block, &["text"]));
    node.get("output").into_iter().for_each(|output| only(output, &["schema"]));
    node.list("steps").for_each(step);
}

fn roster_agent(holder: Node<'_>) {
    if let Some(agent) = holder.get("agent").filter(|agent| agent.kind() == Kind::Map) {
        refuse(agent, "an agent of its own");
    }
}

fn only(node: Node<'_>, allowed: &[&str]) {
    for entry in node.entries().filter(|entry| !entry.is_rejected() && !allowed.contains(&entry.key())) {
        refuse(entry, &format!("`{}`", entry.key()));
    }
}

fn refuse(node: Node<'_>, what: &str) {
    node.report_key(Code::DraftAuthority, format!("a draft cannot have {what}"))
        .help("a draft only arranges the project's named agents; a person can add the rest once it is active");
    node.reject();
}
