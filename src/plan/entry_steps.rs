//! The writes that correct an access entry, ordered so that stopping after any of them is safe.

use super::instance_steps::desired;
use super::{Drift, Plan, Step, Verdict};
use crate::model::{
    Entry, EntryWrite as Write, Field, Reason, STANDARD, State, Value, default_username, entry_type, tags_of,
    text_of,
};

/// Holds the drifts that depend on a held drift. Call it after all other guards.
pub fn hold_dependents(plan: &mut Plan, live: Option<&Entry>) {
    live.into_iter().for_each(|old| super::replacement::hold_if_policy_is_lost(plan, old));
    match live {
        None => hold_creation(plan),
        Some(_) if plan.deletes_entry() || plan.replaces_entry() => {}
        Some(_) => hold_removals(plan),
    }
}

/// Returns the writes that create, delete or repair an entry. A [`super::Replacement`] has its own.
pub fn entry_steps(plan: &mut Plan, principal: &str, live: Option<&Entry>) -> Vec<Step<Write>> {
    hold_dependents(plan, live);
    match live {
        None => creation_steps(plan, principal),
        Some(_) if plan.deletes_entry() => {
            plan.drifts.retain(|drift| drift.path.field == Field::State);
            vec![Step { write: Write::Delete, corrects: vec![0], after: Vec::new() }]
        }
        Some(live) => repair(plan, live),
    }
}

/// Holds the whole creation if any value is in conflict, in report mode or not approved, so that the entry is
/// not created with only some of its values.
fn hold_creation(plan: &mut Plan) {
    let doubts = [Reason::Conflict, Reason::ReportMode, Reason::NotApproved];
    let is_doubted =
        |drift: &&Drift| !drift.is_of_grant() && doubts.iter().any(|&doubt| drift.is_held(doubt));
    if let Some(doubt) = plan.drifts.iter().find(is_doubted).map(|drift| drift.verdict.clone()) {
        plan.rule(|_| true, &doubt);
    }
    match plan.find(Field::State).map(|drift| drift.verdict.clone()) {
        Some(Verdict::Planned) => {
            // The entry will be created, so include the values that were held on their own, for example in a
            // fight. Only those from untrusted tags stay held.
            let is_barred = |drift: &Drift| {
                drift.is_held(Reason::UntrustedTag)
                    || (drift.is_of_grant()
                        && [Reason::Fight, Reason::Settling].iter().all(|it| !drift.is_held(*it)))
            };
            let parts = plan.drifts.iter_mut().filter(|drift| !is_barred(drift));
            parts.for_each(|drift| drift.verdict = Verdict::Planned);
        }
        Some(held @ Verdict::Held(..)) => _ = plan.rule(|_| true, &held),
        _ => {}
    }
}

/// Holds every removal of access while a declared policy, group or username cannot be added.
fn hold_removals(plan: &mut Plan) {
    // A conflict can last for months, and a grant replaces nothing, so neither may shelter excess access.
    let may_replace = |drift: &&Drift| !drift.is_held(Reason::Conflict) && !drift.is_of_grant();
    let is_stuck = |drift: &&Drift| (is_policy(drift) || is_identity(drift)) && drift.is_stuck();
    if let Some(addition) = plan.drifts.iter().filter(may_replace).find(is_stuck) {
        let message = format!("it is kept until {} has been added, so that no access is lost", addition.path);
        plan.hold(|drift| drift.is_excess() && !drift.is_expiry(), Reason::Lockout, message);
    }
}

fn is_policy(drift: &Drift) -> bool {
    drift.path.field == Field::AccessPolicies
}

fn is_identity(drift: &Drift) -> bool {
    matches!(drift.path.field, Field::Username | Field::KubernetesGroups)
}

/// Returns the writes that make a new entry. If the entry has just been created without some of its
/// values, they are the writes that add those.
pub fn creation_steps(plan: &Plan, principal: &str) -> Vec<Step<Write>> {
    let is_cause = |drift: &Drift| drift.defines_entry() && (drift.is_planned() || drift.is_done());
    let Some(cause) = plan.drifts.iter().position(is_cause) else { return Vec::new() };
    let mut state = plan.intended(&State::new());
    drop_what_eks_chooses(&mut state, principal);

    let writes = match plan.drifts[cause].verdict {
        Verdict::Planned => vec![(Write::Create(state), plan.pick(|drift| !is_policy(drift)))],
        Verdict::Corrected => vec![(Write::Update(state), plan.pick(is_identity)), set_tags(plan)],
        _ => return Vec::new(),
    };
    let writes = writes.into_iter().filter(|(_, corrects)| !corrects.is_empty());
    let associations = plan.pick(is_policy).into_iter().map(|at| Step {
        write: policy_write(&plan.drifts[at]),
        corrects: vec![at],
        after: vec![cause],
    });
    writes.map(|(write, corrects)| Step { write, corrects, after: Vec::new() }).chain(associations).collect()
}

/// Removes the values that EKS assigns to a new entry: a node's username and groups, and a default username.
pub(super) fn drop_what_eks_chooses(state: &mut State, principal: &str) {
    if entry_type(state) != STANDARD {
        state.retain(|path, _| !matches!(path.field, Field::Username | Field::KubernetesGroups));
    } else if text_of(state, Field::Username) == default_username(principal, STANDARD).as_deref() {
        state.remove(&Field::Username.into());
    }
}

/// Returns the write for one policy. AssociateAccessPolicy replaces an existing scope, so a change of scope
/// takes one call and never interrupts access.
fn policy_write(drift: &Drift) -> Write {
    match &drift.desired {
        Some(Value::Scope(scope)) => Write::Associate(drift.path.key().into(), scope.clone()),
        _ => Write::Disassociate(drift.path.key().into()),
    }
}

fn set_tags(plan: &Plan) -> (Write, Vec<usize>) {
    let corrects = plan.pick(|drift| drift.path.field == Field::Tags && drift.desired.is_some());
    let drifts = Vec::from_iter(corrects.iter().map(|&at| &plan.drifts[at]));
    (Write::Tag(tags_of(&desired(&drifts))), corrects)
}

/// Returns the writes for an existing entry. Access is added first, and each removal waits for the additions
/// before it.
fn repair(plan: &Plan, live: &Entry) -> Vec<Step<Write>> {
    let mut steps: Vec<Step<Write>> = Vec::new();
    let mut additions = Vec::new();
    let mut add = |corrects: Vec<usize>, write: Write| {
        let removes = corrects.iter().any(|&at| plan.drifts[at].is_excess() && !plan.drifts[at].is_expiry());
        let after = if removes { additions.clone() } else { Vec::new() };
        additions.extend(
            corrects.iter().filter(|&&at| plan.drifts[at].is_lacking() && !plan.drifts[at].is_of_grant()),
        );
        steps.extend((!corrects.is_empty()).then_some(Step { write, corrects, after }));
    };
    let policies = |lacking, excess| {
        plan.pick(|drift| is_policy(drift) && drift.is_lacking() == lacking && drift.is_excess() == excess)
    };

    for at in [policies(true, false), policies(true, true)].concat() {
        add(vec![at], policy_write(&plan.drifts[at]));
    }
    let mut identity = plan.intended(&live.state);
    // A revoked username is replaced by the default one, so that the update does not rest on an omission.
    if let Some(default) = default_username(&live.principal, STANDARD) {
        identity.entry(Field::Username.into()).or_insert(Value::Text(default));
    }
    add(plan.pick(is_identity), Write::Update(identity));
    for at in policies(false, true) {
        add(vec![at], policy_write(&plan.drifts[at]));
    }
    let untagged = plan.pick(|drift| drift.path.field == Field::Tags && drift.desired.is_none());
    let keys = untagged.iter().map(|&at| plan.drifts[at].path.key().into()).collect();
    add(untagged, Write::Untag(keys));
    let (write, tagged) = set_tags(plan);
    add(tagged, write);
    steps
}
