//! Deleting runs that are long over.

use std::time::Duration;

use futures::future::try_join_all;

use crate::clock::Time;
use crate::engine::Engine;
use crate::error::Error;
use crate::id::RunId;
use crate::store::RunQuery;

/// Services deliver an event again for up to about three days, and people replay deliveries later than that.
const KEYS_LAST: Duration = Duration::from_hours(30 * 24);

/// The runs of a page are deleted at once, so that they share a commit.
const PAGE: usize = 256;

impl Engine {
    /// Deletes the runs that ended before `before`, and says how many there were. Nothing else ever deletes a run.
    ///
    /// Dropped events and delivery keys from before then go too, though none that is under 30 days old, so an event
    /// that is delivered again stays a duplicate. Effect keys are never deleted. A run that cannot be read is kept.
    pub async fn prune(&self, before: Time) -> Result<usize, Error> {
        let before = before.min(self.now());
        let mut query = RunQuery { before: Some(RunId::at(before, [0; 10])), limit: PAGE, ..RunQuery::default() };
        let mut pruned = 0;
        while query.before.is_some() {
            let page = self.runs(&query).await?;
            let ended = page.iter().filter(|run| run.status.has_ended());
            let deleted = try_join_all(ended.map(|run| self.prune_run(run.id, before))).await?;
            pruned += deleted.into_iter().filter(|deleted| *deleted).count();
            query.before = page.last().map(|run| run.id);
        }
        let keys_from = Time::from_millis(self.now().as_millis().saturating_sub(KEYS_LAST.as_millis() as u64));
        self.store().forget_events(before.min(keys_from)).await?;
        Ok(pruned)
    }

    async fn prune_run(&self, run: RunId, before: Time) -> Result<bool, Error> {
        match self.view(run).await {
            // The position keeps a run that is retried between this look and the deletion.
            Ok(view) if view.updated_at < before => Ok(self.store().forget_run(run, view.position).await?),
            Ok(_) | Err(Error::UnknownRun(_) | Error::Corrupt { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use paseo_config::Plan;
    use tokio::time::sleep;

    use super::*;
    use crate::store::MemoryStore;
    use crate::testing::{Script, VirtualClock};
    use crate::{Ballot, Event, Outcome};

    const DAY: Duration = Duration::from_hours(24);
    const WORKFLOW: &str = "
name: publish
on: slack.mention
filters: {from_users: [ann]}
steps:
  - {id: ask, kind: decision, title: Publish?}
  - {id: send, kind: write, action: blog.post, requires_decision: ask, with: {text: hello}, effect_key: greeting}
";

    #[tokio::test(start_paused = true)]
    async fn only_what_ended_long_ago_is_pruned_and_keys_outlast_it() {
        let files = [(".paseo/hub.yml", "environments: {here: {kind: local}}"), (".paseo/workflows/a.yml", WORKFLOW)];
        let script = Script::new();
        let builder = Engine::builder(Plan::from_files(files).unwrap(), MemoryStore::new());
        let engine = builder.action("blog.post", script.clone()).clock(VirtualClock::new()).start().await.unwrap();
        let submit =
            async |key: &str| engine.submit(Event::new("slack.mention", "").sender("ann").key(key)).await.unwrap();
        let approve = async |run| {
            engine.vote(run, Ballot::new("ask", "ann", Outcome::Approve)).await.unwrap();
            assert_eq!(engine.wait(run).await.unwrap().status.as_str(), "succeeded");
        };
        let (ends_late, waits) = (submit("ends late").await.runs[0], submit("waits").await.runs[0]);
        for n in 0..=PAGE {
            approve(submit(&format!("old {n}")).await.runs[0]).await;
        }
        sleep(DAY).await;
        let before = engine.now();
        approve(ends_late).await;

        assert_eq!(engine.prune(before).await.unwrap(), PAGE + 1);
        let left = engine.runs(&RunQuery::default()).await.unwrap();
        assert_eq!(left.iter().map(|run| run.id).collect::<Vec<_>>(), [waits, ends_late]);
        assert!(submit("old 0").await.duplicate);

        sleep(30 * DAY).await;
        assert_eq!(engine.prune(Time::from_millis(u64::MAX)).await.unwrap(), 1);
        assert!(submit("waits").await.duplicate);
        assert!(!submit("old 0").await.duplicate);
        approve(waits).await;
        assert_eq!(script.record().writes.len(), 1, "the effect key is remembered");
    }
}
