//! What one resource should be, once its tags and documents are layered.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::{Field, Path, Pattern, State, Value, is_reserved_tag};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Declaration {
    /// Scalars and members, each from the strongest layer that has it. Ignored paths are among them.
    pub values: BTreeMap<Path, Declared>,
    /// The collections whose undeclared members are removed.
    pub exact: BTreeMap<Field, Origin>,
    pub required_tags: BTreeMap<String, Source>,
    /// The tags by which some document selects or excludes the instance. Removing one would
    /// change what is declared, so exact tags leave them.
    pub selecting_tags: BTreeSet<String>,
    pub ignore: Vec<(Pattern, Source)>,
    /// `None` for an instance, and for an entry that only tags declare.
    pub presence: Option<Presence>,
    /// Written when the entry is created, and not compared afterwards.
    pub initial: State,
    pub restart: Restart,
    /// A tag gave the leave to restart, so it holds only for what tags declare.
    pub restart_is_tagged: bool,
    /// How long after launch no restart happens.
    pub bootstrap: SignedDuration,
    pub warnings: Vec<String>,
}

impl Declaration {
    /// Whether nothing at all is declared.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
            && self.exact.is_empty()
            && self.required_tags.is_empty()
            && self.presence.is_none()
    }

    pub fn ignores(&self, path: &Path) -> bool {
        self.ignore.iter().any(|(pattern, _)| pattern.covers(path))
    }

    /// Whether `path` is a security group's id, and the group is ignored by its name. `groups` has ids
    /// by name.
    pub fn ignores_by_name(&self, path: &Path, groups: &BTreeMap<String, String>) -> bool {
        path.field == Field::SecurityGroups
            && groups
                .iter()
                .any(|(name, id)| id == path.key() && self.ignores(&Path::member(path.field, name)))
    }

    /// Whether `path` is a tag that stays, undeclared, even where tags are exact.
    pub fn spares(&self, path: &Path) -> bool {
        let key = path.key();
        path.field == Field::Tags
            && (is_reserved_tag(key)
                || self.required_tags.contains_key(key)
                || self.selecting_tags.contains(key))
    }

    /// The fields that must be read to compare this declaration.
    pub fn fields(&self) -> BTreeSet<Field> {
        let declared = self.values.keys().filter(|path| !self.ignores(path)).map(|path| path.field);
        declared
            .chain(self.exact.keys().copied().filter(|field| !self.ignores(&Path::from(*field))))
            .collect()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Declared {
    /// `None` must be absent, except for [`Field::Username`], where it is what EKS would choose.
    pub value: Option<Value>,
    pub origin: Origin,
    /// The weaker layers that said otherwise, strongest first.
    pub overrode: Vec<(Source, Option<Value>)>,
}

/// Who says so, and whether that is enough to write it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub source: Source,
    pub mode: Mode,
    pub doubt: Option<Doubt>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Doubt {
    /// This equally strong source differs. Held and reported whatever the live value is.
    Conflict(Source),
    /// A tag asks for more than a protection, and `TrustTags` is off.
    UntrustedTag,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A parameter's full name.
    Document(String),
    /// A tag's key.
    Tag(String),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Document(name) => f.write_str(name),
            Self::Tag(key) => write!(f, "tag {key}"),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    Report,
}

/// A document's word on whether an access entry exists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Presence {
    pub present: bool,
    pub expires: Option<Timestamp>,
    pub origin: Origin,
}

impl Presence {
    pub fn at(&self, now: Timestamp) -> bool {
        self.present && self.expires.is_none_or(|expires| now < expires)
    }
}

/// What becomes of the entries that no document lists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Undeclared {
    #[default]
    Report,
    Ignore,
    Delete,
}

/// When a running instance may be stopped.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Restart {
    #[default]
    Never,
    Always,
    Window(Window),
}

/// It opens at `from` on each of `days`, and closes at the next `to`, which may be after midnight.
#[derive(Debug, Clone, PartialEq)]
pub struct Window {
    pub days: Vec<Weekday>,
    pub from: Time,
    pub to: Time,
    pub zone: TimeZone,
}

impl Window {
    /// `now` if the window is open, or else when it next opens.
    pub fn next_open(&self, now: Timestamp) -> Option<Timestamp> {
        let yesterday = self.zone.to_datetime(now).date().yesterday().ok()?;
        // Two weeks, since a change of the clocks can swallow one week's window whole.
        std::iter::successors(Some(yesterday), |day| day.tomorrow().ok())
            .take(16)
            .filter(|day| self.days.contains(&day.weekday()))
            .find_map(|day| {
                let last_day = if self.to > self.from { day } else { day.tomorrow().ok()? };
                let opens = self.zone.to_timestamp(day.to_datetime(self.from)).ok()?;
                let closes = self.zone.to_timestamp(last_day.to_datetime(self.to)).ok()?;
                (opens < closes && now < closes).then(|| opens.max(now))
            })
    }
}
