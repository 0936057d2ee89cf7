//! Replays what a real daemon answered.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::http::{StatusCode, Uri, header};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::*;

fn fixture(name: &str) -> String {
    let shared = std::env::var("PASEO_SHARED").expect("PASEO_SHARED names the shared folder");
    std::fs::read_to_string(format!("{shared}/fixtures/paseo-daemon/{name}")).unwrap()
}

/// A client whose calls get the recorded answers with these notes, in order. Each call must be of the recorded tool,
/// and fit the schema that the daemon published for it.
async fn replay(notes: &[&str]) -> Client {
    let text =
        ["auth", "transport", "top-level", "subagents"].map(|name| fixture(&format!("mcp-{name}.jsonl"))).concat();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let answers = notes.iter().map(|note| lines.iter().rfind(|line| line["note"] == *note).expect(note).clone());
    let answers = Arc::new(Mutex::new(answers.collect::<VecDeque<_>>()));
    let serve = async move |uri: Uri, axum::Json(request): axum::Json<Value>| {
        let line = answers.lock().pop_front().expect("no more calls than were recorded");
        let Some(recorded) = line["request"].get("params") else {
            let response = &line["response"];
            let status = StatusCode::from_u16(response["status"].as_u64().unwrap() as u16).unwrap();
            let kind = response["contentType"].as_str().unwrap().to_owned();
            return (status, [(header::CONTENT_TYPE, kind)], response["rawBody"].as_str().unwrap_or("").to_owned());
        };
        assert_eq!(request["params"]["name"], recorded["name"]);
        check_arguments(&request["params"], uri.query().is_some());
        (StatusCode::OK, [(header::CONTENT_TYPE, "application/json".into())], line["response"].to_string())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
    Client::new(Endpoint::at(&url).unwrap()).unwrap()
}

fn check_arguments(call: &Value, with_caller: bool) {
    let list = fixture(if with_caller { "tools-list-with-caller.json" } else { "tools-list-top-level.json" });
    let list: Value = serde_json::from_str(&list).unwrap();
    let tool = list["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == call["name"]).unwrap();
    jsonschema::validate(&tool["inputSchema"], &call["arguments"]).unwrap();
    for name in call["arguments"].as_object().unwrap().keys() {
        assert!(tool["inputSchema"]["properties"].get(name).is_some(), "{name}");
    }
}

const PARENT: &str = "b78f2e3b-a7dd-4c3a-98d9-27a14cc6c854";
const CHILD: &str = "983ad8c2-df4d-4a1a-a5f9-f41de0eb85b0";

#[tokio::test]
#[ignore = "needs the shared recordings"]
async fn recorded_faults() {
    for (note, code) in [
        ("no token", "paseo_password_required"),
        ("Host not on the allow list", "paseo_host_refused"),
        ("request body of 110 kB", "paseo_request_too_large"),
        ("unknown tool", "paseo_tool_failed"),
        ("unknown method", "paseo_tool_failed"),
        ("unknown agent", "paseo_agent_not_found"),
        ("unknown caller", "paseo_caller_not_found"),
        ("unsupported protocol version header", "paseo_protocol_error"),
    ] {
        assert_eq!(replay(&[note]).await.agent("x").await.unwrap_err().code(), code, "{note}");
    }
    assert_eq!(replay(&["tools/call before any initialize"]).await.agents(&AgentQuery::default()).await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs the shared recordings"]
async fn recorded_top_level_calls() {
    let notes = [
        "providers",
        "worktree workspace",
        "models",
        "blocking create",
        "blocking follow-up",
        "cancel",
        "allow",
        "agent after a daemon restart",
        "archive workspace",
    ];
    let client = replay(&notes).await;
    assert_eq!(client.providers().await.unwrap().iter().filter(|provider| provider.enabled).count(), 2);
    let isolation = Isolation::BranchOff { name: "loop/fix-tests".into(), base: None };
    let workspace = client.create_workspace("/home/user/project", &isolation).await.unwrap();
    assert!(workspace.cwd.ends_with("/loop-fix-tests"));
    let workspace_id = Some(workspace.workspace_id.clone());
    let new = NewAgent { provider: "scripted".into(), prompt: "hello".into(), workspace_id, ..NewAgent::default() };
    assert_eq!(client.create_agent(new).await.unwrap(), PARENT);
    client.prompt(PARENT, "again").await.unwrap();
    assert!(client.cancel(PARENT).await.unwrap());
    client.respond_to_permission(PARENT, "r", true).await.unwrap();
    let stored = client.agent(PARENT).await.unwrap();
    assert_eq!((stored.status, stored.is_archived()), (Status::Closed, false));
    client.archive_workspace(&workspace.workspace_id).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the shared recordings"]
async fn recorded_subagents() {
    let on = async |notes: &[&str]| Subagents::new(&replay(notes).await, PARENT).trusted(true);

    let notes = ["the parent reads itself", "profiles", "list", "create from profile values", "running"];
    let child =
        on(&notes).await.run(Run { profile: Some("reviewer".into()), ..Run::new("slow review") }).await.unwrap();
    assert_eq!((child.id.as_str(), child.model.as_deref()), (CHILD, Some("vendor/m2")));

    let waited = on(&["running", "finished", "finished", "last activity only"]).await.wait(Wait::all([CHILD])).await;
    assert_eq!(waited.unwrap().subagents[0].result.as_deref(), Some("done: slow review"));
    let waited = on(&["blocked", "blocked"]).await.wait(Wait::all([CHILD])).await.unwrap();
    assert_eq!(waited.subagents[0].permissions[0].to_string(), "Run tests");

    let read = Read { id: CHILD.into(), ..Read::default() };
    let failed = on(&["failed", "activity"]).await.read(read.clone()).await.unwrap();
    assert_eq!(failed.error.as_deref(), Some("scripted failure"));
    assert_eq!(on(&["archived"]).await.read(read).await.unwrap().activity, None);

    let stop = |mode| Stop { id: CHILD.into(), mode };
    let stopped = on(&["running", "interrupt", "after interrupt"]).await.stop(stop(StopMode::Interrupt)).await;
    assert_eq!(stopped.unwrap().status, Status::Idle);
    assert!(on(&["running", "terminate", "archived"]).await.stop(stop(StopMode::Terminate)).await.unwrap().archived);

    assert_eq!(on(&["list", "blocked"]).await.list(List::default()).await.unwrap().subagents.len(), 2);
    let presets = on(&["profiles"]).await.perform(Operation::Presets).await.unwrap();
    assert_eq!(presets["presets"][0]["notes"], json!("Use for reviews."));
}
