//! A path names one value of a resource, such as `tags.Owner`. A pattern names many, such as `tags.*`.

use std::fmt;

use wildmatch::WildMatch;

use super::{Field, Kind, key_meant, policy_name};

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

    /// Parses the path in a tag's key, which has no wildcards. EKS allows no brackets in a tag key, so
    /// everything after a collection's name is one member: `tags.a.b` is the tag `a.b`.
    pub fn parse(text: &str, kind: Kind) -> Result<Self, PathError> {
        if let Some((name, key)) = text.split_once('.')
            && let Some(field) = Field::of(kind).find(|field| field.is_collection() && field.name() == name)
            && !key.is_empty()
        {
            return Ok(Self::member(field, key));
        }
        let segments = segments(text)?;
        Field::of(kind)
            .find_map(|field| {
                let depth = parts(field).count();
                let (name, rest) = segments.split_at_checked(depth)?;
                let fits = parts(field).eq(name) && rest.len() <= usize::from(field.is_collection());
                fits.then(|| Self { field, member: rest.first().cloned() })
            })
            .ok_or_else(|| names_nothing(&segments, kind))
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
    /// Parses patterns such as `a.b`, `a["k.y"]` and `a[*]`. Each segment is a glob. Returns an error if the
    /// pattern can match no field of this kind of resource.
    pub fn parse(text: &str, kind: Kind) -> Result<Self, PathError> {
        let typed = segments(text)?;
        let globs: Vec<_> = typed.iter().map(|segment| WildMatch::new(segment)).collect();
        let can_name = |field: Field| {
            globs.len() <= parts(field).count() + usize::from(field.is_collection())
                && globs.iter().zip(parts(field)).all(|(glob, part)| glob.matches(part))
        };
        if !Field::of(kind).any(can_name) {
            return Err(names_nothing(&typed, kind));
        }
        let mut segments = globs;
        // Policies are keyed by name, even if the document gives an ARN.
        if let [field, policy] = &typed[..]
            && field == Field::AccessPolicies.name()
        {
            segments[1] = WildMatch::new(policy_name(policy));
        }
        // Treat `tags.*` as `tags`, so that it also covers the collection itself.
        if typed.len() == 2 && typed[1] == "*" && typed[0] != "*" {
            segments.pop();
        }
        Ok(Self { text: text.into(), segments })
    }

    /// Whether the pattern matches `path` or a parent of it. Only a lone `*` covers [`Field::State`].
    pub fn covers(&self, path: &Path) -> bool {
        if path.field.row().identifies {
            return matches!(&self.segments[..], [only] if only.pattern_chars() == ['*']);
        }
        let mut parts = parts(path.field).chain(path.member.as_deref());
        self.segments.iter().all(|glob| parts.next().is_some_and(|part| glob.matches(part)))
    }

    /// Returns the collection and the glob for its members, if the pattern names members of one collection.
    pub fn member(&self) -> Option<(Field, String)> {
        let [collection, member] = &self.segments[..] else { return None };
        let field = Field::of_path(&collection.pattern()).filter(|field| field.is_collection())?;
        Some((field, member.pattern()))
    }

    /// Returns the pattern narrowed to `collection`, or `None` if it matches nothing in that collection.
    pub fn within(&self, collection: Field) -> Option<Self> {
        let (first, rest) = self.segments.split_first()?;
        first.matches(collection.name()).then(|| Self {
            text: self.text.clone(),
            segments: [&[WildMatch::new(collection.name())], rest].concat(),
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn parts<'a>(field: Field) -> impl Iterator<Item = &'a str> {
    field.name().split('.')
}

fn segments(text: &str) -> Result<Vec<String>, PathError> {
    let mut segments = Vec::new();
    let mut rest = text.trim();
    loop {
        let (segment, after) = match rest.strip_prefix('[') {
            Some(inside) => bracketed(inside)?,
            None => bare(rest)?,
        };
        segments.push(segment);
        rest = match after.strip_prefix('.') {
            Some(next) => next,
            None if after.is_empty() => return Ok(segments),
            None if after.starts_with('[') => after,
            None => return Err(PathError("a `.` or a `[` must follow `]`".into())),
        };
    }
}

fn bare(text: &str) -> Result<(String, &str), PathError> {
    let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    if name.is_empty() {
        Err(PathError("a name is missing: a path cannot be empty, or start or end with a dot".into()))
    } else if name.starts_with(char::is_whitespace) {
        Err(PathError("a space follows a dot: remove it".into()))
    } else if name.contains([']', '"']) || name.starts_with(['\'', '“', '‘']) {
        Err(PathError(r#"a quote or a `]` stands outside brackets: write a key as in tags["a.b"]"#.into()))
    } else {
        Ok((name.into(), rest))
    }
}

/// Parses the text after a `[`. Returns the key, and the text after the closing `]`.
fn bracketed(text: &str) -> Result<(String, &str), PathError> {
    let fail = |cause: &str| Err(PathError(cause.into()));
    let (key, rest) = if text.starts_with('"') {
        // A key is quoted as JSON quotes it, which is how paths are shown.
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        match strings.next() {
            Some(Ok(key)) => (key, &text[strings.byte_offset()..]),
            Some(Err(error)) if !error.is_eof() => {
                return fail(r#"a quoted key has a bad escape: write \" for a quote and \\ for a backslash"#);
            }
            _ => return fail("a quote is not closed"),
        }
    } else if let Some(quoted) = text.strip_prefix('\'') {
        let Some((key, rest)) = quoted.split_once('\'') else { return fail("a quote is not closed") };
        (key.into(), rest)
    } else {
        match text.find(']').map(|end| text.split_at(end)) {
            None => return fail("a `[` is not closed"),
            Some(("*", rest)) => ("*".into(), rest),
            Some((index, _)) if index.parse::<i64>().is_ok() => {
                return fail(r#"sets have no positions: name the member, as in securityGroups["sg-0abc"]"#);
            }
            Some(_) => return fail(r#"a key in brackets needs quotes, as in tags["Owner"]"#),
        }
    };
    match rest.strip_prefix(']') {
        Some(rest) => Ok((key, rest)),
        None => fail("a `[` is not closed"),
    }
}

/// Returns the error for a well-formed path that matches no field, with a suggestion if there is one.
fn names_nothing(segments: &[String], kind: Kind) -> PathError {
    let above = Field::of(kind).find(|field| segments.iter().take(parts(*field).count()).eq(parts(*field)));
    PathError(match above {
        Some(field) if field.is_collection() => {
            format!(
                r#"nothing lies below a member of {0}: quote a key with dots, as in {0}["a.b"]"#,
                field.name()
            )
        }
        Some(field) => format!("{} is one value, with nothing below it", field.name()),
        None => {
            let names = || Field::of(kind).map(Field::name);
            let nearest = key_meant(&segments.join("."), names())
                .or_else(|| key_meant(&segments[0], names()))
                .or_else(|| key_meant(&segments[0], names().filter_map(|name| name.split('.').next())));
            let resource = if kind == Kind::Instance { "an instance" } else { "an access entry" };
            let advice = nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default();
            format!("{resource} has no such field{advice}")
        }
    })
}
