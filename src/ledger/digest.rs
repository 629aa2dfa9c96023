//! The summary of many findings that one SNS message carries.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{Reason, Status, Target};

/// Up to this many findings get a message each. A digest also shows at most this many findings with
/// the same status and reasons, so that a thousand corrections do not crowd out the one failure.
pub const ONE_BY_ONE: usize = 5;
/// This keeps a stored digest under 50 KB.
const SHOWN: usize = 20;

/// The counts are of resources.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub statuses: BTreeMap<Status, usize>,
    pub reasons: BTreeMap<Reason, usize>,
    pub resources: BTreeSet<String>,
    pub shown: Vec<Shown>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub target: Target,
    pub status: Status,
    pub actor: Option<String>,
    pub reasons: BTreeSet<Reason>,
    pub text: String,
}

impl Digest {
    pub fn add(&mut self, finding: Shown) {
        *self.statuses.entry(finding.status).or_default() += 1;
        finding.reasons.iter().for_each(|&reason| *self.reasons.entry(reason).or_default() += 1);
        self.resources.insert(finding.target.resource_type().into());
        let is_alike = |other: &&Shown| other.status == finding.status && other.reasons == finding.reasons;
        if self.shown.len() < SHOWN && self.shown.iter().filter(is_alike).count() < ONE_BY_ONE {
            self.shown.push(finding);
        }
    }
}
