//! Access that is limited in time, by a grant or by an `expires`.
//!
//! Its start and its end stand apart from the entry's other drifts. They do not count against a sweep's
//! limit, they wait for no other write, and no other write waits for them.

use std::time::Duration;

use jiff::Timestamp;

use super::{Drift, Plan};
use crate::model::{Declaration, Entry, Field, Source};

const RECENT: Duration = Duration::from_secs(86_400);

impl Drift {
    /// Whether it takes away access that has run out or was revoked.
    pub fn is_expiry(&self) -> bool {
        self.removal.expired.is_some()
    }

    /// Whether it starts or ends a grant.
    pub fn is_of_grant(&self) -> bool {
        matches!(self.source, Source::Grant(_))
    }

    pub fn is_timed(&self) -> bool {
        self.is_expiry() || self.is_of_grant()
    }

    /// Whether a sweep's limit leaves it alone. An `expires` that is long past, and that no check was
    /// scheduled for, may be a mistyped date in a document for many clusters. `wake` is that of the record.
    pub fn is_beyond_limit(&self, wake: Option<Timestamp>, now: Timestamp) -> bool {
        let is_due = |end: Timestamp| now - RECENT <= end || wake.is_some_and(|wake| end <= wake);
        self.is_of_grant() || self.removal.expired.is_some_and(is_due)
    }
}

/// Marks the removal of each policy whose own `expires` has passed.
pub(super) fn mark_expired_policies(plan: &mut Plan, declaration: &Declaration) {
    for drift in
        plan.drifts.iter_mut().filter(|it| it.path.field == Field::AccessPolicies && it.desired.is_none())
    {
        drift.removal.expired = declaration.expiries.get(&drift.path).copied();
    }
}

/// Marks the expiries of entries and policies that are newer than their end. They are removed as promptly
/// as any expiry, and reported as excess access.
pub(super) fn mark_renewed(plan: &mut Plan, live: &Entry) {
    for Drift { path, removal, .. } in &mut plan.drifts {
        let given = match path.field {
            Field::State => live.associated.values().chain([&live.created]).max(),
            _ => live.associated.get(path.key()),
        };
        removal.renewed = removal.expired.zip(given).is_some_and(|(end, given)| end < *given);
    }
}

/// Has the plan made again when the next policy expires.
pub(super) fn wake_for_policies(plan: &mut Plan, declaration: &Declaration, now: Timestamp) {
    declaration.expiries.values().filter(|end| now < **end).for_each(|end| plan.wake_at(*end));
}
