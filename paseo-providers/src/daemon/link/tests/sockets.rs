//! Daemons that come, go, restart and are revoked, and a hub that restarts.

use std::time::Duration;

use paseo_engine::RunStatus;

use super::super::session::KEEPALIVE;
use super::*;

#[tokio::test]
async fn a_step_waits_visibly_for_enrolment_permission_and_a_socket() {
    let hub = Hub::new("[{id: a, prompt: p}]").await;
    let run = start(&hub.engine).await;
    waits_for(&hub.engine, run, "no daemon named `box` is enrolled").await;
    let daemon = hub.daemon(Generation::Permissions { granted: false }).await;
    waits_for(&hub.engine, run, "paseo hub permissions grant hub.execute").await;
    hub.shows(DaemonState::NoPermission).await;
    daemon.grant(&hub.origin).await.unwrap();
    assert_eq!(ended(&hub.engine, run).await.status, RunStatus::Succeeded);
    assert_eq!(hub.daemons.list(hub.engine.now()).await.unwrap()[0].version.as_deref(), Some("0.17.0"));

    daemon.disconnect();
    hub.shows(DaemonState::Offline).await;
    let run = start(&hub.engine).await;
    waits_for(&hub.engine, run, "daemon `box` is offline").await;
    daemon.connect(&hub.origin).await.unwrap();
    let view = ended(&hub.engine, run).await;
    assert_eq!((view.status, view.steps[0].attempt), (RunStatus::Succeeded, 1));
}

#[tokio::test]
async fn the_wait_ends_at_the_steps_deadline() {
    let hub = Hub::new("[{id: a, prompt: p, max_runtime: 1h}]").await;
    let run = start(&hub.engine).await;
    waits_for(&hub.engine, run, "is enrolled").await;
    skip(Duration::from_hours(1)).await;
    assert_eq!(why(&ended(&hub.engine, run).await).0, "step_hard_timeout");
    assert_eq!(hub.records("daemons.controls").await, []);
}

#[tokio::test]
async fn a_newer_daemon_also_works_without_the_handshake() {
    let settings = Settings { negotiate: false, ..Settings::default() };
    let hub = Hub::on(Arc::new(MemoryStore::new()), plan("[{id: a, prompt: p}]", ""), settings).await;
    let daemon = hub.daemon(CURRENT).await;
    assert_eq!(hub.run().await.status, RunStatus::Succeeded);
    assert!(daemon.requests("subscription").is_empty());
}

#[tokio::test]
async fn forty_runs_outlive_a_restart_of_the_hub() {
    for generation in [Generation::Scopes, CURRENT] {
        let hub = Hub::new("[{id: a, prompt: hang}, {id: b, prompt: p}]").await;
        let daemon = hub.daemon(generation).await;
        let runs = futures::future::join_all((0..40).map(|_| start(&hub.engine))).await;
        created(&daemon, 40).await;
        let hub = hub.restart().await;
        eventually("the close", async || daemon.close_code() == Some(1001)).await;
        waits_for(&hub.engine, runs[39], "offline").await;

        // Half of them finish while the socket is still down, with the tokens from before the restart.
        for number in 1..=40 {
            if number == 21 {
                daemon.connect(&hub.origin).await.unwrap();
            }
            daemon.act(&created(&daemon, number).await, finish()).await;
        }
        for run in runs {
            assert_eq!(ended(&hub.engine, run).await.status, RunStatus::Succeeded);
        }
        assert_eq!(daemon.agents_started(), 80);
    }
}

#[tokio::test]
async fn a_restart_of_the_daemon_launches_the_step_again() {
    let hub = Hub::new("[{id: a, prompt: hang}]").await;
    let daemon = hub.daemon(CURRENT).await;
    let run = start(&hub.engine).await;
    let first = created(&daemon, 1).await;
    daemon.restart();
    daemon.connect(&hub.origin).await.unwrap();
    let second = created(&daemon, 3).await;
    assert_ne!(first, second);
    daemon.act(&second, finish()).await;
    assert_eq!(ended(&hub.engine, run).await.status, RunStatus::Succeeded);
}

#[tokio::test]
async fn a_silent_socket_is_noticed() {
    let hub = Hub::new("[{id: a, prompt: hang}]").await;
    let daemon = hub.daemon(CURRENT).await;
    let run = start(&hub.engine).await;
    created(&daemon, 1).await;
    for pings in 1..=6 {
        skip(KEEPALIVE).await;
        eventually("a ping", async || daemon.pings() >= pings).await;
    }
    hub.shows(DaemonState::Connected).await;
    daemon.freeze();
    for _ in 0..5 {
        skip(KEEPALIVE).await;
        // A ping that is late is sent once, so each needs its turn.
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    waits_for(&hub.engine, run, "offline").await;
    hub.shows(DaemonState::Offline).await;
}

#[tokio::test]
async fn a_control_for_an_offline_daemon_survives_a_restart_and_goes_first() {
    let hub = Hub::new("[{id: a, prompt: hang}]").await;
    let daemon = hub.daemon(CURRENT).await;
    let run = start(&hub.engine).await;
    let cancelled = created(&daemon, 1).await;
    daemon.disconnect();
    waits_for(&hub.engine, run, "offline").await;
    hub.engine.cancel(run).await.unwrap();
    ended(&hub.engine, run).await;

    let hub = hub.restart().await;
    start(&hub.engine).await;
    daemon.connect(&hub.origin).await.unwrap();
    created(&daemon, 2).await;
    let next = &daemon.requests("hub.execution")[1];
    assert_eq!((&next["action"], &next["executionId"]), (&json!("interrupt"), &json!(cancelled)));
    hub.emptied("daemons.controls").await;
}

#[tokio::test]
async fn revoking_stops_the_agents_first_even_if_the_daemon_is_away() {
    for online in [true, false] {
        let hub = Hub::new("[{id: a, prompt: hang}]").await;
        let daemon = hub.daemon(CURRENT).await;
        let run = start(&hub.engine).await;
        created(&daemon, 1).await;
        if !online {
            daemon.disconnect();
            waits_for(&hub.engine, run, "offline").await;
        }
        let other_process = Daemons::new(Arc::clone(hub.engine.store()), Settings::default());
        assert!(other_process.revoke("box").await.unwrap());
        assert_eq!(why(&ended(&hub.engine, run).await).0, "connector_unavailable");
        if !online {
            daemon.connect(&hub.origin).await.unwrap();
        }
        eventually("the close", async || daemon.close_code() == Some(4403)).await;
        assert_eq!(controls(&daemon)[0], "interrupt");
        assert!(!other_process.revoke("box").await.unwrap());
        assert_eq!(hub.daemons.list(hub.engine.now()).await.unwrap(), []);
        eventually("a refusal", async || daemon.connect(&hub.origin).await == Err(401)).await;
    }
}

#[tokio::test]
async fn a_fault_of_ours_is_never_a_401() {
    let hub = Hub::new("[{id: a, prompt: p}]").await;
    let daemon = hub.daemon(CURRENT).await;
    let wrong_store = Hub::new("[{id: a, prompt: p}]").await;
    assert_eq!(daemon.connect(&wrong_store.origin).await, Err(404));

    let (token, late) = (hub.token().await, FakeDaemon::new("late", CURRENT, |_| Act::Hang));
    let (store, roster) = (hub.engine.store(), hub.records("daemons").await.remove(0).1);
    assert!(store.swap("daemons", "roster", Some(&roster), Some("damaged")).await.unwrap());
    assert_eq!(late.enrol(&hub.origin, &token).await, Err(503));
    assert_eq!(daemon.connect(&hub.origin).await, Err(503));
    assert_eq!(daemon.grant(&hub.origin).await, Err(503));
    assert_eq!(daemon.leave(&hub.origin).await, Err(503));

    assert!(store.swap("daemons", "roster", Some("damaged"), Some(&roster)).await.unwrap());
    assert!(!roster.contains(&token));
    assert_eq!(late.enrol(&hub.origin, "not a token").await, Err(401));
    assert_eq!(late.enrol(&hub.origin, &token).await, Ok(()));
    assert_eq!(hub.run().await.status, RunStatus::Succeeded);
}

#[cfg(feature = "api")]
#[tokio::test]
async fn only_an_admins_api_token_mints_an_enrolment_token() {
    use crate::api::{Api, TokenKind, Tokens};

    let hub = Hub::new("[{id: a, prompt: p}]").await;
    let api = Api::new(hub.engine.clone()).merge(hub.daemons.admin_router(hub.engine.clone())).router();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/api/v1/daemons/enrollment-tokens", listener.local_addr().unwrap());
    let _server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, api).into_future()));
    let (http, tokens) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), Tokens::new(hub.engine.store().clone()));
    let mint = async |admin, kind| {
        let issued = tokens.issue("someone", admin, kind, hub.engine.now()).await.unwrap();
        http.post(&url).bearer_auth(issued.secret.expose_secret()).send().await.unwrap()
    };
    assert_eq!(http.post(&url).send().await.unwrap().status(), 401);
    assert_eq!(mint(false, TokenKind::Api).await.status(), 403);
    assert_eq!(mint(true, TokenKind::Session).await.status(), 403);

    let minted = mint(true, TokenKind::Api).await;
    assert_eq!(minted.status(), 201);
    let minted: serde_json::Map<String, Value> = minted.json().await.unwrap();
    assert!(minted.len() == 2 && minted["expiresAt"].as_str().unwrap().ends_with('Z'));
    let daemon = FakeDaemon::new("box", CURRENT, |_| Act::Hang);
    assert_eq!(daemon.enrol(&hub.origin, minted["token"].as_str().unwrap()).await, Ok(()));
}
