//! Paths name one value of a resource, and patterns name many.

use std::fmt;

use wildmatch::WildMatch;

use super::{Field, Kind};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path {
    pub field: Field,
    /// The key, in a field that is a collection.
    pub member: Option<String>,
}

impl Path {
    pub fn member(field: Field, key: impl Into<String>) -> Self {
        Self { field, member: Some(key.into()) }
    }

    pub fn key(&self) -> &str {
        self.member.as_deref().unwrap_or_default()
    }
}

impl From<Field> for Path {
    fn from(field: Field) -> Self {
        Self { field, member: None }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.field.name())?;
        match &self.member {
            None => Ok(()),
            Some(key) if !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                write!(f, ".{key}")
            }
            Some(key) => write!(f, "[{}]", serde_json::Value::from(key.as_str())),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PathError(pub String);

/// An entry of `ignore`.
#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    text: String,
    segments: Vec<WildMatch>,
}

impl Pattern {
    pub fn parse(text: &str, _kind: Kind) -> Result<Self, PathError> {
        Ok(Self { text: text.into(), segments: text.split('.').map(WildMatch::new).collect() })
    }

    /// Whether `path` is what this names, or lies below it. Only a lone `*` covers [`Field::State`].
    pub fn covers(&self, path: &Path) -> bool {
        let parts: Vec<&str> = path.field.name().split('.').chain(path.member.as_deref()).collect();
        self.segments.len() <= parts.len()
            && self.segments.iter().zip(parts).all(|(glob, part)| glob.matches(part))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
