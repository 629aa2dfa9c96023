//! What must be held while a plan is applied.

use std::collections::{BTreeMap, BTreeSet};

use super::object::{Object, Type};
use super::plan::{Action, Plan};
use crate::model::Target;
use crate::plan::EVERYTHING;

/// Stands for the instances that a plan launches, which have no id yet. Its hold spares nothing. It lets
/// `finish` see when the apply began, and the alarm see that it never finished.
pub fn new_instances() -> Target {
    Target::Instance("i-0".into())
}

/// Returns the paths that the plan changes, by resource. Where it does not name a new entry, they are
/// under its cluster, or under [`Target::Sweep`] if it does not name that either.
pub fn to_hold(plan: &Plan) -> BTreeMap<Target, BTreeSet<String>> {
    let mut held = BTreeMap::<Target, BTreeSet<String>>::new();
    let whole = |object: &Object| object.member.as_ref().map_or(EVERYTHING.into(), ToString::to_string);
    let unnamed_entries =
        plan.changes.iter().filter(|change| change.makes_entry()).flat_map(|change| &change.after);
    let unnamed_entries =
        Vec::from_iter(unnamed_entries.filter(|after| after.key().is_none()).map(|it| &it.cluster));
    for change in &plan.changes {
        // To terminate an instance, the provider may first switch its protections off.
        if let Some((key, old)) = change.destroyed().and_then(|old| Some((old.key()?, old))) {
            held.entry(key.target).or_default().insert(whole(old));
        }
        let Some(after) = &change.after else { continue };
        match after.key() {
            Some(key) if change.creates() => drop(held.entry(key.target).or_default().insert(whole(after))),
            Some(key) if change.action == Action::Update => {
                for path in change.changed() {
                    let path =
                        change.before.iter().fold(after.shown(&path), |path, before| before.shown(&path));
                    held.entry(key.target.clone()).or_default().insert(path.to_string());
                }
            }
            None if change.makes_entry() => {
                let scope = after.cluster.clone().map_or(Target::Sweep, Target::Cluster);
                held.entry(scope).or_default().insert(whole(after));
            }
            // This spares the policy on old entries too, so it is done only if no new entry can be meant.
            None if change.creates() && change.resource_type == Type::Association => {
                if let Some(cluster) =
                    after.cluster.as_ref().filter(|_| !unnamed_entries.contains(&&after.cluster))
                {
                    held.entry(Target::Cluster(cluster.clone())).or_default().insert(whole(after));
                }
            }
            None if change.launches_instance() => {
                _ = held.entry(new_instances()).or_default().insert(plan.run.clone())
            }
            _ => {}
        }
    }
    held
}
