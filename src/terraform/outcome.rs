//! What an apply really did, and so what its source declares from now on.

use std::collections::{BTreeMap, BTreeSet};

use super::object::{Object, Type, covers, unnamed_root};
use super::plan::{Action, Change, Plan, entry_defaults};
use super::state::{Applied, Saved};
use crate::declare::terraform::{Key, Resource, Setting};
use crate::model::{Field, Path, State, Target};

/// What AWS shows of the instances and entries that a plan changes. One that does not exist is left out.
pub type Live = BTreeMap<Target, State>;

/// How far the state can be believed.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    /// The apply is known to have ended well. Only `undrift terraform apply` knows that.
    pub has_succeeded: bool,
    /// The plan's holds are in place, so this is no repeat of an earlier `finish`.
    pub is_awaited: bool,
    /// They were placed so recently that no later refresh is likely to have copied drift into the state.
    pub is_fresh: bool,
}

#[derive(Default)]
pub struct Declared {
    pub resources: BTreeMap<Key, Resource>,
    /// Each change that AWS does not show, as its address and path. It keeps its old declaration.
    pub unapplied: BTreeSet<String>,
    /// What Terraform manages and only `import` can declare.
    pub undeclared: BTreeSet<String>,
    /// The holds that must stay, since the state may lack what the apply has created.
    pub unsaved: BTreeSet<Target>,
    /// The resources that might be settled otherwise once AWS's reads have caught up.
    pub doubtful: BTreeSet<Target>,
}

impl Plan {
    /// Returns the instances and entries whose documents the apply may change, each with the fields to read.
    pub fn touched(&self, applied: &Applied) -> BTreeMap<Target, BTreeSet<Field>> {
        let mut touched = BTreeMap::<Target, BTreeSet<Field>>::new();
        for change in self.changes.iter().filter(|change| change.is_change() || change.is_moved) {
            let saved = applied.resources.get(&change.address);
            let needs_values = !change.creates() || saved.is_some_and(|saved| saved.is_tainted);
            let fields =
                Vec::from_iter(change.changed().into_iter().filter(|_| needs_values).map(|path| path.field));
            for target in
                change.targets().into_iter().chain(saved.and_then(|it| Some(it.object.key()?.target)))
            {
                touched
                    .entry(target)
                    .or_default()
                    .extend(fields.iter().filter(|field| **field != Field::UserData));
            }
        }
        self.vanished.iter().for_each(|key| _ = touched.entry(key.target.clone()).or_default());
        touched
    }
}

/// Returns the source's resources after the apply. `stored` are those that it had on the touched targets.
pub fn settle(
    plan: &Plan,
    applied: &Applied,
    live: &Live,
    stored: BTreeMap<Key, Resource>,
    evidence: Evidence,
) -> Declared {
    let declared = Declared { resources: stored, ..Declared::default() };
    let mut settling = Settling { applied, live, evidence, declared };
    // Removals come first, since one resource may take the place in AWS that another gives up.
    plan.changes.iter().for_each(|change| settling.remove(change));
    for key in plan.vanished.iter().filter(|key| !live.contains_key(&key.target)) {
        settling.declared.resources.remove(key);
    }
    for change in &plan.changes {
        match (&change.after, change.action) {
            (Some(after), _) if change.creates() => settling.create(change, after),
            (Some(after), Action::Update) => settling.update(change, after),
            (Some(after), _) => settling.keep(change, after),
            (None, _) => {}
        }
    }
    settling.declared
}

struct Settling<'a> {
    applied: &'a Applied,
    live: &'a Live,
    evidence: Evidence,
    declared: Declared,
}

impl Settling<'_> {
    fn exists(&self, key: &Key) -> bool {
        let member = key.member.as_ref().filter(|path| path.member.is_some());
        self.live.get(&key.target).is_some_and(|state| member.is_none_or(|path| state.contains_key(path)))
    }

    fn live_setting(&self, key: &Key, path: &Path) -> Option<Setting> {
        self.live.get(&key.target).map(|state| Setting::of(state, path))
    }

    fn shows(&self, key: &Key, path: &Path, setting: &Setting) -> bool {
        self.live_setting(key, path).is_some_and(|live| live.is_same(setting, path.field, &key.target))
    }

    fn note_unapplied(&mut self, key: &Key, what: String) {
        self.declared.doubtful.insert(key.target.clone());
        self.declared.unapplied.insert(what);
    }

    /// A declaration goes once its resource is gone, or once the state shows that Terraform let go of it.
    /// In the second case, whatever has taken its place is not Terraform's.
    fn remove(&mut self, change: &Change) {
        let Some(key) = change.before.as_ref().and_then(Object::key) else { return };
        let Evidence { has_succeeded, is_awaited, .. } = self.evidence;
        let is_dropped = !self.applied.keys.contains(&key);
        let is_gone = match change.action {
            Action::Forget | Action::ForgetAndCreate => {
                is_dropped && (has_succeeded || !self.applied.is_empty)
            }
            Action::Delete | Action::Replace => {
                !self.exists(&key)
                    || (is_dropped && (has_succeeded || (is_awaited && !self.applied.is_empty)))
            }
            Action::Keep | Action::Create | Action::Update => return,
        };
        let is_made_anew =
            change.after.as_ref().is_some_and(|after| after.key().is_none_or(|new| new == key));
        if is_gone {
            self.declared.resources.remove(&key);
        } else if is_dropped || !is_made_anew {
            self.note_unapplied(&key, format!("the removal of {}", change.address));
        }
    }

    /// The state lacks a resource that was to be created. If it is there all the same, Terraform was killed
    /// or the state is not the latest, and without its hold the new entry would be removed.
    fn note_if_unsaved(&mut self, change: &Change, after: &Object) {
        match after.key() {
            Some(key) if key.target.cluster().is_some() && !self.applied.keys.contains(&key) => {
                self.declared.unsaved.extend(self.exists(&key).then(|| key.target.clone()));
                self.declared.doubtful.extend((!self.exists(&key)).then_some(key.target));
            }
            None if change.makes_entry() && self.applied.is_empty => {
                self.declared.unsaved.insert(after.cluster.clone().map_or(Target::Sweep, Target::Cluster));
            }
            _ => {}
        }
    }

    fn create(&mut self, change: &Change, after: &Object) {
        let saved = self.applied.resources.get(&change.address);
        let Some((Saved { object: saved, is_tainted }, key)) =
            saved.and_then(|it| Some((it, it.object.key()?)))
        else {
            if saved.is_none() && !after.is_secret {
                self.declared.unapplied.insert(format!("the creation of {}", change.address));
                self.note_if_unsaved(change, after);
            }
            return;
        };
        // If the apply did not get this far, the state still has the resource that was to be replaced.
        let is_old = |old: &Object| {
            key.member.is_none() && old.target == saved.target && old.creation == saved.creation
        };
        let is_other =
            |planned: Key| planned.target != key.target || (after.unknown.is_empty() && planned != key);
        if change.before.as_ref().is_some_and(is_old) || after.key().is_some_and(is_other) {
            self.declared.unapplied.insert(format!("the creation of {}", change.address));
            return;
        }
        // Whoever removed it since the apply has only caused drift. An association has no ARN, though,
        // and only AWS can show that it is in this account.
        let is_believed = self.evidence.is_fresh && !is_tainted && saved.whereabouts.account.is_some();
        if !(self.exists(&key) || (is_believed && self.evidence.has_succeeded)) {
            return self.note_unapplied(&key, format!("the creation of {}", change.address));
        }

        if change.resource_type == Type::Instance && self.declared.resources.contains_key(&key) {
            // An earlier run has declared it, from a state that was fresher.
            return;
        }

        let mut after = after.clone();
        after.name_root(saved);
        let earlier = self.declared.resources.remove(&key);
        let mut resource = Resource::new(key.clone(), &change.address);
        let changed = change.changed();
        if change.resource_type == Type::Entry {
            resource.is_whole = true;
            let is_unset = |path: &Path| !changed.contains(path) && !after.is_withheld(path);
            resource.values.extend(entry_defaults().into_iter().filter(|(path, _)| is_unset(path)));
        }
        let known = after.values.keys().filter(|path| **path != unnamed_root());
        let resolved = saved.values.keys().filter(|path| after.is_unknown(path) && covers(&changed, path));
        for path in known.chain(resolved).filter(|path| !after.is_withheld(path) && !saved.is_withheld(path))
        {
            let old = earlier.as_ref().and_then(|earlier| earlier.values.get(path));
            let setting = match after.values.get(path) {
                // The provider skips some arguments, such as the source check of an interface that it was given.
                Some(planned)
                    if !is_tainted && saved.setting(path).is_same(planned, path.field, &key.target) =>
                {
                    Some(planned)
                }
                Some(planned) if self.shows(&key, path, planned) => Some(planned),
                Some(_) => {
                    self.declared.unapplied.insert(format!("{path} of {}", change.address));
                    old
                }
                None if saved.setting(path) == &Setting::Absent => None,
                None if self.may_take(path, saved, None) => Some(saved.setting(path)),
                None => {
                    let kept = old.filter(|_| !self.evidence.is_awaited);
                    self.declared
                        .undeclared
                        .extend(kept.is_none().then(|| format!("{path} of {}", change.address)));
                    kept
                }
            };
            resource.values.extend(setting.map(|setting| (path.clone(), setting.clone())));
        }
        self.declared.resources.insert(key, resource);
    }

    /// Returns whether a value that the plan did not know may be taken from the state. A security group must
    /// be one that the configuration names, since EC2 fills in a default and an intruder may add another.
    fn may_take(&self, path: &Path, saved: &Object, before: Option<&Object>) -> bool {
        let had = |id: &String| matches!(before.map(|it| it.setting(path)), Some(Setting::Set(ids)) if ids.contains(id));
        self.evidence.is_fresh
            && match saved.setting(path) {
                Setting::Set(ids) if path.field == Field::SecurityGroups => {
                    ids.iter().all(|id| self.applied.groups.contains(id) || had(id))
                }
                _ => true,
            }
    }

    fn update(&mut self, change: &Change, after: &Object) {
        let (Some(before), Some(key)) = (&change.before, after.key()) else { return };
        let Some(Saved { object: saved, .. }) = self.applied.resources.get(&change.address) else { return };
        let resource = self.declared.resources.remove(&key);
        if resource.is_none() && key.member.is_none() {
            self.declared.undeclared.insert(change.address.clone());
        }
        let mut resource = resource.unwrap_or_else(|| Resource::new(key.clone(), ""));
        resource.address.clone_from(&change.address);

        let changed = change.changed();
        let all = before.values.keys().chain(after.values.keys()).chain(saved.values.keys());
        for path in BTreeSet::from_iter(all.filter(|path| covers(&changed, path) && !after.is_withheld(path)))
        {
            let is_known = !after.is_unknown(path);
            let planned = if is_known { after.setting(path) } else { saved.setting(path) };
            let what = format!("{} of {}", before.shown(&saved.shown(path)), change.address);
            // Of a map that was unknown as a whole, only the keys that the apply changed are configured for certain.
            if planned == before.setting(path) && !changed.contains(path) {
                continue;
            } else if !self.is_applied(&resource, path, planned, before, saved) {
                self.note_unapplied(&key, what);
            } else if *planned == Setting::Absent && path.field != Field::IamInstanceProfile {
                resource.values.remove(path);
            } else if is_known
                || (planned != before.setting(path) && self.may_take(path, saved, Some(before)))
            {
                resource.values.insert(path.clone(), planned.clone());
            } else if self.evidence.is_awaited && planned != before.setting(path) {
                // The old value would undo the apply, and the new one cannot be trusted.
                resource.values.remove(path);
                self.declared.undeclared.insert(what);
            }
        }
        resource.values.retain(|path, _| !after.is_withheld(path) && !saved.is_withheld(path));
        self.declared.resources.insert(key, resource);
    }

    /// A failed update is saved as if it were done, so AWS must show the value. If AWS shows a third value,
    /// someone has changed it since, and the state is believed.
    fn is_applied(
        &self,
        declared: &Resource,
        path: &Path,
        planned: &Setting,
        before: &Object,
        saved: &Object,
    ) -> bool {
        let key = &declared.key;
        let is_saved = saved.setting(path).is_same(planned, path.field, &key.target);
        let mut earlier = declared.values.get(path).into_iter().chain([before.setting(path)]);
        let has_moved_on =
            self.live.contains_key(&key.target) && !earlier.any(|old| self.shows(key, path, old));
        self.shows(key, path, planned)
            || (is_saved && self.evidence.is_awaited && (self.evidence.has_succeeded || has_moved_on))
    }

    fn keep(&mut self, change: &Change, after: &Object) {
        if let Some(resource) = after.key().and_then(|key| self.declared.resources.get_mut(&key)) {
            resource.address.clone_from(&change.address);
        }
    }
}
