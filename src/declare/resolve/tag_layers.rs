//! Adds what `undrift:` tags declare, wherever no document overrides it. Settings in tags, such as
//! `undrift:mode`, affect only what the tags declare.

use std::collections::BTreeSet;

use super::layers::{Layer, agree, declared, is_list, merge, owners};
use crate::model::{Declaration, Doubt, Field, Kind, Origin, Path, Pattern, Source, printable};

/// Adds the `tags` layers to `declaration`, which is the merge of `documents` (highest rank first).
pub fn add(declaration: &mut Declaration, documents: &[&Layer], tags: &[Layer], kind: Kind, trusted: bool) {
    let from_tags = merge(&Vec::from_iter(tags), kind);
    let mut addition = Addition { declaration, documents, trusted, warnings: BTreeSet::new() };
    addition.add_values(&from_tags);
    addition.add_required_tags(&from_tags);
    // This must come after values and required tags: only a document's `exact`, never a tag's, may stop those
    // from being added.
    addition.add_exactness(&from_tags);
    tags.iter().for_each(|tag| addition.warn_of_settings(tag));
    addition.declaration.warnings.extend(addition.warnings);
}

pub fn loses(tag: &Source, document: &Source) -> String {
    printable(&format!("{tag} loses to {document}"))
}

struct Addition<'a> {
    declaration: &'a mut Declaration,
    documents: &'a [&'a Layer],
    trusted: bool,
    warnings: BTreeSet<String>,
}

impl<'a> Addition<'a> {
    fn document_of(&self, field: Field) -> Option<&'a Source> {
        self.documents.iter().find(|layer| layer.declares(field)).map(|layer| &layer.source)
    }

    /// Returns the document that stops tags from adding members to this collection, if there is one.
    fn closed_by(&self, field: Field) -> Option<&'a Source> {
        let is_exact = self.declaration.exact.contains_key(&field);
        let is_closed = if is_list(field) { is_exact || !self.trusted } else { is_exact && !self.trusted };
        self.document_of(field).filter(|_| is_closed)
    }

    fn distrust(&self, origin: &Origin, is_protective: bool) -> Origin {
        let doubt =
            if self.trusted || is_protective { origin.doubt.clone() } else { Some(Doubt::UntrustedTag) };
        Origin { doubt, ..origin.clone() }
    }

    fn add_values(&mut self, from_tags: &Declaration) {
        for (path, tagged) in from_tags.values.iter().filter(|(path, _)| !from_tags.ignores(path)) {
            let source = &tagged.origin.source;
            if let Some(stronger) = self.declaration.values.get_mut(path) {
                if !agree(path.field, &stronger.value, &tagged.value) {
                    stronger.overrode.push((source.clone(), tagged.value.clone()));
                    self.warnings.insert(loses(source, &stronger.origin.source));
                }
            } else if let Some(document) = self.closed_by(path.field) {
                self.warnings.insert(loses(source, document));
            } else {
                let origin = self.distrust(&tagged.origin, path.field.is_protective(tagged.value.as_ref()));
                self.declaration.values.insert(path.clone(), declared(&tagged.value, origin));
            }
        }
    }

    fn add_required_tags(&mut self, from_tags: &Declaration) {
        for (key, source) in &from_tags.required_tags {
            if let Some(document) = self.closed_by(Field::Tags) {
                self.warnings.insert(loses(source, document));
            } else {
                self.declaration.required_tags.entry(key.clone()).or_insert_with(|| source.clone());
            }
        }
    }

    /// Applies `exact` ownership from tags to the collections that no document declares, along with the
    /// `undrift:ignore` patterns inside those collections.
    fn add_exactness(&mut self, from_tags: &Declaration) {
        for (&field, origin) in &from_tags.exact {
            let (_, additive) = owners(self.documents, field);
            if self.document_of(field).is_some() || additive.is_some() || from_tags.ignores(&field.into()) {
                continue;
            }
            let origin = self.distrust(origin, false);
            self.declaration.exact.insert(field, origin);
            let within =
                |(pattern, source): &(Pattern, Source)| Some((pattern.within(field)?, source.clone()));
            let required = self.documents.iter().flat_map(|layer| &layer.required_tags);
            let required = Vec::from_iter(required.map(|key| Path::member(Field::Tags, key)));
            let hides_none =
                |(pattern, _): &(Pattern, Source)| !required.iter().any(|path| pattern.covers(path));
            self.declaration.ignore.extend(from_tags.ignore.iter().filter_map(within).filter(hides_none));
        }
    }

    /// Warns of an `ownership` or a `restart` that has no effect.
    fn warn_of_settings(&mut self, tag: &Layer) {
        let overruled = tag.ownership.keys().find_map(|field| self.document_of(*field));
        self.warnings.extend(overruled.map(|document| loses(&tag.source, document)));
        if tag.restart.is_none() {
            return;
        }
        if !self.trusted {
            self.warnings.insert(format!("{} has no effect unless the stack sets TrustTags", tag.source));
        } else if let Some(document) = self.documents.iter().find(|layer| layer.restart.is_some()) {
            self.warnings
                .extend((document.restart != tag.restart).then(|| loses(&tag.source, &document.source)));
        }
    }
}
