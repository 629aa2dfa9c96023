//! Reads typed values from YAML nodes, accepting every unambiguous spelling. Throughout, `name` is the key to
//! mention in an error.

use std::ops::RangeInclusive;

use saphyr_parser::ScalarStyle;

use super::mistakes::is_run_together;
use super::yaml::{Content, Node, ParseError, Parsed, Written};
use crate::model::{is_invisible, key_meant, printable};

impl Node {
    /// Makes a node for text that is not from a document, such as a tag's value.
    pub fn of(text: &str) -> Self {
        Self { content: Content::Text(text.into()), ..Self::default() }
    }

    /// Makes a node for an unquoted name, such as part of a tag's key or a list item in a tag's value.
    pub fn unquoted(text: &str) -> Self {
        let written = Written { style: Some(ScalarStyle::Plain), text: text.into(), ..Written::default() };
        Self { written, ..Self::of(text) }
    }

    /// Makes a node for a substring of this node's text, on the same line.
    pub fn part(&self, text: &str) -> Self {
        Self { line: self.line, sensitive: self.sensitive, ..Self::unquoted(text) }
    }

    /// The same value without white space at its ends.
    pub fn trimmed(&self) -> Self {
        let written = Written { text: self.written.text.trim().into(), ..self.written.clone() };
        Self { content: Content::Text(self.as_str().trim().into()), written, ..self.clone() }
    }

    /// Returns the node's text, or `""` for a null, a list or a map.
    pub fn as_str(&self) -> &str {
        match &self.content {
            Content::Text(text) => text,
            _ => "",
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Blank | Content::Null)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    /// Describes the node for an error message, without revealing user data.
    pub fn shown(&self) -> String {
        match &self.content {
            Content::Blank => "blank".into(),
            Content::Null => "null".into(),
            Content::List(_) => "a list".into(),
            Content::Map(_) => "a map".into(),
            Content::Text(_) if self.sensitive => "(not shown, as it may be user data)".into(),
            Content::Text(text) => match text.char_indices().nth(120) {
                Some((end, _)) => format!("\"{}…\"", visible(&text[..end])),
                None => format!("\"{}\"", visible(text)),
            },
        }
    }

    pub fn expected(&self, name: &str, what: &str) -> ParseError {
        self.error(format!("{name} is {}, but must be {what}{}", self.shown(), self.likely_cause()))
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        let Content::Map(pairs) = &self.content else { return None };
        pairs.iter().find(|(key, _)| key.as_str() == name).map(|(_, value)| value)
    }

    /// Reads the value of `name` with `read`, if there is one.
    pub fn optional<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a Self, &str) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.get(name).map(|value| read(value, name)).transpose()
    }

    /// Returns a list's items. A single value counts as a list of one, and null as an empty list.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            Content::Blank | Content::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// Like [`Self::items`], but fails on a single value that contains one of `separators`, such as `a, b`,
    /// because it may be meant as several names.
    pub fn names(&self, name: &str, separators: &[char]) -> Parsed<&[Self]> {
        if self.as_str().contains(separators) {
            let advice = r#"write [a, b] for several, or ["a, b"] for one"#;
            let (shown, cause) = (self.shown(), self.likely_cause());
            return Err(self.error(format!("{name} is {shown}, which may be a list: {advice}{cause}")));
        }
        Ok(self.items())
    }

    /// Returns a map's keys and values. Null counts as an empty map.
    pub fn pairs(&self, name: &str) -> Parsed<&[(Self, Self)]> {
        match &self.content {
            Content::Map(pairs) => Ok(pairs),
            Content::Blank | Content::Null => Ok(&[]),
            // Do not quote the text in the error: it may be a whole user data script.
            _ => {
                let mut advice = self.likely_cause();
                if advice.is_empty() && (is_run_together(self.as_str()) || self.as_str().is_empty()) {
                    advice =
                        ": write each as `key: value`, with a space after the colon and no dash before it"
                            .into();
                }
                Err(self.error(format!("{name} must be a map of keys and values{advice}")))
            }
        }
    }

    /// Checks that this is a map with no key but the `known` ones.
    pub fn only(&self, name: &str, known: &[&str]) -> Parsed<()> {
        match self.pairs(name)?.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            Some((key, _)) => Err(key.unknown_key(name, known)),
            None => Ok(()),
        }
    }

    pub fn unknown_key(&self, parent: &str, known: &[&str]) -> ParseError {
        let cause = self.likely_cause();
        if !cause.is_empty() {
            return self.error(format!("{parent} has an unknown key {}{cause}", self.shown()));
        }
        let advice = match key_meant(self.as_str(), known.iter().copied()) {
            Some(name) => format!("did you mean {name}?"),
            None => format!("it takes {}", known.join(", ")),
        };
        self.error(format!("{parent} has an unknown key {}; {advice}", self.shown()))
    }

    /// Returns the text, which may be empty. Numbers and dates are returned as typed.
    pub fn text(&self, name: &str) -> Parsed<&str> {
        match &self.content {
            Content::Text(text) => Ok(text),
            _ => Err(self.expected(name, "text")),
        }
    }

    pub fn filled_text(&self, name: &str) -> Parsed<&str> {
        match self.text(name)? {
            "" => Err(self.error(format!("{name} is empty: give it a value, or leave it out"))),
            text => Ok(text),
        }
    }

    /// Returns `None` for an explicit `null`. A blank value is an error: null removes something from the
    /// resource, so it must be written out.
    pub fn unless_null(&self, name: &str) -> Parsed<Option<&Self>> {
        match self.content {
            Content::Blank => {
                Err(self.error(format!("{name} is blank: give it a value, or null if it must be absent")))
            }
            Content::Null => Ok(None),
            _ => Ok(Some(self)),
        }
    }

    pub fn flag(&self, name: &str) -> Parsed<bool> {
        match self.as_str().trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.expected(name, "true or false")),
        }
    }

    pub fn number(&self, name: &str, range: RangeInclusive<i32>) -> Parsed<i32> {
        self.as_str().trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            self.expected(name, &format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// Looks the text up in `words`, ignoring letter case, and returns the matching value.
    pub fn word<T: Clone>(&self, name: &str, words: &[(&'static str, T)]) -> Parsed<T> {
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(self.as_str().trim()));
        found.map(|(_, meaning)| meaning.clone()).ok_or_else(|| {
            self.expected(name, &words.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(" or "))
        })
    }
}

/// Returns `text` with invisible characters escaped.
fn visible(text: &str) -> String {
    let shown = |c: char| if is_invisible(c) { c.escape_unicode().to_string() } else { c.into() };
    printable(text).chars().map(shown).collect()
}

/// What separates the items of a list in a tag's value.
pub const SEPARATORS: &[char] = &[' ', ','];

/// The items of a list that is written as one line of text.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(SEPARATORS).filter(|item| !item.is_empty())
}
