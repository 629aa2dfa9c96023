//! How an operator's command differs from the function's own checks.

use std::cell::Cell;
use std::collections::BTreeSet;

use crate::declare::Documents;
use crate::model::{Change, Grant, Outcome, Report, Target};
use crate::plan::Drill;

pub struct Options<'a> {
    /// Write nothing, to the resources or to the table.
    pub preview: bool,
    /// `undrift apply`: do not wait out a fight, and do not limit how many entries are deleted.
    pub insist: bool,
    /// Delete and recreate an entry whose type differs, or whose principal was recreated.
    pub replace: bool,
    /// Use these in place of the documents in Parameter Store.
    pub documents: Option<&'a Documents>,
    /// Take these grants as stored, in place of any with the same names.
    pub grants: &'a [Grant],
    /// Take this drill as begun.
    pub drill: Option<&'a Drill>,
    /// Make only the changes that the operator agreed to.
    pub approved: Option<&'a Approval>,
    /// Called with each target once it has been checked.
    pub progress: Option<&'a dyn Fn(&Target)>,
    /// Once this is true, the writes that have begun on a resource are finished, and no others begin.
    pub interrupted: Option<&'a Cell<bool>>,
}

impl Options<'_> {
    /// What the function uses.
    pub const NONE: Self = Self {
        preview: false,
        insist: false,
        replace: false,
        documents: None,
        grants: &[],
        drill: None,
        approved: None,
        progress: None,
        interrupted: None,
    };
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self::NONE
    }
}

/// The changes of a preview that an operator agreed to.
pub struct Approval(BTreeSet<(Target, String)>);

impl Approval {
    pub fn of(preview: &Report) -> Self {
        let planned = preview.resources.iter().flat_map(|resource| {
            let changes = resource.changes.iter().filter(|change| change.outcome == Outcome::Planned);
            changes.map(|change| Self::key(&resource.target, change))
        });
        Self(planned.collect())
    }

    fn key(target: &Target, change: &Change) -> (Target, String) {
        (target.clone(), format!("{} {}", change.path, change.desired))
    }

    pub(super) fn covers(&self, target: &Target, change: &Change) -> bool {
        self.0.contains(&Self::key(target, change))
    }
}
