use std::collections::BTreeMap;

use axum::http::{HeaderMap, StatusCode};
use paseo_engine::{Action, AdapterError, Ballot, Outcome, Snapshot, Write};

use super::snapshots::{decision, snapshot_after};
use super::worktrees::branch_off;
use super::*;

async fn push(site: &Site, snapshot: &Snapshot, with: Value) -> Result<Value, AdapterError> {
    let write = Write {
        run: RunId::from_bytes([0; 16]),
        key: "key".into(),
        with: with.as_object().unwrap().clone(),
        run_as: None,
        snapshot: Some(snapshot.clone()),
        repository: None,
        conversation: None,
    };
    GitPush::with_environment(site.env.clone()).perform(write).await
}

#[tokio::test]
async fn exactly_the_approved_commit_is_pushed_and_a_repeat_is_harmless() {
    let site = branch_off("run");
    let snapshot = snapshot_after(&site, "echo approved > app/file").await.unwrap();
    std::fs::write(snapshot.dir.join("app/file"), "later").unwrap();
    let receipt = json!({ "remote": "origin", "branch": "hub/work", "commit": snapshot.commit });
    for _ in 0..2 {
        assert_eq!(push(&site, &snapshot, json!({})).await.unwrap(), receipt);
        assert_eq!(site.sh("git -C ../remote.git show hub/work:app/file"), "approved");
    }
    let theirs = site.sh("cd ../remote.git; git branch -f hub/work $(git commit-tree -m Theirs -p hub/work main^{tree}); git rev-parse hub/work");
    assert_eq!(push(&site, &snapshot, json!({})).await.unwrap(), receipt);

    let other = snapshot_after(&site, "echo other > app/file").await.unwrap();
    let refused = push(&site, &other, json!({ "branch": "hub/work" })).await;
    assert!(matches!(&refused, Err(AdapterError::Permanent(why)) if why.contains("never forced")), "{refused:?}");
    assert_eq!(site.sh("git -C ../remote.git rev-parse hub/work"), theirs);
}

#[tokio::test]
async fn a_worktree_pushes_to_one_branch_again_and_again() {
    let site = branch_off("run");
    let scripts =
        ["echo 0 > app/file", "echo 1 > app/file", "echo 2 > app/file; git commit -qam Own", "echo 3 > app/file"];
    let steps = scripts.iter().enumerate().flat_map(|(round, script)| {
        let ask = format!("ask{round}");
        // The second write checks that the first has not made their approval stale.
        let write =
            |id| json!({ "id": format!("{id}{round}"), "kind": "write", "action": "git.push", "requires_decision": ask });
        [command(&format!("work{round}"), *script), with(decision(), json!({ "id": ask })), write("push"), write("again")]
    });
    let (engine, run) = site.start(steps.collect()).await;
    let mut view = engine.wait_for_person(run).await.unwrap();
    for round in 0..scripts.len() {
        let shown = view.open_requests().next().unwrap_or_else(|| panic!("{view:#?}")).snapshot.clone().unwrap();
        engine.vote(run, Ballot::new(format!("ask{round}"), "owner", Outcome::Approve)).await.unwrap();
        view = engine.wait_for_person(run).await.unwrap();
        let pushed = site.sh("cd ../remote.git; git rev-parse hub/work; git show hub/work:app/file");
        assert_eq!(pushed, format!("{}\n{round}", shown.commit), "{view:#?}");
    }
    assert_succeeded(&view);
}

#[tokio::test]
async fn arguments_never_become_options_refspecs_or_addresses() {
    let site = Site::with_repository();
    let snapshot = snapshot_after(&site, "touch new; git init -q --bare ../other.git; git remote add inside ./ignored")
        .await
        .unwrap();
    site.sh("git init -q --bare ignored");
    let branches = ["--force", "--delete", "a:b", "a b", "", "*", "HEAD", "refs/tags/v1", "a\0b", "../x"]
        .map(|name| json!({ "branch": name }));
    let other = site.root.join("other.git");
    let remotes = [other.to_str().unwrap(), "../other.git", "--mirror", "ext::sh -c true", "", "inside"]
        .map(|name| json!({ "remote": name }));
    for with in branches.into_iter().chain(remotes).chain([json!({ "force": true }), json!({ "branch": 1 })]) {
        let refused = push(&site, &snapshot, with.clone()).await;
        assert!(matches!(refused, Err(AdapterError::Permanent(_))), "{with}: {refused:?}");
    }
    assert_eq!(site.sh("for r in ../remote.git ../other.git ignored; do git -C $r for-each-ref --format='%(refname) %(subject)'; done"), "refs/heads/main First");
}

#[tokio::test]
async fn a_remotes_refusal_is_final_and_an_outage_is_not() {
    let site = Site::with_repository();
    let snapshot = snapshot_after(&site, "touch new").await.unwrap();
    site.install("protect", "echo protected branch $ROOT; exit 1");
    site.sh("mkdir -p ../remote.git/hooks; ln -s $ROOT/bin/protect ../remote.git/hooks/pre-receive");
    let refused = push(&site, &snapshot, json!({})).await;
    assert!(
        matches!(&refused, Err(AdapterError::Permanent(why)) if why.contains("protected branch") && !why.contains("branch /")),
        "{refused:?}"
    );

    let (url, _) = forge(StatusCode::BAD_GATEWAY).await;
    site.sh(&format!("git remote set-url origin {}", url.replace("://", "://bot:hunter2@")));
    let moved = push(&site, &snapshot, json!({})).await;
    assert!(matches!(&moved, Err(AdapterError::Permanent(why)) if why.contains("since the approval")), "{moved:?}");
    let snapshot = snapshot_after(&site, "true").await.unwrap();
    assert_eq!(snapshot.remotes["origin"], url);
    let failed = push(&site, &snapshot, json!({})).await;
    assert!(matches!(&failed, Err(AdapterError::Transient(why)) if !why.contains("hunter2")), "{failed:?}");
}

/// A server that answers everything with `status`, and the `Authorization` headers that it got.
async fn forge(status: StatusCode) -> (String, Arc<parking_lot::Mutex<Vec<String>>>) {
    let seen = Arc::<parking_lot::Mutex<Vec<String>>>::default();
    let record = Arc::clone(&seen);
    let router = axum::Router::new().fallback(move |headers: HeaderMap| {
        record.lock().extend(headers.get("authorization").map(|value| value.to_str().unwrap().to_owned()));
        std::future::ready((status, [("www-authenticate", "Basic")]))
    });
    (format!("{}/repo.git", serve(router)), seen)
}

#[tokio::test]
async fn missing_credentials_are_told_apart_and_the_host_can_bring_its_own() {
    let site = Site::with_repository();
    let (url, seen) = forge(StatusCode::UNAUTHORIZED).await;
    site.install("planted", "touch $ROOT/ran");
    site.sh(&format!("git remote set-url origin {url}; git config credential.helper $ROOT/bin/planted; git config core.askPass planted"));
    let snapshot = snapshot_after(&site, "touch new").await.unwrap();
    assert!(matches!(push(&site, &snapshot, json!({})).await, Err(AdapterError::Credentials(_))));
    assert!(!site.root.join("ran").exists());

    let extra = [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "http.extraHeader"),
        ("GIT_CONFIG_VALUE_0", "Authorization: Bearer ours"),
    ];
    let extra = BTreeMap::from(extra.map(|(name, value)| (name.to_owned(), value.into())));
    let pushed = GitPush::with_environment(site.env.clone())
        .push(&snapshot, crate::git::push::Remote::Url(&url), "work", &extra)
        .await;
    assert!(matches!(pushed, Err(AdapterError::Credentials(_))));
    assert_eq!(seen.lock()[0], "Bearer ours");
}

#[tokio::test]
async fn nothing_that_an_agent_planted_is_run_by_the_host() {
    let mut site = branch_off("step");
    site.environment["worktree"]["base"] = "origin/main".into();
    site.install("planted", "echo \"$0 $*\" >> $ROOT/ran; cat");
    let plant = r#"
        common=$(git rev-parse --git-common-dir); mkdir -p "$common/hooks" "$common/info"
        echo two > app/file
        git init -q inner; cd inner; touch file; git add .; git commit -qm Inner; cd ..; git add inner 2>/dev/null
        git -C inner config filter.inner.clean planted; echo '* filter=inner' > inner/.gitattributes; touch -d 2001-01-01 inner/file
        for hook in post-checkout pre-push reference-transaction post-index-change; do ln -sf $ROOT/bin/planted "$common/hooks/$hook"; done
        echo '* filter=x diff=x' > "$common/info/attributes"
        for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.x.command diff.external gpg.program \
            core.sshCommand core.alternateRefsCommand remote.origin.receivepack remote.origin.uploadpack
        do git config $key $ROOT/bin/planted; done
        git config commit.gpgSign true; git config push.gpgSign true
        git config "url.$ROOT/elsewhere.insteadOf" $ROOT/remote.git
    "#;
    let write = json!({ "id": "push", "kind": "write", "action": "git.push", "requires_decision": "ask" });
    let (engine, run) =
        site.start(json!([command("plant", plant), decision(), write, command("next", "cat app/file")])).await;
    engine.wait_for_person(run).await.unwrap();
    engine.vote(run, Ballot::new("ask", "owner", Outcome::Approve)).await.unwrap();
    let view = engine.wait_for_person(run).await.unwrap();
    assert_succeeded(&view);
    let kept = site
        .local()
        .remove_worktrees(view.steps.iter().flat_map(|step| &step.executions).filter_map(|it| it.checkout.clone()))
        .await;
    assert_eq!(std::fs::read_to_string(site.root.join("ran")).ok(), None);
    assert_eq!((site.sh("git -C ../remote.git show hub/work:app/file"), kept.len()), ("two".into(), 1));

    site.sh("touch app/file; git status");
    assert!(site.root.join("ran").exists(), "an ordinary git runs them");
}
