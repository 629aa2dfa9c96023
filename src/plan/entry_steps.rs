//! The writes that mend an access entry, ordered so that stopping after any of them is safe.

use super::instance_steps::desired;
use super::{Drift, Plan, Step, Verdict};
use crate::model::{
    Entry, EntryWrite as Write, Field, Reason, STANDARD, State, Value, default_username, entry_type, tags_of,
    text_of,
};

/// Holds what hangs on something that is held. It comes after every brake.
pub fn hold_dependents(plan: &mut Plan, live: Option<&Entry>) {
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
            vec![Step { write: Write::Delete, mends: vec![0], after: Vec::new() }]
        }
        Some(live) => repair(plan, live),
    }
}

/// An entry is made whole or not at all, so a doubt about any part of it holds all of it.
fn hold_creation(plan: &mut Plan) {
    let doubts = [Reason::Conflict, Reason::ReportMode, Reason::NotApproved];
    let is_doubted = |drift: &&Drift| doubts.iter().any(|&doubt| drift.is_held(doubt));
    if let Some(doubt) = plan.drifts.iter().find(is_doubted).map(|drift| drift.verdict.clone()) {
        plan.rule(|_| true, &doubt);
    }
    match plan.find(Field::State).map(|drift| drift.verdict.clone()) {
        Some(Verdict::Planned) => {
            // The slowing of one part does not apply to an entry that is made anew.
            let parts = plan.drifts.iter_mut().filter(|drift| !drift.is_held(Reason::UntrustedTag));
            parts.for_each(|drift| drift.verdict = Verdict::Planned);
        }
        Some(held @ Verdict::Held(..)) => _ = plan.rule(|_| true, &held),
        _ => {}
    }
}

fn hold_removals(plan: &mut Plan) {
    let is_stuck = |drift: &&Drift| (is_policy(drift) || is_identity(drift)) && drift.is_stuck();
    if let Some(addition) = plan.drifts.iter().find(is_stuck) {
        let message = format!("it stays until {} has been added", addition.path);
        plan.hold(Drift::is_excess, Reason::Lockout, message);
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
    let writes = writes.into_iter().filter(|(_, mends)| !mends.is_empty());
    let associations = plan.pick(is_policy).into_iter().map(|at| Step {
        write: policy_write(&plan.drifts[at]),
        mends: vec![at],
        after: vec![cause],
    });
    writes.map(|(write, mends)| Step { write, mends, after: Vec::new() }).chain(associations).collect()
}

/// EKS chooses a node's username and groups, and a default username, afresh for a new entry.
pub(super) fn drop_what_eks_chooses(state: &mut State, principal: &str) {
    if entry_type(state) != STANDARD {
        state.retain(|path, _| !matches!(path.field, Field::Username | Field::KubernetesGroups));
    } else if text_of(state, Field::Username) == default_username(principal, STANDARD).as_deref() {
        state.remove(&Field::Username.into());
    }
}

/// Associating again replaces the scope, so a change of scope is one call and leaves no gap.
fn policy_write(drift: &Drift) -> Write {
    match &drift.desired {
        Some(Value::Scope(scope)) => Write::Associate(drift.path.key().into(), scope.clone()),
        _ => Write::Disassociate(drift.path.key().into()),
    }
}

fn set_tags(plan: &Plan) -> (Write, Vec<usize>) {
    let mends = plan.pick(|drift| drift.path.field == Field::Tags && drift.desired.is_some());
    let drifts = Vec::from_iter(mends.iter().map(|&at| &plan.drifts[at]));
    (Write::Tag(tags_of(&desired(&drifts))), mends)
}

fn repair(plan: &Plan, live: &Entry) -> Vec<Step<Write>> {
    let mut steps: Vec<Step<Write>> = Vec::new();
    let mut additions = Vec::new();
    let mut add = |mends: Vec<usize>, write: Write| {
        let removes = mends.iter().any(|&at| plan.drifts[at].is_excess());
        let after = if removes { additions.clone() } else { Vec::new() };
        additions.extend(mends.iter().filter(|&&at| plan.drifts[at].is_lacking()));
        steps.extend((!mends.is_empty()).then_some(Step { write, mends, after }));
    };
    let policies = |lacking, excess| {
        plan.pick(|drift| is_policy(drift) && drift.is_lacking() == lacking && drift.is_excess() == excess)
    };

    for at in [policies(true, false), policies(true, true)].concat() {
        add(vec![at], policy_write(&plan.drifts[at]));
    }
    add(plan.pick(is_identity), Write::Update(plan.intended(&live.state)));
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
