//! Edits a document so that it matches a live resource.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::spell;
use super::splice::{Editor, Step, down};
use crate::declare::resolve::layers::{agree, is_list};
use crate::declare::syntax::yaml::{Node, Parsed, Sharing};
use crate::model::{
    Declaration, Declared, Doubt, Field, Origin, Path, Scope, Shape, Source, State, Value, policy_name,
};

/// A live resource.
pub struct Live<'a> {
    pub state: &'a State,
    /// The principal ARN, if the resource is an access entry.
    pub principal: Option<&'a str>,
    /// Security group ids by name, if the resource is an instance.
    pub groups: &'a BTreeMap<String, String>,
}

impl Live<'_> {
    /// Replaces a security group's name in `path` with its id, which is what live state uses.
    pub fn resolved(&self, path: &Path) -> Path {
        match self.groups.get(path.key()) {
            Some(id) if path.field == Field::SecurityGroups => Path::member(path.field, id),
            _ => path.clone(),
        }
    }

    /// Returns the live value at `path`, or `None` if it is absent or is a default that documents omit.
    fn said(&self, path: &Path) -> Option<&Value> {
        let is_default = self.principal.is_some_and(|arn| spell::is_entry_default(arn, self.state, path));
        self.state.get(&self.resolved(path)).filter(|_| !is_default)
    }

    fn declared<'d>(&self, declaration: &'d Declaration, path: &Path) -> Option<(&'d Path, &'d Declared)> {
        let mut in_field = declaration.values.iter().filter(|(other, _)| other.field == path.field);
        in_field.find(|(other, _)| self.resolved(other) == self.resolved(path))
    }

    /// Returns the document or tag that the live value at `path` has drifted from, if any.
    pub fn drift<'d>(&self, declaration: &'d Declaration, path: &Path) -> Option<&'d Origin> {
        if declaration.ignores(path) || declaration.ignores_by_name(path, self.groups) {
            return None;
        }
        let Some((_, declared)) = self.declared(declaration, path) else {
            let is_extra =
                self.said(path).is_some() && spell::is_declarable(path) && !declaration.spares(path);
            return declaration.exact.get(&path.field).filter(|_| is_extra);
        };
        let is_equal = agree(path.field, &declared.value, &self.state.get(&self.resolved(path)).cloned())
            || (declared.value.is_none() && self.said(path).is_none());
        (!is_equal || matches!(declared.origin.doubt, Some(Doubt::Conflict(_)))).then_some(&declared.origin)
    }

    /// Every path of these fields that is declared or live.
    pub fn paths(&self, declaration: &Declaration, is_wanted: impl Fn(Field) -> bool) -> BTreeSet<Path> {
        let all = declaration.values.keys().chain(self.state.keys());
        all.filter(|path| is_wanted(path.field)).map(|path| self.resolved(path)).collect()
    }

    /// Writes the live values at `paths` into the map at `base`. A value that the resource lacks is removed
    /// from the document or, with `absent_as_null`, written as null to override a lower-ranked layer.
    pub fn write(
        &self,
        editor: &mut Editor,
        base: &[Step],
        declaration: &Declaration,
        paths: &[Path],
        absent_as_null: bool,
    ) -> Parsed<()> {
        // Additions come first, so that a list is never empty on the way and keeps its style.
        let (present, absent): (Vec<_>, Vec<_>) = paths.iter().partition(|path| self.said(path).is_some());
        for path in present.into_iter().chain(absent) {
            let route = down(base, &spell::keys(path));
            if is_list(path.field) {
                self.start_list(editor, &route, declaration, path.field)?;
                self.write_member(editor, &route, path)?;
            } else if let Some(value) = self.said(path) {
                editor.set(&route, spell::value(path, value))?;
            } else if absent_as_null || path.field.row().shape == Shape::OptionalText {
                editor.set(&route, Json::Null)?;
            } else {
                editor.remove(&route)?;
            }
        }
        Ok(())
    }

    /// Starts an instance's own `exact` list with the members already declared, because it replaces the
    /// lower-ranked lists. A member that only a tag declares and the instance lacks is left out: in a
    /// document it would be enforced.
    fn start_list(
        &self,
        editor: &mut Editor,
        list: &[Step],
        declaration: &Declaration,
        field: Field,
    ) -> Parsed<()> {
        if self.principal.is_some() || !declaration.exact.contains_key(&field) || editor.get(list).is_some() {
            return Ok(());
        }
        let kept = declaration.values.iter().filter(|(path, declared)| {
            path.field == field
                && (matches!(declared.origin.source, Source::Document(_)) || self.said(path).is_some())
        });
        editor.set(list, kept.map(|(path, _)| path.key()).collect())
    }

    fn write_member(&self, editor: &mut Editor, list: &[Step], path: &Path) -> Parsed<()> {
        let is_it = |item: &Node| {
            let key = item.get("policyArn").map_or(item.as_str(), |arn| policy_name(arn.as_str()));
            self.resolved(&Path::member(path.field, key)) == *path
        };
        match (self.said(path), editor.find(list, is_it)) {
            (None, _) => editor.remove_items(list, is_it),
            (Some(value), None) => editor.push(list, spell::value(path, value)),
            (Some(Value::Scope(scope)), Some(policy)) => {
                write_scope(editor, &down(&policy, &["accessScope"]), scope)
            }
            (Some(_), Some(_)) => Ok(()),
        }
    }
}

fn write_scope(editor: &mut Editor, route: &[Step], scope: &Scope) -> Parsed<()> {
    let mut spelt = spell::scope(scope);
    if !editor.get(route).is_some_and(|node| node.is_map() && node.sharing == Sharing::None) {
        return editor.set(route, spelt);
    }
    editor.set(&down(route, &["type"]), spelt["type"].take())?;
    let list = down(route, &["namespaces"]);
    let Scope::Namespaces(names) = scope else { return editor.remove(&list) };
    for name in names {
        if editor.find(&list, |item| item.as_str() == name).is_none() {
            editor.push(&list, json!(name))?;
        }
    }
    editor.remove_items(&list, |item| !names.contains(item.as_str()))
}
