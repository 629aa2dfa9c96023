//! Finds what a configuration sets, for `import`.
//!
//! An ordinary plan cannot tell: an argument that is left out takes whatever value AWS shows. A *probe* is a
//! plan that would replace the resources, and is never applied. It knows only the configured values.

use std::collections::{BTreeMap, BTreeSet};

use super::object::{Object, Type};
use super::outcome::{Declared, Live};
use super::plan::{Action, Change, Plan, entry_defaults};
use crate::declare::terraform::{Key, Resource, Setting};
use crate::model::{Field, Path, Target};

/// One probe replaces no more than this, which keeps its command line within every system's limit.
const MOST_ADDRESS_BYTES: usize = 100_000;

pub struct Probe {
    ordinary: Plan,
    /// What the probes have shown, by address.
    probed: BTreeMap<String, Object>,
    /// The addresses still to be probed, in groups that are probed together.
    waiting: Vec<Vec<String>>,
}

/// Returns whether Terraform manages the resource now, and the plan neither replaces nor destroys it.
fn stays(change: &Change) -> bool {
    matches!(change.action, Action::Keep | Action::Update)
}

impl Probe {
    /// `ordinary` is a plan of the whole configuration, with a refresh.
    pub fn new(ordinary: Plan) -> Self {
        let (mut waiting, mut bytes) = (Vec::<Vec<String>>::new(), 0);
        for change in ordinary.changes.iter().filter(|change| stays(change)) {
            // All arguments of a tag and an association are required, so the ordinary plan has them.
            if !matches!(change.resource_type, Type::Instance | Type::Entry) {
                continue;
            }
            bytes += change.address.len();
            if waiting.is_empty() || bytes > MOST_ADDRESS_BYTES {
                waiting.push(Vec::new());
                bytes = change.address.len();
            }
            waiting.last_mut().into_iter().for_each(|group| group.push(change.address.clone()));
        }
        Self { ordinary, probed: BTreeMap::new(), waiting }
    }

    pub fn ordinary(&self) -> &Plan {
        &self.ordinary
    }

    /// Returns the addresses that the next probe must replace, if another is needed.
    pub fn next_addresses(&mut self) -> Option<Vec<String>> {
        self.waiting.pop()
    }

    /// Takes in the probe that replaced `addresses`.
    pub fn learn(&mut self, addresses: Vec<String>, probe: &Plan) {
        let asked = BTreeSet::from_iter(&addresses);
        let mut settled = BTreeSet::new();
        for change in &probe.changes {
            let Some(after) =
                change.after.as_ref().filter(|_| change.creates() && asked.contains(&change.address))
            else {
                continue;
            };
            if !after.unknown.iter().any(|path| needs_neighbour(change, path)) {
                settled.insert(&change.address);
            }
            let ordinary =
                || self.ordinary.changes.iter().find(|it| it.address == change.address)?.after.as_ref();
            let is_in_doubt =
                |path: &Path| ordinary().is_some_and(|planned| may_be_configured(change, planned, path));
            if addresses.len() > 1
                && change.resource_type == Type::Entry
                && after.unknown.iter().any(is_in_doubt)
            {
                settled.insert(&change.address);
                self.waiting.push(vec![change.address.clone()]);
            }
            self.probed.insert(change.address.clone(), after.clone());
        }
        // A value that refers to another replaced resource is unknown, and a probe stops early at
        // `prevent_destroy`. With fewer resources replaced, the next probe gets further.
        let left = Vec::from_iter(addresses.iter().filter(|address| !settled.contains(address)).cloned());
        if !left.is_empty() && left.len() < addresses.len() {
            self.waiting.push(left);
        }
    }

    /// Returns the targets of the tags and associations. Only AWS can show that these are in this account.
    pub fn to_read(&self) -> BTreeSet<Target> {
        let afters = self.ordinary.changes.iter().filter_map(|change| change.after.as_ref());
        afters.filter(|after| after.member.is_some()).filter_map(|after| Some(after.key()?.target)).collect()
    }

    /// Returns whether the state has any of these resources. If not, it is empty or is another source's.
    pub fn shares_resource_with(&self, stored: &BTreeMap<Key, Resource>) -> bool {
        let managed = self.ordinary.changes.iter().filter_map(|change| change.before.as_ref()?.key());
        managed.chain(self.ordinary.vanished.iter().cloned()).any(|key| stored.contains_key(&key))
    }

    /// Returns the source's resources. `stored` are those that it has now.
    pub fn declare(&self, live: &Live, stored: &BTreeMap<Key, Resource>) -> Declared {
        let mut declared = Declared::default();
        for change in &self.ordinary.changes {
            if change.is_change() {
                declared.unapplied.insert(change.address.clone());
            }
            let keys = change.before.iter().chain(&change.after).filter_map(Object::key);
            let configured = change.after.as_ref().filter(|_| stays(change)).and_then(|after| {
                let key = after.key()?;
                match self.probed.get(&change.address) {
                    _ if key.member.is_some() => member(change, after, key, live),
                    Some(probed) => Some(whole(change, after, probed, key, &mut declared.undeclared)),
                    None => {
                        declared.undeclared.insert(change.address.clone());
                        None
                    }
                }
            });
            match configured {
                Some(resource) => drop(declared.resources.insert(resource.key.clone(), resource)),
                // What the next apply creates, replaces or destroys stays as it is declared until then.
                None => {
                    for key in keys {
                        let kept = stored.get(&key).cloned().or_else(|| existing(change, &key));
                        declared.resources.extend(kept.map(|kept| (key, kept)));
                    }
                }
            }
        }
        declared
    }
}

/// Returns whether a value is unknown in a probe because it comes from another replaced resource.
fn needs_neighbour(change: &Change, path: &Path) -> bool {
    let is_replaced =
        |name: &String| name.starts_with("aws_instance.") || name.starts_with("aws_eks_access_entry.");
    path.field == Field::Tags || change.references(path.field).iter().any(is_replaced)
}

/// An association that is to be replaced or destroyed is still Terraform's, so no exact list may remove it.
fn existing(change: &Change, key: &Key) -> Option<Resource> {
    let is_there = change.before.as_ref().and_then(Object::key).is_some_and(|before| before == *key);
    (is_there && !stays(change) && change.resource_type == Type::Association)
        .then(|| Resource::new(key.clone(), &change.address))
}

fn member(change: &Change, after: &Object, key: Key, live: &Live) -> Option<Resource> {
    let (state, path) = (live.get(&key.target)?, key.member.clone()?);
    let value = after.values.get(&path).filter(|_| !after.is_withheld(&path));
    let values = value.map(|value| (path.clone(), value.clone())).into_iter().collect();
    (path.member.is_none() || state.contains_key(&path))
        .then(|| Resource { values, ..Resource::new(key, &change.address) })
}

/// Returns whether an entry has groups or a username that its configuration may set, though a probe does not
/// know them. An argument that refers to something may be null, or may lead to another replaced resource.
fn may_be_configured(change: &Change, planned: &Object, path: &Path) -> bool {
    let Some(key) = planned.key().filter(|_| !change.references(path.field).is_empty()) else { return false };
    let differs = |setting: &Setting, default: &Setting| !setting.is_same(default, path.field, &key.target);
    let default = entry_defaults().into_iter().find(|(of, _)| of == path);
    default.is_some_and(|(_, default)| {
        planned.values.get(path).is_some_and(|setting| differs(setting, &default))
    })
}

fn whole(
    change: &Change,
    planned: &Object,
    probed: &Object,
    key: Key,
    undeclared: &mut BTreeSet<String>,
) -> Resource {
    let (mut resource, mut probed) = (Resource::new(key, &change.address), probed.clone());
    probed.name_root(planned);
    let is_in_doubt = |path: &Path| needs_neighbour(change, path) || may_be_configured(change, planned, path);
    for path in probed.unknown.iter().filter(|path| is_in_doubt(path)) {
        undeclared.insert(format!("{} of {}", probed.shown(path), change.address));
    }
    if change.resource_type == Type::Entry {
        resource.is_whole = true;
        let is_unset =
            |path: &Path| probed.is_unknown(path) && !is_in_doubt(path) && !planned.is_unknown(path);
        resource.values.extend(entry_defaults().into_iter().filter(|(path, _)| is_unset(path)));
    }
    // Where an ordinary plan would leave another value in place, `ignore_changes` is at work.
    let is_enforced =
        |path: &Path| planned.setting(path).is_same(probed.setting(path), path.field, &resource.key.target);
    let values = Vec::from_iter(probed.values.iter().filter(|(path, _)| is_enforced(path)));
    resource.values.extend(values.into_iter().map(|(path, setting)| (path.clone(), setting.clone())));
    resource.values.retain(|path, _| !probed.is_withheld(path) && !planned.is_withheld(path));
    resource
}
