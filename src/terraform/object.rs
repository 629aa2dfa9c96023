//! One resource as a plan's `before` or `after`, or a state, shows it.

use std::collections::BTreeSet;

use crate::declare::terraform::{Key, Setting, Values};
use crate::model::{Field, Location, Path, Target};

/// The types of resource that undrift covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Instance,
    Tag,
    Entry,
    Association,
}

impl Type {
    pub fn of(mode: &str, name: &str) -> Option<Self> {
        match (mode, name) {
            ("managed", "aws_instance") => Some(Self::Instance),
            ("managed", "aws_ec2_tag") => Some(Self::Tag),
            ("managed", "aws_eks_access_entry") => Some(Self::Entry),
            ("managed", "aws_eks_access_policy_association") => Some(Self::Association),
            _ => None,
        }
    }
}

/// What is known of a resource's account and Region.
#[derive(Clone, Default, PartialEq)]
pub struct Whereabouts {
    pub account: Option<String>,
    pub region: Option<String>,
}

impl Whereabouts {
    pub fn or(self, other: &Self) -> Self {
        Self {
            account: self.account.or_else(|| other.account.clone()),
            region: self.region.or_else(|| other.region.clone()),
        }
    }

    pub fn may_be(&self, location: &Location) -> bool {
        self.account.as_ref().is_none_or(|account| *account == location.account)
            && self.region.as_ref().is_none_or(|region| *region == location.region)
    }
}

#[derive(Clone, Default)]
pub struct Object {
    /// `None` while the id, the cluster or the principal is unknown.
    pub target: Option<Target>,
    /// The target is marked sensitive, so it is never stored or shown.
    pub is_secret: bool,
    pub cluster: Option<String>,
    /// For a tag or an association. It is the whole collection if the key is unknown or sensitive.
    pub member: Option<Path>,
    /// Sensitive values are among them, so that a change to one is seen.
    pub values: Values,
    /// What is known only after the apply. A collection's own path stands for all its members.
    pub unknown: BTreeSet<Path>,
    pub sensitive: BTreeSet<Path>,
    /// Tells an entry from an earlier one of the same principal.
    pub creation: Option<String>,
    pub root_device: Option<String>,
    pub whereabouts: Whereabouts,
}

/// Stands for the root volume until EC2 has named its device.
pub fn unnamed_root() -> Path {
    Path::member(Field::DeleteOnTermination, "")
}

/// Returns whether `paths` has the path, or the whole of its collection.
pub fn covers(paths: &BTreeSet<Path>, path: &Path) -> bool {
    paths.contains(path) || paths.contains(&path.field.into())
}

impl Object {
    /// Returns `None` if it is unknown or secret.
    pub fn key(&self) -> Option<Key> {
        let target = self.target.clone().filter(|_| !self.is_secret)?;
        Some(Key { target, member: self.member.clone() })
    }

    pub fn is_unknown(&self, path: &Path) -> bool {
        !self.values.contains_key(path) && covers(&self.unknown, path)
    }

    /// Returns whether the value must stay out of documents.
    pub fn is_withheld(&self, path: &Path) -> bool {
        path.field == Field::UserData || covers(&self.sensitive, path)
    }

    /// Returns the path as it may be shown. The keys of a sensitive map are sensitive too.
    pub fn shown(&self, path: &Path) -> Path {
        if self.sensitive.contains(&path.field.into()) { path.field.into() } else { path.clone() }
    }

    pub fn setting(&self, path: &Path) -> &Setting {
        self.values.get(path).unwrap_or(&Setting::Absent)
    }

    /// Gives the root volume the name that `named`, the same instance at another time, has for it.
    pub fn name_root(&mut self, named: &Self) {
        if let (Some(setting), Some(device)) = (self.values.remove(&unnamed_root()), &named.root_device) {
            self.values.insert(Path::member(Field::DeleteOnTermination, device), setting);
        }
    }

    /// Marks the texts that hold one of `secrets`. Terraform leaves a sensitive value unmarked where a
    /// provider passes it on, as from `default_tags`.
    pub fn mark(&mut self, secrets: &[String]) {
        // A short secret is part of too many texts by chance.
        let is_in = |text: &str| secrets.iter().any(|it| it == text || (it.len() >= 8 && text.contains(it)));
        for (path, setting) in self.values.iter().filter(|(path, _)| path.field == Field::Tags) {
            if is_in(path.key()) {
                self.sensitive.insert(path.field.into());
            } else if setting.value().and_then(|value| value.as_text()).is_some_and(is_in) {
                self.sensitive.insert(path.clone());
            }
        }
    }
}

/// An association whose principal is sensitive gives nothing away if another resource has that principal
/// in the clear. It must then be declared, or the entry's exact list of policies would remove it.
pub fn reveal_known_targets(mut objects: Vec<&mut Object>) {
    let public = BTreeSet::from_iter(objects.iter().filter_map(|object| Some(object.key()?.target)));
    for object in &mut objects {
        object.is_secret &= !object.target.as_ref().is_some_and(|target| public.contains(target));
    }
}
