//! Calling a service: with timeouts, within its rate limits, and never with a token to another host.

use std::collections::HashMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use paseo_engine::AdapterError;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, StatusCode, redirect};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::Instant;
use url::{Host, Url};

use super::backoff::Backoff;
use super::service::Link;
use super::signature::header;

const USER_AGENT: &str = concat!("paseo-flow/", env!("CARGO_PKG_VERSION"));
const LARGEST_ANSWER: usize = 64 << 20;
/// How often one call is made at most, whatever the reasons.
const TRIES: u32 = 6;
/// How often it is made again because it failed rather than because it was told to wait.
const RETRIES: u32 = 2;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
/// The bucket that every call is in.
const EVERYWHERE: &str = "";

/// What an answer says about rate limits.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Limit {
    /// How long to make no such call, if it says.
    pub(super) wait: Option<Duration>,
    /// Whether the call was turned down, and so had no effect.
    pub(super) refused: bool,
    /// Whether the wait is for all calls rather than those of the same bucket.
    pub(super) everywhere: bool,
}

impl Limit {
    /// As HTTP itself has it.
    pub(super) fn standard(answer: &Answer) -> Self {
        let wait = header(&answer.headers, "retry-after").filter(|_| !answer.status.is_success()).and_then(|after| {
            let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(after).ok();
            after.parse().ok().and_then(seconds).or_else(|| date().map(until))
        });
        Self { wait, refused: answer.status == StatusCode::TOO_MANY_REQUESTS, everywhere: false }
    }
}

/// A service's count of seconds as a wait, a day at most.
pub(super) fn seconds(count: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(count.min(86_400.0)).ok()
}

pub(super) fn until(time: Timestamp) -> Duration {
    seconds(time.duration_since(Timestamp::now()).as_secs_f64()).unwrap_or_default()
}

/// A client of one API.
pub(super) struct Http {
    name: &'static str,
    base: Url,
    ca_file: Option<PathBuf>,
    timeout: Duration,
    max_wait: Duration,
    limit: fn(&Answer) -> Limit,
    /// Made on first use, because it reads the system's certificates.
    client: OnceLock<(Client, Arc<ClientConfig>)>,
    paused: Mutex<HashMap<String, Instant>>,
}

impl Http {
    pub(super) fn new(
        name: &'static str,
        link: &Link,
        base: Url,
        ca_file: Option<&Path>,
        limit: fn(&Answer) -> Limit,
    ) -> Self {
        Self {
            name,
            base,
            ca_file: ca_file.map(|file| link.host.dir.join(file)),
            timeout: Duration::from_secs(link.limits.timeout_seconds),
            max_wait: Duration::from_secs(link.limits.max_wait_seconds),
            limit,
            client: OnceLock::new(),
            paused: Mutex::default(),
        }
    }

    pub(super) fn verify(&self) -> Result<(), AdapterError> {
        self.check_base()?;
        self.extra_roots().map(drop)
    }

    fn check_base(&self) -> Result<(), AdapterError> {
        if self.base.scheme() == "https" || self.base.scheme() == "http" && is_loopback(&self.base) {
            return Ok(());
        }
        Err(AdapterError::Permanent(format!("{} must be https, or its token would travel in the clear", self.base)))
    }

    fn extra_roots(&self) -> Result<Vec<CertificateDer<'static>>, AdapterError> {
        let Some(file) = &self.ca_file else { return Ok(Vec::new()) };
        let unusable = |why: &dyn ToString| {
            AdapterError::Permanent(format!("cannot use the `ca_file` {}: {}", file.display(), why.to_string()))
        };
        match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Ok(roots) if roots.is_empty() => Err(unusable(&"it holds no PEM certificate")),
            roots => roots.map_err(|error| unusable(&error)),
        }
    }

    fn client(&self) -> Result<&(Client, Arc<ClientConfig>), AdapterError> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        self.check_base()?;
        let made = self.connector(self.extra_roots()?);
        let made = made.map_err(|error| AdapterError::Permanent(format!("cannot set up TLS: {error}")))?;
        Ok(self.client.get_or_init(|| made))
    }

    fn connector(&self, roots: Vec<CertificateDer<'static>>) -> Result<(Client, Arc<ClientConfig>), Box<dyn Error>> {
        // rustls has no default provider, and panics, when a host's features bring in a second one.
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(roots, provider.clone())?;
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        let same_origin = redirect::Policy::custom(|attempt| match attempt.previous() {
            [first, rest @ ..] if rest.len() < 5 && first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.stop(),
        });
        let builder = Client::builder()
            .tls_backend_preconfigured(tls.clone())
            .user_agent(USER_AGENT)
            .redirect(same_origin)
            .connect_timeout(self.timeout)
            .read_timeout(self.timeout);
        let builder = if is_loopback(&self.base) { builder.no_proxy() } else { builder };
        Ok((builder.build()?, Arc::new(tls)))
    }

    /// The TLS settings for a socket at an address that the service gave.
    pub(super) fn socket_tls(&self, url: &Url) -> Result<Arc<ClientConfig>, AdapterError> {
        if url.scheme() != "wss" && !(is_loopback(url) && is_loopback(&self.base)) {
            return Err(AdapterError::Transient(format!("{} gave a socket address that is not wss", self.name)));
        }
        Ok(self.client()?.1.clone())
    }

    /// A call to the base URL with these segments added, each escaped.
    pub(super) fn call<'a>(&self, method: Method, path: impl IntoIterator<Item = &'a str>) -> Call<'_> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let repeatable = method.is_idempotent();
        Call { http: self, method, url, headers: HeaderMap::new(), body: None, bucket: EVERYWHERE.into(), repeatable }
    }

    /// Starts to fetch a file from one of `origins`.
    pub(super) async fn download(
        &self,
        url: &str,
        origins: &[Url],
        token: Option<&SecretString>,
    ) -> Result<reqwest::Response, AdapterError> {
        let url = Url::parse(url).ok().filter(|url| origins.iter().any(|allowed| allowed.origin() == url.origin()));
        let url = url.ok_or_else(|| AdapterError::Permanent("the file is not on one of `download_origins`".into()))?;
        let mut request = self.client()?.0.get(url).timeout(DOWNLOAD_TIMEOUT);
        if let Some(token) = token {
            request = request.bearer_auth(token.expose_secret());
        }
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        match response.status() {
            StatusCode::OK => Ok(response),
            status => Err(failure(self.name, status, "the file was not served")),
        }
    }

    fn unreachable(&self, error: reqwest::Error) -> AdapterError {
        // Some URLs hold tokens.
        let error = error.without_url();
        let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last().unwrap_or(&error);
        AdapterError::Transient(format!("no answer from {}: {cause}", self.name))
    }

    fn pause(&self, bucket: &str, wait: Duration) {
        let (now, mut paused) = (Instant::now(), self.paused.lock());
        paused.retain(|_, until| *until > now);
        let until = paused.entry(bucket.to_owned()).or_insert(now);
        *until = (now + wait).max(*until);
    }

    /// How much longer the service has asked not to be called.
    pub(super) fn paused_for(&self, bucket: &str) -> Duration {
        let paused = self.paused.lock();
        let until = paused.get(bucket).max(paused.get(EVERYWHERE));
        until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

pub(super) fn url(literal: &str) -> Url {
    Url::parse(literal).expect("a literal URL is valid")
}

#[derive(Clone)]
pub(super) struct Call<'a> {
    http: &'a Http,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<String>,
    bucket: String,
    repeatable: bool,
}

impl Call<'_> {
    pub(super) fn query(mut self, pairs: &[(&str, &str)]) -> Self {
        self.url.query_pairs_mut().extend_pairs(pairs);
        self
    }

    pub(super) fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
        self
    }

    /// `scheme` ends with its space, if there is one.
    pub(super) fn authorization(mut self, scheme: &str, secret: &SecretString) -> Result<Self, AdapterError> {
        let mut value = HeaderValue::try_from(format!("{scheme}{}", secret.expose_secret())).map_err(|_| {
            AdapterError::Credentials(format!("the token for {} is not one line of text", self.http.name))
        })?;
        value.set_sensitive(true);
        self.headers.insert(AUTHORIZATION, value);
        Ok(self)
    }

    pub(super) fn json(mut self, body: &Value) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
        self.body = Some(body.to_string());
        self
    }

    pub(super) fn form(mut self, pairs: &[(&str, &str)]) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        self.body = Some(url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish());
        self
    }

    /// Names the calls that share this one's rate limit. By default all do.
    pub(super) fn bucket(mut self, bucket: impl Into<String>) -> Self {
        self.bucket = bucket.into();
        self
    }

    /// Says that making it twice is harmless, although it is a POST.
    pub(super) fn repeatable(mut self) -> Self {
        self.repeatable = true;
        self
    }

    /// The same call to the page after `answer`, if there is one on the same host.
    pub(super) fn next_page(&self, answer: &Answer) -> Option<Self> {
        let next = header(&answer.headers, "link")?.split(',').find(|link| link.contains("rel=\"next\""))?;
        let url = self.url.join(next.split_once('<')?.1.split_once('>')?.0).ok()?;
        (url.origin() == self.url.origin()).then(|| Self { url, ..self.clone() })
    }

    /// Makes the call, again if it was told to wait, never arrived or is harmless to repeat.
    ///
    /// An answer is anything but a rate limit or a server's error. After [`AdapterError::Transient`], the call may
    /// have taken effect.
    pub(super) async fn send(&self) -> Result<Answer, AdapterError> {
        let http = self.http;
        let limited = || AdapterError::Transient(format!("{} is limiting our calls; try again later", http.name));
        let (mut patience, mut backoff, mut retries) = (http.max_wait, Backoff::brief(), 0);
        for tries in 0..TRIES {
            // Another call may lengthen the pause while this one sleeps.
            while let Some(wait) = Some(http.paused_for(&self.bucket)).filter(|wait| !wait.is_zero()) {
                patience = patience.checked_sub(wait).ok_or_else(limited)?;
                tokio::time::sleep(wait).await;
            }
            let (error, harmless) = match self.once(&http.client()?.0).await {
                Ok(answer) => {
                    let limit = (http.limit)(&answer);
                    if let Some(wait) = limit.wait.or(limit.refused.then(|| Duration::from_secs(1 << tries))) {
                        http.pause(if limit.everywhere { EVERYWHERE } else { &self.bucket }, wait);
                    }
                    if limit.refused {
                        continue;
                    }
                    if !answer.status.is_server_error() {
                        return Ok(answer);
                    }
                    (answer.failure(""), self.repeatable)
                }
                Err(error) => {
                    let harmless = self.repeatable || error.is_connect();
                    (http.unreachable(error), harmless)
                }
            };
            if !harmless || retries == RETRIES {
                return Err(error);
            }
            retries += 1;
            backoff.wait().await;
        }
        Err(limited())
    }

    async fn once(&self, client: &Client) -> Result<Answer, reqwest::Error> {
        let mut request = client.request(self.method.clone(), self.url.clone()).headers(self.headers.clone());
        request = match &self.body {
            Some(body) => request.body(body.clone()),
            None if self.method == Method::GET => request,
            None => request.header("content-length", "0"),
        };
        let mut response = request.timeout(self.http.timeout).send().await?;
        let mut body = Vec::new();
        while body.len() < LARGEST_ANSWER
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Answer {
            service: self.http.name,
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }
}

pub(super) struct Answer {
    pub(super) service: &'static str,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    /// Null unless it is JSON.
    pub(super) body: Value,
}

impl Answer {
    /// The body, unless the call failed. The service's own words for why are at `pointer`.
    pub(super) fn success(self, pointer: &str) -> Result<Value, AdapterError> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        Err(self.failure(self.body.pointer(pointer).and_then(Value::as_str).unwrap_or_default()))
    }

    pub(super) fn failure(&self, why: &str) -> AdapterError {
        failure(self.service, self.status, why)
    }

    pub(super) fn number(&self, name: &str) -> Option<f64> {
        header(&self.headers, name)?.parse().ok()
    }
}

fn failure(service: &str, status: StatusCode, why: &str) -> AdapterError {
    let message = format!("{service} answered {status}{}{why:.300}", if why.is_empty() { "" } else { ": " });
    match status.as_u16() {
        401 | 403 => AdapterError::Credentials(message),
        408 | 429 | 500.. => AdapterError::Transient(message),
        _ => AdapterError::Permanent(message),
    }
}

/// For a successful answer that lacks what it should hold, as a proxy's page does.
pub(super) fn lacks(service: &str, what: &str) -> AdapterError {
    AdapterError::Transient(format!("{service} answered without {what}"))
}
