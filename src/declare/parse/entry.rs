//! One item of `accessEntries`.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{fields, principal, settings};
use crate::declare::resolve::layers::{Layer, Ownership};
use crate::declare::syntax::yaml::{Node, Parsed};
use crate::model::{Field, Kind, Path, STANDARD, State, Value, printable};

/// The keys of an entry besides its fields and its principal.
const KEYS: &[&str] = &["state", "expires", "mode", "ownership", "ignore", "initial"];

/// An access entry as one document declares it, with defaults filled in.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// An ARN, or a [`crate::model::PrincipalName`] as text.
    pub principal: String,
    pub present: bool,
    pub expires: Option<Timestamp>,
    /// The values that are compared with the live entry, which excludes `initial` fields.
    pub layer: Layer,
    pub initial: State,
    pub initial_fields: Vec<Field>,
}

impl Entry {
    /// Returns the values that documents must agree on before the entry is created or deleted.
    pub fn creation_values(&self) -> impl PartialEq {
        (self.present, self.expires, self.layer.values.get(&Field::Type.into()), &self.initial)
    }

    pub fn is_exact(&self, field: Field) -> bool {
        let ownership = self.layer.ownership.get(&field).copied().unwrap_or(Ownership::default_of(field));
        ownership == Ownership::Exact && self.layer.collections.contains(&field)
    }

    /// Warns of each tag with a character that the EKS docs do not list as allowed. This is not an error,
    /// because the docs do not say that all other characters are refused.
    pub fn tag_warnings(&self) -> impl Iterator<Item = String> {
        let compared = self.layer.values.iter().filter_map(|(path, value)| Some((path, value.as_ref()?)));
        let tags = compared.chain(&self.initial).filter(|(path, _)| path.field == Field::Tags);
        tags.filter_map(|(path, value)| {
            let mut characters = path.key().chars().chain(value.as_text()?.chars());
            let odd = characters.find(|c| !c.is_alphanumeric() && !" +-=._:/@".contains(*c))?;
            Some(printable(&format!(
                "{path} of {} has {odd:?}, so EKS may refuse the tag, or to create the entry: \
                 keep to letters, digits, spaces and + - = . _ : / @",
                self.principal
            )))
        })
    }
}

/// Reads the entries of the document `root`, whose own settings are in `base`.
pub fn read_all(root: &Node, base: &Layer) -> Parsed<Vec<Entry>> {
    if let Some(initial) = root.get("initial") {
        initial_fields(initial, &mut base.clone())?;
    }
    let Some(list) = root.get("accessEntries") else { return Ok(Vec::new()) };
    if list.is_null() {
        return Err(list.error("accessEntries has no value: list the entries, or write [] for none"));
    }
    let mut seen = BTreeSet::new();
    let read_item = |item: &Node| {
        item.pairs("an entry")?;
        let mut layer = base.clone();
        fields::read_all(item, "an entry", Kind::Entry, &[&principal::KEYS, KEYS].concat(), &mut layer)?;
        let listed = principal::read(item)?;
        if !seen.insert(listed.identity) {
            return Err(listed.node.error("this principal is listed twice: keep one entry"));
        }
        settings::read_common(item, Kind::Entry, &mut layer)?;
        let initial = item.get("initial").or(root.get("initial"));
        let initial = initial.map(|node| initial_fields(node, &mut layer)).transpose()?.unwrap_or_default();
        check_type(item, listed.is_role, &layer)?;
        whole(item, &listed.principal, layer, initial)
    };
    list.items().iter().map(read_item).collect()
}

/// Returns the fields that `initial` names. It is either a list of field names, or a map of fields, whose
/// values are added to `layer`.
fn initial_fields(node: &Node, layer: &mut Layer) -> Parsed<Vec<Field>> {
    let names: Vec<_> = Field::of(Kind::Entry).map(|field| (field.name(), field)).collect();
    if node.is_map() {
        fields::read_all(node, "initial", Kind::Entry, &[], layer)?;
        return Ok(Field::of(Kind::Entry).filter(|field| node.get(field.name()).is_some()).collect());
    }
    node.items().iter().map(|item| item.word("an item of initial", &names)).collect()
}

/// Whether EKS accepts `field` on an entry of this type. Auto Mode nodes (type `EC2`) can have a policy.
pub fn takes(entry_type: &str, field: Field) -> bool {
    match field {
        Field::Username | Field::KubernetesGroups => entry_type == STANDARD,
        Field::AccessPolicies => matches!(entry_type, STANDARD | "EC2"),
        _ => true,
    }
}

fn check_type(item: &Node, is_role: bool, layer: &Layer) -> Parsed<()> {
    let stated = layer.values.get(&Field::Type.into()).and_then(|value| value.as_ref()?.as_text());
    let entry_type = stated.unwrap_or(STANDARD);
    if entry_type != STANDARD && !is_role {
        return Err(item.error(format!("an entry of type {entry_type} must be for a role")));
    }
    match layer.values.iter().find(|(path, value)| value.is_some() && !takes(entry_type, path.field)) {
        Some((path, _)) => {
            let name = path.field.name();
            let message = format!("EKS refuses {name} on an entry of type {entry_type}: remove it");
            Err(item.get(name).unwrap_or(item).error(message))
        }
        None => Ok(()),
    }
}

/// Builds the entry: fills in defaults, and moves `initial` fields out of the compared values.
fn whole(item: &Node, principal: &str, mut layer: Layer, initial_fields: Vec<Field>) -> Parsed<Entry> {
    let state =
        item.optional("state", |node, name| node.word(name, &[("present", true), ("absent", false)]))?;
    let present = state.unwrap_or(true);
    let expires = item.optional("expires", settings::timestamp)?.filter(|_| present);

    let ignores = |field: Field| layer.ignore.iter().any(|pattern| pattern.covers(&field.into()));
    if ignores(Field::State) && (expires.is_some() || !present) {
        return Err(item.error(
            "with `*` in ignore this entry would never be deleted: remove that, or its `state` or `expires`",
        ));
    }
    let is_node =
        layer.values.get(&Field::Type.into()).is_some_and(|stated| *stated != Some(Value::text(STANDARD)));
    if is_node && ignores(Field::Type) && !ignores(Field::State) {
        return Err(item.error(
            "with `type` in ignore this entry would be created as STANDARD: write `initial: [type]` instead",
        ));
    }

    let is_never_removed = |path: &&Path| {
        initial_fields.contains(&path.field) || layer.ignore.iter().any(|pattern| pattern.covers(path))
    };
    if let Some(path) = layer.expiries.keys().find(is_never_removed).filter(|_| present) {
        return Err(item.error(format!(
            "{path} is in `initial` or `ignore`, so it would never be removed: take it out, or remove its `expires`"
        )));
    }

    layer.values.entry(Field::Type.into()).or_insert(Some(Value::text(STANDARD)));
    layer.values.entry(Field::Username.into()).or_insert(None);
    layer.collections.extend(settings::ownable(Kind::Entry));
    if !present {
        layer.values.clear();
        layer.expiries.clear();
        layer.collections.clear();
    }
    layer.collections.retain(|field| !initial_fields.contains(field));
    let is_initial = |path: &Path, _: &mut Option<Value>| initial_fields.contains(&path.field);
    let initial =
        layer.values.extract_if(.., is_initial).filter_map(|(path, value)| Some((path, value?))).collect();
    Ok(Entry { principal: principal.into(), present, expires, layer, initial, initial_fields })
}
