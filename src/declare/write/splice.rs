//! Edits values in YAML or JSON text, leaving the rest of the text exactly as typed.

use std::ops::Range;

use serde_json::{Value as Json, json};

use super::emit;
use super::layout::Layout;
use crate::declare::syntax::yaml::{self, Content, Node, ParseError, Parsed, Sharing};

/// One step from a collection down to a value in it.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Key(String),
    Item(usize),
}

/// Returns `route` extended by `keys`.
pub fn down(route: &[Step], keys: &[&str]) -> Vec<Step> {
    route.iter().cloned().chain(keys.iter().map(|key| Step::Key((*key).into()))).collect()
}

type Splice = (Range<usize>, String);

/// A text and its parsed tree. Each edit is parsed again, and rejected unless it made exactly the intended
/// change.
#[derive(Debug, Clone)]
pub struct Editor {
    pub text: Layout,
    root: Node,
    json: bool,
}

impl Editor {
    pub fn new(text: &str) -> Parsed<Self> {
        Ok(Self { text: Layout(text.into()), root: yaml::parse(text)?, json: yaml::is_json(text) })
    }

    pub fn get(&self, route: &[Step]) -> Option<&Node> {
        route.iter().try_fold(&self.root, child)
    }

    /// Returns the route to the first list item that matches `is_it`. For a single value written in place of
    /// a list, that is the list's own route.
    pub fn find(&self, list: &[Step], is_it: impl Fn(&Node) -> bool) -> Option<Vec<Step>> {
        let node = self.get(list)?;
        let index = node.items().iter().position(is_it)?;
        let step = matches!(node.content, Content::List(_)).then_some(Step::Item(index));
        Some(list.iter().cloned().chain(step).collect())
    }

    /// Sets the value at `route`, which must end in a key. Creates any missing parent maps.
    pub fn set(&mut self, route: &[Step], value: Json) -> Parsed<()> {
        let Some((Step::Key(name), above)) = route.split_last() else { return Err(unsafe_edit()) };
        let is_empty = |node: &Node| match &node.content {
            Content::Map(pairs) => pairs.is_empty() && !self.text.has_comments(node),
            _ => node.is_null(),
        };
        if self.get(above).is_none_or(is_empty) {
            return self.set(above, json!({name: value}));
        }
        let map = self.unshared(above)?;
        let splices = match own_pairs(map).find(|(key, _)| key.as_str() == name) {
            Some((_, old)) if old.sharing == Sharing::Anchor => return Err(shared(old)),
            Some((key, old)) => self.replace(map, key, old, &value),
            None => self.append(map, &json!({name: value})),
        };
        self.commit(splices, above, |map| map[name] = as_typed(value))
    }

    /// Appends an item to a list, creating the list if needed.
    pub fn push(&mut self, list: &[Step], item: Json) -> Parsed<()> {
        let Some(node) = self.get(list) else { return self.set(list, json!([item])) };
        if !matches!(&node.content, Content::List(items) if !items.is_empty()) {
            if self.text.has_comments(node) {
                return Err(node.error("it would have to become a list, and lose its comments: make it one"));
            }
            return self.set(list, node.items().iter().map(plain).chain([item]).collect());
        }
        let splices = self.append(self.unshared(list)?, &json!([item]));
        self.commit(splices, list, |list| {
            list.as_array_mut().into_iter().for_each(|items| items.push(as_typed(item.clone())))
        })
    }

    /// Removes every list item that matches `is_it`.
    pub fn remove_items(&mut self, list: &[Step], is_it: impl Fn(&Node) -> bool) -> Parsed<()> {
        while let Some(item) = self.find(list, &is_it) {
            if item == list { self.set(list, json!([]))? } else { self.remove(&item)? }
        }
        Ok(())
    }

    /// Removes a key or an item, if it is there.
    pub fn remove(&mut self, route: &[Step]) -> Parsed<()> {
        let (Some(node), Some((last, above))) = (self.get(route), route.split_last()) else { return Ok(()) };
        if matches!(node.sharing, Sharing::Anchor | Sharing::Merged) {
            return Err(shared(node));
        }
        let parent = self.unshared(above)?;
        let members = members(parent);
        let index = members.iter().position(|member| member.end == node.span.end).ok_or_else(unsafe_edit)?;
        let splices = if parent.flow {
            self.cut_from_flow(&members, index)
        } else {
            self.cut_from_block(above, parent, members[index].clone())
        };
        self.commit(splices, above, |parent| match (last, parent) {
            (Step::Key(name), Json::Object(pairs)) => drop(pairs.remove(name)),
            (Step::Item(index), Json::Array(items)) => drop(items.remove(*index)),
            _ => {}
        })
    }

    /// Returns the collection at `route`. Fails if a YAML anchor shares it, since an edit would then change
    /// other places too.
    fn unshared(&self, route: &[Step]) -> Parsed<&Node> {
        route.iter().try_fold(&self.root, |node, step| match child(node, step) {
            Some(node) if node.sharing == Sharing::None => Ok(node),
            Some(node) => Err(shared(node)),
            None => Err(unsafe_edit()),
        })
    }

    /// Applies `splices` only if the new text parses to the old tree with `change` made at `route`.
    fn commit(
        &mut self,
        mut splices: Vec<Splice>,
        route: &[Step],
        change: impl FnOnce(&mut Json),
    ) -> Parsed<()> {
        let mut expected = plain(&self.root);
        change(route.iter().fold(&mut expected, |value, step| match step {
            Step::Key(name) => &mut value[name],
            Step::Item(index) => &mut value[index],
        }));
        let mut text = self.text.0.clone();
        splices.sort_by_key(|(range, _)| range.start);
        for (range, new) in splices.into_iter().rev() {
            text.get(range.clone()).ok_or_else(unsafe_edit)?;
            text.replace_range(range, &new);
        }
        let edited =
            Self::new(&text).ok().filter(|new| new.json == self.json && plain(&new.root) == expected);
        *self = edited.ok_or_else(unsafe_edit)?;
        Ok(())
    }

    fn replace(&self, map: &Node, key: &Node, old: &Node, value: &Json) -> Vec<Splice> {
        let colon = self.text.after_colon(key);
        let start = self.text.skip_blanks(colon);
        let is_on_line = matches!(old.content, Content::Blank) || !self.text.ends_line(colon);
        let end = if matches!(old.content, Content::Blank) { colon } else { old.span.end };
        if map.flow || emit::stays_inline(key.as_str(), value) {
            let inline = emit::inline(value, self.json);
            return vec![match (is_on_line, start < end) {
                (true, true) => (start..end, inline),
                (true, false) => (colon..colon, format!(" {inline}")),
                (false, _) if self.text[colon..old.span.start].contains('#') => (old.span.clone(), inline),
                (false, _) => (colon..end, format!(" {inline}")),
            }];
        }
        let below = self.text.line_end(end);
        let lines = self.text.indented(self.text.column(key.span.start) + 2, &emit::lines(value));
        vec![
            (if is_on_line { colon } else { self.text.line_end(colon) }..end, String::new()),
            (below..below, lines),
        ]
    }

    /// Adds the one pair or item of `addition` to the end of `collection`.
    fn append(&self, collection: &Node, addition: &Json) -> Vec<Splice> {
        let insert = |at: usize, text: String| (at..at, text);
        let last = members(collection).pop();
        if !collection.flow {
            let first = match (&collection.content, last) {
                (Content::List(_), Some(last)) => self.text.dash(last.start),
                _ => collection.span.start,
            };
            let lines = self.text.indented(self.text.column(first), &emit::lines(addition));
            return vec![insert(self.text.line_end(collection.span.end), lines)];
        }
        let whole = emit::inline(addition, self.json);
        let new = &whole[1..whole.len() - 1];
        let Some(last) = last else {
            return vec![insert(collection.span.start + 1, format!("{new}, "))];
        };
        let comma = self.text.comma_after(last.end);
        let end = comma.map_or(last.end, |comma| comma + 1);
        if !(self.text.starts_line(last.start) && self.text.ends_line(end)) {
            return vec![insert(last.end, format!(", {new}"))];
        }
        let margin = &self.text[self.text.line_start(last.start)..last.start];
        let (before, after) = if comma.is_some() { ("", ",") } else { (",", "") };
        let line = format!("{}{margin}{new}{after}", self.text.newline());
        vec![insert(last.end, before.into()), insert(self.text.line_end(end), line)]
    }

    fn cut_from_flow(&self, members: &[Range<usize>], index: usize) -> Vec<Splice> {
        let Range { start, end } = members[index];
        let comma = self.text.comma_after(end);
        let end = comma.map_or(end, |comma| self.text.skip_blanks(comma + 1));
        let mut cut = if self.text.starts_line(start) && self.text.ends_line(end) {
            self.text.whole_lines(start..end)
        } else {
            start..end
        };
        let mut cuts = Vec::new();
        // JSON allows no comma after what is now the last member.
        if let (None, Some(previous)) = (comma, members[..index].last()) {
            match self.text.comma_after(previous.end) {
                Some(comma) if self.text.skip_blanks(comma + 1) == start => cut.start = comma,
                comma => cuts.extend(comma.map(|comma| comma..comma + 1)),
            }
        }
        cuts.into_iter().chain([cut]).map(|range| (range, String::new())).collect()
    }

    fn cut_from_block(&self, route: &[Step], parent: &Node, member: Range<usize>) -> Vec<Splice> {
        let (start, count, empty) = match &parent.content {
            Content::Map(pairs) => (member.start, pairs.len(), " {}"),
            _ => (self.text.dash(member.start), parent.items().len(), " []"),
        };
        let cut = if self.text.starts_line(start) {
            self.text.whole_lines(start..member.end)
        } else {
            // The first key of a list's item: the next one moves up to the dash, unless a comment is between.
            let end = self.text.line_end(member.end);
            let next = self.text[end..].trim_start();
            start..if next.starts_with('#') { end } else { self.text.len() - next.len() }
        };
        let mut splices = vec![(cut, String::new())];
        let holder = route.split_last().and_then(|(_, above)| self.get(above)).filter(|_| count == 1);
        if let Some((key, _)) =
            holder.into_iter().flat_map(own_pairs).find(|(_, value)| value.span == parent.span)
        {
            let colon = self.text.after_colon(key);
            splices.insert(0, (colon..colon, empty.into()));
        }
        splices
    }
}

fn child<'a>(node: &'a Node, step: &Step) -> Option<&'a Node> {
    match step {
        Step::Key(name) => node.get(name),
        Step::Item(index) => node.items().get(*index),
    }
}

/// The pairs that are written in a map, and not merged into it.
fn own_pairs(map: &Node) -> impl Iterator<Item = &(Node, Node)> {
    map.pairs("").unwrap_or_default().iter().filter(|(_, value)| value.sharing != Sharing::Merged)
}

/// Where each pair or item of a collection is written.
fn members(collection: &Node) -> Vec<Range<usize>> {
    match &collection.content {
        Content::List(items) => items.iter().map(|item| item.span.clone()).collect(),
        _ => own_pairs(collection).map(|(key, value)| key.span.start..value.span.end).collect(),
    }
}

/// Converts a tree to JSON, dropping positions and formatting.
fn plain(node: &Node) -> Json {
    match &node.content {
        Content::Blank | Content::Null => Json::Null,
        Content::Text(text) => text.as_str().into(),
        Content::List(items) => items.iter().map(plain).collect(),
        Content::Map(pairs) => pairs.iter().map(|(key, value)| (key.as_str(), plain(value))).collect(),
    }
}

/// Turns numbers and booleans into strings, to match what [`plain`] returns.
fn as_typed(value: Json) -> Json {
    match value {
        Json::Bool(_) | Json::Number(_) => value.to_string().into(),
        Json::Array(items) => items.into_iter().map(as_typed).collect(),
        Json::Object(pairs) => pairs.into_iter().map(|(key, value)| (key, as_typed(value))).collect(),
        _ => value,
    }
}

fn shared(node: &Node) -> ParseError {
    node.error("it is shared through a YAML anchor, so an edit could change more: edit it by hand")
}

fn unsafe_edit() -> ParseError {
    ParseError::new("undrift cannot safely edit text that is formatted this way: edit it by hand")
}
