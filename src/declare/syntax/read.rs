//! Plain values out of the tree, as forgiving as is safe. `name` is the key that an error speaks of.

use std::ops::RangeInclusive;

use saphyr_parser::ScalarStyle;

use super::slips::is_run_together;
use super::yaml::{Content, Node, ParseError, Parsed, Written};
use crate::model::{is_invisible, key_meant, printable};

impl Node {
    /// A value that comes from no document, such as a tag's.
    pub fn of(text: &str) -> Self {
        Self { content: Content::Text(text.into()), ..Self::default() }
    }

    /// A name that was typed with no quotes around it, as in a tag's key or a list in its value.
    pub fn unquoted(text: &str) -> Self {
        let written = Written { style: Some(ScalarStyle::Plain), text: text.into(), ..Written::default() };
        Self { written, ..Self::of(text) }
    }

    /// A part of its text, as a value at the same place.
    pub fn part(&self, text: &str) -> Self {
        Self { line: self.line, discreet: self.discreet, ..Self::unquoted(text) }
    }

    /// The same value without white space at its ends.
    pub fn trimmed(&self) -> Self {
        let written = Written { text: self.written.text.trim().into(), ..self.written.clone() };
        Self { content: Content::Text(self.as_str().trim().into()), written, ..self.clone() }
    }

    /// Its text, or nothing if it has none.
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

    /// How an error may speak of it.
    pub fn shown(&self) -> String {
        match &self.content {
            Content::Blank => "blank".into(),
            Content::Null => "null".into(),
            Content::List(_) => "a list".into(),
            Content::Map(_) => "a map".into(),
            Content::Text(_) if self.discreet => "(not shown, as it may be user data)".into(),
            Content::Text(text) => match text.char_indices().nth(120) {
                Some((end, _)) => format!("\"{}…\"", visible(&text[..end])),
                None => format!("\"{}\"", visible(text)),
            },
        }
    }

    pub fn expected(&self, name: &str, what: &str) -> ParseError {
        self.fault(format!("{name} is {}, but must be {what}{}", self.shown(), self.likely_cause()))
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

    /// A list's items. One value is a list of one, and null is a list of none.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            Content::Blank | Content::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// The items of a list of names. One value with any of `separators` in it may be meant as several.
    pub fn names(&self, name: &str, separators: &[char]) -> Parsed<&[Self]> {
        if self.as_str().contains(separators) {
            let advice = r#"write [a, b] for several, or ["a, b"] for one"#;
            let (shown, cause) = (self.shown(), self.likely_cause());
            return Err(self.fault(format!("{name} is {shown}, which may be a list: {advice}{cause}")));
        }
        Ok(self.items())
    }

    /// A map's keys and values. Null is a map of none.
    pub fn pairs(&self, name: &str) -> Parsed<&[(Self, Self)]> {
        match &self.content {
            Content::Map(pairs) => Ok(pairs),
            Content::Blank | Content::Null => Ok(&[]),
            // Text in a map's place may be a whole script, so it is not quoted.
            _ => {
                let mut advice = self.likely_cause();
                if advice.is_empty() && (is_run_together(self.as_str()) || self.as_str().is_empty()) {
                    advice =
                        ": write each as `key: value`, with a space after the colon and no dash before it"
                            .into();
                }
                Err(self.fault(format!("{name} must be a map of keys and values{advice}")))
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
            return self.fault(format!("{parent} has an unknown key {}{cause}", self.shown()));
        }
        let advice = match key_meant(self.as_str(), known.iter().copied()) {
            Some(name) => format!("did you mean {name}?"),
            None => format!("it takes {}", known.join(", ")),
        };
        self.fault(format!("{parent} has an unknown key {}; {advice}", self.shown()))
    }

    /// Text that may be empty. Numbers and dates are text, as typed.
    pub fn text(&self, name: &str) -> Parsed<&str> {
        match &self.content {
            Content::Text(text) => Ok(text),
            _ => Err(self.expected(name, "text")),
        }
    }

    pub fn filled_text(&self, name: &str) -> Parsed<&str> {
        match self.text(name)? {
            "" => Err(self.fault(format!("{name} is empty: give it a value, or leave it out"))),
            text => Ok(text),
        }
    }

    /// `None` for a null, which removes something, and so must be written out.
    pub fn unless_null(&self, name: &str) -> Parsed<Option<&Self>> {
        match self.content {
            Content::Blank => {
                Err(self.fault(format!("{name} is blank: give it a value, or null if it must be absent")))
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

    /// What the chosen one of `words` means, typed in any letter case.
    pub fn word<T: Clone>(&self, name: &str, words: &[(&'static str, T)]) -> Parsed<T> {
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(self.as_str().trim()));
        found.map(|(_, meaning)| meaning.clone()).ok_or_else(|| {
            self.expected(name, &words.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(" or "))
        })
    }
}

/// `text` with an escape for each character that would not show.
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
