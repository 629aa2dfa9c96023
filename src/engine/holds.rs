//! What `undrift terraform` asks of the engine: to hold paths, to release them, and to read documents.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::schedule::transport;
use super::setup::Engine;
use crate::aws::{Failure, Item};
use crate::batch::{attempt_all, concurrently};
use crate::declare::Documents;
use crate::declare::terraform::TerraformDocuments;
use crate::ledger::holds::{self, Held};
use crate::ledger::job::{Job, Lane, ScheduledJob};
use crate::ledger::keys;
use crate::ledger::request::Request;
use crate::model::{Act, Target};
use crate::plan::{Holds, Record, SETTLE};
use crate::reconcile::documents::DocumentCache;
use crate::reconcile::terraform::TerraformCache;

/// So many entries with the longest ARNs still fit one item.
const TARGETS_IN_AN_EVENT: usize = 500;

/// The paths to hold or to release, by resource.
pub type HeldPaths = BTreeMap<Target, BTreeSet<String>>;

impl Engine {
    /// Returns the resources that wait for the `finish` of one source, or of any.
    pub async fn held(&self, source: Option<&str>) -> Result<Vec<Held>, Failure> {
        holds::list(self.hub(), source).await
    }

    pub async fn holds_of(&self, targets: &[Target]) -> Result<Vec<Holds>, Failure> {
        let rows = self.hub().read(targets.iter().map(keys::record).collect()).await?;
        Ok(targets
            .iter()
            .map(|target| rows.get_or(&keys::record(target), |_| Record::default()).data.holds)
            .collect())
    }

    /// The list is written first, so that no hold exists which `doctor` and the alarm cannot see.
    pub async fn hold(&self, source: &str, run: &str, paths: &HeldPaths) -> Result<(), Failure> {
        let now = self.now();
        self.list_as_held(source, paths.keys().map(|target| (target.clone(), now))).await?;
        let targets = Vec::from_iter(paths.keys().cloned());
        self.change_holds(&targets, |target, holds| holds.open(source, run, &paths[target], now)).await?;
        self.note_apply(&targets, |targets| Act::TerraformBegin { source: source.into(), targets }).await;
        Ok(())
    }

    /// Adds the start or the end of an apply to the history. A large one takes several events.
    pub async fn note_apply(&self, targets: &[Target], act: impl Fn(Vec<Target>) -> Act) {
        for targets in targets.chunks(TARGETS_IN_AN_EVENT).chain(targets.is_empty().then_some(targets)) {
            self.note_command(act(targets.to_vec())).await;
        }
    }

    /// Ends the holds that `is_meant` picks by target, path and run, once Parameter Store's reads have
    /// caught up. It has the function check the targets then, and returns the failure to tell it so, if any.
    pub async fn release(
        &self,
        source: &str,
        targets: &[Target],
        is_meant: impl Fn(&Target, &str, &str) -> bool,
    ) -> Result<Option<Failure>, Failure> {
        let now = self.now();
        let close = |target: &Target, holds: &mut Holds| {
            holds.close(source, |path, run| is_meant(target, path, run), now, now + SETTLE);
            holds.unfinished_since(source)
        };
        let left = Vec::from_iter(targets.iter().zip(self.change_holds(targets, close).await?));
        let unsent = self.check_at(targets, now + SETTLE).await.err();
        self.list_as_held(
            source,
            left.iter().filter_map(|(target, since)| Some(((*target).clone(), (*since)?))),
        )
        .await?;
        let free = left.iter().filter(|(_, since)| since.is_none());
        attempt_all(free.map(async |(target, _)| self.hub().remove(&holds::key(source, target)).await))
            .await?;
        Ok(unsent)
    }

    async fn list_as_held(
        &self,
        source: &str,
        targets: impl Iterator<Item = (Target, Timestamp)>,
    ) -> Result<(), Failure> {
        attempt_all(targets.map(async |(target, since)| {
            let held = Held { source: source.into(), target, since, by: self.deployment.operator.clone() };
            self.hub().append(&holds::key(source, &held.target), &held, Record::KEPT_DAYS).await
        }))
        .await
    }

    async fn change_holds<R>(
        &self,
        targets: &[Target],
        change: impl Fn(&Target, &mut Holds) -> R,
    ) -> Result<Vec<R>, Failure> {
        let rows = self.hub().read(targets.iter().map(keys::record).collect()).await?;
        let changing = targets.iter().map(async |target| {
            let key = keys::record(target);
            let mut record = rows.get_or(&key, |_| Record::default());
            self.hub().update(&key, &mut record, |record| change(target, &mut record.holds)).await
        });
        concurrently(changing).await.into_iter().collect()
    }

    /// Queues a check of each target, which does not count against a sweep's limit.
    async fn check_at(&self, targets: &[Target], due: Timestamp) -> Result<(), Failure> {
        let cx = self.operator_context();
        let job = |target: &Target| {
            let job = Job::Check { requests: vec![Request::new(target.clone()).follow_up()] };
            ScheduledJob { due, lane: Lane::of(target), job }
        };
        transport::schedule(&cx, targets.iter().filter(|_| cx.has_queue()).map(job).collect()).await
    }

    /// Tells the function not to rely on what it remembers of Terraform's documents.
    pub async fn note_terraform_edit(&self) {
        TerraformCache::new(&self.operator_context()).note_edit().await;
    }

    /// Returns what all sources declare of these instances and entries.
    pub async fn terraform_documents(&self, targets: &[Target]) -> Result<TerraformDocuments, Failure> {
        TerraformCache::new(&self.operator_context()).of(targets).await
    }

    /// Returns the documents that people wrote and that may apply to these instances, or to a new one.
    pub async fn written_documents(&self, ids: &[String]) -> Result<Documents, Failure> {
        DocumentCache::open(&self.operator_context()).written_for_instances(ids).await
    }
}
