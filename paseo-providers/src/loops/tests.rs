use std::sync::Arc;

use paseo_engine::store::{MemoryStore, Store};
use paseo_engine::testing::VirtualClock;
use paseo_engine::{Builder, Engine, RunStatus, RunView};
use paseo_mcp_client::testing::{FakeDaemon, Reply};
use paseo_mcp_client::{PollDelay, Status};
use tempfile::TempDir;

use super::*;
use crate::daemon::LocalDaemon;
use crate::daemon::support::{ended, eventually, skip, start, waits_for};
use crate::local::Local;

struct Bench {
    dir: TempDir,
    daemon: FakeDaemon,
    store: Arc<dyn Store>,
    clock: VirtualClock,
}

fn verdict(done: bool, reason: &str) -> Reply {
    Reply::Spend(0.4, json!({ "done": done, "reason": reason }).to_string())
}

impl Bench {
    /// Workers always claim to be done. Verifiers agree the third time.
    async fn new() -> Self {
        let mut judged = 0;
        let daemon = FakeDaemon::start(move |turn| match turn.prompt.split_whitespace().next() {
            Some("Judge.") => {
                judged += 1;
                verdict(judged == 3, &format!("verdict\n{judged} ${{{{ paseo.run.id }}}}"))
            }
            Some("Hang.") => Reply::Hang,
            Some("Never.") => verdict(false, "not yet"),
            _ => verdict(true, "trust me"),
        });
        Self {
            dir: tempfile::tempdir().unwrap(),
            daemon: daemon.await,
            store: Arc::new(MemoryStore::new()),
            clock: VirtualClock::new(),
        }
    }

    fn with(&self, prompt: &str) -> Loop {
        Loop::new("w", agent("claude/small"), prompt).on_daemon(".").cwd(self.dir.path().to_str().unwrap())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join("the loop").join(name)
    }

    async fn engine(&self, plan: Plan) -> Engine {
        let runner = LocalDaemon::new(self.daemon.client(), Arc::clone(&self.store))
            .poll(PollDelay::starting_at(Duration::from_millis(3)));
        let machine = Local::new(self.dir.path(), self.dir.path().join("state"));
        let builder = Builder::new(plan, Arc::clone(&self.store)).clock(self.clock.clone());
        builder.daemons(runner).machine(machine).start().await.unwrap()
    }

    async fn run(&self, of: Loop) -> RunView {
        let engine = self.engine(of.create(&self.file("")).unwrap()).await;
        ended(&engine, start(&engine).await).await
    }

    fn prompts(&self) -> Vec<String> {
        self.daemon.calls("create_agent").iter().map(|call| call["initialPrompt"].as_str().unwrap().into()).collect()
    }

    /// The lines of the log, without their times.
    fn history(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.file("history.log")).unwrap();
        log.lines().map(|line| line.split_once("Z ").unwrap().1.into()).collect()
    }
}

#[tokio::test]
async fn the_verifier_has_the_last_word_and_its_reason_goes_to_the_next_pass() {
    let bench = Bench::new().await;
    let view = bench
        .run(bench.with("Work.").verifier(agent("codex"), "Judge.").worktree("fix").archive(true).max_iterations(3))
        .await;
    assert_eq!(view.status, RunStatus::Succeeded, "{view:#?}");
    let prompts = bench.prompts();
    assert!(!prompts[0].contains("previous-iteration-result"));
    let previous = "<previous-iteration-result>\nverdict\n2 ${{ paseo.run.id }}\n</previous-iteration-result>";
    assert!(prompts[4].starts_with("Work.") && prompts[4].contains(previous), "{}", prompts[4]);
    assert_eq!(
        bench.history()[1..],
        [
            "iteration=2 done=false reason=verdict 2 ${{ paseo.run.id }}",
            "iteration=3 done=true reason=verdict 3 ${{ paseo.run.id }}",
        ]
    );
    assert_eq!(std::fs::read_to_string(bench.file("last_reason.md")).unwrap(), "verdict\n3 ${{ paseo.run.id }}");
    assert!(bench.daemon.agents().iter().all(|agent| agent.is_archived() && agent.cwd == "/worktrees/0"));
}

#[tokio::test]
async fn a_failing_check_overrules_the_target_and_spares_the_verifier() {
    let check = "test -e passed || { touch passed; yes | head -c 300000; echo '2 tests failed' >&2; exit 1; }";
    let bench = Bench::new().await;
    let view = bench.run(bench.with("Work.").check(check)).await;
    assert_eq!((view.status, bench.prompts().len()), (RunStatus::Succeeded, 2), "{:?}", view.message);
    assert!(bench.prompts()[1].contains("2 tests failed\n\n</previous"));
    assert!(bench.history()[0].starts_with("iteration=1 done=false reason=The check `test -e passed"));

    let bench = Bench::new().await;
    bench.run(bench.with("Work.").check(check).verifier(agent("codex"), "Judge.")).await;
    let asked: String = bench.prompts().iter().map(|prompt| &prompt[..1]).collect();
    assert_eq!(asked, "WWJWJWJ");
}

#[tokio::test]
async fn each_bound_ends_it() {
    let bench = Bench::new().await;
    let view = bench.run(bench.with("Never.").max_iterations(2)).await;
    assert_eq!((view.status, bench.history().len()), (RunStatus::Failed, 2));

    let bench = Bench::new().await;
    let view = bench.run(bench.with("Never.").budget_usd(1.0)).await;
    assert_eq!((view.steps[0].reason.as_deref(), bench.prompts().len()), (Some("budget_exceeded"), 3));

    let bench = Bench::new().await;
    let max_time = Duration::from_secs(240);
    let engine = bench.engine(bench.with("Hang.").max_time(max_time).create(&bench.file("")).unwrap()).await;
    let run = start(&engine).await;
    eventually("a look at the agent", async || !bench.daemon.calls("get_agent_status").is_empty()).await;
    skip(max_time).await;
    assert_eq!(ended(&engine, run).await.status, RunStatus::TimedOut);
    assert_eq!(bench.daemon.agents()[0].status, Status::Idle);

    let wall_clock = |of: Loop| of.plan(&bench.file("")).unwrap().workflow("w").unwrap().limits.wall_clock;
    assert_eq!(wall_clock(bench.with("Work.")), Some(Duration::from_secs(3600)));
    assert_eq!(wall_clock(bench.with("Work.").max_iterations(5)), None);
}

#[tokio::test]
async fn it_survives_a_restart_and_takes_up_an_edited_prompt() {
    let bench = Bench::new().await;
    let id = bench.daemon.add_agent("/repo");
    let plan = bench.with("Hang.").existing_agent(".", &id).archive(true).create(&bench.file("")).unwrap();
    let first = bench.engine(plan).await;
    let run = start(&first).await;
    eventually("the prompt", async || bench.daemon.agents()[0].status == Status::Running).await;
    first.shutdown().await;

    std::fs::write(bench.file(TARGET_PROMPT), "\u{feff}Steered.").unwrap();
    bench.daemon.reply(&id, verdict(false, "CI is red"));
    let second = bench.engine(Plan::default()).await;
    assert_eq!(ended(&second, run).await.status, RunStatus::Succeeded);
    let prompts = bench.daemon.calls("send_agent_prompt");
    assert!(prompts[1]["prompt"].as_str().unwrap().starts_with("Steered.\n\n<previous-iteration-result>\nCI is red\n"));
    assert_eq!((prompts.len(), bench.history().len(), bench.daemon.agents()[0].is_archived()), (2, 2, false));
}

#[tokio::test]
async fn it_sleeps_between_passes_for_days_if_its_bounds_allow() {
    let (bench, sleep) = (Bench::new().await, Duration::from_hours(20));
    let of = bench.with("Never.").sleep(sleep).max_time(Duration::from_hours(50));
    let engine = bench.engine(of.create(&bench.file("")).unwrap()).await;
    let run = start(&engine).await;
    for pass in 1..=3 {
        eventually("the pass", async || bench.prompts().len() == pass).await;
        waits_for(&engine, run, "sleeps").await;
        assert_eq!(bench.history()[pass - 1..], [format!("iteration={pass} done=false reason=not yet")]);
        skip(sleep).await;
    }
    assert_eq!(ended(&engine, run).await.reason.as_deref(), Some("wall_clock_timeout"));
}

#[tokio::test]
async fn a_wrong_loop_writes_nothing() {
    let bench = Bench::new().await;
    for (wrong, message) in [
        (bench.with(" \n"), "a prompt is empty"),
        (bench.with("p").max_iterations(0), "at least one iteration"),
        (bench.with("p").existing_agent(".", "a").worktree("w"), "cannot move to a worktree"),
        (bench.with("p").check("true").worktree("w"), "a check cannot run"),
        (bench.with("p").budget_usd(-1.0), "budget_usd"),
    ] {
        let error = wrong.create(&bench.file("")).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(!bench.file("").exists());
    bench.with("first").create(&bench.file("")).unwrap();
    assert!(matches!(bench.with("second").create(&bench.file("")), Err(LoopError::Write { .. })));
}
