//! Nodes, the runs that they hold, and what they are told.

use super::cases::Checked;
use super::*;

pub async fn only_the_holder_passes_the_fence(here: &dyn Store, there: &dyn Store) -> Checked {
    let (node, other) = (here.join().await?, there.join().await?);
    here.admit(start(node, 1)).await?;
    assert_fenced(there.append(commit(1, 1, Some(other), None)).await);
    assert_fenced(there.append(commit(1, 7, Some(other), None)).await);
    there.append(commit(1, 1, None, Some(waiting_until(5)))).await?;
    assert_eq!(there.journal(id(1), 2).await?.expect("the run").holder, Some(node));
    here.append(commit(1, 2, Some(node), None)).await
}

pub async fn a_living_nodes_runs_are_never_taken(here: &dyn Store, there: &dyn Store) -> Checked {
    let (node, sibling, other) = (here.join().await?, here.join().await?, there.join().await?);
    here.admit(start(node, 1)).await?;
    for (store, claimant) in [(here, node), (here, sibling), (there, other)] {
        for run in [None, Some(1), Some(2)] {
            assert_eq!(claimed(store, claimant, run).await?, []);
        }
    }
    here.append(commit(1, 1, Some(node), None)).await
}

pub async fn a_node_that_left_is_fenced_and_its_runs_move(here: &dyn Store, there: &dyn Store) -> Checked {
    let (other, node) = (there.join().await?, here.join().await?);
    let runs = [(1, RUNNING), (2, waiting_until(5)), (3, SUCCEEDED), (4, RUNNING)];
    here.admit(event(node, &[], runs.map(|(n, summary)| new_run(n, "help", summary)).into())).await?;
    here.leave(node).await?;
    here.leave(node).await?;

    assert_fenced(here.append(commit(1, 1, Some(node), None)).await);
    assert_fenced(here.admit(start(node, 5)).await);
    assert_fenced(here.claim(node, None).await);
    assert_eq!(there.journal(id(1), 0).await?.expect("the run").holder, Some(node));
    assert!(![node, other].contains(&here.join().await?), "an id was given out twice");

    assert_eq!(there.claim(other, Some(id(2))).await?, [(id(2), waiting_until(5))]);
    assert_eq!(claimed(there, other, Some(3)).await?, []);
    assert_eq!(claimed(there, other, None).await?, [id(1), id(4)]);
    there.append(commit(1, 1, Some(other), None)).await
}

pub async fn racing_claims_take_each_run_once(here: &dyn Store, there: &dyn Store) -> Checked {
    let (gone, node, other) = (here.join().await?, here.join().await?, there.join().await?);
    here.admit(event(gone, &[], (0..100).map(|n| new_run(n, "help", RUNNING)).collect())).await?;
    here.leave(gone).await?;
    let (ours, theirs) = futures::try_join!(claimed(here, node, None), claimed(there, other, None))?;
    for (holder, runs) in [(node, &ours), (other, &theirs)] {
        for run in runs {
            assert_eq!(here.journal(*run, 1).await?.expect("the run").holder, Some(holder));
        }
    }
    assert_eq!(sorted([ours, theirs].concat()), (0..100).map(id).collect::<Vec<_>>());
    Ok(())
}

pub async fn an_ended_run_has_no_holder_until_it_is_revived(here: &dyn Store, there: &dyn Store) -> Checked {
    let (node, other) = (here.join().await?, there.join().await?);
    here.admit(start(node, 1)).await?;
    here.append(commit(1, 1, Some(node), Some(ended(RunStatus::Failed)))).await?;
    assert_eq!(there.journal(id(1), 0).await?.expect("the run").holder, None);
    assert_fenced(here.append(commit(1, 2, Some(node), None)).await);
    assert_eq!(claimed(there, other, None).await?, []);

    catch_up(there, other).await;
    here.append(commit(1, 2, None, Some(RUNNING))).await?;
    told(there, other, Change::Orphans).await;
    assert_eq!(there.journal(id(1), 0).await?.expect("the run").holder, None);
    assert_eq!(claimed(there, other, None).await?, [id(1)]);
    Ok(())
}

pub async fn due_runs_are_the_holders_own(here: &dyn Store, there: &dyn Store) -> Checked {
    let (node, other) = (here.join().await?, there.join().await?);
    let over = Summary { live: false, ..waiting_until(1) };
    let runs = [(1, waiting_until(0)), (2, waiting_until(20)), (3, RUNNING), (4, over)];
    here.admit(event(node, &[], runs.map(|(n, summary)| new_run(n, "help", summary)).into())).await?;
    there.admit(event(other, &[], vec![new_run(5, "help", waiting_until(1))])).await?;

    let due = async |now| here.due(node, Time::from_millis(now)).await.map(sorted);
    assert_eq!(due(19).await?, [id(1)]);
    assert_eq!(due(20).await?, [id(1), id(2)]);
    there.append(commit(1, 1, None, Some(RUNNING))).await?;
    there.append(commit(3, 1, None, Some(waiting_until(10)))).await?;
    assert_eq!(due(u64::MAX).await?, [id(2), id(3)]);
    Ok(())
}

pub async fn writes_reach_the_other_nodes(here: &dyn Store, there: &dyn Store) -> Checked {
    let (node, sibling, other) = (here.join().await?, here.join().await?, there.join().await?);
    for write in 0..4 {
        futures::join!(catch_up(here, sibling), catch_up(there, other));
        match write {
            0 => drop(here.admit(start(node, 1)).await?),
            1 => here.append(commit(1, 1, Some(node), None)).await?,
            2 => here.append(commit(1, 2, None, None)).await?,
            _ => assert!(here.swap("space", "key", None, Some("value")).await?),
        }
        futures::join!(told(here, sibling, Change::Written), told(there, other, Change::Written));
    }
    Ok(())
}

pub async fn departures_reach_every_node(here: &dyn Store, there: &dyn Store) -> Checked {
    let (node, sibling, other) = (here.join().await?, here.join().await?, there.join().await?);
    here.admit(start(node, 1)).await?;
    futures::join!(catch_up(here, sibling), catch_up(there, other));
    let (left, ..) = futures::join!(
        here.leave(node),
        told(here, node, Change::LeaseLost),
        told(here, sibling, Change::Orphans),
        told(there, other, Change::Orphans),
    );
    left
}
