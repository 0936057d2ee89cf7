//! The API as a client meets it, over loopback. Every answer is also held to the OpenAPI document.

mod access;
mod editing;
mod runs;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::http::HeaderMap;
use paseo_engine::store::{MemoryStore, Store};
use paseo_engine::testing::Script;
use paseo_engine::{Builder, People};
use secrecy::ExposeSecret;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::*;

const HUB: &str = "environments: {here: {kind: local}}\nagents: {coder: {provider: codex}}\n";

const DEPLOY: &str = "\
# Deploys.
name: deploy
on: manual.run
max_runtime: 1h
filters: {from_users: [releaser, 'slack:U2']}
inputs: {to: {type: string, choices: [test, live], default: test}}
steps:
  - {id: work, environment: here, agent: coder, prompt: '${{ paseo.prompt }}'}
";

const REVIEW: &str = "\
name: review
max_runtime: 1h
roles: {team: [releaser, second]}
steps:
  - {id: work, environment: here, agent: coder, prompt: '${{ paseo.prompt }}'}
  - {id: ok, kind: decision, title: Ship?, role: team, approvals: 2}
";

struct Server {
    url: String,
    engine: Engine,
    script: Script,
    dir: TempDir,
}

impl Server {
    async fn new() -> Self {
        Self::with(Arc::new(MemoryStore::new()), |project| project, |api| api).await
    }

    async fn with(store: Arc<dyn Store>, project: fn(Project) -> Project, api: fn(Api) -> Api) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(dir.path().join(".paseo/workflows")).unwrap();
        for (path, text) in [("hub.yml", HUB), ("workflows/deploy.yml", DEPLOY), ("workflows/review.yml", REVIEW)] {
            std::fs::write(dir.path().join(".paseo").join(path), text).unwrap();
        }
        let (project, script) = (project(Project::new(dir.path())), Script::new());
        let builder = Builder::new(project.load().unwrap(), store).runner(script.clone()).machine(script.clone());
        let engine = builder.people(People::default().person("second", ["slack:U2"]).unwrap()).start().await.unwrap();
        project.watch(&engine).unwrap();
        let metrics = Metrics::watch(&engine);
        let router = metrics.measure(api(Api::new(engine.clone()).project(project).metrics(metrics.clone())).router());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, engine, script, dir }
    }

    /// A client with a new token. `admin` is the one admin.
    async fn client(&self, person: &str) -> Client {
        let tokens = Tokens::new(self.engine.store().clone());
        let issued = tokens.issue(person, person == "admin", TokenKind::Api, self.engine.now()).await.unwrap();
        self.holding(issued.secret.expose_secret())
    }

    fn holding(&self, secret: &str) -> Client {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Client { http, url: self.url.clone(), secret: secret.to_owned() }
    }
}

struct Client {
    http: reqwest::Client,
    url: String,
    secret: String,
}

impl Client {
    /// `path` is from `/api/v1/`, unless it starts with a slash.
    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let base = if path.starts_with('/') { "" } else { "/api/v1/" };
        self.http.request(method, format!("{}{base}{path}", self.url)).bearer_auth(&self.secret)
    }

    async fn get(&self, path: &str) -> Answer {
        send(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: Value) -> Answer {
        self.call(Method::POST, path, body).await
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Answer {
        let request = self.request(method, path);
        send(if body.is_null() { request } else { request.json(&body) }).await
    }

    /// Starts a run, and shows it once it has ended or needs a person.
    async fn run(&self, workflow: &str) -> Value {
        let run = self.post("runs", json!({ "workflow": workflow, "message": "a private prompt" })).await.is(201);
        self.get(&format!("runs/{}?wait=60", id(&run))).await.is(200)
    }

    async fn stream(&self, path: &str) -> Events {
        let response = self.request(Method::GET, path).send().await.unwrap();
        assert_eq!(response.headers()[header::CONTENT_TYPE], "text/event-stream");
        Events { response, text: String::new() }
    }
}

fn id(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Answer {
    #[track_caller]
    fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    fn fails(self, status: u16, code: &str) -> Value {
        assert_eq!(self.body["code"], code, "{}", self.body);
        self.is(status)
    }
}

async fn send(request: reqwest::RequestBuilder) -> Answer {
    let (http, request) = request.build_split();
    let request = request.unwrap();
    let (method, path) = (request.method().as_str().to_lowercase(), request.url().path().to_owned());
    let sent = request.body().and_then(|body| serde_json::from_slice::<Value>(body.as_bytes()?).ok());
    let response = http.execute(request).await.unwrap();
    let (status, headers) = (response.status(), response.headers().clone());
    let text = response.text().await.unwrap();
    let body = text.parse().unwrap_or(Value::String(text));

    let fits = |template: &&String| {
        let mut pairs = template.split('/').zip(path.split('/'));
        template.matches('/').count() == path.matches('/').count() && pairs.all(|(a, b)| a == b || a.starts_with('{'))
    };
    let operation =
        OPENAPI["paths"].as_object().unwrap().keys().find(fits).map(|path| &OPENAPI["paths"][path][&method]);
    let follow =
        |object: &'static Value| object["$ref"].as_str().map_or(object, |to| OPENAPI.pointer(&to[1..]).unwrap());
    let documented = match operation {
        _ if !path.starts_with("/api/v1/") => None,
        Some(operation) if status.is_success() => {
            sent.iter()
                .for_each(|sent| conforms(sent, &operation["requestBody"]["content"]["application/json"]["schema"]));
            Some(follow(operation["responses"].get(status.as_str()).expect("the status is documented")))
        }
        _ => Some(&OPENAPI["components"]["responses"]["Problem"]),
    };
    if let Some((documented, media_type)) = documented.zip(headers.get(header::CONTENT_TYPE)) {
        conforms(&body, &documented["content"][media_type.to_str().unwrap()]["schema"]);
    }
    Answer { status: status.as_u16(), headers, body }
}

/// A property that the document does not name fails too, so that it cannot fall behind.
fn conforms(value: &Value, schema: &Value) {
    assert!(schema.is_object(), "nothing is documented for {value}");
    let mut components = OPENAPI["components"].clone();
    for schema in components["schemas"].as_object_mut().unwrap().values_mut().filter(|it| it["properties"].is_object())
    {
        schema["additionalProperties"] = false.into();
    }
    if let Err(error) = jsonschema::validate(&json!({ "allOf": [schema], "components": components }), value) {
        panic!("{error} at {} of {value}", error.instance_path());
    }
}

struct Events {
    response: reqwest::Response,
    text: String,
}

impl Events {
    async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some((event, rest)) = self.text.split_once("\n\n") {
                let data = event.strip_prefix("data: ").map(|data| data.parse::<Value>().unwrap());
                self.text = rest.to_owned();
                if let Some(update) = data {
                    conforms(&update, &json!({ "$ref": "#/components/schemas/Update" }));
                    return Some(update);
                }
            }
            let chunk = tokio::time::timeout(std::time::Duration::from_secs(60), self.response.chunk()).await;
            self.text += str::from_utf8(&chunk.expect("an update comes").unwrap()?).unwrap();
        }
    }
}

#[tokio::test]
async fn the_document_has_exactly_the_routes() {
    let served: BTreeSet<_> = routes()
        .into_iter()
        .chain([sign_in()])
        .map(|(method, path, _)| (path, method.as_str().to_lowercase()))
        .collect();
    let document = Server::new().await.holding("").get("/api/openapi.json").await.is(200);
    let paths = document["paths"].as_object().unwrap().iter();
    let documented = paths.flat_map(|(path, item)| item.as_object().unwrap().keys().map(|key| (&**path, key.clone())));
    assert_eq!(documented.filter(|(_, key)| key != "parameters").collect::<BTreeSet<_>>(), served);

    let words = |name: &str| &document["components"]["schemas"][name]["enum"];
    assert_eq!(*words("RunStatus"), json!(paseo_engine::RunStatus::WORDS));
    assert_eq!(*words("StepStatus"), json!(paseo_engine::StepStatus::WORDS));
    assert_eq!(*words("Outcome"), json!(paseo_engine::Outcome::WORDS));
}
