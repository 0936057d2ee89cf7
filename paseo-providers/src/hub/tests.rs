use paseo_engine::{RunId, RunStatus};

use super::*;
use crate::local::tests::{Site, script_agent, serve, with};

pub(crate) fn request(url: &str, method: &str, params: Value) -> reqwest::RequestBuilder {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    client.post(url).header("accept", "application/json, text/event-stream").json(&body)
}

/// A waiting agent, whose calls the test makes.
struct Caller {
    engine: Engine,
    run: RunId,
    url: String,
    token: String,
    site: Site,
}

impl Caller {
    async fn new(settings: Settings) -> Self {
        let site = Site::new();
        let script =
            "echo $PASEO_EXECUTION_ID $PASEO_HUB_MCP_TOKEN > $ROOT/hub; until [ -e $ROOT/go ]; do sleep 0.05; done";
        let schema = json!({ "type": "object", "properties": { "repo": { "enum": ["app", "docs"] } } });
        let grants =
            json!({ "output": { "schema": schema }, "allow_outputs": [{ "type": "slack.reply", "required": true }] });
        let (engine, run) = site.start(json!([with(script_agent("a", "mcp", script), grants)])).await;
        let told = site.await_file("hub").await;
        let (execution, token) = told.trim().split_once(' ').unwrap();
        let url = serve(Router::new().nest("/hub", router(engine.clone(), settings)))
            + "/hub"
            + &path(execution.parse().unwrap());
        Self { engine, run, url, token: token.to_owned(), site }
    }

    fn request(&self, method: &str, params: Value) -> reqwest::RequestBuilder {
        request(&self.url, method, params).bearer_auth(&self.token)
    }

    async fn ask(&self, method: &str, params: Value) -> Value {
        self.request(method, params).send().await.unwrap().json().await.unwrap()
    }

    /// The text of the result, as an error if it is flagged as one.
    async fn call(&self, name: &str, arguments: Value) -> Result<String, String> {
        let answer = self.ask("tools/call", json!({ "name": name, "arguments": arguments })).await;
        let text = answer["result"]["content"][0]["text"].as_str().ok_or_else(|| answer.to_string())?.to_owned();
        if answer["result"]["isError"] == true { Err(text) } else { Ok(text) }
    }
}

async fn status(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn it_speaks_stateless_mcp_in_plain_json() {
    let caller = Caller::new(Settings::default()).await;
    for (asked, agreed) in [("2024-11-05", "2024-11-05"), ("2025-06-18", "2025-06-18"), ("2099-01-01", "2025-11-25")] {
        let hello =
            json!({ "protocolVersion": asked, "capabilities": {}, "clientInfo": { "name": "test", "version": "0" } });
        let result = caller.ask("initialize", hello).await["result"].take();
        assert_eq!((&result["protocolVersion"], &result["capabilities"]), (&json!(agreed), &json!({ "tools": {} })));
    }
    assert_eq!(caller.ask("ping", json!({})).await["result"], json!({}));
    assert_eq!(caller.ask("no/such", json!({})).await["error"]["code"], -32601);
    let notification = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    assert_eq!(status(caller.request("", json!({})).json(&notification)).await, 202);
    let tools = caller.ask("tools/list", json!({})).await["result"]["tools"].take();
    let mut names: Vec<_> = tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["finish_execution", "reply"]);
}

#[tokio::test]
async fn a_wrong_call_may_be_corrected_and_one_of_two_finishes_wins() {
    let caller = Caller::new(Settings::default()).await;
    let finish = |repo| caller.call("finish_execution", json!({ "output": { "repo": repo } }));
    assert!(caller.call("decide", json!({})).await.unwrap_err().starts_with("Error: "));
    assert!(finish("app").await.unwrap_err().contains("slack.reply"));
    let bare = caller.ask("tools/call", json!({ "name": "decide" })).await;
    assert_eq!(bare, caller.ask("tools/call", json!({ "name": "decide", "arguments": {} })).await);
    caller.call("reply", json!({ "content": "Hello." })).await.unwrap();
    caller.call("reply", json!({ "content": "Again." })).await.unwrap_err();
    let error = finish("wrong").await.unwrap_err();
    assert!(["repo", "app", "docs"].iter().all(|word| error.contains(word)), "{error}");

    let (app, docs) = tokio::join!(finish("app"), finish("docs"));
    assert_ne!(app.is_ok(), docs.is_ok());
    assert_eq!(status(caller.request("ping", json!({}))).await, 409);
    caller.site.sh("touch ../go");
    let view = caller.engine.wait(caller.run).await.unwrap();
    assert_eq!((view.status, view.replies), (RunStatus::Succeeded, vec!["Hello.".to_owned()]));
    assert_eq!(view.steps[0].outputs.as_ref().unwrap()["repo"], if app.is_ok() { "app" } else { "docs" });
}

#[tokio::test]
async fn strangers_other_hosts_and_large_bodies_are_turned_away() {
    let caller =
        Caller::new(Settings { max_body_bytes: 1000, ..Settings::default().allow_host("hub.example.com") }).await;
    let ping = |url: &str| request(url, "ping", json!({}));
    let base = caller.url.split("/agent-executions").next().unwrap();
    for stranger in [
        ping(&caller.url),
        ping(&caller.url).bearer_auth("wrong"),
        ping(&format!("{base}{}", path(ExecutionId::from_bytes([7; 16])))).bearer_auth(&caller.token),
        ping(&format!("{base}/agent-executions/nonsense/mcp")).bearer_auth(&caller.token),
    ] {
        let response = stranger.send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.json().await.unwrap()),
            (401, json!({ "error": "unauthorized" }))
        );
    }
    assert_eq!(status(caller.request("ping", json!({})).header("host", "hub.example.com")).await, 200);
    assert_eq!(status(caller.request("ping", json!({})).header("host", "other.example.com")).await, 403);
    assert_eq!(status(caller.request("ping", json!({ "padding": "x".repeat(1000) }))).await, 413);
}
