//! Works out what became of a write whose answer nobody saw. No I/O.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::ledger::history::Finding;
use crate::model::{Change, Declaration, Field, Outcome, Reason, ResourceReport, State, Status, Value};
use crate::plan::{SETTLE, status};

/// The resource as a fresh read shows it.
pub struct Observed<'a> {
    pub report: &'a ResourceReport,
    pub declaration: &'a Declaration,
    pub live: Option<&'a State>,
}

/// Removes the changes that a later try for the same event has made and reported. Returns the finding in the form
/// in which it has reached the history, if it has.
pub fn compare_with_history<'h>(finding: &mut Finding, history: &'h [Finding]) -> Option<&'h Finding> {
    let ResourceReport { target, changes, .. } = &mut finding.resource;
    let later = history.iter().filter(|it| it.time >= finding.time && it.resource.target == *target);
    let same_cause = later.clone().filter(|it| it.event == finding.event).flat_map(|it| &it.resource.changes);
    let identity = |it: &Change| {
        let outcome = if it.outcome == Outcome::Planned { Outcome::Corrected } else { it.outcome };
        format!("{} {} {} {outcome}", it.path, it.live, it.desired)
    };
    let reported = BTreeSet::from_iter(same_cause.map(identity));
    changes.retain(|change| !reported.contains(&identity(change)));
    later.into_iter().find(|it| it.id == finding.id)
}

/// Returns whether `other` reports the same corrections as `finding`, made at about the same time.
pub fn is_same_correction(finding: &Finding, other: &Finding) -> bool {
    let mut corrected = finding.resource.changes.iter().filter(|change| change.outcome == Outcome::Corrected);
    other.resource.target == finding.resource.target
        && other.time >= finding.time - SETTLE
        && corrected.all(|change| other.resource.changes.contains(change))
}

/// Marks as corrected each unconfirmed change that the resource shows. Returns whether none is left.
pub fn confirm(report: &mut ResourceReport, observed: Option<&Observed<'_>>) -> bool {
    for change in report.changes.iter_mut().filter(|change| change.outcome == Outcome::Planned) {
        if observed.is_some_and(|observed| observed.shows(change)) {
            change.outcome = Outcome::Corrected;
            change.message = Some(
                "undrift never saw AWS's answer to this write, but a later read shows the new value".into(),
            );
        }
    }
    report.status = status(&report.changes);
    report.changes.iter().all(|change| change.outcome != Outcome::Planned)
}

/// Marks the remaining unconfirmed changes as failed, with a message that says how little is known.
pub fn give_up(report: &mut ResourceReport) {
    let message = "undrift never saw AWS's answer to this write, and cannot see the new value now. \
        If the write was made, CloudTrail has it";
    for change in report.changes.iter_mut().filter(|change| change.outcome == Outcome::Planned) {
        (change.outcome, change.reason) = (Outcome::Failed, Some(Reason::Unavailable));
        change.message = Some(message.into());
    }
    report.status = status(&report.changes);
}

impl Observed<'_> {
    fn shows(&self, change: &Change) -> bool {
        let Some(live) = self.value(&change.path) else { return false };
        // AWS may spell the value differently, for example a profile's ARN for its name.
        let declared = self.declaration.values.iter().find(|(path, _)| path.to_string() == change.path);
        let is_still_declared =
            declared.is_some_and(|(_, it)| Value::json_of(it.value.as_ref()) == change.desired);
        let has_drifted = self.report.changes.iter().any(|drift| drift.path == change.path);
        live == change.desired || (is_still_declared && !has_drifted && live != change.live)
    }

    /// Returns the live value at `path`, or `None` if the check did not read it.
    fn value(&self, path: &str) -> Option<Json> {
        let field = Field::of_path(path)?;
        let needs_own_call = field.row().read_apart || field == Field::AccessPolicies;
        // The policies of an entry that should not exist are read, though nothing declares them.
        let is_read_whole = self.report.changes.iter().any(|change| change.removal.access.is_some());
        match self.live {
            _ if matches!(self.report.status, Status::Failed | Status::Invalid) => None,
            // A resource that has gone shows nothing about its other fields.
            None => (field == Field::State).then_some(Json::Null),
            Some(_) if field == Field::State => Some(Value::Member.to_json()),
            Some(_) if needs_own_call && !is_read_whole && !self.declaration.fields().contains(&field) => {
                None
            }
            Some(live) => {
                Some(Value::json_of(live.iter().find(|(it, _)| it.to_string() == path).map(|(_, it)| it)))
            }
        }
    }
}
