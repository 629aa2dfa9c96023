//! Merges layers into one declaration. A layer is what one document or one tag declares.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::tag_layers;
use crate::declare::parse::{settings, tags};
use crate::declare::syntax::yaml::ParseError;
use crate::model::{
    Declaration, Declared, Doubt, Field, Kind, Mode, Origin, Path, Pattern, Restart, Shape, Source, Tags,
    Value,
};

/// A layer's precedence, lowest first: tags, shared documents, then the resource's own document.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Tag,
    Terraform,
    /// Holds the document's `priority`.
    Shared(i32),
    Own,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    Exact,
    Additive,
}

impl Ownership {
    pub fn default_of(field: Field) -> Self {
        if is_list(field) { Self::Exact } else { Self::Additive }
    }
}

/// Whether the collection is written as a list. A list is declared as a whole, while maps merge by key.
pub fn is_list(field: Field) -> bool {
    matches!(field.row().shape, Shape::Set | Shape::Policies)
}

/// What one document or one tag declares for one resource.
#[derive(Debug, Clone, PartialEq)]
pub struct Layer {
    pub source: Source,
    pub rank: Rank,
    pub mode: Mode,
    pub values: BTreeMap<Path, Option<Value>>,
    /// The collections that the layer declares as a whole, even as empty. A tag that sets a single member
    /// does not add its collection here.
    pub collections: BTreeSet<Field>,
    /// The `expires` of each access policy that has one.
    pub expiries: BTreeMap<Path, Timestamp>,
    pub ownership: BTreeMap<Field, Ownership>,
    pub required_tags: BTreeSet<String>,
    pub ignore: Vec<Pattern>,
    pub restart: Option<Restart>,
    pub bootstrap: Option<SignedDuration>,
    pub warnings: Vec<String>,
    /// Warnings about text that may be a typing mistake or may be intended. Only the CLI shows these.
    pub possible_mistakes: Vec<ParseError>,
}

impl Layer {
    pub fn new(source: Source, rank: Rank) -> Self {
        Self {
            source,
            rank,
            mode: Mode::Enforce,
            values: BTreeMap::new(),
            collections: BTreeSet::new(),
            expiries: BTreeMap::new(),
            ownership: BTreeMap::new(),
            required_tags: BTreeSet::new(),
            ignore: Vec::new(),
            restart: None,
            bootstrap: None,
            warnings: Vec::new(),
            possible_mistakes: Vec::new(),
        }
    }

    pub fn members(&self, field: Field) -> impl Iterator<Item = (&Path, &Option<Value>)> {
        self.values.range(Path::from(field)..).take_while(move |(path, _)| path.field == field)
    }

    pub fn declares(&self, field: Field) -> bool {
        self.collections.contains(&field) || self.members(field).next().is_some()
    }

    pub fn origin(&self, rival: Option<&Self>) -> Origin {
        let doubt = rival.map(|rival| Doubt::Conflict(rival.source.clone()));
        Origin { source: self.source.clone(), mode: self.mode, doubt }
    }

    /// Returns a key that sorts the highest rank first. Within a rank, `enforce` sorts before `report`, so a
    /// value that two layers agree on is enforced if either enforces it.
    pub fn precedence(&self) -> impl Ord + use<> {
        (std::cmp::Reverse(self.rank), self.mode == Mode::Report)
    }
}

/// Resolves a resource's declaration from the documents that apply to it and its own tags.
pub fn resolve(mut documents: Vec<&Layer>, tags: &Tags, kind: Kind, trust_tags: bool) -> Declaration {
    documents.sort_by_key(|layer| layer.precedence());
    let mut declaration = merge(&documents, kind);
    let tagged = tags::read(tags, kind, &mut declaration.warnings);
    if !tagged.is_empty() {
        tag_layers::add(&mut declaration, &documents, &tagged, kind, trust_tags);
    }
    let counted = tagged.iter().filter(|_| trust_tags);
    declaration.restart_is_tagged = documents.iter().all(|layer| layer.restart.is_none())
        && counted.clone().any(|layer| layer.restart.is_some());
    let layers: Vec<&Layer> = documents.into_iter().chain(counted).collect();
    declaration.restart = restart(&layers, &mut declaration.warnings);
    declaration.bootstrap = bootstrap(&layers, &mut declaration.warnings);
    declaration
}

/// Merges `layers`, which must be sorted by [`Layer::precedence`].
pub fn merge(layers: &[&Layer], kind: Kind) -> Declaration {
    let mut declaration = Declaration::default();
    let mut ranks: BTreeMap<&Path, Rank> = BTreeMap::new();
    for layer in layers {
        for (path, value) in layer.values.iter().filter(|(path, _)| path.field.row().shape != Shape::Set) {
            let rank = *ranks.entry(path).or_insert(layer.rank);
            let declared =
                declaration.values.entry(path.clone()).or_insert_with(|| declared(value, layer.origin(None)));
            if agree(path.field, &declared.value, value) {
                continue;
            } else if rank == layer.rank {
                declared.origin.doubt.get_or_insert_with(|| Doubt::Conflict(layer.source.clone()));
            } else {
                declared.overrode.push((layer.source.clone(), value.clone()));
            }
        }
        for key in &layer.required_tags {
            declaration.required_tags.entry(key.clone()).or_insert_with(|| layer.source.clone());
        }
        declaration.ignore.extend(layer.ignore.iter().map(|pattern| (pattern.clone(), layer.source.clone())));
        declaration.warnings.extend(layer.warnings.iter().cloned());
    }
    for field in settings::ownable(kind) {
        if field.row().shape == Shape::Set {
            merge_set(layers, field, &mut declaration);
        }
        // No instance can be without a security group, so an empty list never removes any.
        let is_empty =
            field == Field::SecurityGroups && !declaration.values.keys().any(|path| path.field == field);
        declaration
            .exact
            .extend(exactness(layers, field).filter(|_| !is_empty).map(|origin| (field, origin)));
    }
    declaration
}

pub fn declared(value: &Option<Value>, origin: Origin) -> Declared {
    Declared { value: value.clone(), origin, overrode: Vec::new() }
}

pub fn agree(field: Field, one: &Option<Value>, other: &Option<Value>) -> bool {
    field.is_same(one.as_ref(), other.as_ref())
}

/// Returns the highest-ranked layers for which `stated` gives a value, each with that value.
fn strongest<'a, T>(layers: &[&'a Layer], stated: impl Fn(&'a Layer) -> Option<T>) -> Vec<(&'a Layer, T)> {
    let mut stating = layers.iter().filter_map(|layer| Some((*layer, stated(layer)?))).peekable();
    let rank = stating.peek().map(|(layer, _)| layer.rank);
    stating.take_while(|(layer, _)| Some(layer.rank) == rank).collect()
}

/// Of the highest-ranked layers that set the `ownership` of `field`, returns the first that says `exact` and
/// the first that says `additive`. If both are present, they conflict.
pub fn owners<'a>(layers: &[&'a Layer], field: Field) -> (Option<&'a Layer>, Option<&'a Layer>) {
    let stated = strongest(layers, |layer| layer.ownership.get(&field));
    let saying = |ownership| stated.iter().find(|(_, stated)| **stated == ownership).map(|(layer, _)| *layer);
    (saying(Ownership::Exact), saying(Ownership::Additive))
}

/// Merges a list field. A list replaces lower-ranked lists, or is added to them if it is `additive`.
fn merge_set(mut layers: &[&Layer], field: Field, declaration: &mut Declaration) {
    while let Some(first) = layers.iter().find(|layer| layer.declares(field)) {
        let from_here = &layers[layers.partition_point(|layer| layer.rank > first.rank)..];
        let (equals, weaker) =
            from_here.split_at(from_here.partition_point(|layer| layer.rank == first.rank));
        let joins = matches!(owners(from_here, field), (None, Some(_)));
        let lists = || equals.iter().copied().filter(|layer| layer.declares(field));
        for layer in lists() {
            for (path, value) in layer.members(field) {
                let rival = lists().find(|other| !joins && !other.values.contains_key(path));
                declaration
                    .values
                    .entry(path.clone())
                    .or_insert_with(|| declared(value, layer.origin(rival)));
            }
        }
        if !joins {
            return;
        }
        layers = weaker;
    }
}

/// Returns the origin that makes the collection `exact`, or `None` if undeclared members may stay.
fn exactness(layers: &[&Layer], field: Field) -> Option<Origin> {
    let declaring = strongest(layers, |layer| layer.collections.contains(&field).then_some(()));
    let (list, ()) = *declaring.first()?;
    let (exact, additive) = owners(layers, field);
    let mut origin = if !is_list(field) {
        exact?.origin(additive)
    } else if exact.is_none() && additive.is_some() {
        return None;
    } else {
        let mut lists = declaring.iter().map(|(layer, ())| *layer);
        let differing = lists.find(|other| !other.members(field).eq(list.members(field)));
        exact.filter(|layer| layer.rank > list.rank).unwrap_or(list).origin(additive.or(differing))
    };
    // A collection declared in report mode must not cause undeclared members to be removed.
    if list.mode == Mode::Report {
        origin.mode = Mode::Report;
    }
    Some(origin)
}

fn restart(layers: &[&Layer], warnings: &mut Vec<String>) -> Restart {
    let stated = strongest(layers, |layer| layer.restart.as_ref());
    let Some(&(first, restart)) = stated.first() else { return Restart::Never };
    if let Some((other, _)) = stated.iter().find(|(_, other)| *other != restart) {
        warnings.push(format!(
            "{} and {} differ on restart, so undrift uses `restart: never`",
            first.source, other.source
        ));
        return Restart::Never;
    }
    if first.mode == Mode::Enforce { restart.clone() } else { Restart::Never }
}

fn bootstrap(layers: &[&Layer], warnings: &mut Vec<String>) -> SignedDuration {
    let stated = strongest(layers, |layer| layer.bootstrap);
    let Some(&(longest, window)) = stated.iter().max_by_key(|(_, window)| *window) else {
        return settings::DEFAULT_BOOTSTRAP;
    };
    if let Some((other, _)) = stated.iter().find(|(_, other)| *other != window) {
        warnings.push(format!(
            "{} and {} differ on bootstrap, so undrift uses the longer time",
            longest.source, other.source
        ));
    }
    window
}
