//! What the CLI asks of the engine. All but `check` needs the stack's table.

use jiff::Timestamp;

use super::pipeline::{Checked, Pipeline};
use super::scan::{coverage, listing};
use super::schedule::transport;
use super::setup::Engine;
use crate::aws::{Api, Failure, Fault, Key, Rows, Stored, Unreadable};
use crate::batch::{attempt_all, concurrently};
use crate::ledger::history::{self, Finding};
use crate::ledger::items::{Lease, Pulse, Sweeps};
use crate::ledger::job::{Job, Lane, Listing, ScheduledJob, Shard};
use crate::ledger::keys::{self, HISTORY, OUTBOX, RESTART_LINE, WAITS};
use crate::ledger::outbox::Undelivered;
use crate::ledger::request::Request;
use crate::ledger::scan::CHANGE;
use crate::model::{Act, Target};
use crate::plan::{Pause, Pauses, Restarts, Tried};
use crate::reconcile::check::Check;
use crate::reconcile::context::{Caller, Context};
use crate::reconcile::options::Options;

/// The table's items that describe the whole stack.
#[derive(Debug, Clone)]
pub struct Vitals {
    pub pauses: Pauses,
    pub restarts: Restarts,
    pub sweeps: Sweeps,
    pub pulse: Pulse,
}

/// What `resume` ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resumed {
    pub pauses: Vec<Target>,
    pub was_halted: bool,
}

fn pauses_in(rows: &Rows) -> Stored<Pauses> {
    rows.get_or(&keys::pauses(), |unreadable| Pauses::of_unreadable_item(&unreadable.cause))
}

fn restarts_in(rows: &Rows) -> Stored<Restarts> {
    rows.get_or(&keys::restarts(), |_| Restarts::of_unreadable_item())
}

impl Engine {
    /// Checks `targets` to the end, however long that takes. [`Target::Sweep`] stands for everything.
    pub async fn check(&self, targets: &[Target], options: &Options<'_>) -> Vec<Checked> {
        let cx = Context::new(&self.deployment, &self.clients, options, Caller::Operator);
        let pipeline = Pipeline::new(&cx, &self.recent);
        let (scans, requests): (Vec<_>, _) =
            targets.iter().cloned().map(Request::new).partition(|request| coverage::needs_scan(&cx, request));
        let checking = async {
            // Without its OUs, a document that names one counts as broken, and the report says why.
            let _ = self.learn_own_ous().await;
            cx.is_listing.set(true);
            for mut listing in scans.into_iter().map(Listing::of) {
                if let Err(failure) = listing::run(&pipeline, &mut listing, None).await {
                    cx.finish(Check::unreadable(listing.of, &failure));
                }
                pipeline.conclude().await;
            }
            cx.is_listing.set(false);
            pipeline.check(requests).await;
            pipeline.finish().await.checked
        };
        let mut checked = self.logger.scope(checking).await;
        checked.sort_by(|a, b| a.report.target.cmp(&b.report.target));
        // A target may be named and also lie within another. Its first check is the one that wrote.
        checked.dedup_by(|later, first| later.report.target == first.report.target);
        checked
    }

    /// An unreadable record of sweeps or events counts as empty here. [`Self::unreadable_items`] names it.
    pub async fn vitals(&self) -> Result<Vitals, Failure> {
        let rows =
            self.hub().read(vec![keys::pauses(), keys::restarts(), keys::sweeps(), keys::pulse()]).await?;
        let mut pauses = pauses_in(&rows).data;
        pauses.drop_ended(self.now());
        Ok(Vitals {
            pauses,
            restarts: restarts_in(&rows).data,
            sweeps: rows.get(&keys::sweeps()).unwrap_or_default().data,
            pulse: rows.get(&keys::pulse()).unwrap_or_default().data,
        })
    }

    /// Returns the pauses in force. It reads no other item, so that none can stand in the way of a pause.
    pub async fn pauses(&self) -> Result<Pauses, Failure> {
        let mut pauses = pauses_in(&self.hub().read(vec![keys::pauses()]).await?).data;
        pauses.drop_ended(self.now());
        Ok(pauses)
    }

    /// [`Target::Sweep`] pauses everything.
    pub async fn pause(&self, target: &Target, until: Timestamp, reason: &str) -> Result<(), Failure> {
        let by = self.deployment.operator.clone().unwrap_or_else(|| "an operator".into());
        let pause = Pause { until, reason: reason.into(), by };
        if self.change_pauses(|pauses| pauses.add(target, pause.clone())).await? {
            self.note_command(Act::Pause { target: target.clone(), until, reason: reason.into() }).await;
            return Ok(());
        }
        let message = "the table has no room for another pause: end some, or use `undrift pause --all`";
        Err(Failure::new(Api::PutItem, Fault::Refused, message))
    }

    /// Ends the target's pause, and has the function check it. [`Target::Sweep`] ends every pause, and
    /// also resumes restarts.
    pub async fn resume(&self, target: &Target) -> Result<Resumed, Failure> {
        let pauses: Vec<_> =
            self.change_pauses(|pauses| pauses.take(target).known.into_keys().collect()).await?;
        concurrently(
            pauses.iter().map(|target| self.note_command(Act::Resume { target: Target::clone(target) })),
        )
        .await;
        let was_halted = *target == Target::Sweep && self.resume_restarts().await?;
        self.request_check(target).await?;
        // A pause of everything in the hub's own account held every member too.
        if pauses.contains(&Target::Sweep) {
            attempt_all(self.members().await?.iter().map(|member| member.request_check(target))).await?;
        }
        Ok(Resumed { pauses, was_halted })
    }

    /// Lets restarts go on after one has failed. Returns whether they were halted.
    pub async fn resume_restarts(&self) -> Result<bool, Failure> {
        // An unreadable item is left for `doctor --clear`, which warns of what it may list.
        let Ok(mut restarts) = self.hub().read(vec![keys::restarts()]).await?.get(&keys::restarts()) else {
            return Ok(false);
        };
        let resume = |restarts: &mut Restarts| {
            restarts.resumed = Some(self.now());
            restarts.halted.take().is_some()
        };
        let was_halted = self.hub().update(&keys::restarts(), &mut restarts, resume).await?;
        if was_halted {
            self.note_command(Act::ResumeRestarts).await;
        }
        Ok(was_halted)
    }

    /// Queues a check of `target`, if there is a queue. A check of everything does not wait for a running sweep.
    pub async fn request_check(&self, target: &Target) -> Result<(), Failure> {
        let (cx, request) = (self.operator_context(), Request::new(target.clone()));
        let job = if *target == Target::Sweep {
            Job::Shard(Box::new(Shard {
                scan: self.scan_of_command.get_or_init(|| format!("{CHANGE}{}", self.aws().nonce())).clone(),
                listing: Some(Listing::of(request)),
                ..Shard::default()
            }))
        } else {
            Job::Check { requests: vec![request] }
        };
        let job = ScheduledJob { due: self.now(), lane: Lane::of(target), job };
        transport::send(&cx, Vec::from_iter(cx.has_queue().then_some(job))).await
    }

    async fn change_pauses<R>(&self, change: impl Fn(&mut Pauses) -> R) -> Result<R, Failure> {
        let mut pauses = pauses_in(&self.hub().read(vec![keys::pauses()]).await?);
        let change = |pauses: &mut Pauses| {
            pauses.drop_ended(self.now());
            change(pauses)
        };
        self.hub().update(&keys::pauses(), &mut pauses, change).await
    }

    /// Returns the items that this release cannot read, other than pauses, restarts and the history.
    pub async fn unreadable_items(&self) -> Result<Vec<Unreadable>, Failure> {
        // The table is never scanned, so a resource's items are found by listing the resources. `doctor` reports a
        // failure of either listing in a check of its own.
        let (clusters, instances) = tokio::join!(self.aws().clusters(), self.aws().all_instances());
        let leases = Vec::from_iter(clusters.iter().flatten().map(|name| keys::lease(name)));
        let tried =
            Vec::from_iter(instances.into_iter().flatten().map(|it| keys::tried(&Target::Instance(it.id))));
        let rows = self.hub().read([&leases[..], &tried, &[keys::sweeps(), keys::pulse()]].concat()).await?;
        let lone = [rows.unreadable::<Sweeps>(&keys::sweeps()), rows.unreadable::<Pulse>(&keys::pulse())]
            .into_iter()
            .chain(leases.iter().map(|key| rows.unreadable::<Lease>(key)))
            .chain(tried.iter().map(|key| rows.unreadable::<Tried>(key)));
        let waits = self.hub().unreadable_in::<ScheduledJob>(WAITS).await?;
        let line = self.hub().unreadable_in::<Request>(RESTART_LINE).await?;
        let outbox = self.hub().unreadable_in::<Undelivered>(OUTBOX).await?;
        Ok(lone.flatten().chain(waits).chain(line).chain(outbox).collect())
    }

    /// Reads the whole history, and returns the items that this release cannot read.
    pub async fn unreadable_history(&self) -> Result<Vec<Unreadable>, Failure> {
        self.hub().unreadable_in::<Finding>(HISTORY).await
    }

    /// Deletes these items, and those unreadable pauses and restarts that are still as in `seen`.
    pub async fn clear(&self, items: &[Key], seen: &Vitals) -> Result<(), Failure> {
        let Vitals { pauses, restarts, .. } = seen;
        attempt_all(items.iter().map(|key| self.hub().remove(key))).await?;
        let mut stored = restarts_in(&self.hub().read(vec![keys::restarts()]).await?);
        let forget =
            |all: &mut Restarts| all.unreadable.retain(|id, it| restarts.unreadable.get(id) != Some(it));
        self.hub().update(&keys::restarts(), &mut stored, forget).await?;
        let is_meant = |key: &String, stored: &_| pauses.unreadable.get(key) == Some(stored);
        self.change_pauses(|all| all.unreadable.retain(|key, stored| !is_meant(key, stored))).await
    }

    pub async fn history(
        &self,
        since: Timestamp,
        is_wanted: impl Fn(&Finding) -> bool,
    ) -> Result<Vec<Finding>, Failure> {
        Ok(self.logger.scope(history::read(self.hub(), since, is_wanted)).await?.items)
    }
}
