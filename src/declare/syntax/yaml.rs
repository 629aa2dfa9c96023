//! Parses YAML or JSON into a tree that keeps each value's position and its text as typed.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};

use super::mistakes;

/// Eight times what an advanced parameter holds.
const MAX_BYTES: usize = 64 * 1024;
/// The deepest real document has seven levels.
const MAX_DEPTH: usize = 16;
/// Limits the total size of expanded aliases. Each value counts as its length plus one byte.
const MAX_ALIASED_BYTES: usize = 64 * 1024;

/// An error in a document's text. The caller adds the document's name.
#[derive(Debug, Clone, PartialEq)]
pub struct ParseError {
    pub line: Option<usize>,
    pub message: String,
}

pub type Parsed<T> = Result<T, ParseError>;

impl ParseError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }

    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub content: Content,
    pub line: usize,
    /// The node's byte range in the text, including its anchor and excluding a trailing comment.
    pub span: Range<usize>,
    /// Whether this is a collection written in brackets or braces.
    pub flow: bool,
    pub sharing: Sharing,
    /// Whether errors must not quote this node. It comes after user data in the text, so an indentation
    /// mistake could have made it out of part of the script.
    pub sensitive: bool,
    pub written: Written,
}

/// How a scalar was written. [`mistakes`] uses this to tell a mistake from an unusual name.
#[derive(Debug, Clone, Default)]
pub struct Written {
    pub style: Option<ScalarStyle>,
    /// The source text, including quotes, escapes and line breaks.
    pub text: Rc<str>,
    pub column: usize,
    pub starts_line: bool,
    /// A comment just above it is the first line of a script, such as `#!/bin/bash`.
    pub is_below_shebang: bool,
    /// It is an item of a list.
    pub is_item: bool,
    /// It is an item of a list in brackets.
    pub in_brackets: bool,
}

#[derive(Debug, Clone, Default)]
pub enum Content {
    /// Nothing was written, as after `key:`.
    #[default]
    Blank,
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sharing {
    #[default]
    None,
    Anchor,
    Alias,
    /// A value that `<<` brought into its map.
    Merged,
}

impl Node {
    pub fn error(&self, message: impl Into<String>) -> ParseError {
        ParseError::at(self.line, message)
    }

    /// Returns the node's size, as [`MAX_ALIASED_BYTES`] counts it, and its depth.
    fn measure(&self) -> (usize, usize) {
        let add = |(size, depth): (usize, usize), node: &Self| {
            let (its_size, its_depth) = node.measure();
            (size + its_size, depth.max(its_depth + 1))
        };
        match &self.content {
            Content::Blank | Content::Null => (1, 0),
            Content::Text(text) => (1 + text.len(), 0),
            Content::List(items) => items.iter().fold((1, 1), add),
            Content::Map(pairs) => pairs.iter().flat_map(|(key, value)| [key, value]).fold((1, 1), add),
        }
    }
}

/// The length of the byte-order mark that `text` may start with.
pub fn mark_length(text: &str) -> usize {
    text.len() - text.trim_start_matches('\u{feff}').len()
}

/// Returns the offset of the first character from `at` on that is not white space or a comment.
pub fn next_token(text: &str, at: usize) -> usize {
    let mut rest = text[at..].trim_start();
    while rest.starts_with('#') {
        rest = rest.split_once('\n').map_or("", |(_, below)| below.trim_start());
    }
    text.len() - rest.len()
}

pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(&text[mark_length(text)..]).is_ok()
}

/// Parses the single YAML document in `text`. Empty text gives [`Content::Blank`].
pub fn parse(text: &str) -> Parsed<Node> {
    if text.len() > MAX_BYTES {
        return Err(ParseError::new(format!(
            "it has {} bytes, and the limit is {MAX_BYTES}: split it",
            text.len()
        )));
    }
    // The scanner treats NUL as the end of input, and would silently drop the rest.
    if let Some(at) = text.find('\0') {
        let line = 1 + text[..at].matches('\n').count();
        return Err(ParseError::at(line, "it has a NUL character: save it as UTF-8 text"));
    }
    let (source, offsets) = as_yaml(text);
    let lowercase = text.to_ascii_lowercase();
    let user_data =
        ["userdata", "user_data", "user-data"].iter().filter_map(|word| lowercase.find(word)).min();
    // User data may be an alias, so anything from the first anchor on could be user data too.
    let user_data = user_data.map(|at| text[..at].find('&').unwrap_or(at));
    let mut loader = Loader {
        text,
        offsets,
        user_data: user_data.unwrap_or(usize::MAX),
        events: Parser::new_from_str(&source),
        anchors: HashMap::new(),
        aliased: 0,
        valid_until: 1,
    };
    let mut root = Node { line: 1, ..Node::default() };
    loop {
        match loader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart(_), start) => {
                let first = loader.next()?;
                let node = loader.node(first, 0)?;
                match (&root.content, &node.content) {
                    (_, Content::Blank) => {}
                    (Content::Blank, _) => root = node,
                    _ => {
                        let message = "a second document starts here: give each a file of its own";
                        return Err(ParseError::at(start.start.line(), message));
                    }
                }
            }
            _ => {}
        }
    }
}

/// Rewrites JSON so that the YAML scanner accepts it: JSON allows tabs anywhere, and escapes with surrogate
/// pairs. Returns the new text and, for each of its characters, the byte offset in `text`.
fn as_yaml(text: &str) -> (String, Vec<usize>) {
    let json = is_json(text);
    let (mut source, mut offsets) = (String::new(), Vec::new());
    let mut at = mark_length(text);
    while let Some(c) = text[at..].chars().next() {
        let rest = &text[at..];
        let (read, length) = match c {
            '\t' if json => (" ", 1),
            '\\' if json && rest.starts_with(r"\\") => (r"\\", 2),
            _ => (&rest[..c.len_utf8()], c.len_utf8()),
        };
        let pair = (json && read == r"\").then(|| surrogate_pair(rest)).flatten();
        let (read, length) = pair.as_deref().map_or((read, length), |whole| (whole, 12));
        source.push_str(read);
        offsets.extend(read.chars().map(|_| at));
        at += length;
    }
    (source, offsets)
}

/// The character that a leading `\ud83d\ude00` stands for.
fn surrogate_pair(text: &str) -> Option<String> {
    let read: String = serde_json::from_str(&format!("\"{}\"", text.get(..12)?)).ok()?;
    (read.chars().count() == 1).then_some(read)
}

struct Loader<'a> {
    text: &'a str,
    offsets: Vec<usize>,
    /// The byte offset from which the text may be user data.
    user_data: usize,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    aliased: usize,
    /// The parser found nothing wrong before this line.
    valid_until: usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Parsed<(Event<'a>, Span)> {
        let next = self.events.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        let (event, span) = next.map_err(|error| self.syntax_error(&error))?;
        self.valid_until = match event {
            Event::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded, ..) => span.end.line(),
            Event::Scalar(..) => span.start.line(),
            _ => self.valid_until,
        };
        Ok((event, span))
    }

    /// Builds the error for invalid YAML. The parser often fails a line or two after the real mistake, so
    /// this searches every line since the last value that parsed.
    fn syntax_error(&self, error: &ScanError) -> ParseError {
        // One of the scanner's messages ends by quoting the text.
        let complaint = error.info().split(": `").next().unwrap_or_default();
        let lines = self.text[mark_length(self.text)..].lines().zip(1..=error.marker().line());
        let suspects = lines.filter(|(_, number)| *number >= self.valid_until);
        let mistake = suspects.filter_map(|(line, number)| Some((number, mistakes::in_line(line)?))).last();
        let (line, cause) = match mistake {
            Some((line, cause)) => (line, format!("this line {cause} ({complaint})")),
            None if complaint.contains("anchor") => {
                (error.marker().line(), format!("{complaint}: put quotes around a glob that starts with `*`"))
            }
            None => (error.marker().line(), complaint.into()),
        };
        ParseError::at(line, format!("it is not valid YAML or JSON: {cause}"))
    }

    fn bytes(&self, span: Span) -> Range<usize> {
        let byte = |index: usize| self.offsets.get(index).copied().unwrap_or(self.text.len());
        byte(span.start.index())..byte(span.end.index())
    }

    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Parsed<Node> {
        let bytes = self.bytes(span);
        let sensitive = bytes.start > self.user_data;
        let mut node = Node { line: span.start.line(), span: bytes, sensitive, ..Node::default() };
        let too_deep = |node: &Node| node.error(format!("it is nested deeper than {MAX_DEPTH} levels"));
        let (anchor, tag) = match event {
            Event::Alias(anchor) => {
                let named = self
                    .anchors
                    .get(&anchor)
                    .ok_or_else(|| node.error("an alias lies inside its own anchor"))?;
                let (size, its_depth) = named.measure();
                self.aliased += size;
                if self.aliased > MAX_ALIASED_BYTES {
                    return Err(
                        node.error(format!("its aliases stand for more than {MAX_ALIASED_BYTES} bytes"))
                    );
                } else if depth + its_depth > MAX_DEPTH {
                    return Err(too_deep(&node));
                }
                let sensitive = sensitive || named.sensitive;
                return Ok(Node {
                    content: named.content.clone(),
                    written: named.written.clone(),
                    sharing: Sharing::Alias,
                    sensitive,
                    ..node
                });
            }
            Event::Scalar(text, style, anchor, tag) => {
                node.span.end = node.span.start + scalar_length(&self.text[node.span.clone()], style);
                let before = self.text[..node.span.start].trim_end_matches([' ', '\t']);
                node.written = Written {
                    style: Some(style),
                    text: self.text[node.span.clone()].into(),
                    column: span.start.col(),
                    starts_line: before.ends_with('\n'),
                    is_below_shebang: before.ends_with('\n') && ends_in_shebang(before),
                    ..Written::default()
                };
                node.content = match (&*text, style == ScalarStyle::Plain && tag.is_none()) {
                    ("", true) => Content::Blank,
                    ("~" | "null" | "Null" | "NULL", true) => Content::Null,
                    _ => Content::Text(text.into_owned()),
                };
                (anchor, tag)
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if depth == MAX_DEPTH => {
                return Err(too_deep(&node));
            }
            Event::SequenceStart(anchor, tag) => {
                let mut items = self.children(&mut node, depth)?;
                for item in &mut items {
                    (item.written.is_item, item.written.in_brackets) = (true, node.flow);
                }
                node.content = Content::List(items);
                (anchor, tag)
            }
            Event::MappingStart(anchor, tag) => {
                node.content = Content::Map(pairs(self.text, self.children(&mut node, depth)?)?);
                (anchor, tag)
            }
            _ => return Err(node.error("it ends where a value should follow")),
        };
        let is_str = |tag: &Tag| tag.is_yaml_core_schema() && tag.suffix == "str";
        if tag.is_some_and(|tag| !is_str(&tag)) {
            return Err(node.error("YAML tags such as !Ref are not read: quote a value that starts with `!`"));
        }
        if anchor != 0 {
            node.sharing = Sharing::Anchor;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// Reads the children of `parent`, and sets its `span` and `flow`.
    fn children(&mut self, parent: &mut Node, depth: usize) -> Parsed<Vec<Node>> {
        let mut children: Vec<Node> = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, span) => {
                    let mut at = self.bytes(span).start;
                    // After a trailing comma, the parser gives the comma's place for the brace's.
                    if !span.is_empty() && self.text[at..].starts_with(',') {
                        at = next_token(self.text, at + 1);
                    }
                    parent.flow = !span.is_empty() && self.text[at..].starts_with([']', '}']);
                    let last = children.last().map_or(at, |child| child.span.end);
                    parent.span.end = if parent.flow { at + 1 } else { last };
                    return Ok(children);
                }
                event => children.push(self.node(event, depth + 1)?),
            }
        }
    }
}

/// Returns a scalar's true length. The scanner's span includes the comment after a quoted scalar, and the
/// blank lines after a block scalar.
fn scalar_length(typed: &str, style: ScalarStyle) -> usize {
    let (quote, escape) = match style {
        ScalarStyle::SingleQuoted => (b'\'', b'\''),
        ScalarStyle::DoubleQuoted => (b'"', b'\\'),
        _ => return typed.trim_end_matches([' ', '\t', '\r', '\n']).len(),
    };
    let bytes = typed.as_bytes();
    let mut at = bytes.iter().position(|byte| *byte == quote).map_or(bytes.len(), |open| open + 1);
    while at < bytes.len() {
        if bytes[at] == escape && (escape != quote || bytes.get(at + 1) == Some(&quote)) {
            at += 2;
        } else if bytes[at] == quote {
            return at + 1;
        } else {
            at += 1;
        }
    }
    bytes.len()
}

/// Pairs a map's children into keys and values. Pairs merged with `<<` come last, and are skipped if the map
/// already has that key.
fn pairs(text: &str, children: Vec<Node>) -> Parsed<Vec<(Node, Node)>> {
    let (mut pairs, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let Content::Text(name) = &key.content else {
            return Err(key.error("a key must be text: quote it, or the value around it if that has braces"));
        };
        // In braces, `key:value` is one key with no value.
        let has_no_colon = !text[key.span.end..].trim_start().starts_with(':');
        if has_no_colon && matches!(value.content, Content::Blank) && mistakes::is_run_together(name) {
            let message = format!("{} is read as a key with no value: write `key: value`", key.shown());
            return Err(key.error(message + &key.likely_cause()));
        }
        let merges = name == "<<" && key.span.len() == 2;
        if !seen.insert((name.clone(), merges)) {
            return Err(key.error(format!("the key {} is there twice: keep one", key.shown())));
        } else if !merges {
            pairs.push((key, value));
            continue;
        }
        for source in value.items() {
            let Content::Map(more) = &source.content else {
                return Err(key.error("`<<` takes a map, or a list of maps"));
            };
            merged.extend(more.iter().cloned());
        }
    }
    for (key, value) in merged {
        if seen.insert((key.as_str().into(), false)) {
            pairs.push((key, Node { sharing: Sharing::Merged, ..value }));
        }
    }
    Ok(pairs)
}

/// Whether the comments at the end of `text` include a line that cloud-init takes for the start of user data.
fn ends_in_shebang(text: &str) -> bool {
    for line in text.lines().rev().map(str::trim) {
        if line.contains("#!") || line.contains("#cloud-") {
            return true;
        } else if !line.is_empty() && !line.starts_with('#') {
            break;
        }
    }
    false
}
