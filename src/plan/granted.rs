//! What an entry's record remembers of its grants.
//!
//! EKS does not say who associated a policy, and keeps only one scope for each. So before a grant is
//! written, the record notes what the entry had. That note ends the grant even if its parameter is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Drift, Plan, SETTLE};
use crate::model::{Entry, Field, Grant, Path, Scope, State, Value, default_username, entry_type, text_of};

/// A write may land as late as the end of its cluster's lease, and reads take time to show it.
pub(super) const LANDING: Duration = Duration::from_secs(75);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Granted {
    /// The entry's grants as they were last read, until their access is gone.
    grants: Vec<Grant>,
    /// When each of them was first read, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    first_read: BTreeMap<String, Timestamp>,
    /// When the entry that the notes are about was created, once a read has shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    entry_created: Option<Timestamp>,
    /// By [`key`]. The entry itself is among them if only a grant has made it exist.
    additions: BTreeMap<String, Addition>,
}

/// What grants have added to one policy or group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Addition {
    /// What it would be without them.
    standing: Option<Scope>,
    /// Each scope that it has been given for a grant's sake.
    written: Vec<Scope>,
    /// When it was last written.
    at: Timestamp,
    /// In the note of the entry itself, which entry that is. Someone may have made another for the same principal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    entry: Option<MadeEntry>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct MadeEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    arn: Option<String>,
    /// When undrift last set out to create an entry, if it has not seen EKS's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    asked: Option<Timestamp>,
    /// When the first attempt was, if undrift tried again on a read that may not have shown that attempt's entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    first_asked: Option<Timestamp>,
}

impl MadeEntry {
    /// If the clocks differ, the grant's entry may pass for someone else's and stay, empty. That is the lesser harm.
    fn is(&self, live: &Entry) -> bool {
        let is_answer = |last: Timestamp| {
            // EKS may give the time of creation in whole seconds.
            let (from, until) = (self.first_asked.unwrap_or(last), last + LANDING);
            (from.as_second()..until.as_second()).contains(&live.created.as_second())
        };
        self.arn.as_ref() == Some(&live.arn) || self.asked.is_some_and(is_answer)
    }

    fn ask(&mut self, now: Timestamp) {
        let unsettled = self.asked.replace(now).filter(|last| now < *last + LANDING);
        self.first_asked = unsettled.map(|last| self.first_asked.unwrap_or(last));
    }
}

fn key(path: &Path) -> String {
    format!("{}/{}", path.field.name(), path.key())
}

fn path_of(key: &str) -> Option<Path> {
    let (name, member) = key.split_once('/')?;
    let field = [Field::AccessPolicies, Field::KubernetesGroups].into_iter().find(|it| it.name() == name)?;
    Some(Path::member(field, member))
}

/// A group, and the entry itself, count as having the scope of the whole cluster.
pub(super) fn scope_of(value: Option<&Value>) -> Option<Scope> {
    value.map(|value| if let Value::Scope(scope) = value { scope.clone() } else { Scope::Cluster })
}

pub(super) fn value_of(path: &Path, scope: Option<Scope>) -> Option<Value> {
    scope.map(|scope| if path.field == Field::AccessPolicies { Value::Scope(scope) } else { Value::Member })
}

pub(super) fn union(scopes: impl IntoIterator<Item = Scope>) -> Option<Scope> {
    scopes.into_iter().reduce(|one, other| match (one, other) {
        (Scope::Namespaces(one), Scope::Namespaces(other)) => Scope::Namespaces(&one | &other),
        _ => Scope::Cluster,
    })
}

pub(super) fn is_access(path: &Path) -> bool {
    matches!(path.field, Field::AccessPolicies | Field::KubernetesGroups)
}

pub(super) fn has_own_username(principal: &str, state: &State) -> bool {
    let default = default_username(principal, entry_type(state));
    text_of(state, Field::Username).is_some_and(|name| Some(name) != default.as_deref())
}

impl Addition {
    /// Returns `live` less what was written for grants. Whatever someone else has added stays.
    fn undone(&self, live: Option<Scope>) -> Option<Scope> {
        let Scope::Namespaces(mut names) = live? else {
            return if self.written.contains(&Scope::Cluster) {
                self.standing.clone()
            } else {
                Some(Scope::Cluster)
            };
        };
        let has =
            |scope: &Scope, name: &String| matches!(scope, Scope::Namespaces(names) if names.contains(name));
        names.retain(|name| {
            self.standing.as_ref().is_some_and(|standing| *standing == Scope::Cluster || has(standing, name))
                || !self.written.iter().any(|written| has(written, name))
        });
        (!names.is_empty()).then_some(Scope::Namespaces(names))
    }
}

impl Granted {
    pub fn is_empty(&self) -> bool {
        self.grants.is_empty() && self.additions.is_empty()
    }

    /// Returns whether a grant is active, or its access may not be gone yet.
    pub fn remembers(&self, grant: &Grant) -> bool {
        self.grants.iter().any(|known| known.name == grant.name)
    }

    /// Returns the entry's grants at `now`, given those that are stored. One that is no longer stored is revoked.
    pub fn observe(&self, stored: &[Grant], now: Timestamp) -> Vec<Grant> {
        let missing =
            self.grants.iter().filter(|known| !stored.iter().any(|it| it.name == known.name)).cloned();
        // Parameter Store's reads lag too, so a new grant may be missing though nobody has deleted it.
        let missing = missing.map(|it| {
            if self.shown_from(&it).is_some_and(|shown| now < shown) { it } else { it.revoked(None, now) }
        });
        let mut grants = Vec::from_iter(stored.iter().cloned().chain(missing).map(|grant| grant.at(now)));
        grants.sort_by(|a, b| a.name.cmp(&b.name));
        grants
    }

    /// Returns the time from which every read of Parameter Store shows a remembered grant. It does not
    /// rest on `granted_at` alone, which the grant's writer chooses.
    pub(super) fn shown_from(&self, grant: &Grant) -> Option<Timestamp> {
        self.first_read.get(&grant.name).map(|read| grant.granted_at.min(*read) + SETTLE)
    }

    pub(super) fn remember(&mut self, grants: Vec<Grant>, now: Timestamp) {
        let first_read =
            |it: &Grant| (it.name.clone(), self.first_read.get(&it.name).copied().unwrap_or(now));
        self.first_read = grants.iter().map(first_read).collect();
        self.grants = grants;
    }

    /// Drops the notes if someone has made a new entry since the grants ended. Nothing on it is theirs.
    pub fn drop_notes_if_recreated(&mut self, live: &Entry, grants: &[Grant]) {
        // EKS may give the time of creation in whole seconds.
        let ended_before = |it: &Grant| !it.is_active() && it.expires.as_second() <= live.created.as_second();
        if self.entry_created.is_some_and(|known| known < live.created) && grants.iter().all(ended_before) {
            self.additions.clear();
        }
        self.entry_created = Some(live.created);
    }

    /// Returns an entry's state without what grants have added to it.
    pub fn standing_state(&self, live: &State) -> State {
        let mut state = live.clone();
        for path in self.paths() {
            let standing = self.additions[&key(&path)].undone(scope_of(state.remove(&path).as_ref()));
            state.extend(value_of(&path, standing).map(|value| (path, value)));
        }
        state
    }

    /// Returns the entry as it would be without its grants, which is `None` if it exists only for them.
    /// `is_wanted` says that a document declares it present.
    pub fn standing_entry(&self, live: &Entry, is_wanted: bool) -> Option<Entry> {
        let mut entry = Entry { state: self.standing_state(&live.state), ..live.clone() };
        entry
            .associated
            .retain(|name, _| entry.state.contains_key(&Path::member(Field::AccessPolicies, name)));
        let has_access =
            entry.state.keys().any(is_access) || has_own_username(&entry.principal, &entry.state);
        (is_wanted || has_access || !self.made(live)).then_some(entry)
    }

    /// Returns whether this very entry exists only for its grants.
    pub(super) fn made(&self, live: &Entry) -> bool {
        let note = self.additions.get(&key(&Field::State.into())).filter(|it| !it.written.is_empty());
        note.is_some_and(|note| note.entry.as_ref().is_none_or(|entry| entry.is(live)))
    }

    /// Notes the ARN of the entry that exists for its grants, if there is such an entry.
    pub fn note_arn(&mut self, arn: String) {
        if let Some(note) = self.additions.get_mut(&key(&Field::State.into())) {
            note.entry = Some(MadeEntry { arn: Some(arn), ..MadeEntry::default() });
        }
    }

    /// Returns whether a read that shows `live` at `path` may be older than the last write for a grant.
    pub(super) fn may_predate_write(&self, path: &Path, live: Option<&Scope>, now: Timestamp) -> bool {
        let recent = self.additions.get(&key(path)).filter(|it| now < it.at + LANDING);
        recent.zip(live).is_some_and(|(it, live)| !it.written.is_empty() && !it.written.contains(live))
    }

    /// Returns the policies and groups that it has a note of.
    pub(super) fn paths(&self) -> BTreeSet<Path> {
        self.additions.keys().filter_map(|key| path_of(key)).collect()
    }

    /// Notes what `path` should be without grants. `in_place` is a scope that it has for a grant's sake already.
    pub(super) fn note(
        &mut self,
        path: &Path,
        standing: Option<Scope>,
        in_place: Option<Scope>,
        now: Timestamp,
    ) {
        let blank = Addition { standing: None, written: Vec::new(), at: now, entry: None };
        let addition = self.additions.entry(key(path)).or_insert(blank);
        addition.standing = standing;
        addition.written.extend(in_place.filter(|scope| !addition.written.contains(scope)));
    }

    /// Drops the note of a path that shows nothing of any grant. While a write may still land, it keeps the
    /// note and has the plan made again later.
    pub(super) fn forget(&mut self, path: &Path, plan: &mut Plan, now: Timestamp) {
        match self.additions.get(&key(path)).map(|addition| addition.at + LANDING) {
            Some(landed) if now < landed => plan.wake_at(landed),
            _ => self.drop_note(path),
        }
    }

    pub(super) fn drop_note(&mut self, path: &Path) {
        self.additions.remove(&key(path));
    }

    /// Notes the planned writes that bear on a grant. Returns whether any of them adds access, in which
    /// case the record must be saved before they are made.
    pub fn intend(&mut self, plan: &Plan, now: Timestamp) -> bool {
        let mut adds = false;
        for drift @ Drift { path, desired, .. } in plan.planned() {
            let Some(addition) = self.additions.get_mut(&key(path)) else { continue };
            let scope = scope_of(desired.as_ref()).filter(|scope| Some(scope) != addition.standing.as_ref());
            adds |= scope.is_some() && drift.is_lacking();
            addition.written.extend(scope.filter(|scope| !addition.written.contains(scope)));
            addition.at = now;
            if path.field == Field::State && desired.is_some() {
                addition.entry.get_or_insert_default().ask(now);
                self.entry_created = None;
            }
        }
        adds
    }

    /// Makes the changes that led from `base` to `ours`. Where another invocation has changed the same
    /// note, the one of the later write stays, and neither is dropped.
    pub(super) fn merge(&mut self, base: &Self, ours: &Self) {
        if base.grants != ours.grants {
            self.grants.clone_from(&ours.grants);
            self.first_read.clone_from(&ours.first_read);
        }
        if base.entry_created != ours.entry_created {
            self.entry_created = ours.entry_created;
        }
        for key in BTreeSet::from_iter(base.additions.keys().chain(ours.additions.keys())) {
            let (was, now, theirs) =
                (base.additions.get(key), ours.additions.get(key), self.additions.get(key));
            let merged = match (now, theirs) {
                _ if was == now => continue,
                _ if was == theirs => now.cloned(),
                (Some(now), Some(theirs)) => {
                    let rank = |it: &&Addition| (!it.written.is_empty(), it.at);
                    let mut later = std::cmp::max_by_key(theirs, now, rank).clone();
                    for scope in now.written.iter().chain(&theirs.written) {
                        later.written.extend((!later.written.contains(scope)).then(|| scope.clone()));
                    }
                    Some(later)
                }
                _ => now.or(theirs).cloned(),
            };
            match merged {
                Some(addition) => self.additions.insert(key.clone(), addition),
                None => self.additions.remove(key),
            };
        }
    }
}
