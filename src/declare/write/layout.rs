//! Finds the lines, white space and punctuation around values in YAML text. Positions are byte offsets.

use std::ops::{Deref, Range};

use crate::declare::syntax::yaml::{self, Content, Node, Sharing};

#[derive(Debug, Clone)]
pub struct Layout(pub String);

impl Deref for Layout {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Layout {
    pub fn newline(&self) -> &'static str {
        if self.contains("\r\n") { "\r\n" } else { "\n" }
    }

    /// Returns `lines` indented and each preceded by a line break, for inserting at the end of a line.
    pub fn indented(&self, columns: usize, lines: &[String]) -> String {
        lines.iter().map(|line| format!("{}{:columns$}{line}", self.newline(), "")).collect()
    }

    pub fn line_start(&self, at: usize) -> usize {
        self[..at].rfind('\n').map_or_else(|| yaml::mark_length(self), |end| end + 1)
    }

    pub fn line_end(&self, at: usize) -> usize {
        self[at..].find(['\r', '\n']).map_or(self.len(), |length| at + length)
    }

    pub fn column(&self, at: usize) -> usize {
        at - self.line_start(at)
    }

    pub fn starts_line(&self, at: usize) -> bool {
        self.skip_blanks(self.line_start(at)) == at
    }

    /// Whether the rest of the line is blank or a comment.
    pub fn ends_line(&self, at: usize) -> bool {
        matches!(self[self.skip_blanks(at)..].chars().next(), None | Some('#' | '\r' | '\n'))
    }

    /// The lines that `range` lies on, with one of the line breaks around them.
    pub fn whole_lines(&self, range: Range<usize>) -> Range<usize> {
        let (start, end) = (self.line_start(range.start), self.line_end(range.end));
        match self[end..].find('\n') {
            Some(length) => start..end + length + 1,
            None => self[..start].strip_suffix(self.newline()).map_or(start, str::len)..end,
        }
    }

    /// Whether `node` contains a comment: a `#` outside every key and value.
    pub fn has_comments(&self, node: &Node) -> bool {
        self[node.span.clone()].matches('#').count() > self.hashes_in_scalars(node)
    }

    fn hashes_in_scalars(&self, node: &Node) -> usize {
        let count = |node| self.hashes_in_scalars(node);
        match &node.content {
            _ if matches!(node.sharing, Sharing::Alias | Sharing::Merged) => 0,
            Content::List(items) => items.iter().map(count).sum(),
            Content::Map(pairs) => pairs.iter().map(|(key, value)| count(key) + count(value)).sum(),
            _ => self[node.span.clone()].matches('#').count(),
        }
    }

    pub fn skip_blanks(&self, at: usize) -> usize {
        self.len() - self[at..].trim_start_matches([' ', '\t']).len()
    }

    pub fn after_colon(&self, key: &Node) -> usize {
        self[key.span.end..].find(':').map_or(key.span.end, |gap| key.span.end + gap + 1)
    }

    /// Returns the position of the `-` before the block list item that starts at `at`.
    pub fn dash(&self, mut at: usize) -> usize {
        while self.starts_line(at) && self.line_start(at) > yaml::mark_length(self) {
            at = self.skip_blanks(self.line_start(self.line_start(at) - 1));
            if self[at..].starts_with('-') {
                return at;
            }
        }
        self[..at].rfind('-').unwrap_or(at)
    }

    /// The comma that follows a member of a flow collection, past any comments.
    pub fn comma_after(&self, at: usize) -> Option<usize> {
        Some(yaml::next_token(self, at)).filter(|next| self[*next..].starts_with(','))
    }
}
