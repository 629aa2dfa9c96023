//! The holds that let a Terraform apply through. Each is a pause of one path, kept in the resource's record.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Drift, Plan, Verdict};
use crate::model::{Entry, Field, Path, Reason, clock};

/// An apply that has not finished after this long is reported. It is also the longest that undrift
/// spares entries which nobody has named.
pub const HOLD_OVERDUE: Duration = Duration::from_secs(2 * 3600);

/// The path that stands for all of a resource, its existence included.
pub const EVERYTHING: &str = "*";

/// EKS's clock and the pipeline's may differ by this much.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// One path keeps no more holds of one source than this, however many of its applies never finish.
const MOST_RUNS: usize = 5;

/// By source, and then by path. Each `begin` adds a hold of its own, so the oldest comes first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Holds(BTreeMap<String, BTreeMap<String, Vec<Hold>>>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Hold {
    /// Tells the plan that was begun from the source's other plans.
    run: String,
    since: Timestamp,
    /// Set by `finish`, to when Parameter Store's reads will show the new documents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
}

impl Hold {
    fn has_ended(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

fn covers(held: &str, path: &Path) -> bool {
    held == EVERYTHING || held == path.field.name() || held == path.to_string()
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn open(&mut self, source: &str, run: &str, paths: &BTreeSet<String>, now: Timestamp) {
        self.drop_ended(now);
        for path in paths {
            let holds = self.0.entry(source.into()).or_default().entry(path.clone()).or_default();
            if holds.len() == MOST_RUNS {
                // The oldest stays, so that the alarm does not stop.
                holds.remove(1);
            }
            holds.push(Hold { run: run.into(), since: now, until: None });
        }
    }

    /// Ends at `until` those of the source's holds that `is_meant` picks by their path and their run.
    pub fn close(
        &mut self,
        source: &str,
        is_meant: impl Fn(&str, &str) -> bool,
        now: Timestamp,
        until: Timestamp,
    ) {
        self.drop_ended(now);
        for (path, holds) in self.0.get_mut(source).into_iter().flatten() {
            holds
                .iter_mut()
                .filter(|hold| is_meant(path, &hold.run))
                .for_each(|hold| hold.until = Some(until));
        }
    }

    fn drop_ended(&mut self, now: Timestamp) {
        for held in self.0.values_mut() {
            held.values_mut().for_each(|holds| holds.retain(|hold| !hold.has_ended(now)));
            held.retain(|_, holds| !holds.is_empty());
        }
        self.0.retain(|_, held| !held.is_empty());
    }

    fn all(&self) -> impl Iterator<Item = (&String, &String, &Hold)> {
        let paths = self.0.iter().flat_map(|(source, held)| held.iter().map(move |held| (source, held)));
        paths.flat_map(|(source, (path, holds))| holds.iter().map(move |hold| (source, path, hold)))
    }

    /// Returns when the oldest hold began that waits for a `finish` of the source.
    pub fn unfinished_since(&self, source: &str) -> Option<Timestamp> {
        self.all()
            .filter(|(of, _, hold)| *of == source && hold.until.is_none())
            .map(|(.., hold)| hold.since)
            .min()
    }

    /// Returns when a run last began to hold a path, if that hold still waits for its `finish`.
    pub fn began(&self, source: &str, run: &str, path: &str) -> Option<Timestamp> {
        let holds = self.0.get(source)?.get(path)?.iter();
        holds.filter(|hold| hold.run == run && hold.until.is_none()).map(|hold| hold.since).max()
    }

    /// Returns whether a `finish` was so recent that reads may not show its documents.
    pub fn is_closing(&self, now: Timestamp) -> bool {
        self.in_force(now).any(|(.., hold)| hold.until.is_some())
    }

    fn in_force(&self, now: Timestamp) -> impl Iterator<Item = (&String, &String, &Hold)> {
        self.all().filter(move |(.., hold)| !hold.has_ended(now))
    }

    /// Holds the drifts that an apply may have caused. The end of access that has expired is never held.
    pub fn hold(&self, plan: &mut Plan, now: Timestamp) {
        for (source, path, hold) in self.in_force(now) {
            let due = hold.until.unwrap_or(hold.since + HOLD_OVERDUE);
            let verdict = if now < due {
                Verdict::Held(
                    Reason::Applying,
                    format!("Terraform is applying a plan of the source {source}"),
                )
            } else {
                let message = format!(
                    "an apply of the source {source} began at {} and never finished: run `undrift terraform finish` \
                     with its plan, or `undrift terraform import --source {source}`",
                    clock(hold.since)
                );
                Verdict::Held(Reason::Paused, message)
            };
            let mut is_held = false;
            for drift in
                plan.drifts.iter_mut().filter(|drift| covers(path, &drift.path) && !drift.is_expiry())
            {
                // Otherwise each entry that Terraform creates would be announced as undeclared.
                if drift.is_proposed() || drift.is_held(Reason::Undeclared) {
                    drift.verdict = verdict.clone();
                    is_held = true;
                }
            }
            if is_held && now < due {
                plan.wake_at(due);
            }
        }
    }

    /// These are a cluster's holds, for a plan that does not know its principals. They hold the removal of
    /// each entry that was made since `begin`, and of each policy that the plan associates.
    pub fn hold_unnamed(&self, plan: &mut Plan, entry: &Entry, now: Timestamp) {
        let is_unwanted = plan.find(Field::State).is_some_and(|drift| drift.desired.is_none());
        for (source, path, hold) in self.in_force(now) {
            let latest = hold.since + HOLD_OVERDUE;
            let until = hold.until.map_or(latest, |until| until.min(latest));
            let is_new = |made: &Timestamp| *made + CLOCK_SKEW >= hold.since;
            let may_be_terraforms = |drift: &Drift| match path.as_str() {
                _ if drift.is_expiry() => false,
                EVERYTHING => is_unwanted && is_new(&entry.created),
                policy => {
                    drift.path.field == Field::AccessPolicies
                        && covers(policy, &drift.path)
                        && drift.desired.is_none()
                }
            };
            let message = format!(
                "it may come from an apply of the source {source}, whose plan does not name its principals. \
                 If it is not Terraform's, it goes after the apply, or at {} at the latest",
                clock(latest)
            );
            if now < until && plan.hold(may_be_terraforms, Reason::Paused, message) {
                plan.wake_at(until);
            }
        }
    }
}
