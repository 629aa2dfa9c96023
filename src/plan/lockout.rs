//! The guards that look past one entry: on deleting what no document lists, and on the last admin.

use std::time::Duration;

use jiff::Timestamp;

use super::{Birth, Drift, Plan};
use crate::model::{Declaration, Entry, Field, Path, Reason, Scope, Value, clock, is_eks_managed};

/// Long enough for an entry to move between documents, or for its document to follow it.
pub const GRACE: Duration = Duration::from_secs(600);

/// More undeclared entries than this look like a lost document.
pub const MOST_PRUNED: usize = 5;

const ADMIN: &str = "AmazonEKSClusterAdminPolicy";

/// Holds the deletion of an undeclared entry until its grace is over, and while `strays` are many.
pub fn prune(plan: &mut Plan, since: Timestamp, strays: usize, now: Timestamp) {
    let due = since + GRACE;
    if now < due
        && plan.hold_field(
            Field::State,
            Reason::Grace,
            format!("no document lists this entry, and it will be deleted at {}", clock(due)),
        )
    {
        plan.wake_at(due);
    }
    if strays > MOST_PRUNED {
        let message = format!(
            "more than {MOST_PRUNED} entries are undeclared, as if a document were lost: `undrift apply` deletes them"
        );
        plan.hold_field(Field::State, Reason::Limit, message);
    }
}

/// Since when the entry has been an admin of the whole cluster, for anyone who can sign in.
pub fn admin_since(entry: &Entry, birth: Birth) -> Option<Timestamp> {
    let is_admin =
        entry.state.get(&Path::member(Field::AccessPolicies, ADMIN)) == Some(&Value::Scope(Scope::Cluster));
    let is_usable = birth != Birth::Missing && !birth.is_after(entry);
    entry
        .associated
        .get(ADMIN)
        .copied()
        .filter(|_| is_admin && is_usable && !is_eks_managed(&entry.principal, &entry.state))
}

fn costs_admin(drift: &Drift) -> bool {
    match drift.path.field {
        Field::State => drift.desired.is_none(),
        Field::Type => true,
        Field::AccessPolicies => drift.path.key() == ADMIN && drift.is_excess(),
        _ => false,
    }
}

pub fn removes_admin(plan: &Plan) -> bool {
    plan.planned().any(costs_admin)
}

/// Whether the admin `other` will be one for at least as long as `admin`. Of admins that are all to
/// go, the oldest stays, so that no two writers can each count on the other's.
pub fn outlasts(other: (Timestamp, &str), others_plan: &Plan, admin: (Timestamp, &str)) -> bool {
    other < admin || !removes_admin(others_plan)
}

pub fn keep_last_admin(plan: &mut Plan) {
    plan.hold(
        costs_admin,
        Reason::Lockout,
        format!("this is the cluster's last admin: first declare another with {ADMIN}"),
    );
}

/// Holds the removal of an admin while it cannot be told whether the admin `other` can sign in.
pub fn keep_admin_in_doubt(plan: &mut Plan, other: &str, why: &str) {
    let message = format!("this may be the cluster's last admin, since {other} is not known to exist: {why}");
    plan.hold(costs_admin, Reason::Lockout, message);
}

pub fn declares_admin(declaration: &Declaration) -> bool {
    let declared = declaration.values.get(&Path::member(Field::AccessPolicies, ADMIN));
    declared.is_some_and(|declared| declared.value == Some(Value::Scope(Scope::Cluster)))
}
