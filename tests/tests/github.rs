//! As much of GitHub as opening a pull request takes. Its git is the sandbox's own remote.

use std::sync::{Arc, Mutex};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use axum::Json;
use axum::routing::{delete, get, post};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::harness::Sandbox;

pub(crate) struct Github {
    pulls: Arc<Mutex<Vec<Value>>>,
    _server: tokio::runtime::Runtime,
}

impl Github {
    /// Gives the host a connection, and makes `origin` the repository `northwind/shop` on it.
    pub(crate) fn connect(sandbox: &Sandbox) -> Self {
        let pulls = Arc::<Mutex<Vec<Value>>>::default();
        let (listed, opened) = (pulls.clone(), pulls.clone());
        let list = async move || Json(listed.lock().unwrap().clone());
        let open = async move |Json(pull)| {
            opened.lock().unwrap().push(pull);
            Json(json!({"number": 1}))
        };
        let answer = |body: Value| async move || Json(body);
        let api = axum::Router::new()
            .route("/app", get(answer(json!({"slug": "helm"}))))
            .route("/app/installations/7/access_tokens", post(answer(json!({"token": "ghs_1"}))))
            .route("/installation/token", delete(answer(Value::Null)))
            .route("/repos/northwind/shop", get(answer(json!({"default_branch": "main"}))))
            .route(
                "/repos/northwind/shop/installation",
                get(answer(json!({"id": 7, "account": {"login": "northwind"}}))),
            )
            .route("/repos/northwind/shop/pulls", get(list).post(open));
        let server = tokio::runtime::Runtime::new().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        server.spawn(async { axum::serve(listener, api).await });

        let key = BASE64_STANDARD.encode(KeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap().as_ref());
        sandbox.write("../forge/key", format!("-----BEGIN {0}-----\n{key}\n-----END {0}-----\n", "PRIVATE KEY"));
        let forge = sandbox.path("../forge").canonicalize().unwrap();
        std::fs::create_dir(forge.join("northwind")).unwrap();
        std::os::unix::fs::symlink("../../origin.git", forge.join("northwind/shop.git")).unwrap();
        let web = format!("file://{}", forge.display());
        sandbox.git(&["remote", "set-url", "origin", &format!("{web}/northwind/shop.git")]);
        let connection = json!({
            "kind": "github", "app_id": 1, "accounts": ["northwind"], "private_key": {"file": forge.join("key")},
            "api_url": format!("http://{address}"), "web_url": web,
        });
        sandbox.host_file(&json!({"connections": {"code": connection}}).to_string());
        Self { pulls, _server: server }
    }

    /// The requests that opened one.
    pub(crate) fn pulls(&self) -> Vec<Value> {
        self.pulls.lock().unwrap().clone()
    }
}
