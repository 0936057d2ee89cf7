use paseo_engine::Snapshot;

use super::worktrees::branch_off;
use super::*;

pub(super) fn decision() -> Value {
    json!({ "id": "ask", "kind": "decision", "title": "Ship it?", "role": "owner" })
}

/// What a decision shows after `script` has run.
pub(super) async fn snapshot_after(site: &Site, script: &str) -> Option<Snapshot> {
    let view = site.run(json!([command("work", script), decision()])).await;
    view.open_requests().next().unwrap_or_else(|| panic!("{view:#?}")).snapshot.clone()
}

#[tokio::test]
async fn a_snapshot_is_the_files_as_they_are_and_disturbs_nothing() {
    let site = Site::with_repository();
    site.sh("touch gone folder; mkdir linked; touch linked/file; git add .; git commit -qm Unpushed
        echo staged > app/file; git add app; echo final > app/file; touch ignored 'new é'
        rm -r gone folder linked; mkdir folder; touch folder/inner; ln -s app linked");
    let index = std::fs::read(site.project.join(".git/index")).unwrap();
    let head = site.sh("git rev-parse HEAD");
    let snapshot = snapshot_after(&site, "true").await.unwrap();
    assert_eq!(std::fs::read(site.project.join(".git/index")).unwrap(), index);
    assert_eq!((&snapshot.dir, snapshot.branch.as_deref()), (&site.project, Some("main")));
    assert!(snapshot.diff.contains("-one\n+final"), "{}", snapshot.diff);

    site.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
    let commit = &snapshot.commit;
    assert_eq!(site.sh(&format!("git rev-parse HEAD {commit}^")), format!("{head}\n{head}"));
    assert_eq!(site.sh("git add -A; git write-tree"), snapshot.tree);
    assert_eq!(site.sh(&format!("git rev-parse {commit}^{{tree}}")), snapshot.tree);
}

#[tokio::test]
async fn the_same_files_are_the_same_commit_whoever_looks_and_whenever() {
    let mut site = Site::with_repository();
    assert_eq!(snapshot_after(&site, "true").await.unwrap().commit, site.sh("git rev-parse HEAD"));
    let first = snapshot_after(&site, "echo two > app/file").await.unwrap();
    site.set("TZ", "Asia/Tokyo");
    site.set("GIT_AUTHOR_NAME", "Another");
    assert_eq!(snapshot_after(&site, "sleep 1; git add .").await.unwrap(), first);
    assert_ne!(snapshot_after(&site, "echo owt > app/file").await.unwrap().commit, first.commit);
}

#[tokio::test]
async fn the_diff_has_committed_work_too_and_cannot_be_hidden() {
    let script = "echo two > app/file; git commit -qam Second; echo '* -diff' > .gitattributes; echo three > other";
    for site in [Site::with_repository(), branch_off("run")] {
        let diff = snapshot_after(&site, script).await.unwrap().diff;
        assert!(diff.contains("+two") && diff.contains("+three"), "{diff}");
    }
}

#[tokio::test]
async fn every_commit_that_a_push_would_take_is_shown() {
    let script =
        "echo x > passwords; git add .; git commit -qm Oops -m Remark; git rm -q passwords; git commit -qm Undo";
    for site in [Site::with_repository(), branch_off("run")] {
        site.sh("git commit -qm Private --allow-empty");
        let diff = snapshot_after(&site, script).await.unwrap().diff;
        assert!(["Private", "Oops", "Remark", "passwords"].iter().all(|word| diff.contains(word)), "{diff}");
        assert!(!diff.contains("First"), "{diff}");
    }
    let unfetched = Site::with_repository();
    unfetched.sh("git update-ref -d refs/remotes/origin/main");
    assert!(snapshot_after(&unfetched, "true").await.unwrap().diff.contains("First"));
}

#[tokio::test]
async fn a_base_that_was_fetched_is_not_called_unpublished() {
    let mut site = branch_off("run");
    site.environment["worktree"]["base"] = "origin/main".into();
    site.sh("cd ../remote.git; git update-ref refs/heads/main $(git commit-tree -m Fresh -p main main^{tree})");
    assert_eq!(snapshot_after(&site, "true").await.unwrap().diff, "");
}

#[tokio::test]
async fn a_worktree_that_lost_its_git_file_is_not_taken_for_the_repository_around_it() {
    let site = branch_off("run");
    site.sh("git init -q ..");
    let view = site.run(json!([command("work", "rm .git"), decision()])).await;
    assert_failed(&view.steps[1], "could_not_run", "no longer a git checkout");
}

#[tokio::test]
async fn a_long_diff_says_that_it_was_cut() {
    let diff = snapshot_after(&Site::with_repository(), "seq 100000 > long").await.unwrap().diff;
    assert!(diff.len() < 270_000 && diff.ends_with("shows the whole]\n"));
}

#[tokio::test]
async fn a_folder_has_a_snapshot_from_the_moment_it_is_a_repository() {
    let site = Site::new();
    assert_eq!(snapshot_after(&site, "echo first > file").await, None);
    assert!(snapshot_after(&site, "git init -q .").await.unwrap().diff.contains("+first"));
}

#[tokio::test]
async fn a_file_is_never_stored_without_its_required_filter() {
    let site = Site::with_repository();
    site.sh("git config filter.crypt.clean 'cat'; git config filter.crypt.required true; echo 'secret filter=crypt' > .gitattributes");
    let view = site.run(json!([command("work", "echo clear > secret"), decision()])).await;
    assert_failed(&view.steps[1], "could_not_run", "crypt");
}
