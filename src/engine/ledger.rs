//! What the table holds, and under which keys. Each item's JSON is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::findings::Digest;
use crate::aws::{Item, Key};
use crate::model::{ResourceReport, Target};
use crate::plan::{Pauses, Record, Restarts, Tried};

/// Partitions that are read as lists.
pub(super) const HISTORY: &str = "history";
pub(super) const WAITS: &str = "wait";
/// The instances that wait their turn to restart.
pub(super) const LINE: &str = "line";

/// Sorts after every sort key that begins with a time or a target.
pub(super) const LAST: &str = "~";

/// Longer than anything is expected to matter: a debt or a pause must not lapse.
const DECADE: u32 = 3650;

/// The start of a sort key that orders by time.
pub(super) fn sortable(time: Timestamp) -> String {
    format!("{time:.3}")
}

pub(super) fn record_key(target: &Target) -> Key {
    Key::new(target.to_string(), "record")
}

impl Item for Record {
    const KEPT_DAYS: u32 = 365;
}

pub(super) fn tried_key(target: &Target) -> Key {
    Key::new(target.to_string(), "tried")
}

impl Item for Tried {
    const KEPT_DAYS: u32 = DECADE;
}

pub(super) fn pauses_key() -> Key {
    Key::lone("pauses")
}

impl Item for Pauses {
    const KEPT_DAYS: u32 = DECADE;
}

pub(super) fn restarts_key() -> Key {
    Key::lone("restarts")
}

impl Item for Restarts {
    const KEPT_DAYS: u32 = DECADE;
}

/// The right to write to one cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Lease {
    /// When it ends, or ended.
    pub until: Option<Timestamp>,
    /// Admins that were lately removed, whom a stale read may still show.
    pub demoted: BTreeMap<String, Timestamp>,
}

pub(super) fn lease_key(cluster: &str) -> Key {
    Key::new(format!("cluster/{cluster}"), "lease")
}

impl Item for Lease {
    const KEPT_DAYS: u32 = 1;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Campaign {
    /// Digests of the targets that it has leave to correct.
    pub claimed: BTreeSet<String>,
    /// Each finished shard, with the stem of its children's ids and their number.
    pub done: BTreeMap<String, (String, usize)>,
    pub touched: Option<Timestamp>,
    pub checked: usize,
    /// What is still to be announced.
    pub digest: Digest,
}

pub(super) fn campaign_key(campaign: &str) -> Key {
    Key::new(campaign, "campaign")
}

impl Item for Campaign {
    /// A restart that it asked for may wait a week for its window.
    const KEPT_DAYS: u32 = 9;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sweeps {
    /// The campaign of the sweep under way, and when it began.
    pub running: Option<(String, Timestamp)>,
    /// When the last one finished, and how many resources it checked.
    pub finished: Option<(Timestamp, usize)>,
    /// An event asked for a sweep while one was running.
    pub again: bool,
    /// When the stack first ran, from which the first sweep is due.
    pub deployed: Option<Timestamp>,
}

pub(super) fn sweeps_key() -> Key {
    Key::lone("sweeps")
}

impl Item for Sweeps {
    const KEPT_DAYS: u32 = DECADE;
}

/// Roughly when an event last arrived.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub event: Option<Timestamp>,
}

pub(super) fn pulse_key() -> Key {
    Key::lone("pulse")
}

impl Item for Pulse {
    const KEPT_DAYS: u32 = DECADE;
}

/// An item of the history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub time: Timestamp,
    /// The operator, where the CLI did it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    #[serde(flatten)]
    pub resource: ResourceReport,
}
