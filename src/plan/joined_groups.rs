//! Keeps a missing comma in `kubernetesGroups: [developers oncall]` from taking access away.
//!
//! A group's name may contain spaces, so the document alone does not show the mistake. The live entry does:
//! undrift would add the group `developers oncall` and remove the group `developers`. Both writes are held.

use super::{Drift, Plan};
use crate::model::{Field, Reason, printable};

pub(super) fn hold(plan: &mut Plan) {
    let groups = || plan.planned().filter(|drift| drift.path.field == Field::KubernetesGroups);
    let is_removed = |word: &str| groups().any(|drift| drift.desired.is_none() && drift.path.key() == word);
    let added = groups().filter(|drift| drift.desired.is_some()).map(|drift| drift.path.key());
    let joined = Vec::from_iter(added.filter(|name| words(name).any(is_removed)).map(String::from));
    for name in joined {
        let is_part = |drift: &Drift| {
            let key = drift.path.key();
            drift.path.field == Field::KubernetesGroups
                && (key == name || words(&name).any(|word| word == key))
        };
        let message = format!(
            "\"{}\" is declared as one group, and would replace a group that is part of that name: \
             put a comma between groups, or if one group is meant, remove the other by hand",
            printable(&name)
        );
        plan.hold(is_part, Reason::Unresolved, message);
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split([' ', ',', ';', '，']).filter(|word| !word.is_empty())
}
