//! Everything here goes through an engine, with real processes and real git.

mod agents;
mod commands;
mod fake;
mod push;
pub(crate) mod real;
mod snapshots;
mod worktrees;

use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use paseo_config::Plan;
use paseo_engine::store::{MemoryStore, Store};
use paseo_engine::{Builder, Clock, Engine, ExecutionId, RunId, RunStatus, RunView, Start, StepView, SystemClock};
use serde_json::{Value, json};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
use tempfile::TempDir;

use super::Local;
use crate::git::{GitPush, Variables};

/// All that a test finds on its PATH, so that it can never start one of the machine's own agents.
const PROGRAMS: [&str; 14] =
    ["cat", "chmod", "env", "git", "head", "ln", "mkdir", "mv", "rm", "seq", "setsid", "sh", "sleep", "touch"];

/// A project, a state folder and a home of its own.
pub(crate) struct Site {
    pub(crate) root: PathBuf,
    pub(crate) project: PathBuf,
    pub(crate) env: Variables,
    pub(crate) environment: Value,
    pub(crate) store: Arc<MemoryStore>,
    clock: Arc<dyn Clock>,
    _dir: TempDir,
}

impl Site {
    pub(crate) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let root = dir.path().canonicalize().unwrap();
        for name in ["bin", "home", "my project", "tmp"] {
            std::fs::create_dir(root.join(name)).unwrap();
        }
        for (name, path) in PROGRAMS.iter().filter_map(|name| Some((name, which::which(name).ok()?))) {
            symlink(path, root.join("bin").join(name)).unwrap();
        }
        let identity = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n";
        std::fs::write(root.join("home/.gitconfig"), identity).unwrap();
        let folders = [("PATH", "bin"), ("HOME", "home"), ("TMPDIR", "tmp"), ("ROOT", "")];
        let mut env: Variables = folders.map(|(name, dir)| (name.into(), root.join(dir).into())).into();
        env.insert("GIT_CONFIG_NOSYSTEM".into(), "1".into());
        let environment = json!({ "kind": "local" });
        Self {
            project: root.join("my project"),
            root,
            env,
            environment,
            store: Arc::new(MemoryStore::new()),
            clock: Arc::new(SystemClock),
            _dir: dir,
        }
    }

    /// With one commit on `main`, which has been pushed to the bare repository `remote.git`.
    pub(crate) fn with_repository() -> Self {
        let site = Self::new();
        site.sh("git init -q . && git init -q --bare ../remote.git && git remote add origin ../remote.git
            mkdir app && echo one > app/file && echo ignored > .gitignore
            git add . && git commit -qm First && git push -q origin main");
        site
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// Runs a script in the project, as its user would, and gives what it prints.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        let mut command = std::process::Command::new("/bin/sh");
        let output =
            command.args(["-ec", script]).current_dir(&self.project).env_clear().envs(&self.env).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Puts a shell script on the PATH.
    pub(crate) fn install(&self, name: &str, script: &str) {
        // Were it written from here, another test's child could hold it open for writing, and it could not be run.
        let (draft, path) = (self.root.join("draft"), self.root.join("bin").join(name));
        assert!(path.symlink_metadata().is_err(), "`{name}` is taken, and may be a link to the machine's own program");
        std::fs::write(&draft, format!("#!/bin/sh\n{script}\n")).unwrap();
        self.sh(&format!("cat '{}' > '{}'", draft.display(), path.display()));
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub(crate) fn local(&self) -> Local {
        Local::new(&self.project, self.root.join("state")).environment(self.env.clone())
    }

    pub(crate) async fn engine_with(&self, local: Local, steps: Value) -> Engine {
        let hub = json!({ "environments": { "here": self.environment } });
        let workflow = json!({
            "name": "test", "max_runtime": "1h", "defaults": { "environment": "here" }, "roles": { "owner": ["owner"] },
            "steps": steps,
        });
        let files = [(".paseo/hub.yml", hub.to_string()), (".paseo/workflows/test.yml", workflow.to_string())];
        let plan = Plan::from_files(files).unwrap_or_else(|problems| panic!("{problems}"));
        let builder =
            Builder::new(plan, Arc::clone(&self.store) as Arc<dyn Store>).runner(local.clone()).machine(local);
        let builder = builder.clock(Arc::clone(&self.clock));
        builder.action(GitPush::NAME, GitPush::with_environment(self.env.clone())).start().await.unwrap()
    }

    pub(crate) async fn start(&self, steps: Value) -> (Engine, RunId) {
        let engine = self.engine_with(self.local(), steps).await;
        let run = engine.start(Start::new("test", "")).await.unwrap();
        (engine, run)
    }

    pub(crate) async fn run(&self, steps: Value) -> RunView {
        let (engine, run) = self.start(steps).await;
        engine.wait_for_person(run).await.unwrap()
    }

    /// Runs a workflow of one step.
    pub(crate) async fn step(&self, step: Value) -> StepView {
        self.run(json!([step])).await.steps.remove(0)
    }

    /// Waits until a script has made this file in the site's root.
    pub(crate) async fn await_file(&self, name: &str) -> String {
        let read = async {
            loop {
                match std::fs::read_to_string(self.root.join(name)) {
                    Ok(text) if text.ends_with('\n') => return text,
                    _ => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(120), read).await.unwrap()
    }
}

pub(crate) fn command(id: &str, run: impl Into<Value>) -> Value {
    json!({ "id": id, "kind": "command", "run": run.into() })
}

/// An agent step whose agent is a shell script.
pub(crate) fn script_agent(id: &str, finish: &str, script: &str) -> Value {
    let agent = json!({ "provider": "command", "options": { "run": ["sh", "-c", script], "finish": finish } });
    json!({ "id": id, "agent": agent, "prompt": "The prompt." })
}

/// `base` with the keys of `more`.
pub(crate) fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

#[track_caller]
fn stdout(step: &StepView) -> &str {
    step.outputs
        .as_ref()
        .and_then(|outputs| outputs["stdout"].as_str())
        .unwrap_or_else(|| panic!("{step:#?}"))
        .trim_end()
}

#[track_caller]
fn assert_failed(step: &StepView, reason: &str, words: &str) {
    let message = step.message.as_deref().unwrap_or_default();
    assert!(step.reason.as_deref() == Some(reason) && message.contains(words), "not {reason} with {words}: {step:#?}");
}

#[track_caller]
fn assert_succeeded(view: &RunView) {
    assert_eq!(view.status, RunStatus::Succeeded, "{view:#?}");
}

async fn until(engine: &Engine, run: RunId, condition: impl Fn(&RunView) -> bool) -> RunView {
    let mut view = engine.view(run).await.unwrap();
    while !condition(&view) {
        assert!(!view.status.has_ended(), "{view:#?}");
        view = engine.next(run, view.position).await.unwrap();
    }
    view
}

fn any_process(is_it: impl Fn(&sysinfo::Process) -> bool) -> bool {
    let mut system = System::new().unwrap();
    let details = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    system.processes().values().any(|process| process.status() != ProcessStatus::Zombie && is_it(process))
}

fn is_running(execution: ExecutionId) -> bool {
    any_process(|process| process.environ().contains(&format!("PASEO_EXECUTION_ID={execution}").into()))
}

fn is_alive(pid: &str) -> bool {
    any_process(|process| process.pid().to_string() == pid)
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// Serves on loopback until the test ends, and gives the address.
pub(crate) fn serve(router: axum::Router) -> String {
    serve_on(0, router)
}

fn serve_on(port: u16, router: axum::Router) -> String {
    let listener = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).into_future());
    url
}
