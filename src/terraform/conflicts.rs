//! The parts of a plan that a written document would undo.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::object::{Object, Type};
use super::plan::Change;
use crate::declare::terraform::Setting;
use crate::model::{Declaration, Field, Mode, Origin, Path, Shape, Source, Tags, Target, Value};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Conflict {
    pub address: String,
    pub path: String,
    /// The parameter's name.
    pub document: String,
}

/// Returns the tags that an instance will have after these changes, by which shared documents select it.
pub fn planned_tags<'a>(mut live: Tags, changes: impl IntoIterator<Item = &'a Change>) -> Tags {
    for change in changes {
        if let Some(path) = change.destroyed().and_then(|old| old.member.as_ref()) {
            live.remove(path.key());
        }
        for path in change.changed().iter().filter(|path| path.field == Field::Tags) {
            match change.after.as_ref().and_then(|after| after.setting(path).value()?.as_text()) {
                Some(value) => live.insert(path.key().into(), value.into()),
                None => live.remove(path.key()),
            };
        }
    }
    live
}

/// Returns what `declaration` would undo of a change. It is that of `target`, or of a new instance if
/// there is none. `groups` has the ids of the security groups that documents call by name.
pub fn undoing(
    change: &Change,
    target: Option<&Target>,
    declaration: &Declaration,
    groups: &BTreeMap<String, String>,
    now: Timestamp,
) -> Vec<Conflict> {
    let written = Written { declaration, groups, target: target.unwrap_or(&Target::Sweep) };
    let is_meant = |object: &&Object| object.key().map(|key| key.target).as_ref() == target;
    let (destroyed, after) = (change.destroyed().filter(is_meant), change.after.as_ref().filter(is_meant));
    let presence = declaration.presence.as_ref().filter(|_| !declaration.ignores(&Field::State.into()));
    let mut undone: Vec<(Path, Option<&Origin>)> = Vec::new();

    if let Some(old) = destroyed.filter(|old| after.is_none_or(|after| after.member != old.member)) {
        undone.push(match &old.member {
            Some(path) => (path.clone(), written.undoes(path, Some(&Setting::Absent))),
            None => (Field::State.into(), presence.filter(|it| it.at(now)).map(|it| &it.origin)),
        });
    }
    if let Some(after) = after.filter(|_| change.sets_anything()) {
        let is_entry = change.resource_type != Type::Instance && change.resource_type != Type::Tag;
        let kept_absent = presence.filter(|it| is_entry && !it.at(now));
        undone.push((Field::State.into(), kept_absent.map(|it| &it.origin)));
        for path in change.changed() {
            let planned = (!after.is_unknown(&path)).then(|| after.setting(&path));
            // The argument of a new entry's username or groups may refer to something, and still be null.
            if planned.is_some() || !change.makes_entry() {
                undone.push((after.shown(&path), written.undoes(&path, planned)));
            }
        }
    }
    let conflict = |(path, origin): (Path, Option<&Origin>)| match origin? {
        Origin { source: Source::Document(name), mode: Mode::Enforce, doubt: None } => {
            Some(Conflict { address: change.address.clone(), path: path.to_string(), document: name.clone() })
        }
        _ => None,
    };
    undone.into_iter().filter_map(conflict).collect()
}

struct Written<'a> {
    declaration: &'a Declaration,
    groups: &'a BTreeMap<String, String>,
    target: &'a Target,
}

impl<'a> Written<'a> {
    /// Returns who declares something else at `path`. `planned` is `None` if the value is not yet known.
    /// It then comes from a resource that does not exist yet, so no document can have it.
    fn undoes(&self, path: &Path, planned: Option<&Setting>) -> Option<&'a Origin> {
        let declaration = self.declaration;
        let exact = declaration.exact.get(&path.field);
        match (planned, declaration.values.get(path)) {
            _ if declaration.ignores(path) => None,
            (Some(Setting::Set(members)), _) => self.undoes_set(path.field, members),
            // A group that a document calls by name may be the very one that the plan creates.
            (None, _) if path.field.row().shape == Shape::Set => {
                exact.filter(|_| !self.has_unknown_name(path.field))
            }
            (None, declared) => declared.map(|declared| &declared.origin),
            (Some(planned), Some(declared)) => {
                let wanted = declared.value.clone().map_or(Setting::Absent, Setting::One);
                let is_same = wanted.is_same(planned, path.field, self.target) || is_digest(planned);
                (!is_same).then_some(&declared.origin)
            }
            (Some(planned), None) => {
                exact.filter(|_| *planned != Setting::Absent && !declaration.spares(path))
            }
        }
    }

    fn members(&self, field: Field) -> impl Iterator<Item = (&'a str, &'a Origin)> {
        let (declaration, groups) = (self.declaration, self.groups);
        let members = declaration
            .values
            .iter()
            .filter(move |(path, _)| path.field == field && !declaration.ignores(path));
        members.map(move |(path, declared)| {
            (groups.get(path.key()).map_or(path.key(), String::as_str), &declared.origin)
        })
    }

    fn has_unknown_name(&self, field: Field) -> bool {
        field == Field::SecurityGroups && self.members(field).any(|(key, _)| !key.starts_with("sg-"))
    }

    fn undoes_set(&self, field: Field, planned: &BTreeSet<String>) -> Option<&'a Origin> {
        if self.has_unknown_name(field) {
            return None;
        }
        let is_written = |origin: &Origin| matches!(origin.source, Source::Document(_));
        let lacking = self.members(field).find(|(key, origin)| is_written(origin) && !planned.contains(*key));
        let is_excess = |key: &String| {
            let path = Path::member(field, key);
            let is_ignored =
                self.declaration.ignores(&path) || self.declaration.ignores_by_name(&path, self.groups);
            !is_ignored && !self.members(field).any(|(declared, _)| declared == key)
        };
        let exact = self.declaration.exact.get(&field).filter(|_| planned.iter().any(is_excess));
        lacking.map(|(_, origin)| origin).or(exact)
    }
}

/// Version 5 of the provider shows user data as its SHA-1, which cannot be compared with a document's.
fn is_digest(planned: &Setting) -> bool {
    matches!(planned.value(), Some(Value::Secret(it)) if it.expose().len() == 40 && it.expose().iter().all(u8::is_ascii_hexdigit))
}
