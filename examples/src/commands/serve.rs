//! `paseo-flow serve`

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use paseo_engine::Engine;
use paseo_providers::api::{Api, Metrics, Objection, Project, Site, TokenKind, Tokens};
use paseo_providers::hub;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::exit::Exit;
use crate::follow::Signals;
use crate::host::Host;
use crate::operator::{As, require_person};
use crate::options::Options;
use crate::{console, presets, terminal};

/// The engine takes up to 8 s to stop its agents, and supervisors commonly kill after 10.
const SHUTDOWN: Duration = Duration::from_millis(8500);
const LAST_ANSWERS: Duration = Duration::from_millis(500);

/// Serve triggers, the HTTP API and the console
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  paseo-flow serve
  paseo-flow serve --listen 0.0.0.0:8080 --host /etc/paseo-flow/host.yml

Changed workflows are reloaded. Logs go to standard error, as JSON unless that is a terminal.")]
pub(crate) struct Args {
    /// The address to listen on; port 0 picks a free one [default: the host file's `listen`, or 127.0.0.1:6780]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,

    #[command(flatten)]
    operator: As,
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        let mut signals = Signals::listen()?;
        let host = Host::open(options).await?;
        let site = host.file.site();
        host.connections.verify()?;
        let project = project(&host);
        let plan = project.load().context("the project cannot be served")?;

        // Before the engine starts, so that a second server fails without having taken over any run.
        let address = self.listen.unwrap_or(host.file.listen());
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}: choose another with --listen"))?;
        let address = reachable(listener.local_addr()?);
        let base = host.file.public_url.clone().map_or_else(|| format!("http://{address}").parse(), Ok)?;
        let tools = hub::Settings::default().allow_host(base.host_str().unwrap_or_default());
        host.connections.set_public_url(base);

        let engine = host.connections.listen(host.builder(plan)?).start().await?;
        let metrics = Metrics::watch(&engine);
        if let Err(error) = project.watch(&engine) {
            tracing::warn!(%error, "cannot watch the project, so only the console's edits are reloaded");
        }
        let api = Api::new(engine.clone()).site(site.clone()).project(project).metrics(metrics.clone());
        let app = api
            .merge(host.daemons.admin_router(engine.clone()))
            .router()
            .merge(host.daemons.router(engine.clone()))
            .merge(hub::router(engine.clone(), tools))
            .merge(host.connections.router(&engine))
            .merge(site.protect(console::router()));

        let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
        let closing = engine.clone();
        let server = axum::serve(listener, metrics.measure(app));
        let server = tokio::spawn(server.with_graceful_shutdown(async move { closing.closed().await }).into_future());

        let link = self.announce(&engine, &site, &address, options).await;
        if link.is_ok() {
            signals.next().await;
        }
        tracing::info!("shutting down");
        // The link may be in a log by now, and the next start prints a new one.
        let (tokens, id) = (Tokens::new(engine.store().clone()), link.as_ref().ok().and_then(Option::as_ref));
        let stop = async { tokio::join!(engine.shutdown(), tokens.revoke(|token| Some(&token.id) == id)) };
        if timeout(SHUTDOWN, stop).await.is_err() || timeout(LAST_ANSWERS, server).await.is_err() {
            tracing::warn!("stopped without waiting for all requests");
        }
        link.map(|_| Exit::Success)
    }

    /// Says where the server is and how to sign in. Returns the link's id.
    async fn announce(&self, engine: &Engine, site: &Site, address: &str, options: &Options) -> Result<Option<String>> {
        let (url, person) = (format!("http://{address}"), self.operator.person());
        let link = match require_person("get a sign-in link") {
            Ok(()) => {
                Some(Tokens::new(engine.store().clone()).issue(&person, true, TokenKind::Link, engine.now()).await?)
            }
            Err(refusal) => {
                tracing::warn!("{refusal}");
                None
            }
        };
        let sign_in_url = link.as_ref().map(|link| site.sign_in_url(address, &link.secret));
        tracing::info!(url, workflows = engine.plan().workflows().len(), "ready");
        if options.json {
            terminal::json(&json!({ "url": url, "sign_in_url": sign_in_url }));
        } else {
            let invitation =
                sign_in_url.map(|link| format!("\nSign in as {person} with this link, which works once:\n{link}"));
            terminal::out(format_args!("Listening on {url}{}", invitation.unwrap_or_default()));
        }
        Ok(link.map(|link| link.token.id))
    }
}

/// The project, held to what this host can give.
fn project(host: &Host) -> Project {
    let connections = host.connections.clone();
    Project::new(host.project.dir()).loader(crate::project::loader()).presets(presets::all()).require(move |plan| {
        let problems = connections.check(plan).into_iter();
        problems.map(|it| Objection { workflow: it.workflow, message: it.message, fatal: it.fatal }).collect()
    })
}

/// How this machine reaches a server that listens on `address`.
pub(super) fn reachable(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address.to_string()
}
