//! Reads access entries and their declarations, and takes each through planning and the guards.

use jiff::Timestamp;

use super::cluster::Cluster;
use super::expiry::{is_checked_despite_errors, keep_only_timed};
use super::grants::{has_grants, plan_grants, standing_entry};
use super::holds::hold_for_unnamed;
use super::lockout::guard_deletion;
use super::names::{self, hold_in_doubt};
use super::principals::{Principals, find_twin};
use super::recording::keep_read;
use crate::aws::{Failure, Fault};
use crate::batch::concurrently;
use crate::ledger::keys;
use crate::ledger::request::Request;
use crate::ledger::snapshot::LedgerSnapshot;
use crate::model::{Entry, Field, Undeclared, is_eks_managed};
use crate::plan::{EntryFacts, PrincipalCreation, hold_dependents, plan_entry, removes_admin};
use crate::reconcile::check::{Check, Ending};
use crate::reconcile::claim::{Cleared, claim};
use crate::reconcile::context::{Caller, Context};
use crate::reconcile::documents::{DocumentCache, report_broken};
use crate::reconcile::guard::{Guarded, guard};

/// Some entries of one cluster, read at the same time and planned.
pub struct Round<'a> {
    pub cleared: Vec<(Cleared, Option<Entry>)>,
    /// These plans remove an admin. They are claimed only after the last-admin guard, which needs the
    /// lease. Otherwise a removal that is always held would use up a claim in every sweep.
    pub admin_removals: Vec<(Guarded, Option<Entry>)>,
    /// `None` if the cluster's documents could not be read.
    pub cluster: Option<Cluster<'a>>,
    pub ledger: LedgerSnapshot,
    pub read_at: Timestamp,
    documents: DocumentCache<'a>,
    /// Some entry has a grant, or may have one.
    has_grants: bool,
}

impl<'a> Round<'a> {
    /// Returns `None` if the plans rest on current documents, and otherwise the cache to read them again with.
    pub async fn confirm(&self) -> Option<DocumentCache<'a>> {
        let checks =
            self.cleared.iter().map(|(it, _)| &**it).chain(self.admin_removals.iter().map(|(it, _)| &**it));
        self.documents.confirm(&Vec::from_iter(checks), self.has_grants).await
    }
}

pub fn principal(request: &Request) -> &str {
    request.target.principal().unwrap_or_default()
}

/// Reads the entries until their plans rest on current documents.
pub async fn read<'a>(
    cx: &'a Context<'a>,
    iam: &'a Principals<'a>,
    name: &'a str,
    requests: &[Request],
    mut cache: DocumentCache<'a>,
) -> Round<'a> {
    loop {
        let round = Box::pin(read_unconfirmed(cx, iam, name, requests, cache)).await;
        match round.confirm().await {
            Some(again) => cache = again,
            None => return round,
        }
    }
}

/// The caller must write and report nothing until [`Round::confirm`] has passed.
pub async fn read_unconfirmed<'a>(
    cx: &'a Context<'a>,
    iam: &'a Principals<'a>,
    name: &'a str,
    requests: &[Request],
    cache: DocumentCache<'a>,
) -> Round<'a> {
    let (entries, documents, ledger) = tokio::join!(
        concurrently(requests.iter().map(|request| cx.aws.entry(name, principal(request)))),
        names::documents_for(iam, &cache, name, requests),
        LedgerSnapshot::read(&cx.hub, requests, keys::lease(name))
    );
    let cluster = documents.map(|(documents, grants)| Cluster::new(cx, iam, name, &documents, grants));
    if let Ok(Cluster { broken, grants, .. }) = &cluster {
        report_broken(cx, broken.iter().map(|it| it.first()).chain(&grants.broken)).await;
    }
    let checks = Vec::from_iter(requests.iter().zip(entries).map(|(request, entry)| {
        let mut check = Check::with_record(request.clone(), &ledger);
        check.request.is_granted = (request.is_granted && !check.record.was_read())
            || cluster.as_ref().is_ok_and(|cluster| has_grants(cluster, &check));
        if let (Err(failure), _) | (_, Err(failure)) = (&entry, &cluster) {
            check.declaration =
                cluster.as_ref().map(|it| it.declare(principal(request), None)).unwrap_or_default();
            check.end_unreadable(failure);
        }
        (check, entry.ok().flatten())
    }));
    let cluster = cluster.ok();
    let may_have_grants = |check: &Check| !check.record.was_read() || check.request.is_granted;
    let has_grants = cluster.is_some() && checks.iter().any(|(check, _)| may_have_grants(check));

    let decided = checks.into_iter().map(async |(check, mut entry)| {
        let mut check = match cluster.as_ref().filter(|_| check.is_open()) {
            Some(cluster) => decide(cluster, check, &mut entry, &ledger).await,
            None => guard(cx, check, None, &ledger),
        };
        keep_read(cx, &mut check, entry.as_ref(), (cluster.as_ref(), &ledger), cache.opened);
        (check, entry)
    });
    let (admin_removals, others): (Vec<_>, Vec<_>) =
        concurrently(decided).await.into_iter().partition(|(check, _)| removes_admin(&check.plan));
    let (guarded, entries): (_, Vec<_>) = others.into_iter().unzip();
    let cleared = claim(cx, guarded).await.into_iter().zip(entries).collect();
    Round { cleared, admin_removals, cluster, ledger, read_at: cache.opened, documents: cache, has_grants }
}

async fn decide(
    cluster: &Cluster<'_>,
    mut check: Check,
    entry: &mut Option<Entry>,
    ledger: &LedgerSnapshot,
) -> Guarded {
    let has_grants = has_grants(cluster, &check);
    let mut planned = plan_with_grants(cluster, &mut check, entry).await;
    // EKS's reads disagree about an entry that was just created or deleted, and a command has no second check.
    // Only its preview waits for them, since that holds no lease.
    let may_wait = cluster.cx.caller == Caller::Operator && cluster.cx.options.preview;
    if may_wait && planned.as_ref().is_err_and(|it| it.fault == Fault::NotYet) {
        let replan = async {
            *entry = cluster.cx.aws.whole_entry(cluster.name, principal(&check.request)).await?;
            plan_with_grants(cluster, &mut check, entry).await
        };
        planned = Box::pin(replan).await;
    }
    if let Err(failure) = planned {
        check.plan.drifts.clear();
        check.end_unreadable(&failure);
    }
    let mut check = guard(cluster.cx, check, entry.as_ref().map(|entry| &entry.state), ledger);
    hold_for_unnamed(cluster, &mut check, entry.as_ref(), ledger);
    if !has_grants && let Err(failure) = guard_deletion(cluster, &mut check).await {
        check.plan.drifts.clear();
        check.end_unreadable(&failure);
    }
    hold_dependents(&mut check.plan, entry.as_ref());
    check
}

/// Plans the entry's standing access, and then its grants on top of that.
async fn plan_with_grants(
    cluster: &Cluster<'_>,
    check: &mut Check,
    entry: &mut Option<Entry>,
) -> Result<(), Failure> {
    if has_grants(cluster, check) {
        let mut standing = standing_entry(cluster, check, entry.as_mut()).await?;
        plan(cluster, check, &mut standing).await?;
        hold_in_doubt(cluster, check, standing.as_ref());
        // A deletion that goes ahead becomes the removal of the entry's other access, so it is decided first.
        guard_deletion(cluster, check).await?;
        plan_grants(cluster, check, entry.as_ref(), standing.as_ref()).await?;
    } else if cluster.broken.is_none() || is_checked_despite_errors(cluster, principal(&check.request)) {
        plan(cluster, check, entry).await?;
        hold_in_doubt(cluster, check, entry.as_ref());
    }
    keep_only_timed(cluster, check);
    Ok(())
}

/// Reads what the entry's declaration calls for, and sets the plan. Ends the check if there is nothing to compare.
async fn plan(cluster: &Cluster<'_>, check: &mut Check, entry: &mut Option<Entry>) -> Result<(), Failure> {
    let Cluster { cx, declaration: all, .. } = cluster;
    let arn = principal(&check.request).to_owned();
    check.declaration = cluster.declare(&arn, entry.as_ref());
    let is_listed = check.declaration.presence.is_some();
    let is_wanted = check.declaration.presence.as_ref().is_some_and(|presence| presence.at(cx.now()));
    let is_undeclared = !is_listed && cluster.undeclared(&arn) != Undeclared::Ignore;
    let is_deletable = is_undeclared
        && all.undeclared.deletes()
        && entry.as_ref().is_some_and(|entry| !is_eks_managed(&arn, &entry.state));
    // Access that was given while the entry was declared is no sign of an intruder to a later check.
    check.request.was_given_access &= !is_listed;

    let (mut twin, mut creation) = (None, PrincipalCreation::Unknown);
    let mut trust = None;
    match entry {
        None if !is_listed => check.end(Ending::Gone),
        // EKS gives the same error for a missing entry and a missing cluster. Only a listing tells them apart.
        None => match cluster.principals().await? {
            Some(live) => {
                twin = find_twin(&arn, live.iter().map(String::as_str).filter(|arn| !all.lists(arn)))
            }
            None => check.end(Ending::Gone),
        },
        Some(_) if check.declaration.is_empty() && !is_undeclared => check.end(Ending::Unmanaged),
        Some(entry) => {
            if is_listed || is_undeclared || check.declaration.fields().contains(&Field::AccessPolicies) {
                cx.aws.read_policies(cluster.name, entry).await?;
            }
            trust = cluster.trust(entry, &check.declaration, &mut check.plan).await;
            if is_undeclared {
                twin = find_twin(&arn, all.principals());
            } else if is_wanted && cx.is_thorough() {
                creation = cluster.iam.creation_or_warn(&arn, &mut check.plan.warnings).await;
            }
        }
    }
    let record = &mut check.record.data;
    let deletable = entry.as_ref().filter(|_| is_deletable);
    // A document that is broken for a while neither begins nor restarts a grace period.
    if cluster.broken.is_none() {
        record.time_grace(deletable, cx.now());
    }
    record.drop_old_revocation(entry.as_ref(), is_listed);
    if let Some(entry) = deletable
        && all.undeclared == Undeclared::Revoke
        && check.request.was_given_access
    {
        record.begin_revocation(entry);
    }
    if check.ending.is_some() {
        check.plan.warnings.append(&mut check.declaration.warnings);
        return Ok(());
    }

    let (seeding, replace) = (record.seeding, cx.options.replace);
    let twin_declaration = twin.filter(|_| is_undeclared).map(|twin| cluster.declare(twin, None));
    let twin_declaration =
        twin_declaration.filter(|it| it.presence.as_ref().is_some_and(|it| it.at(cx.now())));
    let facts = EntryFacts {
        twin,
        twin_declaration: twin_declaration.as_ref(),
        trust,
        revoked: record.revoked(),
        creation,
        seeding,
        replace,
        ..cluster.facts(&arn, entry.as_ref(), &check.declaration)
    };
    let earlier = std::mem::replace(&mut check.plan, plan_entry(&facts, cx.now()));
    check.plan.warnings.extend(earlier.warnings);
    let twin_ends = twin_declaration.iter().flat_map(|it| it.ends()).map(|(_, end)| end);
    twin_ends.filter(|end| cx.now() < *end).chain(earlier.wake).for_each(|time| check.plan.wake_at(time));
    record.seeding &= !check.plan.drifts.is_empty();
    if check.declaration.is_empty() && check.plan.drifts.is_empty() {
        // The entry passed as a node's or one of EKS's own.
        check.end(Ending::Unmanaged);
    }
    Ok(())
}
