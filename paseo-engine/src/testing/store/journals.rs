//! Admitting events and appending commits.

use futures::future::join_all;

use super::cases::Checked;
use super::*;
use crate::store::{Admitted, RunQuery};

pub async fn a_journal_reads_back_from_any_position(here: &dyn Store, there: &dyn Store) -> Checked {
    let node = here.join().await?;
    assert!(there.journal(id(1), 0).await?.is_none());
    here.admit(event(node, &[], vec![new_run(1, "a", RUNNING), new_run(2, "b", RUNNING)])).await?;
    here.append(commit(1, 1, Some(node), Some(waiting_until(9)))).await?;
    here.append(commit(2, 1, Some(node), None)).await?;
    here.append(commit(1, 2, Some(node), None)).await?;

    let all: [&[u8]; 3] = [b"first", b"commit 1", b"commit 2"];
    for from in [0, 1, 2, 3, 4, u64::MAX] {
        let journal = there.journal(id(1), from).await?.expect("the run");
        assert_eq!(journal.commits, all[from.min(3) as usize..], "from {from}");
        assert_eq!((journal.holder, journal.summary), (Some(node), waiting_until(9)));
    }
    Ok(())
}

pub async fn an_append_at_the_wrong_position_changes_nothing(here: &dyn Store, there: &dyn Store) -> Checked {
    let node = here.join().await?;
    here.admit(start(node, 1)).await?;
    for holder in [Some(node), None] {
        for position in [0, 2, u64::MAX] {
            assert_conflict(here.append(commit(1, position, holder, Some(SUCCEEDED))).await);
        }
        assert_conflict(here.append(commit(2, 0, holder, None)).await);
    }
    let journal = there.journal(id(1), 0).await?.expect("the run");
    assert_eq!((journal.commits.len(), journal.summary), (1, RUNNING));
    assert_eq!(length(there, 2).await?, None);
    Ok(())
}

pub async fn one_of_many_racing_appends_wins(here: &dyn Store, there: &dyn Store) -> Checked {
    here.admit(start(here.join().await?, 1)).await?;
    for position in 1..10 {
        let racers = (0..16)
            .map(|n| [here, there][n % 2].append(Append { commit: vec![n as u8], ..commit(1, position, None, None) }));
        let mut winners = Vec::new();
        for (n, result) in join_all(racers).await.into_iter().enumerate() {
            match result {
                Ok(()) => winners.push(vec![n as u8]),
                lost => assert_conflict(lost),
            }
        }
        assert_eq!(winners.len(), 1);
        assert_eq!(here.journal(id(1), position).await?.expect("the run").commits, winners);
    }
    Ok(())
}

pub async fn a_refused_write_does_not_fail_its_neighbours(here: &dyn Store, _: &dyn Store) -> Checked {
    let (node, stranger) = (here.join().await?, here.join().await?);
    here.admit(event(node, &[], (0..60).map(|n| new_run(n, "help", RUNNING)).collect())).await?;
    let appends = (0..60).map(|n| match n % 3 {
        0 => here.append(commit(n, 1, Some(node), None)),
        1 => here.append(commit(n, 5, Some(node), None)),
        _ => here.append(commit(n, 1, Some(stranger), None)),
    });
    for (n, result) in (0..).zip(join_all(appends).await) {
        match n % 3 {
            0 => result?,
            1 => assert_conflict(result),
            _ => assert_fenced(result),
        }
        assert_eq!(length(here, n).await?, Some(if n % 3 == 0 { 2 } else { 1 }));
    }
    Ok(())
}

pub async fn a_known_key_makes_an_event_a_duplicate(here: &dyn Store, there: &dyn Store) -> Checked {
    let (node, other) = (here.join().await?, there.join().await?);
    let runs = vec![new_run(2, "a", RUNNING), new_run(1, "b", RUNNING)];
    assert_eq!(here.admit(event(node, &["delivery", "message", "message"], runs)).await?, Admitted::New);

    let mut again = event(other, &["fresh", "message"], vec![new_run(3, "a", RUNNING)]);
    again.plans.push(("digest".into(), b"plan"[..].into()));
    assert_eq!(there.admit(again).await?, Admitted::Duplicate(vec![id(2), id(1)]));
    assert_eq!((length(there, 3).await?, there.plan("digest").await?), (None, None));

    assert_eq!(there.admit(dropped(other, &["fresh"], 4)).await?, Admitted::New);
    assert_eq!(here.admit(dropped(node, &["fresh"], 5)).await?, Admitted::Duplicate(vec![]));
    assert_eq!(here.dropped(None, 10).await?.len(), 1);
    Ok(())
}

pub async fn racing_deliveries_make_one_run(here: &dyn Store, there: &dyn Store) -> Checked {
    let nodes = [(here, here.join().await?), (there, there.join().await?)];
    // The two handles go through the keys in opposite orders, which deadlocks a store that locks them as they come.
    let key = |n: u64| if n.is_multiple_of(2) { n / 2 % 8 } else { 7 - n / 2 % 8 };
    let deliveries = (0..64).map(|n| {
        let (store, node) = nodes[n as usize % 2];
        store.admit(event(node, &[&key(n).to_string()], vec![new_run(n, "help", RUNNING)]))
    });
    let mut started = std::collections::BTreeMap::new();
    for (n, admitted) in (0..).zip(join_all(deliveries).await) {
        let runs = match admitted? {
            Admitted::New => vec![id(n)],
            Admitted::Duplicate(runs) => runs,
        };
        assert_eq!(*started.entry(key(n)).or_insert(runs.clone()), runs);
    }
    assert_eq!(here.runs(&RunQuery::default()).await?.len(), 8);
    Ok(())
}

pub async fn a_run_is_never_admitted_twice(here: &dyn Store, _: &dyn Store) -> Checked {
    let node = here.join().await?;
    here.admit(start(node, 1)).await?;
    here.append(commit(1, 1, None, None)).await?;
    let again = event(node, &["key"], vec![new_run(2, "help", RUNNING), new_run(1, "help", RUNNING)]);
    let (again, neighbour) = futures::join!(here.admit(again), here.admit(start(node, 3)));
    assert_conflict(again);
    assert_eq!(neighbour?, Admitted::New);
    assert_eq!((length(here, 1).await?, length(here, 2).await?), (Some(2), None));
    assert_eq!(here.admit(dropped(node, &["key"], 4)).await?, Admitted::New);
    Ok(())
}

pub async fn a_plan_is_kept_once(here: &dyn Store, there: &dyn Store) -> Checked {
    let node = here.join().await?;
    for (n, body) in [(1, "original"), (2, "other")] {
        here.admit(Admission { plans: vec![("digest".into(), body.as_bytes().into())], ..start(node, n) }).await?;
    }
    assert_eq!(there.plan("digest").await?, Some(b"original".into()));
    assert_eq!(there.plan("unknown").await?, None);
    Ok(())
}

pub async fn any_text_and_any_size_survive(here: &dyn Store, there: &dyn Store) -> Checked {
    let node = here.join().await?;
    let odd = "a\0'); DROP TABLE runs; -- \\x00 é🦀\r\n";
    // Long, and of a kind that does not compress.
    let long: String = (0..2000_u64).map(|n| format!("{:x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    let large: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();

    for (n, text) in (1..).zip([odd, "a", "", &long]) {
        let run = NewRun { preview: text.into(), commit: vec![], ..new_run(n, text, RUNNING) };
        assert_eq!(here.admit(event(node, &[text], vec![run])).await?, Admitted::New);
        assert_eq!(here.admit(dropped(node, &[text], 9)).await?, Admitted::Duplicate(vec![id(n)]));
        let listed = there.runs(&RunQuery { workflow: Some(text.into()), ..RunQuery::default() }).await?;
        assert_eq!(listed.iter().map(|run| (&*run.workflow, &*run.preview)).collect::<Vec<_>>(), [(text, text)]);
        assert!(here.swap(text, text, None, Some(text)).await?);
        assert_eq!(there.records(text).await?, [(text.to_owned(), text.to_owned())]);
    }
    here.append(Append { commit: large.clone(), ..commit(1, 1, None, Some(waiting_until(u64::MAX))) }).await?;
    let journal = there.journal(id(1), 0).await?.expect("the run");
    assert!(journal.commits == [vec![], large]);
    assert_eq!(journal.summary, waiting_until(u64::MAX));
    Ok(())
}
