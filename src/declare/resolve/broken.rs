//! Which entries a cluster's broken documents could have a say in.

use crate::declare::resolve::layers::Rank;
use crate::declare::{ClusterDeclaration, DocumentError};
use crate::model::Principal;

/// The broken documents that could apply to one cluster. There is at least one.
#[derive(Clone)]
pub struct BrokenDocuments(pub(super) Vec<BrokenDocument>);

#[derive(Clone)]
pub(super) struct BrokenDocument {
    pub error: DocumentError,
    pub is_shared: bool,
    /// It is empty if it could not be read at all.
    pub text: String,
}

impl BrokenDocuments {
    pub fn first(&self) -> &DocumentError {
        &self.0[0].error
    }

    /// Returns whether one seems to say `undeclared: ignore`, in YAML or in JSON.
    pub(super) fn ignores_undeclared(&self) -> bool {
        let letters = |text: &str| String::from_iter(text.chars().filter(char::is_ascii_alphabetic));
        self.0.iter().any(|broken| letters(&broken.text).contains("undeclaredignore"))
    }

    /// Returns one that might change what `valid`, the declaration without them, says of a principal.
    pub fn related(&self, principal: &str, valid: &ClusterDeclaration) -> Option<&DocumentError> {
        let has_own = valid.listings(principal).any(|entry| entry.layer.rank == Rank::Own);
        let is_related = |broken: &&BrokenDocument| match has_own {
            // The cluster's own listing outweighs every shared one.
            true => !broken.is_shared && mentions(&broken.text, principal),
            false => broken.text.is_empty() || mentions(&broken.text, principal),
        };
        self.0.iter().find(is_related).map(|broken| &broken.error)
    }
}

/// Returns whether the principal's name, or that of its permission set, is a word of `text`.
fn mentions(text: &str, principal: &str) -> bool {
    let name = Principal::parse(principal).map_or(principal, |it| it.name).trim_start_matches(':');
    let permission_set = name.strip_prefix("AWSReservedSSO_").and_then(|rest| Some(rest.rsplit_once('_')?.0));
    let text = text.to_ascii_lowercase();
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    [name].into_iter().chain(permission_set).map(str::to_ascii_lowercase).any(|name| {
        text.match_indices(&name)
            .any(|(at, _)| !text[..at].ends_with(is_part) && !text[at + name.len()..].starts_with(is_part))
    })
}
