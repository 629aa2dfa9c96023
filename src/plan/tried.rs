//! Keeps one declared value from restarting an instance again and again.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Drift, Plan, Verdict};
use crate::model::{Change, Outcome, Reason, clock};

/// After a restart that worked, how long before the same value may cause another.
const COOLDOWN: Duration = Duration::from_secs(24 * 3600);

/// The values for which an instance has been restarted, by path.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tried(BTreeMap<String, Try>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Try {
    desired: serde_json::Value,
    at: Timestamp,
    worked: bool,
}

impl Tried {
    pub fn add(&mut self, outcome: &[Change], at: Timestamp) {
        for change in outcome {
            let worked = change.outcome == Outcome::Corrected;
            self.0.insert(change.path.clone(), Try { desired: change.desired.clone(), at, worked });
        }
    }

    /// Holds each drift whose value has already caused a restart: for [`COOLDOWN`] if the restart worked, and
    /// indefinitely if it failed. Restarts from before the last `undrift resume --restarts` do not count.
    pub fn hold(&self, plan: &mut Plan, resumed: Option<Timestamp>, now: Timestamp) {
        for (path, tried) in
            self.0.iter().filter(|(_, tried)| resumed.is_none_or(|resumed| resumed < tried.at))
        {
            let is_same =
                |drift: &Drift| drift.path.to_string() == *path && drift.change().desired == tried.desired;
            let rested = tried.at + COOLDOWN;
            let message = if !tried.worked {
                "a restart for this value failed: change the value, or run `undrift resume --restarts` to try again"
                    .into()
            } else if now < rested {
                format!(
                    "undrift restarted the instance for this value, and it was changed back. The next try is at {}",
                    clock(rested)
                )
            } else {
                continue;
            };
            if plan.rule(is_same, &Verdict::Held(Reason::RestartTried, message)) && tried.worked {
                plan.wake_at(rested);
            }
        }
    }
}
