//! Clients that keep servers busy, remember what was acknowledged, and hold the servers to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::harness::{Sandbox, eventually};

/// A run may be interrupted many times before it gets through. Only a failing test waits this out.
const LONGEST_RUN: Duration = Duration::from_secs(600);

pub(super) struct Load<'a> {
    sandbox: &'a Sandbox,
    client: Client,
    token: String,
    /// The servers that take turns, as behind a load balancer.
    urls: Mutex<Vec<String>>,
    turn: AtomicUsize,
    /// The run that was acknowledged for each key.
    runs: Mutex<BTreeMap<String, String>>,
    /// For each run that was seen to have pushed, how often it had called git by then.
    shipped: Mutex<BTreeMap<String, usize>>,
    stopping: AtomicBool,
}

/// Stops the clients, also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl<'a> Load<'a> {
    pub(super) fn new(sandbox: &'a Sandbox, token: String) -> Self {
        Self {
            sandbox,
            client: Client::builder().no_proxy().timeout(Duration::from_secs(10)).build().unwrap(),
            token,
            urls: Mutex::default(),
            turn: AtomicUsize::default(),
            runs: Mutex::default(),
            shipped: Mutex::default(),
            stopping: AtomicBool::default(),
        }
    }

    pub(super) fn aim(&self, urls: &[&String]) {
        *self.urls.lock().unwrap() = urls.iter().map(ToString::to_string).collect();
    }

    /// One request, a POST if it has a body. `None` if no whole answer came.
    pub(super) fn once(&self, url: &str, path: &str, body: Option<&Value>) -> Option<(u16, Value)> {
        let url = format!("{url}/api/v1/{path}");
        let request = body.map_or_else(|| self.client.get(&url), |body| self.client.post(&url).json(body));
        let response = request.bearer_auth(&self.token).send().ok()?;
        Some((response.status().as_u16(), response.json().ok()?))
    }

    /// Repeats a request until a server gives an answer that is not "try again".
    pub(super) fn ask(&self, path: &str, body: Option<&Value>) -> (u16, Value) {
        eventually(path, || {
            let urls = self.urls.lock().unwrap().clone();
            let url = urls.get(self.turn.fetch_add(1, SeqCst) % urls.len().max(1))?;
            self.once(url, path, body).filter(|(status, _)| *status != 503)
        })
    }

    pub(super) fn view(&self, run: &str) -> Value {
        let (status, view) = self.ask(&format!("runs/{run}"), None);
        assert_eq!(status, 200, "the acknowledged run {run} is lost: {view}");
        view
    }

    fn acknowledged(&self, key: &str, view: &Value) -> String {
        let run = view["id"].as_str().unwrap().to_owned();
        let earlier = self.runs.lock().unwrap().insert(key.to_owned(), run.clone());
        assert!(earlier.is_none_or(|earlier| earlier == run), "`{key}` has started two runs");
        run
    }

    /// Starts a run whose message and key are `key`, however many tries that takes.
    pub(super) fn begin(&self, workflow: &str, key: &str) -> String {
        let (status, view) = self.ask("runs", Some(&start(workflow, key)));
        assert_eq!(status, 201, "{view}");
        self.acknowledged(key, &view)
    }

    /// Offers one server a `note` once. If it is refused it may still have been stored, so `begin` it later.
    pub(super) fn offer(&self, url: &str, key: &str) -> Option<u16> {
        let (status, view) = self.once(url, "runs", Some(&start("note", key)))?;
        if status == 201 {
            self.acknowledged(key, &view);
        }
        Some(status)
    }

    /// Takes a `ship` run to its end, as the person who votes.
    pub(super) fn ship(&self, run: &str) {
        let (began, mut voted) = (Instant::now(), false);
        loop {
            let view = self.view(run);
            assert!(began.elapsed() < LONGEST_RUN, "stuck: {view}");
            let request = &view["steps"][1]["requests"][0];
            assert!(!voted || request["closed"] == "approve", "an acknowledged vote is lost: {view}");
            match view["status"].as_str().unwrap() {
                "succeeded" => break,
                // An agent that is interrupted again and again is left to a person.
                "failed" if view["steps"][0]["reason"] == "agent_interrupted" => {
                    self.ask(&format!("runs/{run}/retry"), Some(&json!({})));
                }
                "waiting" | "running" if request.is_object() && request["closed"].is_null() => {
                    let (status, answer) = self.ask(&format!("runs/{run}/votes"), Some(&approval(request, "")));
                    // A try whose answer was lost may have counted.
                    assert!([200, 409].contains(&status), "{answer}");
                    voted = status == 200;
                }
                "waiting" | "running" => thread::sleep(Duration::from_millis(40)),
                _ => panic!("the run did not survive: {view}"),
            }
        }
        self.shipped.lock().unwrap().insert(run.to_owned(), self.tries(run));
    }

    fn tries(&self, run: &str) -> usize {
        self.sandbox.read("../tried").matches(run).count()
    }

    /// Waits for a new run to be acknowledged.
    pub(super) fn await_run(&self) {
        let had = self.runs.lock().unwrap().len();
        eventually("another run", || (self.runs.lock().unwrap().len() > had).then_some(()));
    }

    /// Waits for another run to have pushed.
    pub(super) fn await_push(&self) {
        let had = self.shipped.lock().unwrap().len();
        eventually("another push", || (self.shipped.lock().unwrap().len() > had).then_some(()));
    }

    /// Does `trouble` while three clients start runs, and lets them finish. What it returns lives until they have.
    pub(super) fn during<T>(&self, trouble: impl FnOnce() -> T) -> T {
        let keys = |client: &'static str| {
            (0..20_000).take_while(|_| !self.stopping.load(SeqCst)).map(move |n| format!("{client}-{n}"))
        };
        thread::scope(|scope| {
            let _stop = Stop(&self.stopping);
            for client in ["first", "second"] {
                scope.spawn(move || keys(client).for_each(|key| self.ship(&self.begin("ship", &key))));
            }
            scope.spawn(move || {
                for key in keys("note") {
                    self.begin("note", &key);
                    thread::sleep(Duration::from_millis(30));
                }
            });
            trouble()
        })
    }

    /// Every stored run of a workflow.
    pub(super) fn list(&self, workflow: &str) -> Vec<Value> {
        let (mut runs, mut before) = (Vec::new(), String::new());
        loop {
            let (_, page) = self.ask(&format!("runs?workflow={workflow}&limit=500{before}"), None);
            runs.extend(page["runs"].as_array().unwrap().iter().cloned());
            let Some(next) = page["next"].as_str() else { return runs };
            before = format!("&before={next}");
        }
    }

    /// Checks that the store has exactly the acknowledged runs, and the remote exactly one push of each that ships.
    pub(super) fn audit(&self) {
        let stored = eventually("every run to succeed", || {
            Some([self.list("ship"), self.list("note")].concat())
                .filter(|runs| runs.iter().all(|run| run["status"] == "succeeded"))
        });
        let stored: BTreeSet<_> = stored.iter().map(|run| run["id"].as_str().unwrap().to_owned()).collect();
        assert_eq!(stored, self.runs.lock().unwrap().values().cloned().collect::<BTreeSet<_>>());

        let shipped = self.shipped.lock().unwrap();
        let branches = self.sandbox.git(&["-C", "../remote.git", "for-each-ref", "refs/heads/run-*"]);
        assert!(!shipped.is_empty());
        assert_eq!(branches.lines().count(), shipped.len());
        for run in shipped.keys() {
            let changes = self.sandbox.read(format!("../remote.git/logs/refs/heads/run-{run}"));
            assert_eq!(changes.lines().count(), 1, "{run} changed its branch more than once");
        }
    }

    /// Checks that no run called git after it had succeeded. Only a node that wakes after losing its lease may.
    #[expect(clippy::print_stdout, reason = "the figures of a long run")]
    pub(super) fn audit_tries(&self) {
        let shipped = self.shipped.lock().unwrap();
        for (run, tries) in shipped.iter() {
            assert!(*tries > 0);
            assert_eq!(self.tries(run), *tries, "{run} pushed again after its receipt was stored");
        }
        let repeated = shipped.values().filter(|tries| **tries > 1).count();
        let runs = self.runs.lock().unwrap().len();
        println!("{runs} runs, {} pushes, {repeated} of them tried again", shipped.len());
    }
}

fn start(workflow: &str, key: &str) -> Value {
    json!({ "workflow": workflow, "message": key, "key": key })
}

pub(super) fn approval(request: &Value, note: &str) -> Value {
    json!({ "step": "review", "outcome": "approve", "digest": request["digest"], "note": note })
}
