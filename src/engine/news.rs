//! A decided case's report, and whether it is news. No I/O.

use std::collections::BTreeSet;

use serde_json::json;

use super::case::Case;
use crate::aws::Fault;
use crate::model::{Change, Outcome, Reason, ResourceReport, Status, Target, digest};
use crate::plan::{Drift, status};

/// Marks the fingerprints of what only a thorough look can see.
const THOROUGH: &str = "iam:";

pub(super) struct Judged {
    pub case: Case,
    pub report: ResourceReport,
    /// The fingerprints of all that stands wrong with it, or `None` if this look cannot tell.
    pub standing: Option<BTreeSet<String>>,
    /// Something was corrected, or stands wrong that has not been announced.
    pub is_news: bool,
    /// It is news, and no other invocation is announcing the same.
    pub is_untold: bool,
}

impl Judged {
    pub fn new(case: Case, is_thorough: bool) -> Self {
        let report = report(&case);
        let standing = standing(&case, &report, is_thorough);
        let is_new = standing.as_ref().is_some_and(|standing| !standing.is_subset(&case.record.announced));
        let is_corrected = report.changes.iter().any(|change| change.outcome == Outcome::Corrected);
        let is_repeat = case.is_repeat && case.restarted.is_empty();
        Self {
            is_news: is_new || is_corrected,
            is_untold: is_new || (is_corrected && !is_repeat),
            case,
            report,
            standing,
        }
    }
}

/// Whether a change is worth telling of for as long as it stands. The rest will pass by itself.
fn is_standing(change: &Change) -> bool {
    use Reason::*;
    change.reason.is_some_and(|reason| {
        !matches!(reason, Settling | Busy | LedgerUnavailable | Unavailable | NotApproved)
    })
}

fn fingerprint(change: &Change) -> String {
    let mark = if matches!(change.reason, Some(Reason::PrincipalMissing | Reason::PrincipalRecreated)) {
        THOROUGH
    } else {
        ""
    };
    format!("{mark}{}", digest(json!([change.path, change.live, change.desired, change.reason]).to_string()))
}

fn report(case: &Case) -> ResourceReport {
    let is_told = |change: &Change| case.restarted.iter().any(|told| told.path == change.path);
    let changes = case.plan.drifts.iter().map(Drift::change).filter(|change| !is_told(change));
    let changes = Vec::from_iter(case.restarted.iter().cloned().chain(changes));
    let (status, error) = match &case.ending {
        Some(ending) if changes.is_empty() || ending.1.is_some() => ending.clone(),
        _ => (status(&changes), None),
    };
    ResourceReport {
        target: case.ask.target.clone(),
        status,
        actor: case.ask.prompt.actor.clone(),
        changes,
        warnings: case.plan.warnings.clone(),
        error,
    }
}

fn standing(case: &Case, report: &ResourceReport, is_thorough: bool) -> Option<BTreeSet<String>> {
    case.kept.as_ref()?;
    let is_blocked = report.status == Status::Invalid && !matches!(report.target, Target::Parameter(_));
    let is_passing = case.fault.is_some_and(Fault::is_transient);
    if is_blocked || (is_passing && !case.is_open()) {
        return None;
    }
    let mut standing =
        BTreeSet::from_iter(report.changes.iter().filter(|change| is_standing(change)).map(fingerprint));
    standing.extend(report.error.iter().map(digest));
    // What is in passing now may be standing again at the next look.
    let is_unsure = report.changes.iter().any(|change| change.reason.is_some() && !is_standing(change));
    let is_unseen = |known: &&String| is_unsure || (!is_thorough && known.starts_with(THOROUGH));
    standing.extend(case.record.announced.iter().filter(is_unseen).cloned());
    Some(standing)
}
