//! Which entries a cluster's documents declare by the name of a role or a permission set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::cluster::ClusterDeclaration;
use super::documents::Documents;
use crate::declare::parse::document::Document;
use crate::declare::parse::entry::Entry;
use crate::model::{Declaration, Link, Naming, Presence, PrincipalName, Roles, Source, Unresolved};

/// A document, and the position of one of its entries.
pub(super) type Listing = (Arc<Document>, usize);

#[derive(Debug, Clone, Default)]
pub(super) struct Names {
    roles: Arc<Roles>,
    /// Where each name is listed, strongest first.
    listings: BTreeMap<PrincipalName, Vec<Listing>>,
}

impl Names {
    pub fn new(documents: &[&Arc<Document>], roles: &Arc<Roles>) -> Self {
        let mut listings = BTreeMap::<_, Vec<Listing>>::new();
        for &document in documents {
            for (index, entry) in document.entries.iter().enumerate() {
                if let Some(name) = PrincipalName::parse(&entry.principal) {
                    listings.entry(name).or_default().push((document.clone(), index));
                }
            }
        }
        for listings in listings.values_mut() {
            listings.sort_by_key(|(document, index)| document.entries[*index].layer.precedence());
        }
        Self { roles: roles.clone(), listings }
    }

    /// Returns the ARN that the entry is for or, if its name is not resolved, that name as text.
    pub fn principal(&self, entry: &Entry) -> String {
        let role = PrincipalName::parse(&entry.principal).and_then(|name| self.roles.get(&name).ok());
        role.map_or(&entry.principal, |role| &role.arn).clone()
    }

    /// Returns how a name declares the entry of `arn`, with that name's listings. `is_listed` says whether a
    /// document lists this very ARN, or a name that resolves to it.
    pub fn naming(&self, arn: &str, is_listed: bool) -> Option<(Naming, &[Listing])> {
        if self.listings.is_empty() || !self.roles.is_local(arn) {
            return None;
        }
        let namings = self.listings.iter().filter(|(name, _)| name.may_mean(arn));
        let namings = namings.filter_map(|(name, listings)| {
            Some((Naming { name: name.clone(), link: self.link(name, arn, is_listed)? }, &listings[..]))
        });
        // One name in doubt is enough to hold the entry, since it may be the strongest.
        namings.min_by_key(|(naming, _)| !matches!(naming.link, Link::InDoubt(_)))
    }

    fn link(&self, name: &PrincipalName, arn: &str, is_listed: bool) -> Option<Link> {
        match self.roles.get(name) {
            Ok(role) if role.arn == arn => Some(Link::Resolved),
            // Only Identity Center can make a permission set's role. Any other role that is made anew may be
            // anyone's, so its earlier entry is not taken for replaced.
            Ok(role) => (matches!(name, PrincipalName::PermissionSet(_)) && name.matches(arn) && !is_listed)
                .then(|| Link::Replaced(role.clone())),
            // Listing the ARN is how the entry of a role that is gone gets deleted.
            Err(Unresolved::Missing(_) | Unresolved::NotAsked) if is_listed => None,
            Err(why) => Some(Link::InDoubt(why.clone())),
        }
    }
}

/// Notes in `declaration` which name it comes from. The entry of a replaced role is declared absent.
pub(super) fn with_naming(mut declaration: Declaration, naming: Option<Naming>) -> Declaration {
    if let Some(Naming { name, link: Link::Replaced(role) }) = &naming {
        let absent = |presence| Presence { present: false, expires: None, ..presence };
        declaration = Declaration {
            presence: declaration.presence.map(absent),
            ignore: declaration.ignore,
            warnings: vec![format!("this entry's role is gone, and {name} is now {}", role.arn)],
            ..Declaration::default()
        };
    }
    Declaration { naming, ..declaration }
}

impl Documents {
    /// Returns the names that a cluster's valid documents use in place of ARNs, for [`Self::set_roles`].
    pub fn names(&self, cluster: &str) -> BTreeSet<PrincipalName> {
        let entries = self.valid_for(cluster).flat_map(|document| &document.entries);
        entries.filter_map(|entry| PrincipalName::parse(&entry.principal)).collect()
    }
}

impl ClusterDeclaration {
    /// Returns every name that the documents use in place of an ARN.
    pub fn names(&self) -> impl Iterator<Item = &PrincipalName> {
        self.names.listings.keys()
    }

    /// Returns each name that stands for no one role, with why, and with the document that lists it. A name
    /// that has no role and is to have no entry is left out, since nothing is wrong with it.
    pub fn unresolved(&self, now: Timestamp) -> impl Iterator<Item = (&PrincipalName, &Unresolved, &Source)> {
        self.names.listings.iter().filter_map(move |(name, listings)| {
            let why = self.names.roles.get(name).err()?;
            let entry = listings.first().map(|(document, index)| &document.entries[*index])?;
            let is_wanted = entry.present && entry.expires.is_none_or(|expires| now < expires);
            (is_wanted || !matches!(why, Unresolved::Missing(_))).then_some((name, why, &entry.layer.source))
        })
    }
}
