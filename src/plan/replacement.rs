//! Deletes and recreates an access entry, without losing the values that no document declares.

use super::entry_steps::drop_what_eks_chooses;
use super::{Drift, Plan, Verdict};
use crate::model::{Entry, Field, Path, Reason, STANDARD, State, Value, entry_type, is_aws, members};

/// The old entry's values that no planned drift covers, such as undeclared policies and ignored groups. No
/// later check would restore them, so the replacement must.
pub struct Replacement {
    /// The values to restore on the new entry, each as a drift.
    kept: Vec<Drift>,
    /// The values that an entry of the new type cannot have.
    dropped: State,
}

fn list<'a>(values: impl IntoIterator<Item = (&'a Path, &'a Value)>) -> Option<String> {
    let show = |(path, value): (&Path, &Value)| match value {
        Value::Member => path.to_string(),
        value => format!("{path} = {}", value.to_json()),
    };
    let shown = Vec::from_iter(values.into_iter().filter(|(path, _)| path.field != Field::Type).map(show));
    (!shown.is_empty()).then(|| shown.join(", "))
}

/// Holds a replacement if the old entry has a policy that is to stay, and the new type cannot have it.
pub(super) fn hold_if_policy_is_lost(plan: &mut Plan, old: &Entry) {
    if !plan.replaces_entry() {
        return;
    }
    let intended = plan.intended(&old.state);
    let new_type = entry_type(&intended);
    // Of the nodes' entries, only Auto Mode's takes a policy.
    let is_refused =
        |policy| new_type != STANDARD && (new_type, policy) != ("EC2", "AmazonEKSAutoNodePolicy");
    let stays = |policy| intended.contains_key(&Path::member(Field::AccessPolicies, policy));
    let mut policies = members(&old.state, Field::AccessPolicies).map(|(policy, _)| policy);
    if let Some(policy) = policies.find(|&policy| stays(policy) && is_refused(policy)) {
        let message = format!(
            "replacing would lose {policy}, which an entry of type {new_type} cannot have: disassociate it yourself first"
        );
        plan.hold(|drift| drift.path.field != Field::Tags, Reason::Lockout, message);
    }
}

impl Replacement {
    /// Returns `None` unless the plan replaces the entry.
    pub fn of(plan: &Plan, old: &Entry) -> Option<Self> {
        let cause = &plan.drifts[plan.replacement()?];
        let is_unplanned = |path: &Path| !plan.planned().any(|drift| drift.path == *path);
        let mut state = plan.intended(&old.state);
        drop_what_eks_chooses(&mut state, &old.principal);
        state.retain(|path, _| !(path.field == Field::Tags && is_aws(path.key())));

        let mut dropped = old.state.clone();
        drop_what_eks_chooses(&mut dropped, &old.principal);
        let becomes_node = entry_type(&state) != STANDARD;
        dropped.retain(|path, _| {
            becomes_node
                && matches!(path.field, Field::Username | Field::KubernetesGroups)
                && is_unplanned(path)
        });
        let kept = state.into_iter().filter(|(path, _)| is_unplanned(path));
        let kept =
            kept.map(|(path, value)| Drift { path, live: None, desired: Some(value), ..cause.clone() });
        Some(Self { kept: kept.collect(), dropped })
    }

    /// Returns a warning that lists the values to restore on the new entry.
    pub fn kept_warning(&self) -> Option<String> {
        let kept = list(self.kept.iter().filter_map(|drift| Some((&drift.path, drift.desired.as_ref()?))))?;
        Some(format!("replacing deletes the entry, and these values must be restored on the new one: {kept}"))
    }

    /// Returns a warning that names what the new entry cannot have.
    pub fn dropped_warning(&self) -> Option<String> {
        let dropped = list(&self.dropped)?;
        Some(format!(
            "EKS sets the username and groups of a node's entry, so replacing drops these: {dropped}"
        ))
    }

    /// Turns `plan` into a plan that creates the entry. Call it once the old entry has been deleted.
    pub fn begin(&self, plan: &mut Plan) {
        plan.rule(|drift| drift.desired.is_none() && !drift.defines_entry(), &Verdict::Corrected);
        plan.drifts.extend(self.kept.iter().cloned());
    }

    /// Removes the restored values from `plan`, and reports each value that was not restored as failed.
    pub fn finish(&self, plan: &mut Plan) {
        for drift in plan.drifts.split_off(plan.drifts.len() - self.kept.len()) {
            let (reason, why) = match &drift.verdict {
                _ if drift.defines_entry() => continue,
                Verdict::Corrected => continue,
                Verdict::Failed(reason, why) => (*reason, why.as_str()),
                Verdict::Held(_, why) => (Reason::Unavailable, why.as_str()),
                Verdict::Planned => (Reason::Unavailable, "it was not tried"),
            };
            let message = format!("the old entry had this, and you must add it again yourself: {why}");
            plan.drifts.push(Drift { verdict: Verdict::Failed(reason, message), ..drift });
        }
    }
}
