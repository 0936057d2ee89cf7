//! What every webhook shares, and Standard Webhooks.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::fake_github::private_key;
use super::github::{comment, signed};
use super::*;

/// A GitHub connection whose events have nowhere to react, so that it makes no call.
async fn host(site: &Site, limits: Value) -> Host {
    site.write("key", &private_key());
    let mock = super::mock::Mock::start(super::fake_github::Github::default()).await;
    let connection = with(github::settings(&mock.url), json!({"limits": limits}));
    site.host(connection, &[trivial("github.push", json!({"from_users": ["mira"]}))]).await
}

async fn push(host: &Host, id: &str, number: u64) -> u16 {
    let body = with(comment(number), json!({"issue": null})).to_string();
    host.deliver(&signed("push", id, &body), body).await
}

#[tokio::test]
async fn each_fault_has_its_status_and_stores_nothing() {
    let site = Site::new();
    let host = host(&site, json!({"max_body_bytes": 1000})).await;
    let body = comment(1).to_string();
    assert_eq!(host.deliver(&signed("push", "1", &body)[..2], body.clone()).await, 401);
    assert_eq!(host.deliver(&signed("push", "1", "{}"), body.clone()).await, 401);
    assert_eq!(host.deliver(&signed("push", "1", &body)[1..], body.clone()).await, 400);
    for malformed in ["{", "[]", ""] {
        assert_eq!(host.deliver(&signed("push", "1", malformed), malformed).await, 400);
    }
    let large = " ".repeat(1001);
    assert_eq!(host.deliver(&signed("push", "1", &large), large.clone()).await, 413);
    let chunks = futures::stream::iter([Ok::<_, std::io::Error>(large.clone())]);
    assert_eq!(host.deliver(&signed("push", "1", &large), reqwest::Body::wrap_stream(chunks)).await, 413);
    assert_eq!(client().post(format!("{}/webhooks/other", host.url)).send().await.unwrap().status(), 404);

    site.store.set_down(true);
    let refused = host.request(&signed("push", "1", &body), body).send().await.unwrap();
    assert_eq!(refused.status(), 503);
    assert!(!refused.text().await.unwrap().contains("/secret/path"));
    site.store.set_down(false);
    assert!(host.runs().await.is_empty() && host.dropped(0).await.is_empty());
    assert_eq!((push(&host, "1", 1).await, host.runs().await.len()), (200, 1));
}

#[tokio::test]
async fn an_unknown_event_is_acknowledged_with_its_reason_on_record() {
    let site = Site::new();
    let host = host(&site, json!({})).await;
    github::send(&host, "ping", &json!({"zen": "Keep it simple."})).await;
    github::send(&host, "invented_next_year", &comment(1)).await;
    let dropped = host.dropped(1).await;
    assert_eq!((dropped.len(), dropped[0].why.reason.as_str()), (1, "no_trigger_for_source"));
}

#[tokio::test]
async fn overload_gets_429_until_it_passes() {
    let site = Site::new();
    let host = host(&site, json!({"max_in_flight": 1})).await;
    let mut slow = tokio::net::TcpStream::connect(host.url.trim_start_matches("http://")).await.unwrap();
    let head = "POST /webhooks/main HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n";
    slow.write_all(head.as_bytes()).await.unwrap();
    slow.readable().await.unwrap();
    let refused = host.request(&[], "").send().await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].as_bytes()), (429, &b"1"[..]));
    drop(slow);
    until("room", async || (push(&host, "1", 1).await == 200).then_some(())).await;
}

#[tokio::test]
async fn a_copy_under_a_new_id_is_a_duplicate() {
    let site = Site::new();
    let host = host(&site, json!({})).await;
    let body = with(comment(1), json!({"issue": null})).to_string();
    let mut respelt = signed("push", "3", &body);
    respelt[2].1 = respelt[2].1.to_uppercase().replace("SHA", "sha");
    assert_eq!([push(&host, "1", 1).await, push(&host, "2", 1).await, host.deliver(&respelt, body).await], [200; 3]);
    assert_eq!(host.runs().await.len(), 1);
}

#[tokio::test]
async fn concurrent_duplicates_give_exactly_one_run_each() {
    let site = Site::new();
    let host = &host(&site, json!({})).await;
    let deliveries = futures::stream::iter(0..330).map(|index| async move {
        let number = index - index / 11;
        push(host, &number.to_string(), number).await
    });
    assert!(deliveries.buffer_unordered(64).all(async |status| status == 200).await);
    assert_eq!(host.runs().await.len(), 301);
}

#[tokio::test]
async fn a_standard_webhook_reaches_an_agent_once() {
    let (site, key) = (Site::new(), [7; 32]);
    site.write("key", &format!("whsec_{}", BASE64_STANDARD.encode(key)));
    let workflow = json!({"on": "webhook.received", "filters": {"from_users": ["main"]}, "steps": [agent_step()]});
    let host =
        site.host(json!({"kind": "webhook", "secret": {"file": "key"}, "prompt": "/data/text"}), &[workflow]).await;
    let body = json!({"type": "alert", "data": {"text": "The disk is full."}});
    let send = async |key: &[u8], age: i64| {
        let sent = (now().as_second() - age).to_string();
        let tag = BASE64_STANDARD.encode(signature::sign(key, &[format!("msg_1.{sent}.{body}").as_bytes()]));
        let signatures = format!("v1a,AAAA v1,AAAA v1,{tag}");
        host.deliver(
            &[("webhook-id", "msg_1".into()), ("webhook-timestamp", sent), ("webhook-signature", signatures)],
            body.to_string(),
        )
        .await
    };
    assert_eq!([send(&[8; 32], 0).await, send(&key, 400).await, send(&key, -400).await], [401; 3]);
    site.store.set_down(true);
    assert_eq!(send(&key, 20).await, 503);
    site.store.set_down(false);
    // The sender tries again, and once more because it lost our answer.
    assert_eq!([send(&key, 10).await, send(&key, 0).await], [200; 2]);
    assert_eq!(host.succeeded(0).await.prompt, "The disk is full.");
    assert_eq!((site.context(), host.runs().await.len()), (body, 1));
}
