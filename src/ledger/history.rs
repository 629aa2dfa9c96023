//! The history of findings, which `undrift history` shows.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::keys::{HISTORY, LAST, sortable};
use crate::aws::{Failure, Hub};
use crate::model::ResourceReport;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub time: Timestamp,
    /// The operator's ARN, if the CLI made the check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    #[serde(flatten)]
    pub resource: ResourceReport,
}

/// Returns the findings from `since` on that `is_wanted` picks, oldest first. An item that cannot be
/// read is left out, with a warning in the log.
pub async fn read(
    hub: &Hub,
    since: Timestamp,
    is_wanted: impl Fn(&Past) -> bool,
) -> Result<Vec<Past>, Failure> {
    let (from, mut after, mut history) = (sortable(since), None, Vec::new());
    loop {
        let page = hub.list_each::<Past>(HISTORY, [&from, LAST], 1000, after).await?;
        for item in page.items {
            match item {
                Ok((_, past)) => history.extend(Some(past).filter(&is_wanted)),
                Err(error) => {
                    warn!(%error, "a finding is left out (upgrade the CLI, or run `undrift doctor --clear`)")
                }
            }
        }
        after = page.next;
        if after.is_none() {
            return Ok(history);
        }
    }
}
