//! A map that keeps its recent values, so that an eventually consistent read can return stale state.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use jiff::Timestamp;

/// How long a replaced value is kept, and so the greatest lag that a read can show.
const MEMORY: Duration = Duration::from_secs(15 * 60);

/// The time to pass for a strongly consistent read, which sees every write.
pub const LATEST: Timestamp = Timestamp::MAX;

/// A key's values, oldest first. `None` is a deletion.
type Versions<V> = VecDeque<(Timestamp, Option<V>)>;

pub struct Timeline<V> {
    keys: BTreeMap<String, Versions<V>>,
    writes: VecDeque<(Timestamp, String)>,
}

impl<V> Default for Timeline<V> {
    fn default() -> Self {
        Self { keys: BTreeMap::new(), writes: VecDeque::new() }
    }
}

fn value_at<V>(versions: &Versions<V>, moment: Timestamp) -> Option<&V> {
    versions.iter().rev().find(|(written, _)| *written <= moment)?.1.as_ref()
}

impl<V> Timeline<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.at(key, LATEST)
    }

    pub fn at(&self, key: &str, moment: Timestamp) -> Option<&V> {
        value_at(self.keys.get(key)?, moment)
    }

    /// The keys from `low` to `high` inclusive.
    pub fn between<'a>(
        &'a self,
        low: &str,
        high: &str,
        moment: Timestamp,
    ) -> impl DoubleEndedIterator<Item = (&'a str, &'a V)> + use<'a, V> {
        let end = if low <= high { Bound::Included(high) } else { Bound::Excluded(low) };
        self.keys
            .range::<str, _>((Bound::Included(low), end))
            .filter_map(move |(key, versions)| Some((key.as_str(), value_at(versions, moment)?)))
    }

    /// The keys that start with `prefix` and sort after `after`.
    pub fn under<'a>(
        &'a self,
        prefix: &str,
        after: &str,
        moment: Timestamp,
    ) -> impl Iterator<Item = (&'a str, &'a V)> + use<'a, V> {
        let next = format!("{after}\0");
        self.between(prefix.max(&next), &format!("{prefix}{}", char::MAX), moment)
    }

    /// Sets a value and drops its history, so that even a stale read returns it.
    pub fn seed(&mut self, key: &str, value: Option<V>) {
        self.keys.insert(key.to_owned(), VecDeque::from([(Timestamp::MIN, value)]));
    }

    pub fn write(&mut self, key: &str, value: Option<V>, now: Timestamp) {
        self.keys.entry(key.to_owned()).or_default().push_back((now, value));
        self.writes.push_back((now, key.to_owned()));
        while let Some((written, key)) = self.writes.pop_front_if(|(written, _)| *written + MEMORY < now) {
            let Some(versions) = self.keys.get_mut(&key) else { continue };
            while versions.get(1).is_some_and(|(next, _)| *next <= written) {
                versions.pop_front();
            }
            if versions.iter().all(|(_, value)| value.is_none()) {
                self.keys.remove(&key);
            }
        }
    }
}
