//! A caller of a server's HTTP API, and a daemon for its steps.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use paseo_providers::daemon::testing::{Act, FakeDaemon, Generation};
use reqwest::{Client, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::host::{Host, Server};
use crate::load::Caller;
use crate::workload::{INPUT, count};

/// Calls the workflow `main` over HTTP.
#[derive(Clone)]
pub(crate) struct Api(Arc<(Client, Url, String)>);

#[derive(Deserialize)]
struct Run {
    id: String,
    status: String,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    #[serde(default)]
    outputs: Value,
}

impl Api {
    /// Signs in to the host's server as an admin named `bench`.
    pub(crate) async fn new(host: &Host, server: &Server) -> Result<Self> {
        let (url, token) = (&server.url, host.run(&["token", "create", "bench", "--admin"], 0).await?);
        let client = Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(90)).build()?;
        Ok(Self(Arc::new((client, format!("{url}/api/v1/").parse()?, token))))
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        how: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<T> {
        let (client, base, token) = &*self.0;
        Ok(how(client, base.join(path)?).bearer_auth(token).send().await?.error_for_status()?.json().await?)
    }
}

impl Caller for Api {
    async fn call(&self) -> Result<()> {
        let start = json!({ "workflow": "main", "message": INPUT });
        let run: Run = self.ask("runs?wait=60", |client, url| client.post(url).json(&start)).await?;
        ensure!(run.status == "succeeded", "run {} is {}", run.id, run.status);
        let last = run.steps.last().map(|step| &step.outputs);
        ensure!(last == Some(&json!({ "n": 3, "repo": "project" })), "run {} gave {last:?}", run.id);
        Ok(())
    }
}

/// Enrols and connects a daemon whose agents count.
pub(crate) async fn daemon(api: &Api, origin: &str) -> Result<FakeDaemon> {
    let agent = |request: &Value| match count(request["prompt"].as_str().unwrap_or_default()) {
        Ok(output) => Act::Finish(json!({ "output": output })),
        Err(error) => Act::Fail(error.to_string()),
    };
    let daemon = FakeDaemon::new("bench", Generation::Permissions { granted: true }, agent).forgetful();
    let minted: Value = api.ask("daemons/enrollment-tokens", |client, url| client.post(url)).await?;
    let refused = |status| anyhow::anyhow!("the daemon was refused with {status}");
    daemon.enrol(origin, minted["token"].as_str().context("no enrolment token")?).await.map_err(refused)?;
    daemon.connect(origin).await.map_err(refused)?;
    Ok(daemon)
}
