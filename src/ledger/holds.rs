//! The list of the resources that wait for a `terraform finish`. The holds themselves are in the
//! resources' records, so no check reads this list.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::keys::LAST;
use crate::aws::{Failure, Hub, Key, Page};
use crate::model::Target;
use crate::plan::HOLD_OVERDUE;

const PARTITION: &str = "holds";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub source: String,
    /// A cluster, or [`Target::Sweep`] for every cluster, stands for entries that the plan does not name.
    pub target: Target,
    pub since: Timestamp,
    /// The caller of `begin`.
    pub by: Option<String>,
}

impl Held {
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        now >= self.since + HOLD_OVERDUE
    }
}

pub fn key(source: &str, target: &Target) -> Key {
    Key::new(PARTITION, format!("{source}|{target}"))
}

/// Returns what one source holds, or what all do.
pub async fn list(hub: &Hub, source: Option<&str>) -> Result<Vec<Held>, Failure> {
    let first = source.map_or("!".into(), |source| format!("{source}|"));
    let last = source.map_or(LAST.into(), |source| format!("{source}|{LAST}"));
    let rows =
        Page::all(async |after| hub.list::<Held>(PARTITION, [&first, &last], 1000, after).await).await?;
    Ok(rows.into_iter().map(|(_, held)| held).collect())
}
