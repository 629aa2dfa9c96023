//! Which resources a wide target covers.

use std::collections::BTreeSet;

use super::job::Ask;
use super::run::Run;
use crate::aws::Failure;
use crate::declare::{DocumentError, Documents, Place, Selector};
use crate::model::{Status, Target};

/// An event does not say which version it is about, and edits can come in quick succession. This
/// many, with the current one, is what one call gives.
const EARLIER_VERSIONS: i64 = 9;

pub(super) enum Reach {
    /// Whatever any of these selects.
    Selected(Vec<Selector>),
    /// In one cluster, these principals and those that no document lists, or with `None` all.
    Cluster(String, Option<BTreeSet<String>>),
}

impl Run<'_> {
    pub async fn reach(&self, target: &Target) -> Result<Reach, Failure> {
        match target {
            Target::Cluster(name) => Ok(Reach::Cluster(name.clone(), None)),
            Target::Parameter(name) => self.reach_of_edit(name).await,
            _ => Ok(Reach::Selected(vec![Selector::everything()])),
        }
    }

    /// What a document applies to now, and what it applied to before: that may have fallen back
    /// to a weaker document.
    async fn reach_of_edit(&self, name: &str) -> Result<Reach, Failure> {
        let prefix = &self.settings.prefix;
        let parse = |text: &str| {
            let mut documents = Documents::default();
            documents.insert(prefix, name, text);
            documents
        };
        let mut versions = match self.aws.each_parameter(&[name.into()]).await?.pop().transpose() {
            Ok(current) => Vec::from_iter(current),
            Err(undecrypted) => {
                let error = DocumentError { name: name.into(), line: None, message: undecrypted.message() };
                self.close_broken([&error]).await;
                return Ok(Reach::Selected(Vec::new()));
            }
        };
        let current = versions.first().map(|current| (current.version, parse(&current.text)));
        if let Some(error) = current.as_ref().and_then(|(_, documents)| documents.errors().next()) {
            self.close_broken([error]).await;
            return Ok(Reach::Selected(Vec::new()));
        }
        // Once it is sound, the same mistake is news again.
        let mut case = self.open_record(Ask::new(Target::Parameter(name.into()))).await;
        case.end(Status::Unmanaged);
        self.close(case);

        // SSM forgets a deleted parameter's versions.
        let mut is_known = current.is_some();
        if let Some((version, _)) = current {
            let earlier = Vec::from_iter(
                ((version - EARLIER_VERSIONS).max(1)..version).map(|earlier| format!("{name}:{earlier}")),
            );
            versions.extend(self.aws.each_parameter(&earlier).await?.into_iter().flatten());
            is_known = versions.len() == earlier.len() + 1;
        }
        let texts = versions.iter().map(|version| version.text.as_str());
        Ok(match Place::of(prefix, name) {
            Some(Place::Cluster(cluster)) => {
                let listed = |text| {
                    Some(Vec::from_iter(parse(text).cluster(&cluster).ok()??.principals().map(String::from)))
                };
                let principals = texts.map(listed).collect::<Option<Vec<_>>>().filter(|_| is_known);
                Reach::Cluster(cluster, principals.map(|lists| lists.into_iter().flatten().collect()))
            }
            _ if is_known => Reach::Selected(texts.map(Selector::of).collect()),
            _ => Reach::Selected(vec![Selector::everything()]),
        })
    }
}
