//! Where documents lie in Parameter Store.

use crate::model::Target;

/// Where a parameter lies under the prefix.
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
    /// `None` for a parameter that is no document, such as the stack's settings.
    pub fn of(prefix: &str, parameter_name: &str) -> Option<Self> {
        let (folder, rest) = parameter_name.strip_prefix(prefix)?.strip_prefix('/')?.split_once('/')?;
        // Ids and names go on into requests, so they pass the same gate as targets do.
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

    /// The one instance or cluster that a document here applies to. A shared one may apply to any.
    pub fn owner(self) -> Option<Target> {
        match self {
            Self::Instance(id) => Some(Target::Instance(id)),
            Self::Cluster(name) => Some(Target::Cluster(name)),
            Self::Shared => None,
        }
    }
}
