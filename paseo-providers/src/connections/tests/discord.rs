use axum::extract::ws::{CloseFrame, Message};
use axum::response::{IntoResponse, Response};

use super::mock::{ALL_FAULTS, Fake, Mock, Peer, Request, answer};
use super::*;

#[derive(Default)]
struct Discord {
    messages: Vec<Value>,
    threads: Vec<(String, Value)>,
    reactions: Vec<String>,
    callbacks: Vec<Value>,
}

impl Discord {
    fn posted(&self) -> Vec<Value> {
        self.messages.iter().filter(|message| message["author"]["id"] == "1").cloned().collect()
    }
}

impl Fake for Discord {
    fn handle(&mut self, request: &Request) -> Response {
        let ((method, path), body, host) = (request.route(), &request.body, request.header("host"));
        if path[0] == "attachments" {
            assert_eq!(request.header("authorization"), "");
            return "the log".into_response();
        }
        assert!(request.header("user-agent").starts_with("DiscordBot ("));
        assert_eq!(request.header("authorization"), "Bot the-token");
        let refuse = |status, code| answer(status, json!({"message": "refused", "code": code}));
        match (method, &path[..]) {
            ("GET", ["users", "@me"]) => answer(200, json!({"id": "1"})),
            ("GET", ["gateway", "bot"]) => answer(
                200,
                json!({"url": format!("ws://{host}/socket/new"), "session_start_limit": {"remaining": 999}}),
            ),
            ("GET", ["guilds", "10", "roles"]) => {
                answer(200, json!([{"id": "50", "tags": {"bot_id": "1"}}, {"id": "51"}]))
            }
            ("GET", ["channels", "21"]) => answer(200, json!({"id": "21", "type": 11, "parent_id": "20"})),
            ("GET", ["channels", _, "messages", id]) => {
                let file = json!({"id": "77", "url": format!("http://{host}/attachments/77?fresh=1")});
                answer(200, json!({"id": id, "content": "the one replied to", "attachments": [file]}))
            }
            ("GET", ["channels", channel, "messages"]) => {
                let before = |it: &Value| request.query.get("before").is_none_or(|id| it["id"].as_str() < Some(id));
                answer(
                    200,
                    self.messages
                        .iter()
                        .rev()
                        .filter(|it| it["channel_id"] == *channel && before(it))
                        .cloned()
                        .collect(),
                )
            }
            ("POST", ["channels", _, "messages", id, "threads"]) if self.threads.iter().any(|it| it.0 == *id) => {
                refuse(400, 160_004)
            }
            ("POST", ["channels", _, "messages", id, "threads"]) => {
                self.threads.push((id.to_string(), body["name"].clone()));
                answer(201, json!({"id": id}))
            }
            ("POST", ["channels", id, "messages"]) if *id != "21" && self.threads.iter().all(|it| it.0 != *id) => {
                refuse(404, 10_003)
            }
            ("POST" | "PATCH", ["channels", ..]) if body["allowed_mentions"] != json!({"parse": []}) => {
                panic!("it would ping")
            }
            ("POST", ["channels", _, "messages"]) if body["content"].as_str().unwrap().chars().count() > 2000 => {
                refuse(400, 50_035)
            }
            ("POST", ["channels", channel, "messages"]) => {
                assert!(body["enforce_nonce"] == true && body["nonce"].as_str().unwrap().len() <= 25);
                if self.messages.iter().all(|message| message["nonce"] != body["nonce"]) {
                    let id = (9000 + self.messages.len()).to_string();
                    self.messages
                        .push(with(body.clone(), json!({"id": id, "channel_id": channel, "author": {"id": "1"}})));
                }
                answer(200, self.messages.iter().find(|message| message["nonce"] == body["nonce"]).unwrap().clone())
            }
            ("PATCH", ["channels", channel, "messages", id]) => {
                let message =
                    self.messages.iter_mut().find(|it| it["id"] == *id && it["channel_id"] == *channel).unwrap();
                *message = with(message.clone(), body.clone());
                answer(200, message.clone())
            }
            (_, ["channels", _, "messages", _, "reactions", emoji, "@me"]) => {
                self.reactions.retain(|reaction| reaction != emoji);
                self.reactions.extend((method == "PUT").then(|| emoji.to_string()));
                answer(204, Value::Null)
            }
            ("POST", ["interactions", _, "secret", "callback"]) => {
                self.callbacks.push(body["data"]["content"].clone());
                answer(204, Value::Null)
            }
            _ => refuse(404, 0),
        }
    }

    fn limited(&self) -> Response {
        answer(429, json!({"retry_after": 1.0, "global": false}))
    }
}

const CHECK_MARK: &str = "%E2%9C%85";

fn settings(mock: &Mock<Discord>) -> Value {
    json!({"kind": "discord", "bot_token": {"file": "token"}, "api_url": mock.url, "download_origins": [mock.url]})
}

/// Says hello, and returns how the client greets. A socket whose client has been shut down meanwhile is passed over.
async fn connected(mock: &Mock<Discord>, heartbeat: u64) -> (Peer, Value) {
    let hello = Message::text(json!({"op": 10, "d": {"heartbeat_interval": heartbeat}}).to_string());
    loop {
        let mut peer = mock.accept().await;
        assert!(peer.uri.ends_with("?v=10&encoding=json"));
        if peer.socket.send(hello.clone()).await.is_ok()
            && let Some(greeting) = peer.receive().await
        {
            assert_eq!(greeting["d"]["token"], "the-token");
            return (peer, greeting);
        }
    }
}

/// A new session, `s1`, at sequence number 1.
async fn ready(mock: &Mock<Discord>) -> Peer {
    let (mut peer, identify) = connected(mock, 600_000).await;
    assert_eq!([&identify["op"], &identify["d"]["intents"]], [2, 33_281]);
    let url = format!("{}/socket/resume", mock.url.replace("http", "ws"));
    peer.send(dispatch(1, "READY", json!({"session_id": "s1", "resume_gateway_url": url, "user": {"id": "1"}}))).await;
    peer
}

/// Expects the client back with session `s1`, and returns the sequence number that it gives.
async fn resumed(mock: &Mock<Discord>, heartbeat: u64) -> (Peer, u64) {
    let (peer, resume) = connected(mock, heartbeat).await;
    assert!(
        peer.uri.starts_with("/socket/resume") && resume["op"] == 6 && resume["d"]["session_id"] == "s1",
        "{resume}"
    );
    (peer, resume["d"]["seq"].as_u64().unwrap())
}

fn dispatch(sequence: u64, name: &str, data: Value) -> Value {
    json!({"op": 0, "s": sequence, "t": name, "d": data})
}

fn mention(sequence: u64, more: Value) -> Value {
    let message = json!({
        "id": format!("50{sequence:02}"), "guild_id": "10", "channel_id": "20", "channel_type": 0,
        "author": {"id": "100", "username": "mira"}, "content": "<@1> why is it red?", "mentions": [{"id": "1"}],
    });
    dispatch(sequence, "MESSAGE_CREATE", with(message, more))
}

#[tokio::test]
async fn a_mention_is_answered_once_in_a_new_thread_whatever_goes_wrong() {
    let (site, mock) = (Site::new(), Mock::start(Discord::default()).await);
    mock.inject("POST /channels/5002/messages", ALL_FAULTS);
    site.script(&[&format!("@everyone {}", "😀".repeat(1200)), "And that is all."]);
    let host = site
        .host(settings(&mock), &[answering("discord.mention", json!({"from_users": ["100"], "guild": "main"}))])
        .await;
    let mut peer = ready(&mock).await;
    peer.send(mention(2, json!({}))).await;
    host.succeeded(0).await;
    mock.until("a check mark", |discord| discord.reactions == [CHECK_MARK]).await;
    mock.assert_weathered();
    assert_eq!(mock.state().threads, [("5002".to_owned(), json!("why is it red?"))]);
    let texts: Vec<_> = mock.state().posted().iter().map(|it| it["content"].as_str().unwrap().to_owned()).collect();
    assert_eq!((texts.len(), texts.concat()), (3, format!("@everyone {}And that is all.", "😀".repeat(1200))));
    assert_eq!(site.context()["discord"]["thread"], Value::Null);
}

#[tokio::test]
async fn a_role_mention_in_a_thread_gets_the_thread_as_context() {
    let (site, mock) = (Site::new(), Mock::start(Discord::default()).await);
    let said = |id: &str| json!({"id": id, "channel_id": "21", "content": id, "author": {"id": "101"}});
    mock.state().messages.extend(["4001", "4002", "6000"].map(said));
    site.script(&["Here."]);
    let host = site
        .host(settings(&mock), &[answering("discord.mention", json!({"from_users": ["mira"], "channels": ["20"]}))])
        .await;
    let mut peer = ready(&mock).await;
    let in_thread = json!({"channel_id": "21", "channel_type": 11, "mentions": []});
    peer.send(mention(2, with(in_thread.clone(), json!({"content": "<@&51> not us", "mention_roles": ["51"]})))).await;
    let more = json!({
        "content": "<@&50> this", "mention_roles": ["50"], "attachments": [{"id": "77", "filename": "log"}],
        "message_reference": {"message_id": "4001", "channel_id": "21"},
    });
    peer.send(mention(3, with(in_thread, more))).await;
    assert_eq!(host.succeeded(0).await.prompt, "this");

    let context = &site.context()["discord"];
    let thread: Vec<_> = context["thread"]["messages"].as_array().unwrap().iter().map(|it| &it["content"]).collect();
    assert_eq!(thread, ["4001", "4002"]);
    assert_eq!(context["referenced_message"]["content"], "the one replied to");
    let link = context["trigger_message"]["attachments"][0]["url"].as_str().unwrap();
    assert_eq!(client().get(link).send().await.unwrap().text().await.unwrap(), "the log");
    assert!(mock.state().threads.is_empty() && host.runs().await.len() == 1);
    assert_eq!(mock.state().posted()[0]["channel_id"], "21");
}

#[tokio::test]
async fn a_session_is_resumed_from_what_was_stored_even_by_the_next_process() {
    let (site, mock) = (Site::new(), Mock::start(Discord::default()).await);
    let workflows = [trivial("discord.mention", json!({"from_users": ["100"]}))];
    let host = site.host(settings(&mock), &workflows).await;
    let mut peer = ready(&mock).await;
    peer.send(mention(2, json!({"author": {"id": "666", "username": "100"}}))).await;
    host.dropped(1).await;
    site.store.set_down(true);
    peer.send(mention(3, json!({}))).await;
    let (mut peer, sequence) = resumed(&mock, 600_000).await;
    assert_eq!(sequence, 2);
    site.store.set_down(false);
    peer.send(mention(3, json!({}))).await;
    peer.send(json!({"op": 7})).await;

    // A link whose heartbeats go unanswered is dead.
    let (mut silent, sequence) = resumed(&mock, 100).await;
    assert_eq!((sequence, silent.receive().await, silent.receive().await), (3, Some(json!({"op": 1, "d": 3})), None));
    host.engine.shutdown().await;

    let host = site.host(settings(&mock), &workflows).await;
    let (mut peer, sequence) = resumed(&mock, 600_000).await;
    assert_eq!(sequence, 3);
    for sequence in [3, 4] {
        peer.send(mention(sequence, json!({}))).await;
    }
    peer.send(json!({"op": 9, "d": false})).await;
    let mut peer = ready(&mock).await;
    assert_eq!(host.runs().await.len(), 2);

    // Trying a refused token again and again gets it reset.
    peer.socket.send(Message::Close(Some(CloseFrame { code: 4004, reason: "".into() }))).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(3), mock.accept()).await.is_err());
}

#[tokio::test]
async fn a_button_counts_only_from_someone_in_the_role() {
    let (site, mock) = (Site::new(), Mock::start(Discord::default()).await);
    let host = site.host(settings(&mock), &[asking("discord.mention", "100", "discord:700")]).await;
    let mut peer = ready(&mock).await;
    peer.send(mention(2, json!({}))).await;
    mock.until("buttons", |discord| discord.posted().len() == 2).await;
    let buttons = mock.state().posted()[1]["components"][0]["components"].as_array().unwrap().clone();
    assert!(buttons.iter().all(|button| button["custom_id"].as_str().unwrap().len() <= 100));
    let reject = buttons.iter().find(|button| button["label"] == "Reject").unwrap();
    let press = |user: &str| {
        let data = json!({"id": user, "token": "secret", "type": 3, "member": {"user": {"id": user}}, "data": reject});
        dispatch(3, "INTERACTION_CREATE", data)
    };

    peer.send(press("100")).await;
    mock.until("a refusal", |discord| discord.callbacks == ["You may not vote on this."]).await;
    assert_eq!(host.finished(0).await.status.as_str(), "waiting");
    peer.send(press("700")).await;
    mock.until("the buttons to go", |discord| discord.posted()[1]["components"] == json!([])).await;
    assert_eq!(host.finished(0).await.status.as_str(), "halted");
    mock.until("a notice", |discord| {
        discord.posted().iter().any(|it| it["content"].to_string().contains("was halted"))
    })
    .await;
}
