//! The names under which a server may be addressed, and the pages that may address it.

use std::net::IpAddr;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::IntoResponse;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::Problem;

/// Where people reach a server: at `localhost`, at an IP address, or at its public URL.
///
/// Any other name may be one that a stranger's page has pointed at this machine, to talk to it from a browser.
#[derive(Debug, Clone, Default)]
pub struct Site {
    public: Option<Url>,
}

impl Site {
    /// A server that is also reached at `url`, as through a proxy or a tunnel.
    pub fn public(url: Url) -> Self {
        Self { public: Some(url) }
    }

    /// Makes `pages` refuse requests for any other name.
    pub fn protect(&self, pages: Router) -> Router {
        pages.route_layer(from_fn_with_state(
            self.clone(),
            async |State(site): State<Self>, request: Request, next: Next| match site.host(&request) {
                Ok(_) => next.run(request).await,
                Err(problem) => problem.into_response(),
            },
        ))
    }

    /// The URL at which the console takes this [link](super::TokenKind::Link). `host` serves if there is no public URL.
    pub fn sign_in_url(&self, host: &str, link: &SecretString) -> String {
        let base = self.public.as_ref().map_or_else(|| format!("http://{host}"), Url::to_string);
        // A fragment is not sent to servers, so no log has it and no chat preview uses it up.
        format!("{}/#/sign-in/{}", base.trim_end_matches('/'), link.expose_secret())
    }

    /// Refuses a request for a foreign name, or from another site's page.
    pub(super) fn admit(&self, request: &Request) -> Result<(), Problem> {
        let host = self.host(request)?;
        let own = match (text(request.headers(), "sec-fetch-site"), text(request.headers(), "origin")) {
            (Some(site), _) => matches!(site, "same-origin" | "none"),
            // Browsers leave `Sec-Fetch-Site` out over plain HTTP, except to loopback.
            (None, Some(origin)) => {
                origin.split_once("://").is_some_and(|(_, from)| from == host)
                    || self.public.as_ref().is_some_and(|url| url.origin().ascii_serialization() == origin)
            }
            (None, None) => true,
        };
        if own {
            return Ok(());
        }
        Err(Problem::new(StatusCode::FORBIDDEN, "cross_site", "requests from other sites' pages are refused"))
    }

    pub(super) fn host<'a>(&self, request: &'a Request) -> Result<&'a str, Problem> {
        let named = request.uri().authority().map(Authority::as_str);
        let host = named.or_else(|| text(request.headers(), header::HOST.as_str())).unwrap_or_default();
        let own = host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || name.eq_ignore_ascii_case("localhost")
                || self.public.as_ref().and_then(Url::host_str).is_some_and(|own| own.eq_ignore_ascii_case(name))
        });
        if own {
            return Ok(host);
        }
        let detail = "this server answers to `localhost`, IP addresses and the name in its `public_url`";
        Err(Problem::new(StatusCode::FORBIDDEN, "foreign_host", detail))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
