//! `loop`, in the shapes that people use it.

use std::path::PathBuf;

use rustix::process::Signal;

use super::*;

/// Every second verdict is that the work is done.
fn machine() -> Machine {
    let mut verdicts = 0;
    Machine::new(move |turn| {
        if !turn.prompt.contains("\"done\"") {
            return Reply::Say("I made an attempt.".into());
        }
        verdicts += 1;
        Reply::Say(json!({ "done": verdicts % 2 == 0, "reason": format!("verdict {verdicts}") }).to_string())
    })
}

fn folder(sandbox: &Sandbox) -> PathBuf {
    std::fs::read_dir(sandbox.home().join(".paseo/loops")).unwrap().next().unwrap().unwrap().path()
}

/// The arguments of `loop`, with a word of `flags` for each. The word `P` stands for a prompt.
fn arguments(flags: &str) -> Vec<&str> {
    let words =
        flags.split_whitespace().map(|word| if word == "P" { "Check PR #42. Fix issues as they arise." } else { word });
    ["loop", "--json"].into_iter().chain(words).collect()
}

#[test]
fn an_agent_loops_itself_once_it_is_idle() {
    for (flags, verifiers) in [
        ("--target self --target-prompt P --sleep 50ms --max-time 1h --name babysit-pr-42", 0),
        ("--target self --target-prompt P --verifier-prompt P --max-iterations 10 --name fix-tests", 2),
    ] {
        let machine = machine();
        machine.daemon.reply(&machine.agent, Reply::Hang);
        let run = machine.run(&arguments(flags)).exits(0).json();
        shown(&machine.sandbox, &run, |view| view["status"] == "waiting");
        assert!(machine.daemon.calls("send_agent_prompt").is_empty());
        machine.daemon.reply(&machine.agent, Reply::Say("The loop has begun.".into()));
        succeeded(&machine.sandbox, &run);

        let prompts = machine.daemon.calls("send_agent_prompt");
        assert!(prompts[1]["prompt"].as_str().unwrap().contains("<previous-iteration-result>\nverdict 1\n"));
        assert_eq!((prompts.len(), machine.daemon.agents().len()), (2, 1 + verifiers));
        assert_eq!(machine.sandbox.read(folder(&machine.sandbox).join("last_reason.md")), "verdict 2");
    }
}

#[test]
fn new_agents_loop_on_the_daemon() {
    let (worker, verifier) = ("codex/large", "claude/sonnet");
    for (flags, providers, worktree) in [
        (
            "--target new-agent --worker codex --target-prompt P --sleep 50ms --max-time 1h --archive --name babysit-pr-42",
            &[worker; 2][..],
            None,
        ),
        (
            "--target new-agent --worker codex --target-prompt P --verifier-prompt P --worktree fix-tests --max-iterations 10 --name fix-tests",
            &[worker, verifier, worker, verifier],
            Some("fix-tests"),
        ),
        (
            "--target new-agent --worker codex --target-prompt P --verifier-prompt P --worktree issue-456 --max-iterations 8 --max-time 2h --name issue-456",
            &[worker, verifier, worker, verifier],
            Some("issue-456"),
        ),
        (
            "--target new-agent --target-prompt P --verifier-prompt P --name provider-fix",
            &[worker, verifier, worker, verifier],
            None,
        ),
    ] {
        let machine = machine();
        machine.run(&arguments(flags)).exits(0);
        let (created, workspaces) = (machine.daemon.calls("create_agent"), machine.daemon.calls("create_workspace"));
        assert_eq!(created.iter().map(|call| call["provider"].as_str().unwrap()).collect::<Vec<_>>(), providers);
        assert_eq!(created[0]["settings"], json!({ "thinkingOptionId": "medium" }));
        assert_eq!((workspaces.len(), workspaces[0]["branchName"].as_str()), (1, worktree));
        assert!(machine.daemon.agents()[1..].iter().all(|agent| agent.is_archived() == flags.contains("--archive")));
    }
}

#[test]
fn a_loop_on_this_machine_keeps_its_worktree_and_its_count_over_a_crash() {
    let sandbox = Sandbox::new();
    repository(&sandbox);
    sandbox.write(".paseo/hub.yml", "agents: {coder: {provider: command, options: {run: [coder]}}}").program(
        "coder",
        r#"cat > "$SANDBOX/prompt"
        if [ -e passes ] && [ ! -e "$SANDBOX/stuck" ]; then touch "$SANDBOX/stuck"; sleep 600; fi
        echo x >> passes
        hub finish '{"done": true, "reason": "I think so"}'"#,
    );
    sandbox.write("prompt.md", "\u{feff}Work.\r\n");
    let flags = arguments("--name fix --worker coder --target-prompt-file prompt.md --worktree fix --check");
    let first = sandbox.spawn(&[&flags[..], &["wc -l < passes; test $(wc -l < passes) = 3"]].concat());
    eventually("the second pass", || sandbox.path("../stuck").exists().then_some(()));
    first.signal(Signal::KILL);
    first.wait();

    sandbox.write(folder(&sandbox).join("target-prompt.md"), "Steered.");
    sandbox.run(&["resume", "last"]).exits(0);
    let prompt = sandbox.read("../prompt");
    assert!(prompt.starts_with("Steered.") && prompt.contains("failed.\n2\n"), "{prompt}");
    let history = sandbox.read(folder(&sandbox).join("history.log"));
    assert!(
        history.lines().count() == 3 && history.ends_with("Z iteration=3 done=true reason=I think so\n"),
        "{history}"
    );
    assert!(!sandbox.path("passes").exists());
}

#[test]
fn a_loop_that_cannot_work_says_why() {
    let machine = machine();
    for (flags, code, message) in [
        ("--name a", 2, "--target-prompt"),
        ("--name ../a --target-prompt P", 2, "letters, digits"),
        ("--name a --target-prompt P --sleep soon", 2, "such as"),
        ("--name a --target-prompt P --target self --worktree w", 2, "cannot move to a worktree"),
        ("--name a --target-prompt P --target self --agent-id nobody", 1, "has no agent nobody"),
        ("--name a --target-prompt P --budget-usd 1", 1, "cost"),
        ("--name a --target-prompt P --max-iterations 1", 1, "verdict 1"),
    ] {
        machine.run(&arguments(flags)).exits(code).says(message);
    }
    machine
        .sandbox
        .run(&arguments("--name a --target-prompt P --target self"))
        .exits(1)
        .says("PASEO_AGENT_ID is not set");
}
