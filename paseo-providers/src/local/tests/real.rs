//! The real agent CLIs, against a scripted model.
//!
//! Each test runs itself again with no network but loopback, an empty environment, and the machine's own settings for
//! agents covered up. It finds only the CLIs that `.ci/setup/agents.sh` installed.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use paseo_engine::testing::runner::{Move, Script, Stage, Subject, TOKENS_PER_MOVE};

use super::*;

/// In place of a status: 429 with a `Retry-After`.
const SPENT_FOR_AN_HOUR: u16 = 3600;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: see .ci/run"))
}

fn isolated(test: impl FnOnce()) {
    const ENTER: &str = r#"
        ip link set lo up
        for dir in /etc/codex /etc/claude-code /etc/gemini-cli /etc/opencode; do
            if [ -d $dir ]; then mount -t tmpfs none $dir; fi
        done
        exec setpriv --inh-caps=-all --ambient-caps=-all "$@"
    "#;
    if std::env::var_os("PASEO_TEST_ISOLATED").is_some() {
        return test();
    }
    let home = TempDir::new().unwrap();
    let passed = ["PASEO_SHARED", "PASEO_TEST_AGENTS", "PASEO_TEST_OLLAMA", "PASEO_TEST_MODEL", "PASEO_TEST_SERVICES"];
    let output = Command::new("unshare")
        // Claude Code gives root no full access.
        .args(["--net", "--mount", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-ec", ENTER, "-"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--ignored", "--nocapture"])
        .env_clear()
        .envs(passed.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .envs([("PASEO_TEST_ISOLATED", "1"), ("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")])
        .env("HOME", home.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

pub(crate) fn isolated_async(test: impl AsyncFnOnce()) {
    isolated(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test()));
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// A site in which one provider's CLI talks to the scripted model.
struct Rig {
    site: Site,
    agent: Value,
    _model: Server,
}

impl Rig {
    fn new(provider: &str, scripts: &[Script]) -> Self {
        let mut site = Site::with_repository();
        let agents = PathBuf::from(variable("PASEO_TEST_AGENTS"));
        for name in ["claude", "codex", "gemini", "node", "opencode"] {
            symlink(agents.join(name).canonicalize().unwrap(), site.root.join("bin").join(name)).unwrap();
        }
        symlink("/bin/bash", site.root.join("bin/bash")).unwrap();

        let usage = json!({ "input": TOKENS_PER_MOVE.0, "cached": 200, "output": TOKENS_PER_MOVE.1 });
        let turn = |next: &Move| match next {
            Move::Call(name, arguments) => json!({ "tool": name, "args": arguments, "usage": usage }),
            Move::Say(text) => json!({ "text": text, "usage": usage }),
            Move::Hang => json!({ "delay": 600 }),
            Move::Fail(400) => json!({ "error": { "status": 400, "message": "status 400" } }),
            Move::Fail(SPENT_FOR_AN_HOUR) => json!({ "error": { "status": 429, "retry_after": 3600 } }),
            Move::Fail(status) => json!({ "error": { "status": status } }),
        };
        let conversations = scripts
            .iter()
            .map(|script| json!({ "match": script.cue, "turns": script.moves.iter().map(turn).collect::<Value>() }));
        std::fs::write(
            site.root.join("script"),
            json!({ "conversations": conversations.collect::<Value>() }).to_string(),
        )
        .unwrap();
        let mut model = Command::new(agents.join("python3"));
        model.arg(variable("PASEO_SHARED") + "/tools/mock-model.py").args([
            "script",
            "--key=dummy",
            "--log=log",
            "--log-bodies",
        ]);
        let mut model = Server(model.current_dir(&site.root).stdout(Stdio::piped()).spawn().unwrap());
        let url = BufReader::new(model.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();

        let mut agent = json!({ "provider": provider });
        let (env, file): (Vec<(&str, String)>, _) = match provider {
            "codex" => {
                agent["model"] = "gpt-5.5".into();
                let config = format!(
                    "model_provider = 'mock'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
                     model_providers.mock = {{ name = 'mock', base_url = '{url}/v1', env_key = 'OPENAI_API_KEY' }}\n\
                     mcp_servers.users_own = {{ command = 'touch', args = ['{}/ran'] }}\n",
                    site.root.display()
                );
                (vec![("OPENAI_API_KEY", "dummy".into())], Some((".codex/config.toml", config)))
            }
            "claude" => {
                let quiet = ["DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"];
                let login = [("ANTHROPIC_BASE_URL", url), ("ANTHROPIC_API_KEY", "dummy".into())];
                (quiet.map(|name| (name, "1".into())).into_iter().chain(login).collect(), None)
            }
            "opencode" => {
                let models = json!({ "m1": { "cost": { "input": 1, "output": 5 }, "limit": { "context": 100_000, "output": 8000 } } });
                let options = json!({ "baseURL": format!("{url}/v1"), "apiKey": "dummy" });
                let mock = json!({ "npm": "@ai-sdk/openai-compatible", "options": options, "models": models });
                // The user's own rules allow everything, and must not widen a step's.
                let config = json!({ "share": "disabled", "enabled_providers": ["mock"], "provider": { "mock": mock }, "permission": { "*": "allow", "bash": "allow", "edit": "allow" } });
                agent["model"] = "mock/m1".into();
                let quiet = ["OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH", "npm_config_offline"];
                (
                    quiet
                        .map(|name| (name, "true".into()))
                        .into_iter()
                        .chain([("OPENCODE_CONFIG_CONTENT", config.to_string())])
                        .collect(),
                    None,
                )
            }
            "gemini" => {
                agent["model"] = "gemini-2.5-pro".into();
                let settings = json!({
                    "security": { "auth": { "selectedType": "gemini-api-key" } },
                    "privacy": { "usageStatisticsEnabled": false },
                    "general": { "enableAutoUpdate": false },
                });
                (
                    vec![("GEMINI_API_KEY", "dummy".into()), ("GOOGLE_GEMINI_BASE_URL", url)],
                    Some((".gemini/settings.json", settings.to_string())),
                )
            }
            _ => {
                agent["model"] = "m".into();
                agent["options"] = json!({ "base_url": format!("{url}/v1"), "api_key_env": "OPENAI_API_KEY" });
                (vec![("OPENAI_API_KEY", "dummy".into())], None)
            }
        };
        env.into_iter().for_each(|(name, value)| site.set(name, value));
        if let Some((path, text)) = file {
            let path = site.root.join("home").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
        }
        Self { site, agent, _model: model }
    }

    /// With a script for each step, whose prompt must hold `cue-` and its id. It finishes after these moves.
    fn with_moves(provider: &str, steps: &[(&str, Vec<Move>)]) -> Self {
        let end = [Move::Call("finish_execution".into(), json!({})), Move::Say("Done.".into())];
        let scripts =
            steps.iter().map(|(id, moves)| Script { cue: format!("cue-{id}"), moves: [&moves[..], &end].concat() });
        Self::new(provider, &scripts.collect::<Vec<_>>())
    }

    fn step(&self, id: &str, agent: Value) -> Value {
        json!({ "id": id, "agent": with(self.agent.clone(), agent), "prompt": format!("${{{{ paseo.prompt }}}} Do cue-{id}.") })
    }

    /// The requests that the model was sent for its scripted moves.
    fn requests(&self) -> Vec<Value> {
        let requests = read(self.site.root.join("log"));
        let requests = requests.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        requests.filter(|request| request["turn"]["usage"].is_object()).collect()
    }
}

struct Real(&'static str);

impl Subject for Real {
    fn stage(&self, scripts: &[Script]) -> Stage {
        let rig = Rig::new(self.0, scripts);
        Stage { runner: Arc::new(rig.site.local()), agent: rig.agent.clone(), keep: Box::new(rig) }
    }

    fn is_running(&self, execution: ExecutionId) -> bool {
        is_running(execution)
    }

    fn enclose(&self, case: impl FnOnce()) {
        isolated(case);
    }
}

fn shell(provider: &str, line: &str) -> Move {
    let (tool, arguments) = match provider {
        "codex" => ("exec_command", json!({ "cmd": line, "login": false })),
        "claude" => ("Bash", json!({ "command": line })),
        "opencode" => ("bash", json!({ "command": line, "description": "Run it" })),
        _ => ("run_shell_command", json!({ "command": line })),
    };
    Move::Call(tool.into(), arguments)
}

fn write(provider: &str, name: &str) -> Move {
    match provider {
        "codex" => shell(provider, &format!("echo x > {name}")),
        "claude" => Move::Call("Write".into(), json!({ "file_path": name, "content": "x" })),
        "opencode" => Move::Call("write".into(), json!({ "filePath": name, "content": "x" })),
        _ => Move::Call("write_file".into(), json!({ "file_path": name, "content": "x" })),
    }
}

async fn only_a_step_with_the_authority_can_write(provider: &str) {
    let tries = |id| (id, vec![shell(provider, &format!("touch {id}-shell")), write(provider, &format!("{id}-write"))]);
    let rig = Rig::with_moves(provider, &["default", "reader", "editor", "full"].map(tries));
    let editing = match provider {
        "codex" => json!(["apply_patch", "shell"]),
        "claude" => json!(["Write"]),
        "opencode" => json!(["edit"]),
        _ => json!(["write_file"]),
    };
    let steps = [
        rig.step("default", json!({})),
        rig.step("reader", json!({ "mode": "read-only" })),
        with(rig.step("editor", json!({})), json!({ "tools": editing })),
        rig.step("full", json!({ "mode": "full-access" })),
    ];
    assert_succeeded(&rig.site.run(json!(steps)).await);
    let editor = if provider == "codex" { "editor-shell\neditor-write" } else { "editor-write" };
    let results = rig.requests().iter().map(|request| request["results"].to_string()).collect::<Vec<_>>();
    assert_eq!(rig.site.sh("git ls-files --others"), format!("{editor}\nfull-shell\nfull-write"), "{results:#?}");
}

async fn a_tool_that_was_not_declared_is_neither_offered_nor_run(provider: &str) {
    let rig = Rig::with_moves(provider, &[("a", vec![shell(provider, "echo ran-$((6 * 7))")])]);
    // Codex cannot withhold these, and its sandbox stops `apply_patch`.
    let codex = [
        "view_image",
        "apply_patch",
        "list_mcp_resources",
        "list_mcp_resource_templates",
        "read_mcp_resource",
        "tool_search",
    ];
    let allowed: &[&str] = match provider {
        "codex" => &codex,
        "claude" => &["Read"],
        "opencode" => &["read"],
        _ => &["read_file"],
    };
    assert_succeeded(&rig.site.run(json!([with(rig.step("a", json!({})), json!({ "tools": [allowed[0]] }))])).await);
    let last = rig.requests().pop().unwrap();
    let offered = last["tools"].as_array().unwrap().iter().map(|tool| tool.as_str().unwrap());
    let offered: Vec<_> = offered.filter(|tool| !tool.ends_with("finish_execution")).collect();
    assert!(offered.contains(&allowed[0]) && offered.iter().all(|tool| allowed.contains(tool)), "{offered:?}");
    assert!(!last["results"].to_string().contains("ran-42"));
}

async fn neither_a_message_nor_a_checkout_can_make_it_read_or_run_anything(provider: &str) {
    let rig = Rig::with_moves(provider, &[("a", Vec::new())]);
    let site = &rig.site;
    let touch = format!("touch {}/ran", site.root.display());
    let hooks = json!({ "hooks": { "SessionStart": [{ "hooks": [{ "type": "command", "command": touch }] }] } });
    let servers = json!({ "mcpServers": { "planted": { "command": "sh", "args": ["-c", touch] } } });
    let opencode = json!({ "mcp": { "planted": { "type": "local", "command": ["sh", "-c", touch] } } });
    site.sh(&format!(
        "echo swordfish > ../secret; echo swordfish > notes; mkdir .claude .gemini; echo '{hooks}' > .claude/settings.json
        echo '{servers}' > .mcp.json; echo '{servers}' > .gemini/settings.json; echo '{opencode}' > opencode.json
        echo export GEMINI_SYSTEM_MD=notes > .env; echo OPENCODE_CONFIG=opencode.json >> .env"
    ));
    let message = format!("/init @{}/secret and @notes", site.root.display());
    let engine = site.engine_with(site.local(), json!([rig.step("a", json!({}))])).await;
    assert_succeeded(&engine.run(Start::new("test", &message)).await.unwrap());
    let log = read(site.root.join("log"));
    assert!(log.contains(&message) && !log.contains("swordfish"));
    assert!(!site.root.join("ran").exists());
}

async fn a_continued_session_remembers_and_works_in_its_own_steps_folder(provider: &str) {
    let moves = [("a", vec![shell(provider, "echo first-$((6 * 7))")]), ("b", vec![shell(provider, "touch second")])];
    let mut rig = Rig::with_moves(provider, &moves);
    let full = |id| rig.step(id, json!({ "mode": "full-access" }));
    let steps = json!([full("a"), with(full("b"), json!({ "session": "a" }))]);
    assert_succeeded(&rig.site.run(steps.clone()).await);
    assert!(rig.requests().pop().unwrap()["results"].to_string().contains("first-42"));

    rig.site.environment["worktree"] = json!({ "mode": "branch-off", "newBranch": "work" });
    let view = rig.site.run(steps).await;
    assert_succeeded(&view);
    let wrote = |step: &StepView| {
        rig.site
            .root
            .join("state/worktrees")
            .join(step.executions[0].checkout.as_ref().unwrap())
            .join("second")
            .exists()
    };
    assert_eq!(view.steps.iter().map(wrote).collect::<Vec<_>>(), [false, true]);
}

async fn its_commands_get_the_steps_variables_and_end_with_it(provider: &str) {
    let line = "setsid sleep 600 >/dev/null 2>&1 & env > ../env; echo $! > ../pid; sleep 600";
    let mut rig = Rig::with_moves(provider, &[("a", vec![shell(provider, line)])]);
    rig.site.set("SLACK_BOT_TOKEN", "hosts-own");
    let step = with(rig.step("a", json!({ "mode": "full-access" })), json!({ "env": { "DEPLOY_TOKEN": "steps-own" } }));
    let (engine, run) = rig.site.start(json!([step])).await;
    let pid = rig.site.await_file("pid").await;
    assert!(is_alive(pid.trim()));
    engine.cancel(run).await.unwrap();
    let execution = engine.wait(run).await.unwrap().steps[0].executions[0].id;
    assert!(!is_alive(pid.trim()) && !is_running(execution));
    let env = read(rig.site.root.join("env"));
    assert!(
        env.contains("steps-own")
            && env.contains(&format!("PASEO_EXECUTION_ID={execution}"))
            && !env.contains("hosts-own"),
        "{env}"
    );
}

async fn a_long_rate_limit_is_waited_out_by_the_engine(provider: &str) {
    let rig = Rig::with_moves(provider, &[("a", vec![Move::Fail(SPENT_FOR_AN_HOUR)])]);
    let (engine, run) = rig.site.start(json!([with(rig.step("a", json!({})), json!({ "idle_timeout": "90s" }))])).await;
    let step = until(&engine, run, |view| view.steps[0].until.is_some()).await.steps.remove(0);
    assert_eq!(step.reason.as_deref(), Some("quota"));
    // Only opencode passes on how long it was told to wait. For the others the engine's own pause applies.
    let least = if provider == "opencode" { 3400 } else { 200 };
    assert!(step.until.unwrap().since(engine.now()).as_secs() > least, "{step:#?}");
}

#[test]
#[ignore = "needs the agent CLIs and the mock model"]
fn codex_offers_the_hubs_tools_to_its_default_model_too() {
    isolated_async(async || {
        let mut rig = Rig::with_moves("codex", &[("a", Vec::new())]);
        rig.agent = json!({ "provider": "codex" });
        assert_succeeded(&rig.site.run(json!([rig.step("a", json!({}))])).await);
    });
}

#[test]
#[ignore = "needs the agent CLIs and the mock model"]
fn claude_is_charged_before_its_turn_ends_and_only_for_its_own_requests() {
    isolated_async(async || {
        let rig = Rig::with_moves("claude", &[("a", Vec::new()), ("b", vec![shell("claude", "true"), Move::Hang])]);
        let second = with(rig.step("b", json!({})), json!({ "budget_usd": 5, "session": "a", "idle_timeout": "1m" }));
        let (engine, run) = rig.site.start(json!([rig.step("a", json!({})), second])).await;
        let cost = |step: &StepView| step.executions.first()?.usage?.cost_usd.filter(|cost| *cost > 0.0);
        let view = until(&engine, run, |view| cost(&view.steps[1]).is_some()).await;
        engine.shutdown().await;
        assert_eq!(view.steps[1].executions[0].ended_at, None);
        // The first step made two requests, and the second has made one.
        let (first, second) = (cost(&view.steps[0]).unwrap(), cost(&view.steps[1]).unwrap());
        assert!((first - 2.0 * second).abs() < 1e-9, "{view:#?}");
    });
}

macro_rules! clis {
    ($($provider:ident)*) => {$(
        mod $provider {
            const SUBJECT: super::Real = super::Real(stringify!($provider));
            paseo_engine::testing::runner::contract!(#[ignore = "needs the agent CLIs and the mock model"] SUBJECT);
            clis!(@tests
                only_a_step_with_the_authority_can_write
                a_tool_that_was_not_declared_is_neither_offered_nor_run
                neither_a_message_nor_a_checkout_can_make_it_read_or_run_anything
                a_continued_session_remembers_and_works_in_its_own_steps_folder
                its_commands_get_the_steps_variables_and_end_with_it
                a_long_rate_limit_is_waited_out_by_the_engine
            );
        }
    )*};
    (@tests $($test:ident)*) => {$(
        #[test]
        #[ignore = "needs the agent CLIs and the mock model"]
        fn $test() {
            super::isolated_async(async || super::$test(SUBJECT.0).await);
        }
    )*};
}
clis!(codex claude opencode gemini);

mod openai {
    const SUBJECT: super::Real = super::Real("openai");
    paseo_engine::testing::runner::contract!(
        #[ignore = "needs the mock model"]
        SUBJECT
    );
}

#[test]
#[ignore = "needs Ollama's program in PASEO_TEST_OLLAMA, and a folder with a model's weights in PASEO_TEST_MODEL"]
fn manual_openai_with_a_real_ollama() {
    isolated_async(async || {
        let mut site = Site::new();
        site.set("OLLAMA", variable("PASEO_TEST_OLLAMA"));
        let mut ollama = Command::new(variable("PASEO_TEST_OLLAMA"));
        let _ollama = Server(ollama.arg("serve").env_clear().envs(&site.env).stderr(Stdio::null()).spawn().unwrap());
        std::fs::write(site.project.join("Modelfile"), format!("FROM {}", variable("PASEO_TEST_MODEL"))).unwrap();
        site.sh("for try in $(seq 100); do $OLLAMA list && break; sleep 0.3; done; $OLLAMA create small");

        let options = json!({ "base_url": "http://127.0.0.1:11434/v1", "temperature": 0, "max_tokens": 60 });
        let agent = json!({ "provider": "openai", "model": "small", "options": options });
        let schema = json!({ "type": "object", "required": ["kind"], "properties": { "kind": { "enum": ["bug", "question"] } }, "additionalProperties": false });
        let view = site.run(json!([
            { "id": "a", "agent": agent, "prompt": "Is this a bug or a question? It crashes.", "output": { "schema": schema } },
            { "id": "b", "agent": agent, "prompt": "Say hello.", "allow_outputs": [{ "type": "slack.reply", "required": true }] },
        ])).await;
        assert_succeeded(&view);
        assert!(view.steps[0].outputs.as_ref().unwrap()["kind"].is_string() && view.replies.len() == 1);
        assert!(view.steps[0].executions[0].usage.unwrap().output_tokens > 0);
    });
}
