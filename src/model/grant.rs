//! A grant: access that one principal has in a cluster for a limited time, on top of its standing access.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Field, Path, Scope, clock};

/// Its JSON is part of a report, and so a public format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The full name of its parameter.
    pub name: String,
    pub status: GrantStatus,
    pub access_policies: BTreeMap<String, Scope>,
    pub kubernetes_groups: BTreeSet<String>,
    /// For a revoked grant, this is when it was revoked.
    pub expires: Timestamp,
    pub reason: String,
    pub granted_by: String,
    pub granted_at: Timestamp,
    /// A grant that was revoked by deleting its parameter has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked_by: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantStatus {
    Active,
    Expired,
    Revoked,
}

impl Grant {
    /// Access that is needed for longer belongs in a document, where it is reviewed.
    pub const LONGEST: Duration = Duration::from_secs(30 * 86_400);

    pub fn is_active(&self) -> bool {
        self.status == GrantStatus::Active
    }

    /// Returns the grant with the status that it has at `now`.
    pub fn at(mut self, now: Timestamp) -> Self {
        if self.is_active() && self.expires <= now {
            self.status = GrantStatus::Expired;
        }
        self
    }

    /// Returns the grant as it is once it has been ended at `now`. One that is over stays as it is.
    pub fn revoked(self, by: Option<&str>, now: Timestamp) -> Self {
        match self.at(now) {
            over if !over.is_active() => over,
            active => {
                Self { status: GrantStatus::Revoked, expires: now, revoked_by: by.map(Into::into), ..active }
            }
        }
    }

    /// Returns each policy and group that it gives. A group counts as having the scope of the whole cluster.
    pub fn access(&self) -> impl Iterator<Item = (Path, Scope)> {
        let policies = self.access_policies.iter().map(|(name, scope)| (Field::AccessPolicies, name, scope));
        let groups =
            self.kubernetes_groups.iter().map(|name| (Field::KubernetesGroups, name, &Scope::Cluster));
        policies.chain(groups).map(|(field, name, scope)| (Path::member(field, name), scope.clone()))
    }

    /// Returns what it gives as a phrase, such as `AmazonEKSViewPolicy (cluster) and the group ops`.
    pub fn what(&self) -> String {
        let policies = self.access_policies.iter().map(|(name, scope)| format!("{name} ({scope})"));
        let groups = self.kubernetes_groups.iter().map(|name| format!("the group {name}"));
        Vec::from_iter(policies.chain(groups)).join(" and ")
    }
}

/// Says what was granted, by whom, until when and why.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, by, end) = (self.what(), &self.granted_by, clock(self.expires));
        write!(f, "{what}, granted by {by}")?;
        match (self.status, &self.revoked_by) {
            (GrantStatus::Active, _) => write!(f, " until {end}"),
            (GrantStatus::Expired, _) => write!(f, ", expired at {end}"),
            (GrantStatus::Revoked, Some(revoker)) => write!(f, ", revoked by {revoker} at {end}"),
            (GrantStatus::Revoked, None) => {
                write!(f, ", revoked at {end} because its parameter was deleted or broken")
            }
        }?;
        write!(f, ": {}", self.reason)
    }
}
