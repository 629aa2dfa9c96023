//! The five-minute schedule: it picks up what waits in the ledger, and measures what is overdue.

use std::collections::BTreeSet;
use std::time::Duration;

use super::batch::attempt_all;
use super::job::Ask;
use super::ledger::{Sweeps, WAITS, restarts_key, sortable, sweeps_key};
use super::log::Metric;
use super::post::{HORIZON, Letter, MOST_HOPS, bundle};
use super::run::Run;
use crate::aws::Failure;
use crate::model::Target;
use crate::plan::Restarts;

/// A restart takes a few minutes, and a stop may take ten.
pub const START_OVERDUE: Duration = Duration::from_secs(15 * 60);

/// More looks than this, falling due at once, go by the sweep queue so that events stay ahead.
const CROWD: usize = 100;

impl Sweeps {
    /// One sweep may be skipped because the last was still running.
    pub fn is_overdue(&self, sweep_minutes: u32, now: jiff::Timestamp) -> bool {
        let last = self.finished.map(|(at, _)| at).or(self.deployed);
        last.is_some_and(|last| now > last + Duration::from_secs(u64::from(2 * sweep_minutes + 60) * 60))
    }
}

impl Run<'_> {
    /// Gives the instances that are owed a start, to be looked at in this invocation.
    pub async fn tick(&self, messages: &BTreeSet<usize>) -> Vec<Ask> {
        if !self.aws.has_table() {
            return Vec::new();
        }
        let (owed, waits) = (self.watch().await, self.release_waits().await);
        if let Err(failure) = owed.as_ref().and(waits.as_ref()) {
            self.engine.complain("the ledger's waits could not be picked up", failure);
            self.fail(messages);
        }
        owed.unwrap_or_default()
    }

    async fn watch(&self) -> Result<Vec<Ask>, Failure> {
        let now = self.now();
        let rows = self.aws.read(vec![restarts_key(), sweeps_key()]).await?;
        let restarts = rows.get::<Restarts>(&restarts_key())?.data;
        let mut sweeps = rows.get_or(&sweeps_key(), |_| Sweeps::default());
        let overdue = restarts.journals.values().filter(|journal| now > journal.since + START_OVERDUE);
        self.metrics.borrow_mut().measure(Metric::StartsOwed, overdue.count() as i64);
        self.metrics
            .borrow_mut()
            .measure(Metric::SweepOverdue, sweeps.data.is_overdue(self.settings.sweep_minutes, now).into());

        // Neither of these may keep a start waiting, and the next tick tries both again.
        let _ = self
            .aws
            .update(&sweeps_key(), &mut sweeps, |sweeps| sweeps.deployed = sweeps.deployed.or(Some(now)))
            .await;
        if restarts.has_room(self.settings.max_restarts) {
            let _ = self.call_the_line().await;
        }
        if sweeps.data.again && sweeps.data.running.is_none() {
            self.ask_at(now, Ask::new(Target::Sweep).follow_up());
        }
        Ok(restarts.journals.into_keys().map(|id| Ask::new(Target::Instance(id)).follow_up()).collect())
    }

    /// Turns the waits that fall due before the next tick into delayed messages.
    async fn release_waits(&self) -> Result<(), Failure> {
        let horizon = sortable(self.now() + HORIZON);
        let mut after = None;
        // At the end of a chain, which a tick can share a batch with, they stay for the next tick.
        while self.can_queue() && self.hop < MOST_HOPS {
            let page = self.aws.list_each::<Letter>(WAITS, ["0", &horizon], 1000, after).await?;
            let is_crowd = page.items.len() > CROWD;
            // It stays in the table, for a release that can read it or for `undrift doctor --clear`.
            if let Some(unreadable) = page.items.iter().find_map(|item| item.as_ref().err()) {
                self.engine.complain("a wait was passed over", unreadable);
            }
            let (keys, letters): (Vec<_>, Vec<_>) = page.items.into_iter().flatten().unzip();
            let letters =
                letters.into_iter().map(|letter| Letter { urgent: letter.urgent && !is_crowd, ..letter });
            self.send(bundle(letters.collect())).await?;
            attempt_all(keys.iter().map(|key| self.aws.remove(key))).await?;
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(())
    }
}
