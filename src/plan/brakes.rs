//! Pauses, and what may still be written when they cannot be read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::model::{Reason, Target, clock};

/// By what they cover. [`Target::Sweep`] stands for everything.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pauses(pub BTreeMap<Target, Pause>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub until: Timestamp,
    pub reason: String,
    pub by: String,
}

impl Pauses {
    pub fn brake(&self, plan: &mut Plan, target: &Target, now: Timestamp) {
        let cluster = target.cluster().map(|name| Target::Cluster(name.into()));
        let covering = [Some(target), cluster.as_ref(), Some(&Target::Sweep)]
            .into_iter()
            .filter_map(|scope| self.0.get(scope?));
        let Some(Pause { until, reason, by }) =
            covering.filter(|pause| now < pause.until).max_by_key(|pause| pause.until)
        else {
            return;
        };
        if plan.hold_all(
            Reason::Paused,
            format!("{by} paused it until {} ({reason}): `undrift resume` ends that", clock(*until)),
        ) {
            plan.wake_at(*until);
        }
    }
}

/// A pause may be going unseen, so only what raises a protection goes ahead.
pub fn brake_for_outage(plan: &mut Plan, failure: &str) {
    plan.hold(
        |drift| !drift.path.field.is_protective(drift.desired.as_ref()),
        Reason::LedgerUnavailable,
        format!("it waits for undrift's table, which may hold a pause: {failure}"),
    );
}
