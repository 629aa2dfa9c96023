//! What one of Terraform's resources declares.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Field, Path, STANDARD, Shape, State, Target, Value, default_username, members};

/// The smallest thing that Terraform sets: a field, one key of a map, or a whole set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Setting {
    /// No such value. For a username, the one that EKS chooses.
    Absent,
    One(Value),
    Set(BTreeSet<String>),
}

pub type Values = BTreeMap<Path, Setting>;

impl Setting {
    /// Returns what a live resource has at `path`.
    pub fn of(state: &State, path: &Path) -> Self {
        if path.field.row().shape == Shape::Set {
            return Self::Set(members(state, path.field).map(|(key, _)| key.into()).collect());
        }
        state.get(path).cloned().map_or(Self::Absent, Self::One)
    }

    pub fn value(&self) -> Option<&Value> {
        if let Self::One(value) = self { Some(value) } else { None }
    }

    /// Returns whether two settings of `target`'s `field` mean the same, however they are spelt.
    pub fn is_same(&self, other: &Self, field: Field, target: &Target) -> bool {
        let chosen = || Some(Value::Text(default_username(target.principal()?, STANDARD)?));
        match (self, other) {
            (Self::Set(_), _) | (_, Self::Set(_)) => self == other,
            _ if field == Field::Username => {
                self.value().cloned().or_else(chosen) == other.value().cloned().or_else(chosen)
            }
            _ => field.is_same(self.value(), other.value()),
        }
    }
}

/// What a resource is in AWS. Unlike its address, it stays the same when the configuration moves it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub target: Target,
    /// The one tag or policy that the resource is. `None` for the instance or the entry itself.
    pub member: Option<Path>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Resource {
    pub key: Key,
    pub address: String,
    /// The entry itself is declared: it must exist, and has no policy that no source declares.
    pub is_whole: bool,
    /// A tag or a policy whose value cannot be stored has none. Such a policy is left alone.
    pub values: Values,
}

impl Resource {
    pub fn new(key: Key, address: &str) -> Self {
        Self { key, address: address.into(), is_whole: false, values: Values::new() }
    }

    /// Returns the policy, or all policies, that this resource keeps an exact list from removing.
    pub fn spared(&self) -> Option<&Path> {
        self.key.member.as_ref().filter(|path| path.field == Field::AccessPolicies && self.values.is_empty())
    }

    pub fn says_nothing(&self) -> bool {
        self.values.is_empty() && !self.is_whole && self.spared().is_none()
    }
}
