//! Writes one access entry, under its cluster's lease.

use std::time::Duration;

use super::cluster::Cluster;
use super::lease::ClusterLease;
use super::lockout::guard_admin;
use super::read::principal;
use crate::aws::{EntryAddress, Failure, Fault};
use crate::model::{Entry, EntryWrite, Field, Undeclared};
use crate::plan::{Drift, Plan, Replacement, creation_steps, entry_steps, hold_dependents};
use crate::reconcile::apply::apply;
use crate::reconcile::check::Check;
use crate::reconcile::claim::{Cleared, claim};
use crate::reconcile::context::Context;
use crate::reconcile::guard::{Guarded, hold_if_interrupted};
use crate::reconcile::write_ahead::write_ahead;

/// EKS can take several seconds to show a deletion or a creation to the next call.
const FURTHER_TRIES: usize = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(3);

/// Takes a plan that removes an admin through its remaining guards.
pub async fn clear_admin_removal(
    cluster: &Cluster<'_>,
    lease: &mut ClusterLease<'_>,
    mut check: Guarded,
    entry: Option<&Entry>,
) -> Cleared {
    hold_if_interrupted(cluster.cx, &mut check.plan);
    if let Some(entry) = entry.filter(|_| check.plan.has_writes())
        && let Err(failure) = guard_admin(cluster, lease, entry, &mut check).await
    {
        check.fail_drifts(|_| true, &failure);
    }
    claim(cluster.cx, vec![check]).await.remove(0)
}

pub async fn write(
    cluster: &Cluster<'_>,
    lease: &ClusterLease<'_>,
    check: &mut Cleared,
    live: Option<&Entry>,
) {
    let (cx, arn) = (cluster.cx, principal(&check.request).to_owned());
    hold_if_interrupted(cx, &mut check.plan);
    // Policies that are only `initial` would be lost if the invocation died right after creating the entry.
    let is_new = check.plan.creates_entry() || check.plan.replaces_entry();
    if is_new && check.declaration.initial.keys().any(|path| path.field == Field::AccessPolicies) {
        check.record.data.seeding = true;
        if let Err(failure) = cx.save_record(check).await {
            check.fail_drifts(|_| true, &failure);
        }
    }
    // What is revoked is stored first, or a crash would leave `accept` nothing to give back.
    let revokes =
        cluster.declaration.undeclared == Undeclared::Revoke && check.record.data.undeclared.is_some();
    if let Some(entry) = live.filter(|_| revokes && !cx.options.preview) {
        let Check { record, plan, .. } = &mut **check;
        record.data.intend_revocation(entry, plan);
        if let Err(failure) = cx.save_record(check).await {
            check.fail_drifts(|_| true, &failure);
        }
    }
    // What a grant adds can be taken away again only if the record says what the entry had before.
    let (granted_before, Check { record, plan, .. }) = (check.record.data.granted.clone(), &mut **check);
    if record.data.granted.intend(plan, cx.now())
        && let Err(failure) = cx.save_record(check).await
    {
        check.fail_drifts(|drift| !drift.is_expiry(), &failure);
    }
    // Holding the dependents first keeps the finding to what will really be written.
    hold_dependents(&mut check.plan, live);
    let changes = check.plan.planned().map(Drift::change).collect();
    write_ahead(cx, [(&mut **check, changes)]).await;
    let (writer, address) = (check.writer(cx), EntryAddress::new(cluster.name, &arn, live));
    let write = async |write: &EntryWrite| lease.write(&writer, &address, write).await;
    if let Some(replacement) = live.and_then(|old| Replacement::of(&check.plan, old)) {
        Box::pin(replace(cx, check, &arn, &replacement, write)).await;
    } else {
        let steps = entry_steps(&mut check.plan, &arn, live);
        let replan = |plan: &mut Plan| match live {
            Some(_) => entry_steps(plan, &arn, live),
            None => creation_steps(plan, &arn),
        };
        apply(cx, check, &steps, replan, write).await;
    }
    if live.is_none() {
        let may_exist = !check.unanswered.is_empty() || check.plan.drifts.iter().any(Drift::is_done);
        match address.arn() {
            Ok(arn) => check.record.data.granted.note_arn(arn),
            // The creation may have worked. The note has its time, by which a later check knows the entry.
            Err(_) if may_exist && !check.faults.contains(&Fault::Exists) => {}
            // undrift has created nothing. Any entry is someone else's, and so is whatever it has.
            Err(_) => check.record.data.granted = granted_before,
        }
    }
    check.record.data.seeding &= !check.plan.drifts.iter().all(Drift::is_done);
}

/// `apply --replace`: deletes the entry, creates it again, and reports whatever the new one did not get back.
async fn replace(
    cx: &Context<'_>,
    check: &mut Cleared,
    principal: &str,
    replacement: &Replacement,
    write: impl AsyncFn(&EntryWrite) -> Result<(), Failure>,
) {
    if cx.options.preview {
        let warnings = [replacement.kept_warning(), replacement.dropped_warning()];
        return check.plan.warnings.extend(warnings.into_iter().flatten());
    }
    if let Err(failure) = write(&EntryWrite::Delete).await {
        check.plan.warnings.extend(replacement.kept_warning().filter(|_| failure.may_have_landed));
        return check.fail_drifts(|_| true, &failure);
    }
    // No later check can restore an undeclared value, so a fault that may pass is waited out here.
    let patiently = async |step: &EntryWrite| {
        for _ in 0..FURTHER_TRIES {
            match write(step).await {
                Err(failure) if failure.is_transient() && failure.fault != Fault::OutOfTime => {}
                result => return result,
            }
            cx.aws.dither(BETWEEN_TRIES).await;
        }
        write(step).await
    };
    replacement.begin(&mut check.plan);
    let replan = |plan: &mut Plan| creation_steps(plan, principal);
    let steps = replan(&mut check.plan);
    apply(cx, check, &steps, replan, patiently).await;
    replacement.finish(&mut check.plan);
    check.plan.warnings.extend(replacement.dropped_warning());
}
