//! Spares the entries that a Terraform apply may be creating, though its plan does not name them.

use super::cluster::Cluster;
use crate::ledger::keys;
use crate::ledger::snapshot::LedgerSnapshot;
use crate::model::Entry;
use crate::plan::Record;
use crate::reconcile::check::Check;

pub fn hold_for_unnamed(
    cluster: &Cluster<'_>,
    check: &mut Check,
    entry: Option<&Entry>,
    ledger: &LedgerSnapshot,
) {
    let Some(entry) = entry.filter(|_| check.plan.has_writes()) else { return };
    // If the table could not be read, `guard` has held every removal already.
    for key in keys::records_above(&check.request.target) {
        if let Some(record) = ledger.get_or_empty::<Record>(&key) {
            record.data.holds.hold_unnamed(&mut check.plan, entry, cluster.cx.now());
        }
    }
}
