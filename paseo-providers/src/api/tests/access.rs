//! Tokens, links, and the requests that are turned away.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::*;

fn example(path: &str) -> String {
    path.replace("{run}", "00000000-0000-7000-8000-000000000000").replace(['{', '}'], "")
}

#[tokio::test]
async fn every_route_needs_a_token_and_some_an_admins() {
    let server = Server::new().await;
    let tokens = Tokens::new(server.engine.store().clone());
    let link = tokens.issue("admin", true, TokenKind::Link, server.engine.now()).await.unwrap().secret;
    let strangers =
        ["", "wrong", &format!("pflow_{}", "0".repeat(64)), link.expose_secret()].map(|it| server.holding(it));
    let member = server.client("member").await;
    for (method, path, _) in routes() {
        for stranger in &strangers {
            let answer = stranger.call(method.clone(), &example(path), Value::Null).await;
            assert_eq!(answer.headers[header::WWW_AUTHENTICATE], "Bearer");
            answer.fails(401, "unauthorized");
        }
        if ["file", "presets", "drafts", "tokens", "sign-in-links"].iter().any(|part| path.contains(part)) {
            member.call(method, &example(path), Value::Null).await.fails(403, "forbidden");
        }
    }
    strangers[0].get("nothing").await.fails(401, "unauthorized");
    assert_eq!(strangers[0].get("/healthz").await.is(200), "ok\n");
}

#[tokio::test]
async fn only_a_hash_is_stored_and_revoking_holds_at_once_from_any_process() {
    let server = Server::new().await;
    let client = server.client("member").await;
    let stored = format!("{:?}", server.engine.store().records("api.tokens").await.unwrap());
    assert!(stored.contains("member") && !stored.contains(&client.secret[6..]));

    let mut events = client.stream("stream").await;
    events.next().await.unwrap();
    assert_eq!(client.get("session").await.is(200)["person"], "member");
    Tokens::new(server.engine.store().clone()).revoke(|token| token.person == "member").await.unwrap();
    client.get("session").await.fails(401, "unauthorized");
    server.client("admin").await.run("deploy").await;
    while let Some(update) = events.next().await {
        assert_eq!(update["type"], "refresh");
    }
}

#[tokio::test]
async fn a_link_gives_one_session() {
    let server = Server::new().await;
    let admin = server.client("admin").await;
    admin.post("sign-in-links", json!({ "person": " " })).await.fails(400, "invalid_request");
    let link = admin.post("sign-in-links", json!({ "person": "member" })).await.is(201);
    let secret = link["url"].as_str().unwrap().strip_prefix(&format!("{}/#/sign-in/", server.url)).unwrap();

    let browser = server.holding(secret);
    let mut answers = futures::future::join_all((0..8).map(|_| browser.post("sessions", Value::Null))).await;
    answers.sort_by_key(|answer| answer.status);
    assert_eq!(
        answers.iter().map(|answer| answer.status).collect::<Vec<_>>(),
        [201, 401, 401, 401, 401, 401, 401, 401]
    );
    let session = server.holding(answers[0].body["secret"].as_str().unwrap());
    let me = session.get("session").await.is(200);
    assert_eq!((&me["person"], &me["admin"]), (&json!("member"), &json!(false)));

    // A session cannot renew itself, and survives the attempt.
    session.post("sessions", Value::Null).await.fails(401, "unauthorized");
    assert_eq!(admin.get("tokens").await.is(200)["tokens"].as_array().unwrap().len(), 2);
    session.call(Method::DELETE, "session", Value::Null).await.is(204);
    session.get("runs").await.fails(401, "unauthorized");
    admin.call(Method::DELETE, &format!("tokens/{}", id(&me)), Value::Null).await.fails(404, "token_not_found");
}

#[tokio::test]
async fn links_and_sessions_expire() {
    let (tokens, then) = (Tokens::new(Arc::new(MemoryStore::new())), paseo_engine::Time::default());
    let days = |days: u64| then + Duration::from_secs(days * 24 * 60 * 60);
    let issue = async |kind| tokens.issue("member", false, kind, then).await.unwrap().secret;
    let (link, session, api) =
        (issue(TokenKind::Link).await, issue(TokenKind::Session).await, issue(TokenKind::Api).await);
    assert_eq!(tokens.take_link(link.expose_secret(), days(1)).await.unwrap(), None);
    assert!(tokens.verify(session.expose_secret(), days(29)).await.unwrap().is_some());
    assert!(tokens.verify(session.expose_secret(), days(30)).await.unwrap().is_none());
    assert!(tokens.verify(api.expose_secret(), days(3000)).await.unwrap().is_some());
}

#[tokio::test]
async fn foreign_names_and_pages_are_refused() {
    let public = |api: Api| api.site(Site::public("https://flow.example.com".parse().unwrap()));
    let server = Server::with(Arc::new(MemoryStore::new()), |project| project, public).await;
    let client = server.client("admin").await;
    for (name, value, refusal) in [
        ("host", "localhost:1", None),
        ("host", "[::1]:1", None),
        ("host", "FLOW.example.com", None),
        ("host", "other.example.com", Some("foreign_host")),
        ("host", "localhost.example.com", Some("foreign_host")),
        ("host", "127.0.0.1.example.com", Some("foreign_host")),
        ("origin", &server.url, None),
        ("origin", "https://flow.example.com", None),
        ("origin", "http://127.0.0.1:1", Some("cross_site")),
        ("origin", "null", Some("cross_site")),
        ("sec-fetch-site", "same-origin", None),
        ("sec-fetch-site", "same-site", Some("cross_site")),
    ] {
        let answer = send(client.request(Method::GET, "runs").header(name, value)).await;
        assert_eq!((answer.status, answer.body["code"].as_str()), (refusal.map_or(200, |_| 403), refusal), "{value}");
    }
    let link = client.post("sign-in-links", json!({ "person": "member" })).await.is(201);
    assert!(link["url"].as_str().unwrap().starts_with("https://flow.example.com/#/sign-in/pflow_"));
}

#[tokio::test]
async fn bad_requests_get_problems() {
    let client = Server::new().await.client("admin").await;
    let raw = |body: String| client.request(Method::POST, "runs").header("content-type", "application/json").body(body);
    send(raw("{".into())).await.fails(400, "invalid_request");
    send(raw("[".repeat(100_000))).await.fails(400, "invalid_request");
    send(raw(" ".repeat(BODY_LIMIT + 1))).await.fails(413, "too_large");
    send(client.request(Method::POST, "runs").body("{}")).await.fails(400, "invalid_request");
    let misspelt =
        client.post("runs", json!({ "workflow": "deploy", "mesage": "" })).await.fails(400, "invalid_request");
    assert!(misspelt["detail"].as_str().unwrap().contains("`mesage`"));
    for path in ["runs/1", "runs?status=done", "runs?limit=0", "runs?limt=1", "inbox?before=x"] {
        client.get(path).await.fails(400, "invalid_request");
    }
    client.get(&example("runs/{run}")).await.fails(404, "run_not_found");

    let wrong_method = client.call(Method::DELETE, "runs", Value::Null).await;
    assert_eq!(wrong_method.headers[header::ALLOW], "GET,HEAD,POST");
    wrong_method.fails(405, "method_not_allowed");
    let unknown = send(client.request(Method::GET, "nothing").header("x-request-id", "mine")).await;
    assert_eq!(unknown.headers["x-request-id"], "mine");
    assert_eq!(unknown.fails(404, "not_found")["requestId"], "mine");
}

#[tokio::test]
async fn excess_requests_get_429_and_streams_do_not_crowd_them_out() {
    static ENTERED: Semaphore = Semaphore::const_new(0);
    let slow = |api: Api| {
        let hang = async |_: Admin| {
            ENTERED.add_permits(1);
            std::future::pending::<()>().await;
        };
        api.max_requests(1).merge(Router::new().route("/slow", get(hang)))
    };
    let server = Server::with(Arc::new(MemoryStore::new()), |project| project, slow).await;
    let client = server.client("admin").await;
    let _open = client.stream("stream").await;
    client.get("stream").await.fails(429, "overloaded");
    client.get(&example("runs/{run}?wait=1")).await.fails(429, "overloaded");
    server.holding("").get("/slow").await.fails(401, "unauthorized");

    tokio::spawn(client.request(Method::GET, "/slow").send());
    let _ = ENTERED.acquire().await.unwrap();
    let answer = client.get("runs").await;
    assert_eq!(answer.headers[header::RETRY_AFTER], "1");
    answer.fails(429, "overloaded");
}

/// A store that counts reads of journals and can be taken down.
#[derive(Default)]
struct Watched {
    store: MemoryStore,
    down: AtomicBool,
    journal_reads: AtomicUsize,
}

mod watched {
    use paseo_engine::store::*;
    use paseo_engine::{NodeId, RunId, Time};

    use super::*;

    macro_rules! pass_on {
        ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
            #[async_trait::async_trait]
            impl Store for Watched {
                async fn changed(&self, node: NodeId) -> Change {
                    self.store.changed(node).await
                }

                $(async fn $name(&self, $($argument: $type),*) -> Result<$result, StoreError> {
                    self.journal_reads.fetch_add(usize::from(stringify!($name) == "journal"), SeqCst);
                    if self.down.load(SeqCst) {
                        return Err(StoreError::unavailable("db.internal refused the connection"));
                    }
                    self.store.$name($($argument),*).await
                })*
            }
        };
    }

    pass_on! {
        join() -> NodeId;
        leave(node: NodeId) -> ();
        claim(node: NodeId, run: Option<RunId>) -> Vec<(RunId, Summary)>;
        due(node: NodeId, now: Time) -> Vec<RunId>;
        admit(admission: Admission) -> Admitted;
        append(append: Append) -> ();
        journal(run: RunId, from: u64) -> Option<Journal>;
        plan(digest: &str) -> Option<Vec<u8>>;
        runs(query: &RunQuery) -> Vec<RunListing>;
        dropped(before: Option<RunId>, limit: usize) -> Vec<DroppedEvent>;
        record(space: &str, key: &str) -> Option<String>;
        records(space: &str) -> Vec<(String, String)>;
        swap(space: &str, key: &str, expected: Option<&str>, new: Option<&str>) -> bool;
        forget_run(run: RunId, position: u64) -> bool;
        forget_events(before: Time) -> ();
    }
}

#[tokio::test]
async fn a_manual_run_reads_no_journal_and_a_store_that_is_down_gives_503() {
    let store = Arc::new(Watched::default());
    let server = Server::with(store.clone(), |project| project, |api| api).await;
    let client = server.client("releaser").await;
    client.post("manual-runs", runs::manual("one")).await.is(200);
    assert_eq!(store.journal_reads.load(SeqCst), 0);

    store.down.store(true, SeqCst);
    let problem = client.post("manual-runs", runs::manual("two")).await.fails(503, "infrastructure_unavailable");
    assert!(!problem.to_string().contains("db.internal"));
    client.get("/healthz").await.is(503);
    store.down.store(false, SeqCst);
    client.post("manual-runs", runs::manual("two")).await.is(200);
}
