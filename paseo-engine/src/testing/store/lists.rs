//! Listing, records and pruning.

use futures::future::try_join_all;

use super::cases::Checked;
use super::*;
use crate::store::{Admitted, RunListing, RunQuery};

pub async fn runs_are_listed_newest_first_by_any_filter(here: &dyn Store, there: &dyn Store) -> Checked {
    let node = here.join().await?;
    let summaries = [
        RUNNING,
        waiting_until(5),
        SUCCEEDED,
        ended(RunStatus::Failed),
        Summary { asking: Some(crate::store::Audience(0)), ..RUNNING },
    ];
    let run = |n: u64| new_run(n, ["a", "b"][n as usize % 2], summaries[n as usize % 5]);
    // Out of order, and filed under one state before they reach their last.
    for n in (0..30).map(|n| n * 7 % 30) {
        here.admit(event(node, &[], vec![NewRun { summary: waiting_until(1), ..run(n) }])).await?;
        here.append(commit(n, 1, Some(node), Some(run(n).summary))).await?;
    }

    let statuses = [RunStatus::Running, RunStatus::Waiting, RunStatus::Succeeded, RunStatus::Failed, RunStatus::Halted];
    for workflow in [None, Some("a"), Some("none")] {
        for status in statuses.map(Some).into_iter().chain([None]) {
            for (asking, before, limit) in [(false, 30, usize::MAX), (true, 30, 4), (false, 21, 2), (false, 30, 0)] {
                let expected: Vec<_> = (0..before)
                    .rev()
                    .map(run)
                    .filter(|run| workflow.is_none_or(|workflow| run.workflow == workflow))
                    .filter(|run| status.is_none_or(|status| run.summary.status == status))
                    .filter(|run| run.summary.asking.is_some() || !asking)
                    .map(|NewRun { id, workflow, preview, summary, .. }| RunListing {
                        id,
                        workflow,
                        status: summary.status,
                        preview,
                        asking: summary.asking,
                    })
                    .take(limit)
                    .collect();
                let before = (before < 30).then(|| id(before));
                let query = RunQuery { workflow: workflow.map(Into::into), status, asking, before, limit };
                assert_eq!(there.runs(&query).await?, expected, "{query:?}");
            }
        }
    }
    Ok(())
}

pub async fn dropped_events_are_listed_newest_first(here: &dyn Store, there: &dyn Store) -> Checked {
    let node = here.join().await?;
    for n in [2, 1, 3, 3] {
        here.admit(dropped(node, &[], n)).await?;
    }
    let events = |ns: &[u64]| ns.iter().filter_map(|n| dropped(node, &[], *n).dropped).collect::<Vec<_>>();
    assert_eq!(there.dropped(None, usize::MAX).await?, events(&[3, 2, 1]));
    assert_eq!(there.dropped(Some(id(3)), 1).await?, events(&[2]));
    assert_eq!(there.runs(&RunQuery::default()).await?, []);
    Ok(())
}

pub async fn records_are_swapped_only_from_the_expected_value(here: &dyn Store, there: &dyn Store) -> Checked {
    assert!(here.swap("s", "b", None, None).await?);
    assert!(!here.swap("s", "b", Some(""), Some("1")).await?);
    assert!(here.swap("s", "b", None, Some("1")).await?);
    for (expected, new) in [(None, Some("2")), (None, None), (Some("2"), Some("3")), (Some("2"), None)] {
        assert!(!there.swap("s", "b", expected, new).await?);
    }
    assert!(there.swap("s", "b", Some("1"), Some("2")).await?);
    for (space, key) in [("s", "é"), ("s", "a"), ("s", "Z"), ("sa", "")] {
        assert!(there.swap(space, key, None, Some("")).await?);
    }
    let pairs = [("Z", ""), ("a", ""), ("b", "2"), ("é", "")].map(|(key, value)| (key.to_owned(), value.to_owned()));
    assert_eq!(here.records("s").await?, pairs);
    assert_eq!(here.record("s", "b").await?.as_deref(), Some("2"));
    assert!(here.swap("s", "b", Some("2"), None).await?);
    assert_eq!(there.record("s", "b").await?, None);
    Ok(())
}

pub async fn racing_swaps_lose_no_update(here: &dyn Store, there: &dyn Store) -> Checked {
    let add_a_mark = async |store: &dyn Store| loop {
        let old = store.record("s", "marks").await?;
        let new = format!("{}|", old.as_deref().unwrap_or_default());
        if store.swap("s", "marks", old.as_deref(), Some(&new)).await? {
            return Checked::Ok(());
        }
    };
    try_join_all((0..16).map(|n| add_a_mark([here, there][n % 2]))).await?;
    assert_eq!(here.record("s", "marks").await?, Some("|".repeat(16)));
    Ok(())
}

pub async fn only_an_ended_run_is_forgotten(here: &dyn Store, there: &dyn Store) -> Checked {
    let node = here.join().await?;
    here.admit(start(node, 1)).await?;
    here.admit(start(node, 2)).await?;
    here.append(commit(2, 1, Some(node), Some(SUCCEEDED))).await?;
    for (run, position) in [(1, 1), (2, 1), (2, 3), (3, 0)] {
        assert!(!there.forget_run(id(run), position).await?);
    }
    assert!(there.forget_run(id(2), 2).await?);
    assert_conflict(here.append(commit(2, 2, None, Some(RUNNING))).await);
    here.append(commit(1, 1, Some(node), None)).await?;
    assert_eq!((length(here, 1).await?, length(here, 2).await?), (Some(2), None));
    assert_eq!(here.runs(&RunQuery::default()).await?.len(), 1);
    Ok(())
}

pub async fn keys_outlive_their_runs(here: &dyn Store, there: &dyn Store) -> Checked {
    let node = here.join().await?;
    let ended_run = |n| new_run(n, "help", SUCCEEDED);
    let many: Vec<String> = (0..2500).map(|n| format!("many {n}")).collect();
    here.admit(Admission { keys: many, ..event(node, &[], vec![ended_run(1)]) }).await?;
    here.admit(event(node, &["one run stays"], vec![ended_run(2), ended_run(3)])).await?;
    here.admit(dropped(node, &["old"], 9)).await?;
    here.admit(dropped(node, &["recent"], 10)).await?;
    here.admit(event(node, &["recent run"], vec![ended_run(11)])).await?;
    here.admit(event(node, &["timeless"], vec![])).await?;
    here.swap("effects", "key", None, Some("receipt")).await?;
    for n in [1, 2, 11] {
        assert!(there.forget_run(id(n), 1).await?);
    }
    assert_eq!(here.admit(event(node, &["many 0"], vec![])).await?, Admitted::Duplicate(vec![id(1)]));

    there.forget_events(Time::from_millis(10)).await?;
    assert_eq!(here.dropped(None, 9).await?.iter().map(|event| event.id).collect::<Vec<_>>(), [id(10)]);
    for key in ["one run stays", "recent", "recent run", "timeless"] {
        assert_ne!(here.admit(event(node, &[key], vec![])).await?, Admitted::New, "{key}");
    }
    let keys = (0..2500).map(|n| format!("many {n}")).chain(["old".into()]).collect();
    assert_eq!(here.admit(Admission { keys, ..event(node, &[], vec![]) }).await?, Admitted::New);

    there.forget_events(Time::from_millis(u64::MAX)).await?;
    assert_eq!(here.dropped(None, 9).await?, []);
    assert_eq!(here.record("effects", "key").await?.as_deref(), Some("receipt"));
    Ok(())
}
