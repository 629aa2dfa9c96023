//! Terraform's resources as layers, which outrank tags and give way to every document that people wrote.

use super::resource::{Resource, Setting};
use crate::declare::resolve::layers::{self, Layer, Rank, agree};
use crate::model::{Declaration, Field, Kind, Path, Pattern, Presence, Shape, Source, Tags, Value};

pub(super) fn layer(source: &str, resource: &Resource) -> Layer {
    let source = Source::Terraform { source: source.into(), address: resource.address.clone() };
    let mut layer = Layer::new(source, Rank::Terraform);
    for (path, setting) in &resource.values {
        if let Setting::Set(members) = setting {
            layer.collections.insert(path.field);
            layer
                .values
                .extend(members.iter().map(|key| (Path::member(path.field, key), Some(Value::Member))));
        } else {
            layer.values.insert(path.clone(), setting.value().cloned());
        }
    }
    if resource.is_whole {
        layer.collections.insert(Field::AccessPolicies);
    }
    layer
        .ignore
        .extend(resource.spared().and_then(|path| Pattern::parse(&path.to_string(), Kind::Entry).ok()));
    layer
}

impl Layer {
    /// Returns whether this layer of Terraform's is an access entry itself, and no policy on one.
    pub(in crate::declare) fn owns_entry(&self) -> bool {
        self.collections.contains(&Field::AccessPolicies)
    }
}

/// Returns an entry's declaration, given what documents and tags say of it and Terraform's layers.
pub fn entry(mut written: Declaration, terraform: &[Layer], tags: &Tags, trust_tags: bool) -> Declaration {
    if terraform.is_empty() {
        return written;
    }
    let layers = Vec::from_iter(terraform);
    let Some(presence) = &written.presence else {
        let Some(owner) = terraform.iter().find(|layer| layer.owns_entry()) else {
            return layers::resolve(layers, tags, Kind::Entry, trust_tags);
        };
        let presence = Presence { present: true, expires: None, origin: owner.origin(None) };
        return Declaration { presence: Some(presence), ..layers::merge(&layers, Kind::Entry) };
    };
    // A document declares an entry whole, so Terraform adds only to the collections that it leaves open.
    let is_kept = presence.present;
    for (path, declared) in layers::merge(&layers, Kind::Entry).values {
        let is_initial = written.initial.keys().any(|initial| initial.field == path.field);
        let is_member = matches!(path.field.row().shape, Shape::Set | Shape::TextMap | Shape::Policies);
        if let Some(stronger) = written.values.get_mut(&path) {
            if !agree(path.field, &stronger.value, &declared.value) {
                stronger.overrode.push((declared.origin.source, declared.value));
            }
        } else if is_kept && is_member && !is_initial && !written.exact.contains_key(&path.field) {
            written.values.insert(path, declared);
        }
    }
    written
}
