//! The client that every service shares.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use paseo_engine::AdapterError;
use reqwest::Method;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::mock::{Fake, Fault, Mock, Request};
use super::slack::{self, Slack};
use super::*;
use crate::connections::Limits;
use crate::connections::http::{Http, Limit};
use crate::connections::service::{self, Link};

/// Answers with the status and headers that the query names.
struct Echo;

impl Fake for Echo {
    fn handle(&mut self, request: &Request) -> Response {
        let status: StatusCode = request.query.get("status").map_or("200", String::as_str).parse().unwrap();
        let mut response = status.into_response();
        for (name, value) in &request.query {
            response.headers_mut().insert(name.parse::<axum::http::HeaderName>().unwrap(), value.parse().unwrap());
        }
        response
    }
}

fn http(url: &str, limits: Limits) -> Http {
    let link = Link::new("test", "main", &limits, &Arc::new(service::Host::new(PathBuf::new())));
    Http::new("The service", &link, url.parse().unwrap(), None, Limit::standard)
}

#[tokio::test]
async fn neither_a_redirect_nor_a_next_page_leads_to_another_host() {
    let (ours, theirs) = (Mock::start(Echo).await, Mock::start(Echo).await);
    let http = http(&ours.url, Limits::default());
    for (target, followed) in [(&ours.url, true), (&theirs.url, false)] {
        let call = http.call(Method::GET, ["a"]).authorization("Bearer ", &"token".into()).unwrap();
        let moved = call.clone().query(&[("status", "307"), ("location", target)]).send().await.unwrap();
        assert_eq!(moved.status.is_success(), followed);
        let page = call.clone().query(&[("link", &format!("<{target}/2>; rel=\"next\""))]).send().await.unwrap();
        assert_eq!(call.next_page(&page).is_some(), followed);
    }
    assert!(theirs.calls("").is_empty());
}

#[tokio::test]
async fn a_long_wait_fails_the_call_at_once_and_holds_the_next_one_back() {
    let mock = Mock::start(Echo).await;
    let http = http(&mock.url, Limits::default());
    let date =
        jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&(now() + Duration::from_secs(3600)));
    for (bucket, wait) in [("a", "3600"), ("b", &date.unwrap())] {
        let call = || http.call(Method::POST, [bucket]).bucket(bucket);
        let limited = call().query(&[("status", "429"), ("retry-after", wait)]).send().await;
        assert!(matches!((limited, call().send().await), (Err(AdapterError::Transient(_)), Err(_))));
        assert_eq!(mock.calls(&format!("POST /{bucket}")).len(), 1);
    }
    assert!(http.call(Method::POST, ["c"]).bucket("c").send().await.is_ok());
}

#[tokio::test]
async fn only_what_is_harmless_to_repeat_is_repeated() {
    let mock = Mock::start(Echo).await;
    let http = http(&mock.url, Limits::default());
    mock.inject("/", [Fault::LoseAnswer, Fault::Status(502), Fault::LoseAnswer, Fault::Status(502)]);
    for _ in 0..2 {
        assert!(matches!(http.call(Method::POST, ["write"]).send().await, Err(AdapterError::Transient(_))));
    }
    assert!(http.call(Method::GET, ["read"]).send().await.is_ok());
    assert_eq!((mock.calls("/write").len(), mock.calls("/read").len()), (2, 3));
}

#[tokio::test]
async fn a_service_that_never_answers_times_out_and_the_error_holds_no_url() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let limits = Limits { timeout_seconds: 1, ..Limits::default() };
    let http = http(&format!("http://{}", silent.local_addr().unwrap()), limits);
    let error = http.call(Method::POST, ["a-token"]).send().await.err().unwrap().to_string();
    assert!(error.starts_with("no answer from The service") && !error.contains("a-token"), "{error}");
}

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            if let Ok(stream) = self.1.accept(self.0.accept().await.unwrap().0).await {
                return (stream, ());
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn calls_and_sockets_make_a_real_tls_handshake_and_check_the_certificate() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let mock = Mock::on(Tls(listener, Arc::new(config).into()), format!("https://{address}"), Slack::default());
    mock.state().socket = Some(format!("wss://{address}/socket/one"));

    let untrusted = http(&mock.url, Limits::default()).call(Method::GET, ["a"]).send().await.err().unwrap();
    assert!(untrusted.to_string().contains("certificate") && mock.calls("").is_empty(), "{untrusted}");

    let site = Site::new();
    site.write("ca.pem", &identity.cert.pem()).write("app", "xapp-1").script(&["Hello over TLS."]);
    let settings = with(slack::settings(&mock.url), json!({"app_token": {"file": "app"}, "ca_file": "ca.pem"}));
    let host = site.host(settings, &[answering("slack.mention", json!({"from_users": ["U1"]}))]).await;
    let mut peer = slack::greeted(&mock).await;
    peer.send(slack::envelope("e1", slack::mention(1, json!({})))).await;
    host.succeeded(0).await;
    assert_eq!(mock.state().messages[0]["text"], "Hello over TLS.");
}
