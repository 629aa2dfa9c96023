//! The guards that look at a whole cluster: on deleting undeclared entries, and on removing the last admin.

use std::time::Duration;

use jiff::Timestamp;

use super::cluster::Cluster;
use super::lease::ClusterLease;
use super::principals::next_iam_try;
use crate::aws::Failure;
use crate::ledger::job::next_multiple;
use crate::ledger::keys;
use crate::model::{
    ADMIN_POLICY, Declaration, Entry, Field, Principal, Reason, STANDARD, Target, Undeclared, is_eks_managed,
};
use crate::plan::{
    EntryFacts, MOST_PRUNED, Plan, PrincipalCreation, Record, admin_since, declares_admin, grants_admin,
    hold_revocation, keep_admin_in_doubt, keep_last_admin, outlasts, plan_entry, prune,
    removes_only_granted_admin,
};
use crate::reconcile::check::Check;

/// A removal may wait for another admin, or for a declared entry. When that appears, no event names the entry that
/// waits, so it is checked again after one to two of these intervals.
const POLL: Duration = Duration::from_secs(15 * 60);

fn next_poll(now: Timestamp) -> Timestamp {
    next_multiple(now + POLL, POLL)
}

/// Holds the deletion of an undeclared entry until its grace period is over. While there are too many such
/// entries, it holds their revocation too, unless that has begun or an event has asked for it.
pub async fn guard_deletion(
    cluster: &Cluster<'_>,
    Check { plan, record, .. }: &mut Check,
) -> Result<(), Failure> {
    let cx = cluster.cx;
    let Some(&(since, _)) = record.data.undeclared.as_ref() else { return Ok(()) };
    // Counting takes a call for each entry, so it is done only if there is still something to hold.
    let count =
        async || cluster.undeclared_count.get_or_try_init(|| count_undeclared(cluster)).await.copied();
    let revokes = cluster.declaration.undeclared == Undeclared::Revoke;
    if revokes && plan.has_writes() && !cx.options.insist && !record.data.has_begun_revocation() {
        let (undeclared, is_any_kept) = (count().await?, keeps_any_entry(cluster).await?);
        hold_revocation(plan, undeclared, is_any_kept);
        if plan.holds(Reason::Limit) && undeclared <= MOST_PRUNED {
            plan.wake_at(next_poll(cx.now()));
        }
    }
    if !cx.hub.has_table() {
        let message =
            "deleting an undeclared entry needs the stack's DynamoDB table, to time the grace period";
        plan.hold(|drift| drift.path.field == Field::State, Reason::NoTable, message);
    }
    prune(plan, since, 0, cx.now());
    if !revokes && plan.deletes_entry() && !cx.options.insist {
        prune(plan, since, count().await?, cx.now());
    }
    Ok(())
}

/// Returns whether the documents still want any of the live entries, apart from those of nodes.
async fn keeps_any_entry(cluster: &Cluster<'_>) -> Result<bool, Failure> {
    let cluster = cluster.whole().await?;
    let is_kept = |arn: &String| {
        let Declaration { presence, values, .. } = cluster.declare(arn, None);
        let declared_type = values.get(&Field::Type.into()).and_then(|it| it.value.as_ref()?.as_text());
        presence.is_some_and(|presence| presence.at(cluster.cx.now()))
            && declared_type.is_none_or(|name| name == STANDARD)
    };
    Ok(cluster.principals().await?.into_iter().flatten().any(is_kept))
}

/// Counts the entries that would lose access as undeclared, and stops once they exceed the limit.
async fn count_undeclared(cluster: &Cluster<'_>) -> Result<usize, Failure> {
    let cluster = cluster.whole().await?;
    let (Cluster { cx, name, .. }, mut count) = (cluster, 0);
    for arn in cluster.principals().await?.into_iter().flatten().filter(|arn| !cluster.declaration.lists(arn))
    {
        let mut entry = cx.aws.entry(name, arn).await?.filter(|entry| !is_eks_managed(arn, &entry.state));
        // An entry that has nothing but what its grants gave it has nothing to lose.
        if let Some(live) = entry.as_mut().filter(|_| cluster.active_grants(arn).count() > 0) {
            let target = Target::Entry { cluster: name.to_string(), principal: arn.clone() };
            let record = cx.hub.read_one::<Record>(&keys::record(&target)).await?;
            cx.aws.read_policies(name, live).await?;
            entry = record.data.granted.standing_entry(live, false);
        }
        count += usize::from(entry.is_some());
        if count > MOST_PRUNED {
            break;
        }
    }
    Ok(count)
}

/// Whether a cluster has an admin besides the one that is to be removed.
enum OtherAdmin {
    Found,
    None,
    /// This one would do, but it is not known to exist, for the reason given.
    InDoubt {
        arn: String,
        why: String,
        may_pass: bool,
    },
}

/// Holds the plan's removal of an admin, unless the cluster has another admin that will stay.
pub async fn guard_admin(
    cluster: &Cluster<'_>,
    lease: &mut ClusterLease<'_>,
    entry: &Entry,
    check: &mut Check,
) -> Result<(), Failure> {
    let Some(since) = admin_since(entry, PrincipalCreation::Unknown) else {
        // Someone may just have widened the policy to the whole cluster, which only a later read would show.
        let may_be_admin = entry.associated.contains_key(ADMIN_POLICY);
        return if may_be_admin { lease.demote(&entry.principal).await } else { Ok(()) };
    };
    let standing = Entry { state: check.record.data.granted.standing_state(&entry.state), ..entry.clone() };
    let is_granted = removes_only_granted_admin(&check.plan)
        || admin_since(&standing, PrincipalCreation::Unknown).is_none();
    match other_admin(cluster, lease, (since, &entry.principal), is_granted).await? {
        OtherAdmin::Found => return lease.demote(&entry.principal).await,
        OtherAdmin::None => keep_last_admin(&mut check.plan),
        OtherAdmin::InDoubt { arn, why, may_pass } => {
            keep_admin_in_doubt(&mut check.plan, &arn, &why);
            if may_pass {
                check.plan.wake_at(next_iam_try(cluster.cx.now()));
            }
        }
    }
    // The admin that is to take over may be too new to show in reads.
    check.needs_recheck |= !check.request.prompt.follow_up;
    check.plan.wake_at(next_poll(cluster.cx.now()));
    Ok(())
}

async fn other_admin(
    cluster: &Cluster<'_>,
    lease: &ClusterLease<'_>,
    admin: (Timestamp, &str),
    is_granted: bool,
) -> Result<OtherAdmin, Failure> {
    let cluster = cluster.whole().await?;
    let Cluster { cx, iam, name, declaration, .. } = cluster;
    let is_declared_admin = |arn: &str| declares_admin(&cluster.declare(arn, None));
    // The list is made now, because this invocation may just have created the new admin. Other writers wait for the
    // lease meanwhile, so it has only the entries with the policy.
    let partition = Principal::parse(admin.1).map_or("aws", |principal| principal.partition);
    let mut others = cx.aws.principals_with(name, partition, ADMIN_POLICY).await?;
    others.retain(|arn| arn != admin.1 && !lease.has_demoted(arn));
    // The likeliest come first: declared admins, then undeclared entries such as the cluster's creator.
    others.sort_by_cached_key(|arn| (!is_declared_admin(arn), declaration.lists(arn)));
    let mut answer = OtherAdmin::None;
    for arn in &others {
        let Some(mut other) =
            cx.aws.entry(name, arn).await?.filter(|other| !is_eks_managed(arn, &other.state))
        else {
            continue;
        };
        cx.aws.read_policies(name, &mut other).await?;
        let Some(since) = admin_since(&other, PrincipalCreation::Unknown) else { continue };
        // Only the record knows of a grant whose parameter is gone and whose access is not.
        let target = Target::Entry { cluster: name.to_string(), principal: arn.clone() };
        let record = cx.hub.read_or_empty::<Record>(&keys::record(&target)).await?;
        let standing = Entry { state: record.data.granted.standing_state(&other.state), ..other.clone() };
        let is_standing_admin = admin_since(&standing, PrincipalCreation::Unknown).is_some();
        // An admin by grant cannot take over from a standing one, or its grant could never end.
        if !is_granted && !is_standing_admin {
            continue;
        }
        let declared = cluster.declare(arn, Some(&other));
        let trust = cluster.trust(&other, &declared, &mut Plan::default()).await;
        let plan = plan_entry(&EntryFacts { trust, ..cluster.facts(arn, Some(&other), &declared) }, cx.now());
        // That plan knows nothing of grants. One standing admin always stays, so any of them, even one that
        // is to be removed, lets a grant end.
        let lets_grant_end =
            is_granted && (is_standing_admin || cluster.active_grants(arn).any(grants_admin));
        if !outlasts((since, arn), &plan, admin) && !lets_grant_end {
            continue;
        }
        let (why, may_pass) = match iam.creation(arn).await {
            Err(failure) => (failure.to_string(), failure.is_transient()),
            // IAM cannot be asked about another account, so only a document can vouch for its principal.
            Ok(PrincipalCreation::Unknown) if !is_declared_admin(arn) => (
                "it is in another account, so it counts only if a document declares it an admin".into(),
                false,
            ),
            Ok(creation) if admin_since(&other, creation).is_some() => return Ok(OtherAdmin::Found),
            Ok(_) => continue,
        };
        if !matches!(answer, OtherAdmin::InDoubt { may_pass: true, .. }) {
            answer = OtherAdmin::InDoubt { arn: arn.clone(), why, may_pass };
        }
    }
    Ok(answer)
}
