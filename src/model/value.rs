//! The values of fields, live or declared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Path, digest};

/// A resource as one flat map. A path that is not in it is absent.
pub type State = BTreeMap<Path, Value>;

pub type Tags = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Bool(bool),
    Number(i32),
    Text(String),
    /// Marks a member of a set as present. The member's name is in its path.
    Member,
    Scope(Scope),
    Secret(Secret),
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value as reports show it. A secret shows as its digest and length.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Bool(flag) => json!(flag),
            Self::Number(number) => json!(number),
            Self::Text(text) => json!(text),
            Self::Member => json!("present"),
            Self::Scope(scope) => json!(scope.to_string()),
            Self::Secret(secret) => json!(secret.to_string()),
        }
    }

    /// As [`Self::to_json`], with `null` for an absence.
    pub fn json_of(value: Option<&Self>) -> serde_json::Value {
        value.map(Self::to_json).unwrap_or_default()
    }
}

/// Where an access policy applies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "namespaces", deny_unknown_fields)]
pub enum Scope {
    #[serde(rename = "cluster")]
    Cluster,
    #[serde(rename = "namespace")]
    Namespaces(BTreeSet<String>),
}

impl Scope {
    /// Whether this scope grants everything that `other` does. Wildcards are compared as plain text, so
    /// `dev-*` is not taken to cover `dev-1`.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Cluster, _) => true,
            (Self::Namespaces(_), Self::Cluster) => false,
            (Self::Namespaces(ours), Self::Namespaces(theirs)) => ours.is_superset(theirs),
        }
    }
}

/// Formats the scope as it is written in a tag: `cluster`, or `namespace:api web`.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Namespaces(names) => write!(f, "namespace:{}", Vec::from_iter(names.clone()).join(" ")),
        }
    }
}

/// User data. It cannot be serialised, and prints only as a digest and a length.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{} ({} bytes)", digest(&self.0), self.0.len())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
