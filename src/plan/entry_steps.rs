//! The writes that mend an access entry, ordered so that stopping after any of them is safe.

use super::instance_steps::desired;
use super::{Drift, Plan, Step, Verdict};
use crate::model::{
    Entry, EntryWrite as Write, Field, Path, Reason, STANDARD, State, Value, default_username, entry_type,
    is_aws, members, tags_of, text_of,
};

/// Holds what hangs on something that is held. It comes after every brake.
pub fn hold_dependents(plan: &mut Plan, live: Option<&Entry>) {
    match live {
        None => hold_creation(plan),
        Some(_) if plan.deletes_entry() || plan.replaces_entry() => {}
        Some(_) => hold_removals(plan),
    }
}

pub fn entry_steps(plan: &mut Plan, live: Option<&Entry>) -> Vec<Step<Write>> {
    hold_dependents(plan, live);
    match live {
        None if plan.creates_entry() => build(plan, plan.intended(&State::new()), 0),
        None => Vec::new(),
        Some(_) if plan.deletes_entry() => {
            plan.drifts.retain(|drift| drift.path.field == Field::State);
            vec![Step { write: Write::Delete, mends: vec![0], after: Vec::new() }]
        }
        Some(live) => match plan.replacement() {
            Some(cause) => replacement(plan, live, cause),
            None => repair(plan, live),
        },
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

fn replacement(plan: &Plan, live: &Entry, cause: usize) -> Vec<Step<Write>> {
    let mut state = plan.intended(&live.state);
    // What EKS chose for the old entry, it must choose afresh for the new one.
    if entry_type(&state) != STANDARD {
        state.retain(|path, _| !matches!(path.field, Field::Username | Field::KubernetesGroups));
    } else if text_of(&state, Field::Username) == default_username(&live.principal, STANDARD).as_deref() {
        state.remove(&Field::Username.into());
    }
    state.retain(|path, _| !(path.field == Field::Tags && is_aws(path.key())));
    let mut steps = build(plan, state, cause);
    steps[0].after = vec![cause];
    steps.insert(0, Step { write: Write::Delete, mends: vec![cause], after: Vec::new() });
    steps
}

/// Creates the entry as `state`, for the sake of the drift at `cause`.
fn build(plan: &Plan, state: State, cause: usize) -> Vec<Step<Write>> {
    let associations = members(&state, Field::AccessPolicies).filter_map(|(name, scope)| {
        let Value::Scope(scope) = scope else { return None };
        let own = plan.pick(|drift| drift.path == Path::member(Field::AccessPolicies, name));
        let mends = if own.is_empty() { vec![cause] } else { own };
        Some(Step { write: Write::Associate(name.into(), scope.clone()), mends, after: vec![cause] })
    });
    let mends = plan.pick(|drift| drift.path.field != Field::AccessPolicies || drift.desired.is_none());
    let mut steps = vec![Step { write: Write::Create(state.clone()), mends, after: Vec::new() }];
    steps.extend(associations);
    steps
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
    // Associating again replaces the scope, so a change of scope is one call and leaves no gap.
    let policy_write = |at: usize| match (&plan.drifts[at].desired, plan.drifts[at].path.key()) {
        (Some(Value::Scope(scope)), name) => Write::Associate(name.into(), scope.clone()),
        (_, name) => Write::Disassociate(name.into()),
    };
    let policies = |lacking, excess| {
        plan.pick(|drift| is_policy(drift) && drift.is_lacking() == lacking && drift.is_excess() == excess)
    };

    for at in [policies(true, false), policies(true, true)].concat() {
        add(vec![at], policy_write(at));
    }
    add(plan.pick(is_identity), Write::Update(plan.intended(&live.state)));
    for at in policies(false, true) {
        add(vec![at], policy_write(at));
    }
    let tags =
        |set: bool| plan.pick(|drift| drift.path.field == Field::Tags && drift.desired.is_some() == set);
    let drifts = |set| Vec::from_iter(tags(set).into_iter().map(|at| &plan.drifts[at]));
    add(
        tags(false),
        Write::Untag {
            arn: live.arn.clone(),
            keys: drifts(false).iter().map(|drift| drift.path.key().into()).collect(),
        },
    );
    add(tags(true), Write::Tag { arn: live.arn.clone(), tags: tags_of(&desired(&drifts(true))) });
    steps
}
