//! Maps a parameter's name to what its document applies to.

use crate::model::Target;

/// A document's location under the Parameter Store prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// `instances/ID`
    Instance(String),
    /// `clusters/CLUSTER/ANY_NAME`
    Cluster(String),
    /// `shared/ANY_NAME`
    Shared,
}

impl Place {
    /// Returns `None` for a parameter that is not a document, such as the stack's settings.
    pub fn of(prefix: &str, parameter_name: &str) -> Option<Self> {
        let (folder, rest) = parameter_name.strip_prefix(prefix)?.strip_prefix('/')?.split_once('/')?;
        // These ids and names end up in AWS requests, so validate them like any other target.
        let target = match (folder, rest.split_once('/')) {
            ("shared", _) if !rest.is_empty() => return Some(Self::Shared),
            ("instances", None) => rest.parse(),
            ("clusters", Some((cluster, name))) if !name.is_empty() => format!("cluster/{cluster}").parse(),
            _ => return None,
        };
        match target {
            Ok(Target::Instance(id)) => Some(Self::Instance(id)),
            Ok(Target::Cluster(name)) => Some(Self::Cluster(name)),
            _ => None,
        }
    }

    /// Returns the instance or cluster that the document belongs to, or `None` for a shared document.
    pub fn owner(self) -> Option<Target> {
        match self {
            Self::Instance(id) => Some(Target::Instance(id)),
            Self::Cluster(name) => Some(Target::Cluster(name)),
            Self::Shared => None,
        }
    }
}
