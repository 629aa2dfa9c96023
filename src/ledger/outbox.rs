//! The outbox: findings that have not yet reached every outlet.
//!
//! A finding is stored here before the write that it describes, and removed once it has been delivered.
//! If the invocation dies in between, a later one delivers it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::Finding;
use super::keys::{OUTBOX, sortable};
use crate::aws::{Failure, Hub, Key};

/// An outlet that is down for longer than this misses its findings.
pub const KEPT_DAYS: u32 = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlet {
    History,
    Topic,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Undelivered {
    /// Until this time, the invocation that stored the item may still deliver it.
    pub due: Timestamp,
    #[serde(flatten)]
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Content {
    /// Stored before a write. Nobody has seen AWS's answer for its changes whose outcome is `planned`.
    Unconfirmed { finding: Finding },
    /// Another invocation made the same writes at the same time. This finding is published only if that
    /// one turns out to have reported none.
    Duplicate { finding: Finding },
    /// These outlets failed to take the finding.
    Finding { finding: Finding, outlets: BTreeSet<Outlet> },
    /// The scan's record holds findings that have not been published.
    Digest { scan: String },
}

/// A finding keeps one key through all its states, so that storing a later state replaces the earlier.
pub fn key(finding: &Finding) -> Key {
    Key::new(OUTBOX, format!("{}|{}", sortable(finding.time), finding.id))
}

impl Content {
    pub fn finding(&self) -> Option<&Finding> {
        match self {
            Self::Unconfirmed { finding } | Self::Duplicate { finding } | Self::Finding { finding, .. } => {
                Some(finding)
            }
            Self::Digest { .. } => None,
        }
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Unconfirmed { finding } | Self::Duplicate { finding } | Self::Finding { finding, .. } => {
                key(finding)
            }
            Self::Digest { scan } => Key::new(OUTBOX, format!("digest|{scan}")),
        }
    }
}

pub async fn store(hub: &Hub, items: &[Undelivered]) -> Result<(), Failure> {
    hub.append_all(&BTreeMap::from_iter(items.iter().map(|item| (item.content.key(), item))), KEPT_DAYS).await
}
