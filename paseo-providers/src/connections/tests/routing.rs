//! Hub's recorded routing cases, through the real parsers and the engine's router.

use paseo_engine::{DropReason, Event, Router};

use super::*;
use crate::connections::Payload;

/// The case's event as its service would send it.
fn event(case: &Value) -> Option<Event> {
    let text = |field: &str| case[field].as_str();
    let mut bot = text("bot").map(str::to_owned);
    let body = match text("provider").unwrap() {
        "slack" => {
            let event = json!({"type": "app_mention", "user": case["user"], "channel": case["channel"], "text": case["text"], "ts": "1.0"});
            json!({"type": "event_callback", "team_id": case["workspace"], "event": event})
        }
        "discord" => {
            let roles = case["bot_roles"].as_array().into_iter().flatten();
            bot = bot.map(|bot| roles.fold(bot, |ids, role| format!("{ids},{}", role.as_str().unwrap())));
            let mentions: Vec<_> = case["mentions"].as_array().unwrap().iter().map(|id| json!({"id": id})).collect();
            json!({"op": 0, "t": "MESSAGE_CREATE", "d": {
                "id": "9", "guild_id": case["guild"], "channel_id": case["channel"], "content": case["text"],
                "channel": {"id": case["channel"], "type": 11, "parent_id": case["parent_channel"]},
                "author": {"id": case["user"], "username": case["username"]},
                "mentions": mentions, "mention_roles": case["bot_roles"],
            }})
        }
        "github" => case["payload"].clone(),
        _ => {
            let mut event = Event::new("manual.run", text("input").unwrap_or_default()).sender(text("actor")?);
            event.workflow = text("trigger").map(str::to_owned);
            return Some(event);
        }
    };
    let body = body.to_string();
    let mut payload = Payload::new(text("provider")?, body.as_bytes());
    (payload.event_type, payload.bot) = (text("name"), bot.as_deref());
    let mut event = payload.event().unwrap()?;
    // A live connection asks Slack for this.
    event.sender.values.extend(text("username").filter(|_| text("provider") == Some("slack")).map(str::to_owned));
    Some(event)
}

#[test]
fn every_recorded_case_routes_as_expected() {
    let cases =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/conformance/routing.jsonl")).unwrap();
    assert_eq!(cases.lines().count(), 43);
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let triggers = case["triggers"].as_array().unwrap().iter();
        let workflows: Vec<_> =
            triggers.map(|trigger| with(json!({"steps": trivial("", json!({}))["steps"]}), trigger.clone())).collect();
        let routed = Router::new(&plan(&workflows)).route(&event(&case["event"]).unwrap());
        let run = |found: &paseo_engine::Match| match &found.invocation {
            Ok(call) => json!({"trigger": found.workflow.name, "prompt": call.prompt, "inputs": call.inputs}),
            Err(error) => json!({"trigger": found.workflow.name, "rejected": error.code(), "input": error.input}),
        };
        let outcome = match (routed.dropped.as_ref().map(|it| it.reason), case["event"]["provider"] == "manual") {
            (None, _) => json!({"runs": routed.matches.iter().map(run).collect::<Vec<_>>()}),
            (Some(reason), false) => json!({"drop": reason}),
            (Some(DropReason::NoTriggerForSource), true) => json!({"refused": "trigger_not_found"}),
            (Some(_), true) => json!({"refused": "actor_forbidden"}),
        };
        assert_eq!(outcome, case["expect"], "{}", case["name"]);
    }
}
