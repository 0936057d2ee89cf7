//! Starting, listing, following, steering and deciding runs.

use std::time::Duration;

use paseo_engine::Failure;
use paseo_engine::testing::Act;

use super::*;

pub(super) fn manual(key: &str) -> Value {
    json!({ "projectSlug": "app", "trigger": "deploy", "actor": "releaser", "deliveryKey": key, "input": "to=live go" })
}

fn with(mut request: Value, key: &str, value: impl Into<Value>) -> Value {
    request[key] = value.into();
    request
}

#[tokio::test]
async fn a_manual_run_answers_as_hub_does_and_happens_once() {
    let server = Server::new().await;
    let client = server.client("releaser").await;
    let first = client.post("manual-runs", manual(" key ")).await.is(200);
    let run = first["triggerRunId"].as_str().unwrap();
    let expected = json!({
        "deliveryKey": "key",
        "providerEventReceiptId": run,
        "triggerRunId": run,
        "configuredTriggerName": "deploy",
        "workflowStatus": "running",
    });
    assert_eq!(first, expected);
    let shown = client.get(&format!("runs/{run}?wait=60")).await.is(200);
    assert_eq!([&shown["prompt"], &shown["inputs"]["to"], &shown["requester"]], ["go", "live", "releaser"]);

    assert_eq!(client.post("manual-runs", manual("key")).await.is(200), with(expected, "workflowStatus", "succeeded"));
    assert_eq!(server.script.record().prompts("work"), ["go"]);

    let structured = client.post("manual-runs", with(manual("other"), "input", json!({ "to": "live" }))).await.is(200);
    assert_eq!(
        client.get(&format!("runs/{}", structured["triggerRunId"].as_str().unwrap())).await.is(200)["prompt"],
        ""
    );
}

#[tokio::test]
async fn a_manual_run_is_refused_as_hub_refuses_it() {
    let client = Server::new().await.client("releaser").await;
    let refused = async |key, value: &str| client.post("manual-runs", with(manual("key"), key, value)).await;
    refused("trigger", "nothing").await.fails(404, "trigger_not_found");
    refused("trigger", "review").await.fails(404, "trigger_not_found");
    refused("deliveryKey", &"k".repeat(201)).await.fails(400, "invalid_request");
    refused("projectSlug", " ").await.fails(400, "invalid_request");
    refused("extra", "").await.fails(400, "invalid_request");
    refused("expectedVersionId", "845e9d26-7977-45e1-bc69-d80a7b55a9cc").await.fails(409, "configuration_changed");
    for _ in 0..2 {
        let problem = refused("input", "to=moon").await.fails(400, "invalid_input");
        assert!(problem["issues"][0]["message"].as_str().unwrap().contains("live"));
    }
}

#[tokio::test]
async fn the_tokens_person_is_who_acts() {
    let server = Server::new().await;
    let (outsider, releaser) = (server.client("outsider").await, server.client("releaser").await);
    outsider.post("manual-runs", manual("key")).await.fails(403, "actor_forbidden");
    outsider.post("manual-runs", with(manual("key"), "actor", "outsider")).await.fails(403, "actor_forbidden");
    releaser.post("manual-runs", with(manual("key"), "actor", "second")).await.fails(403, "actor_forbidden");
    outsider.post("runs", json!({ "workflow": "deploy" })).await.fails(403, "actor_forbidden");
    releaser.post("runs", json!({ "workflow": "review" })).await.fails(403, "actor_forbidden");
    assert_eq!(releaser.get("runs").await.is(200)["runs"], json!([]));

    let dropped = releaser.get("dropped-events?limit=2").await.is(200);
    assert_eq!([&dropped["events"][0]["sender"], &dropped["events"][1]["sender"]], ["releaser", "outsider"]);
    let same_reason = format!("dropped-events?limit=1&reason={}", dropped["events"][0]["reason"].as_str().unwrap());
    assert_eq!(releaser.get(&same_reason).await.is(200)["events"], json!([dropped["events"][0]]));
    assert_eq!(releaser.get("dropped-events?reason=no_project_route").await.is(200)["events"], json!([]));
    let rest = releaser.get(&format!("dropped-events?before={}", dropped["next"].as_str().unwrap())).await.is(200);
    assert_eq!((rest["events"].as_array().unwrap().len(), &rest["next"]), (1, &Value::Null));

    // The refusals did not use the key up, and `from_users` may name a person by an identity.
    server.client("second").await.post("manual-runs", with(manual("key"), "actor", "second")).await.is(200);
}

#[tokio::test]
async fn runs_are_started_with_inputs_and_listed_by_page() {
    let server = Server::new().await;
    let (admin, releaser) = (server.client("admin").await, server.client("releaser").await);
    let request = json!({ "workflow": "deploy", "inputs": { "to": "live" }, "key": "k" });
    let first = releaser.post("runs", request.clone()).await.is(201);
    assert_eq!(first["inputs"]["to"], "live");
    assert_eq!(releaser.post("runs", request.clone()).await.is(201)["id"], first["id"]);
    let second = admin.post("runs", request).await.is(201);
    let waiting = admin.run("review").await;
    admin.post("runs", json!({ "workflow": "nothing" })).await.fails(404, "workflow_not_found");

    let ids = |page: &Value| page["runs"].as_array().unwrap().iter().map(|run| run["id"].clone()).collect::<Vec<_>>();
    let page = admin.get("runs?limit=2").await.is(200);
    assert_eq!(ids(&page), [id(&waiting), id(&second)]);
    let page = admin.get(&format!("runs?limit=1&before={}", page["next"].as_str().unwrap())).await.is(200);
    assert_eq!((ids(&page), &page["next"]), (vec![first["id"].clone()], &Value::Null));
    assert_eq!(ids(&admin.get("runs?status=waiting").await.is(200)), [id(&waiting)]);
    assert_eq!(ids(&admin.get("runs?workflow=deploy").await.is(200)), [id(&second), id(&first)]);
    admin.post("runs", json!({ "workflow": "deploy", "inputs": { "to": 1 } })).await.fails(400, "invalid_input");
}

#[tokio::test]
async fn two_people_decide_and_a_stream_follows_to_the_end() {
    let server = Server::new().await;
    let (admin, releaser, second) =
        (server.client("admin").await, server.client("releaser").await, server.client("slack:U2").await);
    let run = admin.run("review").await;
    let (path, votes) = (format!("runs/{}", id(&run)), format!("runs/{}/votes", id(&run)));
    let mut events = admin.stream(&format!("{path}/stream")).await;
    assert_eq!(events.next().await.unwrap()["view"]["status"], "waiting");

    assert_eq!(admin.get("inbox").await.is(200)["requests"], json!([]));
    assert_eq!(admin.get("inbox?all=true").await.is(200)["requests"][0]["may_vote"], false);
    let request = releaser.get("inbox").await.is(200)["requests"][0].take();
    assert_eq!(releaser.get(&path).await.is(200)["may_vote"], json!([request["number"]]));
    let vote = json!({ "step": "ok", "outcome": "approve", "digest": request["digest"], "note": "fine" });

    admin.post(&votes, vote.clone()).await.fails(403, "not_a_voter");
    admin.post(&votes, with(vote.clone(), "person", "releaser")).await.fails(400, "invalid_request");
    releaser.post(&votes, json!({ "step": "ok", "outcome": "approve" })).await.fails(400, "invalid_request");
    releaser.post(&votes, with(vote.clone(), "digest", "other")).await.fails(409, "stale");
    assert_eq!(releaser.post(&votes, vote.clone()).await.is(200)["votes"][0]["note"], "fine");
    server.client("releaser").await.post(&votes, vote.clone()).await.fails(409, "already_voted");
    assert_eq!(releaser.get(&path).await.is(200)["may_vote"], json!([]));
    assert_eq!(second.post(&votes, vote).await.is(200)["closed"], "approve");

    let mut seen = Vec::new();
    while let Some(update) = events.next().await {
        seen.push(update);
    }
    assert_eq!(seen[0]["request"]["votes"][0]["person"], "releaser");
    assert_eq!(seen.last().unwrap()["view"]["status"], "succeeded");
}

#[tokio::test]
async fn runs_are_steered_by_those_who_could_start_them() {
    let server = Server::new().await;
    let (releaser, outsider) = (server.client("releaser").await, server.client("outsider").await);
    let slow = Act::finish().after(Duration::from_secs(600));
    server.script.agent("work", [Act::fail(Failure::could_not_run("no")), slow]);
    let run = server.client("admin").await.run("deploy").await;
    assert_eq!(run["status"], "failed");
    let path = |action: &str| format!("runs/{}{action}", id(&run));
    for action in ["/cancel", "/resume", "/retry"] {
        outsider.post(&path(action), Value::Null).await.fails(403, "forbidden");
    }
    releaser.post(&path("/cancel"), Value::Null).await.fails(409, "run_ended");
    assert_eq!(releaser.post(&path("/resume"), Value::Null).await.is(200)["status"], "failed");
    releaser.post(&path("/retry"), json!({ "from": "nothing" })).await.fails(400, "invalid_request");
    assert_eq!(releaser.post(&path("/retry"), Value::Null).await.is(200)["status"], "running");
    assert_eq!(releaser.get(&path("?wait=1")).await.is(200)["status"], "running");
    assert_eq!(releaser.post(&path("/cancel"), Value::Null).await.is(200)["status"], "cancelled");
}

#[tokio::test]
async fn the_stream_and_the_metrics_tell_of_runs_until_shutdown() {
    let server = Server::new().await;
    let admin = server.client("admin").await;
    let mut events = admin.stream("stream").await;
    assert_eq!(events.next().await.unwrap()["type"], "refresh");
    let run = admin.run("deploy").await;
    for status in ["running", "succeeded"] {
        assert_eq!(events.next().await.unwrap(), json!({ "type": "run", "run": run["id"], "status": status }));
    }

    let metrics = admin.get("/metrics").await.is(200).as_str().unwrap().to_owned();
    for line in [
        "paseo_flow_runs_total{status=\"succeeded\"} 1",
        "paseo_flow_workflows 2",
        "paseo_flow_http_request_duration_seconds_count{route=\"/api/v1/runs/{run}\",status=\"200\"} 1",
    ] {
        assert!(metrics.lines().any(|it| it == line), "no {line} in:\n{metrics}");
    }

    let waited = admin.post("runs?wait=60", json!({ "workflow": "deploy" })).await.is(201);
    assert_eq!(waited["status"], "succeeded");
    for _ in 0..2 {
        assert_eq!(events.next().await.unwrap()["run"], waited["id"]);
    }

    server.engine.shutdown().await;
    assert_eq!(events.next().await, None);
    admin.get("/healthz").await.is(503);
    admin.post("runs", json!({ "workflow": "deploy" })).await.fails(503, "infrastructure_unavailable");
}
