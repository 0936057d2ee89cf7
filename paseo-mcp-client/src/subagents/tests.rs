use futures::future::join_all;
use serde_json::{Value, json};

use super::*;
use crate::testing::{FakeDaemon, Reply};

async fn family() -> (FakeDaemon, Subagents) {
    let daemon = FakeDaemon::start(|turn| match turn.prompt {
        "hang" => Reply::Hang,
        "ask" => Reply::Ask,
        "fail" => Reply::Fail("out of credit".into()),
        "mute" => Reply::Say(String::new()),
        prompt => Reply::Say(format!("done:\n\n{prompt}")),
    })
    .await;
    let subagents = Subagents::new(&daemon.client(), &daemon.add_agent("/project"))
        .trusted(true)
        .poll(PollDelay::starting_at(Duration::from_millis(5)));
    (daemon, subagents)
}

async fn start(subagents: &Subagents, prompt: &str) -> String {
    subagents.run(Run::new(prompt)).await.unwrap().id
}

async fn call(subagents: &Subagents, tool: &str, arguments: Value) -> Result<Value, Error> {
    subagents.perform(Operation::from_call(tool, arguments)?).await
}

#[tokio::test]
async fn the_target_is_the_provider_then_the_profile_then_the_parent() {
    let (daemon, subagents) = family().await;
    let reviewer = json!({ "modeId": "full-access", "thinkingOptionId": "high", "features": { "fast": true } });
    for (mut arguments, provider, settings) in [
        (
            json!({ "provider": "" }),
            "claude/small",
            json!({ "modeId": "bypassPermissions", "thinkingOptionId": "low" }),
        ),
        (
            json!({ "role": "Scout", "thinking": "max" }),
            "claude/small",
            json!({ "modeId": "plan", "thinkingOptionId": "max" }),
        ),
        (json!({ "profile": "reviewer" }), "codex/vendor/m2", reviewer.clone()),
        (json!({ "profile": "p1", "role": "scout" }), "codex/vendor/m2", reviewer),
        (json!({ "profile": "Bare" }), "pi/large", json!({})),
        (json!({ "provider": "codex", "profile": "Bare" }), "codex/large", json!({ "modeId": "auto" })),
        (json!({ "provider": "pi/vendor/m3", "name": "😀".repeat(40) }), "pi/vendor/m3", json!({})),
    ] {
        arguments["prompt"] = "look".into();
        call(&subagents, "subagent_run", arguments.clone()).await.unwrap();
        let sent = daemon.calls("create_agent").pop().unwrap();
        assert_eq!((&sent["provider"], &sent["settings"]), (&json!(provider), &settings), "{arguments}");
        assert_eq!(sent["notifyOnFinish"], true);
    }
    assert!(daemon.calls("create_agent")[1]["initialPrompt"].as_str().unwrap().starts_with("Your role: Scout."));
}

#[tokio::test]
async fn a_refused_run_creates_nothing() {
    let (daemon, subagents) = family().await;
    for (arguments, message) in [
        (json!({ "prompt": " " }), "the prompt is empty"),
        (json!({ "prompt": "x", "profile": "nope" }), "the profiles are: Reviewer, Bare"),
        (json!({ "prompt": "x", "provider": "odd" }), "use a profile that sets one of yolo"),
        (json!({ "prompt": "x", "provider": "nope/m" }), "Provider nope is not configured"),
        (json!({ "prompt": "x", "model": "m" }), "unknown field `model`"),
        (json!({ "prompt": "x".repeat(110_000) }), "takes 100000 at most"),
    ] {
        let error = call(&subagents, "subagent_run", arguments).await.unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
    let untrusted = Subagents::new(&daemon.client(), &subagents.parent);
    assert!(matches!(untrusted.run(Run::new("x")).await, Err(Error::Untrusted)));
    assert!(untrusted.list(List::default()).await.unwrap().subagents.is_empty());
    assert_eq!(daemon.agents().len(), 1);
}

#[tokio::test]
async fn concurrent_callers_start_eight_and_no_more() {
    let (daemon, subagents) = family().await;
    start(&subagents, "finished children do not count").await;
    start(&Subagents::new(&daemon.client(), &daemon.add_agent("/project")).trusted(true), "hang").await;
    let separate = (0..14)
        .map(async |_| Subagents::new(&daemon.client(), &subagents.parent).trusted(true).run(Run::new("hang")).await);
    let (started, refused): (Vec<_>, Vec<_>) = join_all(separate).await.into_iter().partition(Result::is_ok);
    assert_eq!(started.len(), MAX_ACTIVE);
    assert!(refused.iter().all(|error| matches!(error, Err(Error::TooManySubagents))));

    let id = started[0].as_ref().unwrap().id.clone();
    assert_eq!(subagents.stop(Stop { id, mode: StopMode::Interrupt }).await.unwrap().status, Status::Idle);
    start(&subagents, "hang").await;
}

#[tokio::test]
async fn a_lost_answer_finds_the_child_and_starts_no_second() {
    let (daemon, subagents) = family().await;
    daemon.lose_answer_to("create_agent");
    assert_eq!(start(&subagents, "hang").await, daemon.agents()[1].id);
    assert_eq!(daemon.calls("create_agent").len(), 1);
}

#[tokio::test]
async fn strangers_and_detached_children_look_missing() {
    let (daemon, subagents) = family().await;
    let detached = start(&subagents, "hang").await;
    daemon.edit(&detached, |agent| agent.labels.clear());
    for id in [detached, daemon.add_agent("/project"), subagents.parent.clone(), "missing".into()] {
        for (tool, arguments) in [
            ("subagent_read", json!({ "subagent_id": id })),
            ("subagent_wait", json!({ "subagent_ids": [id], "timeout_seconds": 0 })),
            ("subagent_stop", json!({ "subagent_id": id })),
            ("subagent_stop", json!({ "subagent_id": id, "mode": "terminate" })),
        ] {
            assert_eq!(call(&subagents, tool, arguments).await.unwrap_err().code(), "subagent_not_found");
        }
    }
    assert!(["get_agent_activity", "cancel_agent", "archive_agent"].iter().all(|tool| daemon.calls(tool).is_empty()));
    assert!(subagents.list(List::default()).await.unwrap().subagents.is_empty());
}

#[tokio::test]
async fn an_archived_child_stays_archived_even_if_that_happens_during_a_wait() {
    let (daemon, subagents) = family().await;
    let id = start(&subagents, "hang").await;
    let reading = subagents.read(Read { id: id.clone(), wait: true, ..Read::default() });
    let (read, stopped) = tokio::join!(reading, subagents.stop(Stop { id: id.clone(), mode: StopMode::Terminate }));
    assert_eq!(read.unwrap(), stopped.unwrap());
    assert_eq!(subagents.wait(Wait::all([&id])).await.unwrap().subagents[0].result, None);
    assert!(subagents.stop(Stop { id, mode: StopMode::Interrupt }).await.unwrap().archived);
    assert!(daemon.calls("get_agent_activity").is_empty());
    assert!(subagents.list(List::default()).await.unwrap().subagents.is_empty());
    assert!(subagents.list(List { include_finished: true }).await.unwrap().subagents[0].archived);
}

#[tokio::test]
async fn a_timeout_cancels_nothing_and_loses_no_result() {
    let (daemon, subagents) = family().await;
    let mut ids = Vec::new();
    for prompt in ["quick", "hang", "fail", "mute"] {
        ids.push(start(&subagents, prompt).await);
    }
    let waited = subagents.wait(Wait { timeout_seconds: Some(0), ..Wait::all(&ids) }).await.unwrap();
    let results: Vec<_> = waited.subagents.iter().map(|child| child.result.as_deref()).collect();
    assert_eq!(results, [Some("done:\n\nquick"), None, Some("[System Error] out of credit"), None]);
    assert_eq!(waited.subagents[2].error.as_deref(), Some("out of credit"));
    assert!(waited.timed_out && daemon.calls("cancel_agent").is_empty());
    assert!(!subagents.wait(Wait { mode: WaitMode::Any, ..Wait::all(&ids) }).await.unwrap().timed_out);

    let finish = async {
        tokio::time::sleep(Duration::from_millis(30)).await;
        daemon.reply(&ids[1], Reply::Say("late".into()));
    };
    let (waited, ()) =
        tokio::join!(subagents.wait(Wait { timeout_seconds: Some(u64::MAX), ..Wait::default() }), finish);
    assert_eq!(waited.unwrap().subagents[1].result.as_deref(), Some("late"));
}

#[tokio::test]
async fn a_pending_permission_ends_a_wait_and_shows_in_the_list() {
    let (_daemon, subagents) = family().await;
    let ids = [start(&subagents, "hang").await, start(&subagents, "ask").await];
    let waited = subagents.wait(Wait::all(ids)).await.unwrap();
    assert!(!waited.timed_out);
    assert_eq!(waited.subagents[1].permissions[0].id, "r1");
    let listed = call(&subagents, "subagent_list", Value::Null).await.unwrap();
    assert_eq!(listed["subagents"][1]["attention"], "permission");
}

#[tokio::test]
async fn a_crowd_of_other_agents_hides_no_working_child() {
    let (daemon, subagents) = family().await;
    (0..250).for_each(|_| drop(daemon.add_agent("/project")));
    let id = start(&subagents, "hang").await;
    let listed = subagents.list(List::default()).await.unwrap();
    assert_eq!((&listed.subagents[0].id, listed.truncated), (&id, true));
}

#[test]
fn every_listed_argument_is_taken() {
    for tool in Operation::tools() {
        let example = |schema: &Value| match schema["type"].as_str().unwrap() {
            "string" => schema["enum"].get(1).cloned().unwrap_or(json!("x")),
            "integer" => json!(1),
            "boolean" => json!(true),
            _ => json!(["x"]),
        };
        let properties = tool.input_schema["properties"].as_object().unwrap();
        let arguments = properties.iter().map(|(name, schema)| (name.clone(), example(schema))).collect();
        assert!(Operation::from_call(tool.name, Value::Object(arguments)).is_ok(), "{}", tool.name);
    }
}
