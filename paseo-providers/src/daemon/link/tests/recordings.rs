//! Replays what a real daemon sent.

use futures::StreamExt;
use paseo_engine::RunStatus;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::*;

fn recording(name: &str) -> Vec<Value> {
    let shared = std::env::var("PASEO_SHARED").expect("PASEO_SHARED names the shared folder");
    let text = std::fs::read_to_string(format!("{shared}/fixtures/paseo-daemon/hub-{name}.jsonl")).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs the shared recordings"]
async fn recorded_enrolments_upgrades_and_departures() {
    let hub = Hub::new("[{id: a, prompt: p}]").await;
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let (mut sockets, mut seen) = (Vec::new(), Vec::new());
    for line in [recording("enroll"), recording("revoke")].concat() {
        // The stand-in hub's refusals were made on purpose. Only that of a revoked daemon applies here.
        let recorded = line["reply"]["status"].as_u64().unwrap_or_default() as u16;
        let (call, upgrade) = (&line["http"], &line["upgrade"]["headers"]);
        if line["from"] == "daemon" && matches!(recorded, 200 | 204) {
            let enrolling = call["method"] == "POST";
            let bearer = if enrolling {
                format!("Bearer {}", hub.token().await)
            } else {
                call["headers"]["authorization"].as_str().unwrap().into()
            };
            let url = format!("{}{}", hub.origin, call["path"].as_str().unwrap());
            let request = http.request(call["method"].as_str().unwrap().parse().unwrap(), url);
            let answer = request.header("authorization", bearer).json(&call["body"]).send().await.unwrap();
            seen.push(answer.status().as_u16());
            if enrolling {
                let (answer, expected): (Value, _) = (answer.json().await.unwrap(), &line["reply"]["body"]);
                assert!(
                    ["daemonId", "slug", "scopes"].iter().all(|field| answer[field] == expected[field]),
                    "{answer}"
                );
            }
        } else if let Some(headers) = upgrade.as_object() {
            if recorded == 401 {
                assert!(hub.daemons.revoke("my-laptop").await.unwrap());
            }
            let mut request =
                format!("{}/api/daemons/socket", hub.origin.replace("http", "ws")).into_client_request().unwrap();
            for (name, value) in headers {
                request
                    .headers_mut()
                    .insert(name.parse::<axum::http::HeaderName>().unwrap(), value.as_str().unwrap().parse().unwrap());
            }
            match tokio_tungstenite::connect_async(request).await {
                Ok((socket, answer)) => {
                    seen.push(answer.status().as_u16());
                    sockets.push(socket);
                }
                Err(Error::Http(answer)) => seen.push(answer.status().as_u16()),
                Err(error) => panic!("{error}"),
            }
        }
    }
    assert_eq!(seen, [200, 101, 200, 101, 401, 200, 101, 204]);
    for mut socket in sockets {
        let Some(Ok(Message::Close(Some(close)))) = socket.next().await else { panic!("a frame other than a close") };
        assert_eq!(u16::from(close.code), 4403);
    }
}

/// Runs the step that a recorded create request stands for, checks that the hub asks for the same, and plays the
/// daemon's side up to the stand-in hub's next request for that execution.
async fn replay(lines: &[Value], request_id: &str) -> (Hub, paseo_engine::RunId) {
    let from = lines.iter().position(|line| line["frame"]["message"]["requestId"] == request_id).unwrap();
    let recorded = &lines[from]["frame"]["message"];
    let only = |pairs: &[(&str, &str)]| -> serde_json::Map<_, _> {
        pairs.iter().filter_map(|(ours, theirs)| Some((ours.to_string(), recorded.get(theirs)?.clone()))).collect()
    };
    let mut environment = only(&[("cwd", "cwd"), ("worktree", "worktree")]);
    environment.extend([("kind".into(), "daemon".into()), ("daemon".into(), "box".into())]);
    let agent =
        only(&[("provider", "provider"), ("model", "model"), ("mode", "modeId"), ("options", "providerOptions")]);
    let mut step = only(&[("prompt", "prompt"), ("env", "env")]);
    step.extend([("id".into(), "a".into()), ("environment".into(), "e".into()), ("agent".into(), agent.into())]);
    let files = [
        (".paseo/hub.yml", json!({ "environments": { "e": environment } }).to_string()),
        (".paseo/workflows/w.yml", json!({ "name": "w", "steps": [step] }).to_string()),
    ];
    let hub = Hub::on(Arc::new(MemoryStore::new()), Plan::from_files(files).unwrap(), Settings::default()).await;
    let daemon = hub.scripted(Generation::Scopes, |_| Act::Ignore).await;
    let run = start(&hub.engine).await;
    let execution = created(&daemon, 1).await;

    let ours = daemon.requests("create").remove(0);
    let mut expected = recorded.clone();
    for field in ["requestId", "executionId", "mcpServers"] {
        expected[field] = ours[field].clone();
    }
    assert_eq!(ours, expected);
    for line in lines[from + 1..].iter().take_while(|line| line["from"] != "hub") {
        if line["from"] == "agent" {
            let call = &line["http"]["body"]["params"];
            daemon
                .call(&ours["mcpServers"]["hub"], call["name"].as_str().unwrap(), call["arguments"].clone())
                .await
                .unwrap();
        } else if line.get("frame").is_some() {
            let frame =
                line["frame"].to_string().replace(&recorded["executionId"].to_string(), &json!(execution).to_string());
            daemon.send(&frame.replace(request_id, &execution).parse().unwrap());
        }
    }
    (hub, run)
}

async fn outcome(lines: &[Value], request_id: &str) -> paseo_engine::RunView {
    let (hub, run) = replay(lines, request_id).await;
    ended(&hub.engine, run).await
}

#[tokio::test]
#[ignore = "needs the shared recordings"]
async fn recorded_executions() {
    let lines = recording("execution");
    let finished = outcome(&lines, "req-5").await;
    assert_eq!(
        (finished.status, finished.steps[0].text.as_deref()),
        (RunStatus::Succeeded, Some("done: finish the step"))
    );
    assert_eq!(why(&outcome(&lines, "req-9").await), ("agent_error", "the agent was closed in Paseo"));
    assert_eq!(why(&outcome(&lines, "req-12").await), ("agent_error", "scripted failure"));
    let (hub, run) = replay(&lines, "req-13").await;
    waits_for(&hub.engine, run, "Run tests").await;

    let (hub, run) = replay(&recording("reconnect"), "req-59").await;
    eventually("a second launch", async || hub.engine.view(run).await.unwrap().steps[0].executions.len() == 2).await;
}

#[tokio::test]
#[ignore = "needs the shared recordings"]
async fn recorded_refusals_and_worktrees() {
    let lines = [recording("errors"), recording("worktrees")].concat();
    for (number, message) in [
        (18, "Provider 'scripted' cannot preapprove exact MCP tools"),
        (19, "Invalid providerOptions for 'hub-e2e'"),
        (21, "Working directory does not exist"),
        (23, "Invalid mode 'nope'"),
        (25, "Provider 'codex' is disabled"),
        (38, "Base branch not found: nope"),
        (42, "Unknown branch: nope"),
        (45, "Create worktree requires a git repository"),
    ] {
        let view = outcome(&lines, &format!("req-{number}")).await;
        assert!(why(&view).0 == "could_not_run" && why(&view).1.starts_with(message), "{:?}", why(&view));
    }
    for number in [33, 37, 40, 43] {
        replay(&lines, &format!("req-{number}")).await;
    }
}
