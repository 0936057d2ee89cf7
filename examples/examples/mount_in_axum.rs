//! How do I add workflows to an axum app that I already have?
//!
//! `cargo run --example mount_in_axum` serves an app of one page with the API beside it, starts a run through that
//! API as any client would, and prints how it ended.

#![expect(clippy::print_stdout, reason = "an example shows what it did")]

use axum::Router;
use axum::routing::get;
use paseo_config::Plan;
use paseo_engine::Engine;
use paseo_engine::store::MemoryStore;
use paseo_providers::api::{Api, Caller, TokenKind, Tokens};
use paseo_providers::local::Local;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

const HUB: &str = "environments: {here: {kind: local}}";
const WORKFLOW: &str = "
name: greet
on: manual.run
max_runtime: 1m
filters: {from_users: [deploy-bot]}
steps:
  - {id: say, kind: command, environment: here, run: [echo, 'Hello, ${{ paseo.prompt }}']}
";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let plan = Plan::from_files([(".paseo/hub.yml", HUB), (".paseo/workflows/greet.yml", WORKFLOW)])?;
    let state = tempfile::tempdir()?;
    let engine = Engine::builder(plan, MemoryStore::new()).machine(Local::new(".", state.path())).start().await?;

    // A route of your own can stand behind the same tokens.
    let hello = Router::new().route("/hello", get(async |caller: Caller| format!("Hello, {}", caller.person)));
    let api = Api::new(engine.clone()).merge(hello).router();
    let app = Router::new().route("/", get("my app")).nest("/flow", api);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let runs = format!("http://{}/flow/api/v1/runs", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    let token = Tokens::new(engine.store().clone()).issue("deploy-bot", false, TokenKind::Api, engine.now()).await?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let call = async |request: reqwest::RequestBuilder| {
        request.bearer_auth(token.secret.expose_secret()).send().await?.error_for_status()?.json::<Value>().await
    };
    let run = call(client.post(&runs).json(&json!({ "workflow": "greet", "message": "axum" }))).await?;
    let run = call(client.get(format!("{runs}/{}?wait=60", run["id"].as_str().unwrap_or_default()))).await?;
    println!("{}: {}", run["status"], run["steps"][0]["outputs"]["stdout"]);
    assert_eq!(run["steps"][0]["outputs"]["stdout"], "Hello, axum\n");
    engine.shutdown().await;
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
