use super::*;

const WHERE: &str = "echo $(git branch --show-current) $(git log -1 --format=%s)";

pub(super) fn site_with(worktree: Value) -> Site {
    let mut site = Site::with_repository();
    site.environment["worktree"] = worktree;
    site
}

pub(super) fn branch_off(scope: &str) -> Site {
    site_with(json!({ "mode": "branch-off", "newBranch": "hub/work", "scope": scope }))
}

/// Adds a commit to a ref of the remote, and leaves no trace of it in the project.
fn publish(site: &Site, name: &str, subject: &str) {
    site.sh(&format!("cd ../remote.git; git update-ref {name} $(git commit-tree -m {subject} -p main main^{{tree}})"));
}

#[tokio::test]
async fn a_new_branch_always_starts_from_its_base() {
    let mut site = branch_off("step");
    site.environment["cwd"] = "app".into();
    site.sh("git switch -qc elsewhere; git commit -qm Elsewhere --allow-empty; echo mine > app/file");
    let work = format!("{WHERE} $(cat file); git commit -qm Second --allow-empty");
    let view = site.run(json!([command("a", &*work), command("b", &*work)])).await;
    assert_eq!((stdout(&view.steps[0]), stdout(&view.steps[1])), ("hub/work First one", "hub/work-1 First one"));
    assert!(view.steps[1].executions[0].notes[0].contains("hub/work-1"));
    assert_eq!(site.sh("git branch --show-current; git status --short"), "elsewhere\n M app/file");
}

#[tokio::test]
async fn a_base_may_be_a_branch_a_tag_or_a_remotes_branch_as_it_is_now() {
    let mut site = branch_off("step");
    site.sh("git tag v1; git commit -qm Unpushed --allow-empty");
    publish(&site, "refs/heads/main", "Fresh");
    publish(&site, "refs/heads/theirs", "Theirs");
    for (base, subject) in [("main", "Unpushed"), ("v1", "First"), ("origin/main", "Fresh"), ("theirs", "Theirs")] {
        site.environment["worktree"]["base"] = base.into();
        assert_eq!(stdout(&site.step(command("a", "git log -1 --format=%s")).await), subject);
    }
    for (base, words) in [("absent", "was not found"), ("--orphan", "not a valid name")] {
        site.environment["worktree"]["base"] = base.into();
        assert_failed(&site.step(command("a", WHERE)).await, "could_not_run", words);
    }
    site.sh("rm -rf ../remote.git");
    site.environment["worktree"]["base"] = "origin/main".into();
    let step = site.step(command("a", "git log -1 --format=%s")).await;
    assert!(stdout(&step) == "First" && step.executions[0].notes[0].contains("last fetched"), "{step:#?}");
}

#[tokio::test]
async fn a_branch_is_checked_out_itself_unless_it_is_in_use() {
    let mut site = site_with(json!({ "mode": "checkout-branch" }));
    site.sh("git branch free");
    publish(&site, "refs/heads/theirs", "Theirs");
    for (branch, expected) in [("free", "free First"), ("main", "main-1 First"), ("theirs", "theirs Theirs")] {
        site.environment["worktree"]["branch"] = branch.into();
        assert_eq!(stdout(&site.step(command("a", WHERE)).await), expected);
    }
}

#[tokio::test]
async fn a_pull_request_is_fetched_each_time() {
    let site = site_with(json!({ "mode": "checkout-pr", "prNumber": 7 }));
    assert_failed(&site.step(command("a", WHERE)).await, "could_not_run", "refs/pull/7/head");
    for (subject, expected) in [("Draft", "pr-7 Draft"), ("Final", "pr-7-1 Final")] {
        publish(&site, "refs/pull/7/head", subject);
        assert_eq!(stdout(&site.step(command("a", WHERE)).await), expected);
    }
}

#[tokio::test]
async fn a_scope_says_who_shares_a_worktree() {
    for (scope, expected) in
        [("step", ["x", "x", "x"]), ("run", ["xx", "xx", "xx"]), ("conversation", ["xx", "xxxx", "xx"])]
    {
        let site = branch_off(scope);
        let steps = ["a", "b"].map(|id| command(id, "printf x >> log; cat log"));
        let engine = site.engine_with(site.local(), json!(steps)).await;
        for (conversation, expected) in ["one", "one", "two"].into_iter().zip(expected) {
            let mut start = Start::new("test", "");
            start.conversation = Some(conversation.into());
            assert_eq!(stdout(&engine.run(start).await.unwrap().steps[1]), expected, "{scope}");
        }
    }
}

#[tokio::test]
async fn steps_take_turns_in_a_shared_worktree_and_never_collide_over_new_ones() {
    for (scope, branches) in [("run", 1), ("step", 4)] {
        let site = branch_off(scope);
        let alone = |id| with(command(id, "mkdir held && sleep 0.1 && rm -r held"), json!({ "after": [] }));
        assert_succeeded(&site.run(json!(["a", "b", "c", "d"].map(alone))).await);
        assert_eq!(site.sh("git branch --list 'hub/*'").lines().count(), branches);
    }
}

#[tokio::test]
async fn a_worktree_that_was_deleted_comes_back_on_its_branch() {
    let site = branch_off("run");
    let view = site
        .run(json!([command("a", "git commit -qm Second --allow-empty; rm -rf \"$PWD\""), command("b", WHERE)]))
        .await;
    assert_eq!(stdout(&view.steps[1]), "hub/work Second");
}

#[tokio::test]
async fn a_worktree_needs_a_repository() {
    let mut site = Site::new();
    site.environment["worktree"] = json!({ "mode": "branch-off", "newBranch": "work" });
    assert_failed(&site.step(command("a", "pwd")).await, "could_not_run", "needs a git repository");
}

#[tokio::test]
async fn only_worktrees_with_nothing_to_lose_are_removed() {
    let site = branch_off("step");
    let scripts = [
        ("untouched", "true", false),
        ("committed", "echo two > app/file; git commit -qam Kept; touch ignored", false),
        ("changed", "echo two > app/file", true),
        ("added", "touch new", true),
        ("staged", "echo two > app/file; git add .; echo one > app/file", true),
        ("hidden", "git update-index --assume-unchanged app/file; echo two > app/file", true),
        ("nested", "git init -q inner; touch inner/work", true),
        ("detached", "git switch -qd; git commit -qm Loose --allow-empty", true),
        ("unlinked", "rm .git", true),
    ];
    let view = site.run(scripts.iter().map(|(id, script, _)| command(id, format!("pwd; {script}"))).collect()).await;
    let checkouts = view.steps.iter().map(|step| step.executions[0].checkout.as_deref().unwrap());
    let kept = site.local().remove_worktrees(checkouts.chain(["never-made"])).await;
    for (step, (id, _, stays)) in view.steps.iter().zip(scripts) {
        let dir = Path::new(stdout(step));
        assert_eq!((dir.exists(), kept.iter().any(|kept| kept.dir == dir)), (stays, stays), "{id}: {kept:#?}");
    }
    assert_eq!(site.sh("git log -1 --format=%s hub/work-1"), "Kept");
    assert_eq!(site.sh("git worktree list").lines().count(), 1 + kept.len());
}

#[tokio::test]
async fn a_worktree_in_use_is_not_removed() {
    let site = branch_off("step");
    let (engine, run) = site.start(json!([command("a", "echo > $ROOT/began; sleep 600")])).await;
    site.await_file("began").await;
    let checkout = engine.view(run).await.unwrap().steps[0].executions[0].checkout.clone();
    assert_eq!(site.local().remove_worktrees(checkout).await[0].why, "it is in use");
    engine.shutdown().await;
}
