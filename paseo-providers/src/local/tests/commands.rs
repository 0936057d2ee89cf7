use paseo_engine::Machine;

use super::*;

#[tokio::test]
async fn text_reaches_a_program_as_text() {
    let site = Site::new();
    let text = "it's \"$(touch pwned)\" `x` — café\n-n";
    let step = with(
        command(
            "a",
            json!(["sh", "-c", "printf '%s|%s|' \"$1\" \"$TEXT\"; cat; pwd >&2", "sh", "${{ paseo.prompt }}"]),
        ),
        json!({ "env": { "TEXT": "${{ paseo.prompt }}" }, "stdin": "${{ paseo.prompt }}" }),
    );
    let view = site.engine_with(site.local(), json!([step])).await.run(Start::new("test", text)).await.unwrap();
    let stderr = format!("{}\n", site.project.display());
    let expected = json!({ "exit_code": 0, "stdout": format!("{text}|{text}|{text}"), "stderr": stderr });
    assert_eq!(view.steps[0].outputs.as_deref(), Some(&expected));
}

#[tokio::test]
async fn an_exit_code_or_a_signal_is_an_output() {
    for (script, code) in [("exit 3", 3), ("kill -9 $$", 137)] {
        let step = Site::new().step(with(command("a", script), json!({ "allow_failure": true }))).await;
        assert_eq!(step.outputs.unwrap()["exit_code"], code);
    }
}

#[tokio::test]
async fn a_missing_program_could_not_run_even_where_failure_is_allowed() {
    let site = Site::new();
    site.sh("echo 'echo hi' > plain");
    let runs = [
        (json!(["nope"]), "`nope` was not found"),
        (json!(["./plain"]), "not an executable"),
        (json!("nope"), "nope"),
        (json!("./plain"), "126"),
    ];
    for (run, words) in runs {
        assert_failed(
            &site.step(with(command("a", run), json!({ "allow_failure": true }))).await,
            "could_not_run",
            words,
        );
    }
}

#[tokio::test]
async fn large_output_keeps_its_end_and_a_file_with_the_whole() {
    let site = Site::new();
    let step = site.step(command("a", "seq 200000; seq 3 >&2")).await;
    let outputs = step.outputs.as_deref().unwrap();
    let file = outputs["stdout_file"].as_str().unwrap();
    assert_eq!(read(file), (1..=200_000).map(|n| format!("{n}\n")).collect::<String>());
    assert!(
        stdout(&step).starts_with(&format!("[truncated: this is the end of 1288895 bytes; the whole is in {file}]\n"))
    );
    assert!(stdout(&step).ends_with("199999\n200000") && stdout(&step).len() < 66_000);
    assert_eq!((&outputs["stderr"], outputs.get("stderr_file")), (&json!("1\n2\n3\n"), None));
    site.local().remove_files([step.executions[0].id]).await.unwrap();
    assert!(!Path::new(file).exists());
}

#[tokio::test]
async fn parsed_output_comes_back_whole_or_not_at_all() {
    let schema = json!({ "output": { "schema": { "type": "array" } } });
    let site = Site::new();
    let step = site.step(with(command("a", "echo [; seq -s, 50000; echo ]"), schema.clone())).await;
    assert_eq!(step.outputs.unwrap().as_array().unwrap().len(), 50_000);
    assert_failed(
        &site.step(with(command("a", "echo [; seq -s, 800000; echo ]"), schema)).await,
        "no_result",
        "too large",
    );
}

#[tokio::test]
async fn a_program_that_ignores_a_large_input_still_ends() {
    let step = with(command("a", "seq 100000 >&2; echo done"), json!({ "stdin": "x".repeat(200_000) }));
    assert_eq!(stdout(&Site::new().step(step).await), "done");
}

#[tokio::test]
async fn the_hosts_secrets_stay_with_the_host() {
    let mut site = Site::new();
    let hidden = [
        "SLACK_BOT_TOKEN",
        "signing_secret",
        "APP_PRIVATE_KEY",
        "PGPASSWORD",
        "SSH_AUTH_SOCK",
        "PASEO_STORE",
        "GIT_DIR",
        "NAMED",
    ];
    let kept = ["JAVA_HOME", "GIT_AUTHOR_NAME", "KEYBOARD", "TOKENIZERS_PARALLELISM", "NPM_TOKEN"];
    hidden.iter().chain(&kept).chain(&["OPENAI_API_KEY"]).for_each(|name| site.set(name, "value"));
    site.set("DB", "mysql://app:hunter2@db/app");
    site.set("BOT", "xoxb-1-2");
    let steps = json!([
        with(command("a", "env"), json!({ "env": { "STEP_TOKEN": "given" } })),
        script_agent("b", "stdout", "env")
    ]);
    let engine = site.engine_with(site.local().hide(["NAMED"]).pass(["NPM_TOKEN", "NAMED"]), steps).await;
    let view = engine.run(Start::new("test", "")).await.unwrap();
    let (command, agent) = (stdout(&view.steps[0]), view.steps[1].text.as_deref().unwrap());
    let has = |env: &str, name: &str| env.lines().any(|line| line.starts_with(&format!("{name}=")));
    for (env, step) in [command, agent].into_iter().zip(&view.steps) {
        assert_eq!(hidden.iter().chain(&["DB", "BOT"]).find(|name| has(env, name)), None);
        assert_eq!(kept.iter().find(|name| !has(env, name)), None);
        assert!(env.contains(&format!("PASEO_EXECUTION_ID={}", step.executions[0].id)));
    }
    assert!(has(command, "STEP_TOKEN") && !has(command, "OPENAI_API_KEY") && has(agent, "OPENAI_API_KEY"));
}

/// Starts children that are ever harder to find, and lists them in `$ROOT/pids` once each is in hiding. Its input
/// closes only after the host has marked it.
#[cfg(target_os = "linux")]
const BROOD: &str = r#"
    cat >/dev/null
    sleep 600 & a=$!
    setsid sleep 600 & b=$!
    c=$(setsid sh -c 'trap "" TERM; echo $$; exec sleep 600 >/dev/null' 2>/dev/null &)
    d=$(env -i "$ROOT/bin/setsid" "$ROOT/bin/sh" -c 'echo $$; exec "$0" 600 >/dev/null' "$ROOT/bin/sleep" 2>/dev/null &)
    echo $$ $a $b $c $d > "$ROOT/pids"
"#;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn every_way_of_ending_takes_the_whole_tree() {
    futures::future::join_all(["exit", "cancel", "shutdown"].map(async |way| {
        let site = Site::new();
        let (engine, run) =
            site.start(json!([command("a", format!("{BROOD}{}", if way == "exit" { "" } else { "wait" }))])).await;
        let pids = site.await_file("pids").await;
        assert!(way == "exit" || pids.split_whitespace().all(is_alive));
        match way {
            "shutdown" => engine.shutdown().await,
            "cancel" => drop((engine.cancel(run).await.unwrap(), engine.wait(run).await.unwrap())),
            _ => assert_succeeded(&engine.wait(run).await.unwrap()),
        }
        assert_eq!(pids.split_whitespace().find(|pid| is_alive(pid)), None, "{way}: {pids}");
    }))
    .await;
}

#[cfg(target_os = "linux")]
#[test]
fn the_next_host_ends_what_a_dead_one_left_and_nothing_else() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for kind in ["command", "agent"] {
        let site = Site::new();
        let script = format!("if [ -e $ROOT/pids ]; then echo again; exit; fi\n{BROOD}wait");
        let step = match kind {
            "command" => with(command("a", script), json!({ "repeatable": true })),
            _ => script_agent("a", "stdout", &script),
        };
        // A runtime that is never polled again, nor dropped, is a host that had no chance to clean up.
        let dead = runtime();
        let (engine, run, pids) = dead.block_on(async {
            let (engine, run) = site.start(json!([step])).await;
            (engine, run, site.await_file("pids").await)
        });
        site.store.kill(engine.node());
        std::mem::forget((dead, engine));
        assert!(pids.split_whitespace().all(is_alive));

        let mut stranger = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let view =
            runtime().block_on(async { site.engine_with(site.local(), json!([step])).await.wait(run).await.unwrap() });
        let spared = stranger.try_wait().unwrap().is_none();
        stranger.kill().and_then(|()| stranger.wait()).unwrap();
        assert_succeeded(&view);
        assert_eq!(pids.split_whitespace().find(|pid| is_alive(pid)), None, "{kind}: {pids}");
        assert!(spared);
    }
}

#[tokio::test]
async fn a_daemons_folder_is_used_if_it_is_here() {
    let mut site = Site::new();
    for (cwd, used, notes) in [(site.root.join("home"), "home", 0), (site.root.join("absent"), "my project", 1)] {
        site.environment = json!({ "kind": "daemon", "daemon": "far", "cwd": cwd });
        let engine = site.engine_with(site.local(), json!([script_agent("a", "stdout", "pwd")])).await;
        let mut start = Start::new("test", "");
        start.local = true;
        let step = engine.run(start).await.unwrap().steps.remove(0);
        assert_eq!((step.text.as_deref(), step.executions[0].notes.len()), (site.root.join(used).to_str(), notes));
    }
    site.environment = json!({ "kind": "local", "cwd": "absent" });
    assert_failed(&site.step(command("a", "pwd")).await, "could_not_run", "absent");
}

#[tokio::test]
async fn a_prompts_file_stays_inside_the_project_unless_its_path_is_absolute() {
    let site = Site::new();
    site.sh(r"printf '\357\273\277steer' > notes; echo secret > ../outside; ln -s ../outside link; ln -s notes alias
        printf '\377' > binary; head -c 1048577 /dev/zero > large");
    let local = site.local();
    assert_eq!(local.read("alias").await.unwrap(), "steer");
    assert_eq!(local.read(site.root.join("outside").to_str().unwrap()).await.unwrap(), "secret\n");
    let refused = [
        ("../outside", "out of"),
        ("link", "out of"),
        ("absent", "absent"),
        (".", "not a file"),
        ("binary", "UTF-8"),
        ("large", "1 MiB"),
    ];
    for (path, words) in refused {
        assert!(local.read(path).await.unwrap_err().message.contains(words), "{path}");
    }
}
