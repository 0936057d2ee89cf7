//! Steps on one node and the socket on another.

use paseo_engine::RunStatus;

use super::*;

async fn pair(steps: &str) -> (Hub, Hub) {
    let first = Hub::new(steps).await;
    let second = Hub::on(Arc::clone(first.engine.store()), first.engine.plan(), Settings::default()).await;
    (first, second)
}

#[tokio::test]
async fn steps_reach_a_daemon_through_the_node_that_holds_its_socket() {
    let (runs, socket) = pair("[{id: a, prompt: p, auto_archive: true}, {id: b, prompt: '${{ steps.a.text }}'}]").await;
    let daemon = socket.daemon(CURRENT).await;
    for view in futures::future::join_all((0..10).map(|_| runs.run())).await {
        assert_eq!((view.status, view.steps[1].prompt.as_deref()), (RunStatus::Succeeded, Some("done")));
    }
    runs.emptied("daemons.controls").await;
    assert_eq!((daemon.agents_started(), controls(&daemon).len()), (20, 10));
    assert_eq!(runs.records("daemons.relay").await, []);
}

#[tokio::test]
async fn a_step_follows_its_daemon_from_node_to_node_and_can_be_cancelled_there() {
    let (runs, other) = pair("[{id: a, prompt: hang}]").await;
    let daemon = runs.daemon(CURRENT).await;
    let run = start(&runs.engine).await;
    let execution = created(&daemon, 1).await;
    for (number, hub) in [(2, &other), (3, &runs), (4, &other)] {
        daemon.connect(&hub.origin).await.unwrap();
        assert_eq!(created(&daemon, number).await, execution);
    }
    daemon.act(&execution, Act::Ask).await;
    waits_for(&runs.engine, run, "permission").await;
    runs.engine.cancel(run).await.unwrap();
    assert_eq!(ended(&runs.engine, run).await.status, RunStatus::Cancelled);
    runs.emptied("daemons.controls").await;
    assert_eq!((daemon.agents_started(), controls(&daemon)), (1, vec!["interrupt".into()]));
}

#[tokio::test]
async fn an_order_for_a_dead_node_shows_as_waiting_and_holds_no_secret() {
    let hub = Hub::new("[{id: a, prompt: p, env: {KEY: hunter2-hunter2}}]").await;
    let daemon = FakeDaemon::new("box", CURRENT, |_| finish());
    daemon.enrol(&hub.origin, &hub.token().await).await.unwrap();
    let id = hub.daemons.list(hub.engine.now()).await.unwrap().remove(0).id;
    let key = super::super::seal::Keys::new().public;
    let presence = json!({ "connection": "c", "key": key, "origin": hub.origin, "ready": true });
    let lease = json!({ "presence": presence, "renewed_at": hub.engine.now() });
    hub.engine.records("daemons.presence").put(&id, &lease).await.unwrap();

    let run = start(&hub.engine).await;
    eventually("an order", async || !hub.records("daemons.relay").await.is_empty()).await;
    waits_for(&hub.engine, run, "offline").await;
    let order = hub.records("daemons.relay").await.remove(0).1;
    assert!(!order.contains("hunter2") && !order.contains("Bearer"), "{order}");
    let later = hub.engine.now() + std::time::Duration::from_secs(90);
    assert_eq!(hub.daemons.list(later).await.unwrap()[0].state, DaemonState::Offline);

    daemon.connect(&hub.origin).await.unwrap();
    assert_eq!(ended(&hub.engine, run).await.status, RunStatus::Succeeded);
    assert_eq!(hub.records("daemons.relay").await, []);
}

#[tokio::test]
async fn the_node_with_the_socket_takes_over_the_step_of_one_that_left() {
    let (runs, socket) = pair("[{id: a, prompt: hang}]").await;
    let daemon = socket.daemon(CURRENT).await;
    let run = start(&runs.engine).await;
    created(&daemon, 1).await;
    runs.engine.shutdown().await;
    daemon.act(&created(&daemon, 2).await, finish()).await;
    assert_eq!(ended(&socket.engine, run).await.status, RunStatus::Succeeded);
    assert_eq!((daemon.agents_started(), socket.records("daemons.relay").await), (1, vec![]));
}
