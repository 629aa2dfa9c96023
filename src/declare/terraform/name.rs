//! Where Terraform's documents lie in Parameter Store. Each instance and each entry has a folder, so
//! one call reads what all sources say of it, and nothing else.

use crate::model::{Principal, Target, digest};

/// The folder under the prefix that holds them all.
pub const FOLDER: &str = "terraform";

const LONGEST_SOURCE: usize = 100;

pub fn is_source_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= LONGEST_SOURCE
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// Returns the folder that holds the folders of all instances, or of all entries of the target's cluster.
pub fn parent(prefix: &str, target: &Target) -> String {
    match target.cluster() {
        Some(cluster) => format!("{prefix}/{FOLDER}/clusters/{cluster}"),
        None => format!("{prefix}/{FOLDER}/instances"),
    }
}

/// Returns the folder of one instance or entry.
pub fn folder(prefix: &str, target: &Target) -> String {
    // A role's name can have characters that a parameter's cannot. ARNs that differ only in their
    // path share a folder, so that the check of one finds the other.
    let last = match target.principal() {
        Some(arn) => digest(Principal::parse(arn).map_or(arn.into(), |principal| principal.identity())),
        None => target.to_string(),
    };
    format!("{}/{last}", parent(prefix, target))
}

/// A document's name, which is `FOLDER/SOURCE/NUMBER`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// The instance, or the entry's cluster.
    pub owner: Target,
    pub folder: String,
    pub source: String,
    pub number: usize,
}

impl Name {
    /// Returns `None` for a parameter that is none of Terraform's documents.
    pub fn parse(prefix: &str, name: &str) -> Option<Self> {
        let (rest, number) = name.rsplit_once('/')?;
        let (folder, source) = rest.rsplit_once('/')?;
        let levels = Vec::from_iter(folder.strip_prefix(prefix)?.split('/'));
        let owner = match levels[..] {
            ["", FOLDER, "instances", id] => id.parse().ok().filter(|it| matches!(it, Target::Instance(_))),
            ["", FOLDER, "clusters", cluster, _] => format!("cluster/{cluster}").parse().ok(),
            _ => None,
        }?;
        let number = number.parse().ok().filter(|parsed: &usize| parsed.to_string() == number)?;
        is_source_name(source).then(|| Self { owner, folder: folder.into(), source: source.into(), number })
    }
}
