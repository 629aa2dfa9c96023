//! Finds typing and pasting mistakes that YAML accepts as text, and names their cause.
//!
//! Tag keys, tag values and group names can hold almost anything, so the checks look mainly at how the text
//! was written: unquoted, continued on a second line, or inside brackets. No cause quotes the text, which may
//! be user data.

use saphyr_parser::ScalarStyle;

use super::yaml::{Node, ParseError, Parsed};
use crate::model::is_invisible;

/// YAML libraries wrap long text near column 80, so a line break after this column is not a mistake.
const WRAP_COLUMN: usize = 72;
const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

const COMMENT: &str = "has a `//` or `/* */` comment, which neither JSON nor YAML allows: \
                       remove the comment, or start it with `#`";
const CURLY: &str = "has curly quotes, which YAML reads as part of the text: type straight ones";
const NO_SPACE: &str = "has no colon and space after its key: write `key: value`";

/// What the text is used for, ordered from the strictest checking to the most lenient.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// In `match`, `exclude` or `ignore`, where a mistake silently matches nothing and no plan reveals it.
    Selection,
    /// A tag's key, a group or a username.
    Name,
    /// A tag's value, which may be any prose.
    TagValue,
}

struct Mistake {
    /// The mistake is an error in this use and the stricter ones, and otherwise a warning.
    refused_up_to: Option<Use>,
    /// The rest of a sentence that starts with "it", such as "has curly quotes".
    cause: String,
}

fn refused(up_to: Use, cause: impl Into<String>) -> Option<Mistake> {
    Some(Mistake { refused_up_to: Some(up_to), cause: cause.into() })
}

fn warned(cause: impl Into<String>) -> Option<Mistake> {
    Some(Mistake { refused_up_to: None, cause: cause.into() })
}

impl Node {
    /// Returns the text, or an error if the way it is written is a mistake for this use. A possible mistake
    /// is added to `warnings` instead.
    pub fn free_text(&self, name: &str, used: Use, warnings: &mut Vec<ParseError>) -> Parsed<&str> {
        let text = self.text(name)?;
        let Some(Mistake { refused_up_to, cause }) = self.mistake() else { return Ok(text) };
        let advice = if self.is_unquoted() { ". If that is intended, put it in quotes" } else { "" };
        let error = self.error(format!("{name} is {}, which {cause}{advice}", self.shown()));
        if refused_up_to >= Some(used) {
            return Err(error);
        }
        warnings.push(error);
        Ok(text)
    }

    /// Returns a sentence to append to an error about this node, or `""` if no typing mistake explains it.
    pub fn likely_cause(&self) -> String {
        self.mistake().map(|mistake| format!(". It {}", mistake.cause)).unwrap_or_default()
    }

    /// Whether this is a script that was written without `|`, so that YAML has joined its lines or dropped
    /// the first as a comment.
    pub fn is_mangled_script(&self) -> bool {
        let written = &self.written;
        if self.is_unquoted() {
            return written.is_below_shebang || (written.starts_line && self.second_line().is_some());
        }
        // A YAML library that folds a script leaves its first line whole.
        let mut lines = written.text.lines().map(|line| line.trim().trim_start_matches(['"', '\'']));
        let typed = lines.find(|line| line.starts_with("#!") || line.starts_with("#cloud-"));
        let read = self.as_str().lines().next().unwrap_or_default().trim_end();
        let joined = typed.filter(|typed| typed.len() < WRAP_COLUMN / 2).and_then(|it| read.strip_prefix(it));
        joined.is_some_and(|rest| rest.starts_with(' '))
    }

    pub fn is_unquoted(&self) -> bool {
        self.written.style == Some(ScalarStyle::Plain)
    }

    /// Returns the most serious mistake. A tie goes to the first listed, which usually causes the others.
    fn mistake(&self) -> Option<Mistake> {
        let found = [
            self.comment(),
            self.invisible_character(),
            self.second_line(),
            self.misplaced_punctuation(),
            self.missing_separator(),
            self.look_alike(),
        ];
        found.into_iter().flatten().rev().max_by_key(|mistake| mistake.refused_up_to)
    }

    fn comment(&self) -> Option<Mistake> {
        let text = &*self.written.text;
        // One word such as //host/share or /*/logs is a path.
        let is_one_word = !text.contains(char::is_whitespace) && !text.ends_with("*/");
        let is_all_comment = text.starts_with("// ") || text.starts_with("/* ");
        refused(if is_all_comment { Use::TagValue } else { Use::Name }, COMMENT)
            .filter(|_| self.is_unquoted() && !is_one_word && has_comment(text))
    }

    /// Checks the text as typed, so an explicit escape such as `\u00a0` is accepted.
    fn invisible_character(&self) -> Option<Mistake> {
        let text = &*self.written.text;
        let is_tab = |c: &char| *c == '\t' && !text.contains('\n');
        let at_edge = text.chars().take(1).chain(text.chars().next_back()).find(|c| is_invisible(*c));
        // Check only after ASCII characters: other scripts and emoji use special spaces and joiners.
        let after_ascii = text.chars().zip(text.chars().skip(1)).filter(|(before, _)| before.is_ascii());
        let inside = after_ascii.map(|(_, c)| c).find(|c| is_invisible(*c) || is_tab(c));
        let up_to = match (self.is_unquoted(), at_edge) {
            (true, Some(_)) => Use::TagValue,
            (true, None) => Use::Name,
            (false, _) => Use::Selection,
        };
        refused(up_to, invisible_cause(at_edge.or(inside)?))
    }

    fn second_line(&self) -> Option<Mistake> {
        if matches!(self.written.style, Some(ScalarStyle::Literal | ScalarStyle::Folded)) {
            let cause =
                "holds a line break from its `|` or `>`: write it on the line of its key, or as a list";
            return refused(Use::Name, cause).filter(|_| self.as_str().contains('\n'));
        }
        let (first, rest) = self.written.text.split_once('\n')?;
        let next = rest.trim_start().lines().next()?.trim_end();
        let is_wrapped = self.written.column + first.chars().count() > WRAP_COLUMN;
        if is_wrapped && !(self.written.is_item && next.starts_with("- ")) {
            None
        } else if next.starts_with("- ") {
            refused(Use::TagValue, "runs into the item on the next line: indent the dashes of a list equally")
        } else if !self.is_unquoted() {
            None
        } else if is_run_together(next) && !next.contains(' ') {
            refused(Use::TagValue, format!("runs into the next line, since that {NO_SPACE}"))
        } else {
            refused(Use::Name, "runs into the next line: add the comma or the dash that is missing")
        }
    }

    fn misplaced_punctuation(&self) -> Option<Mistake> {
        let text = Some(self.as_str()).filter(|_| self.is_unquoted())?;
        let is_bullet = text.starts_with(['-', '•', '·']) || text.starts_with(is_typographic_dash);
        if text.starts_with(CURLY_QUOTES) && text.ends_with(CURLY_QUOTES) {
            refused(if text.matches(CURLY_QUOTES).count() == 2 { Use::TagValue } else { Use::Name }, CURLY)
        } else if text.starts_with(['“', '„', '‘']) {
            refused(Use::Name, CURLY)
        } else if is_bullet && self.written.starts_line {
            refused(Use::Name, "starts like an item of a list: write a plain `-` and then a space")
        } else if text.ends_with([',', ';']) {
            refused(Use::Name, "ends in a comma or a semicolon: remove that")
        } else if text.ends_with(':') {
            refused(Use::Name, "ends in an extra colon: remove that")
        } else if text.ends_with(['"', '\'']) && text.matches(['"', '\'']).count() == 1 {
            refused(Use::Selection, "ends in a quote that was never opened: add the other")
        } else {
            None
        }
    }

    fn missing_separator(&self) -> Option<Mistake> {
        let text = Some(self.as_str()).filter(|_| self.is_unquoted() && self.written.is_item)?;
        let has_any = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        if self.written.in_brackets && has_any(&[" ", ";", "，"]) {
            warned("is read as one item: put a comma between items")
        } else if has_any(&[", ", "; ", " - "]) {
            warned("is read as one item: give each item a line of its own")
        } else {
            None
        }
    }

    fn look_alike(&self) -> Option<Mistake> {
        let text = self.as_str();
        let has_long_dash = text.split_whitespace().any(|word| {
            word.contains(is_typographic_dash) && word.contains(|c: char| c.is_ascii_alphabetic())
        });
        if has_long_dash {
            warned("has a typographic dash, as word processors put for `-`: check that it is meant")
        } else if text.contains(|c| matches!(c, '\u{ff21}'..='\u{ff3a}' | '\u{ff41}'..='\u{ff5a}')) {
            warned(
                "has full-width letters, which AWS treats as different from ordinary ones: check that it is meant",
            )
        } else if text.contains(|c| matches!(c, '\u{300}'..='\u{36f}')) {
            warned(
                "has an accent stored apart from its letter, which AWS treats as different from the usual form: type it again",
            )
        } else if text.starts_with(' ') || text.ends_with(' ') {
            warned("starts or ends with a space: check that it is meant")
        } else {
            None
        }
    }
}

/// Looks for a typing mistake in one line of invalid YAML. Returns the rest of a sentence that starts with
/// "this line".
pub fn in_line(line: &str) -> Option<String> {
    let line = line.split(" #").next().filter(|line| !line.trim_start().starts_with('#'))?;
    let unquoted: String = line.split('"').step_by(2).collect::<Vec<_>>().join("\"");
    let content = unquoted.trim_start();
    // An item such as `- system:masters` is one name, while `- principalArn:arn:…` lacks a space.
    let is_camel_case =
        |item: &&str| item.split(':').next().is_some_and(|key| key.contains(char::is_uppercase));
    let pair = content.strip_prefix("- ").filter(is_camel_case).unwrap_or(content);
    let cause = if let Some(c) = unquoted.chars().find(|c| is_invisible(*c)) {
        return Some(invisible_cause(c));
    } else if has_comment(&unquoted) {
        COMMENT
    } else if content.starts_with("```") {
        "is the fence of a Markdown code block: remove it, at the end too"
    } else if unquoted.contains(CURLY_QUOTES) {
        CURLY
    } else if unquoted[..unquoted.len() - content.len()].contains('\t')
        && !content.starts_with(['"', '}', ']'])
    {
        "is indented with a tab, which YAML does not allow: use spaces"
    } else if content.starts_with('•') || content.starts_with(is_typographic_dash) {
        "starts with a typographic dash or a bullet: write a plain `-`"
    } else if is_run_together(pair) || content.contains('：') {
        NO_SPACE
    } else {
        return None;
    };
    Some(cause.into())
}

/// Whether `text` starts as `key:value`, `key=value` or `key = value` does.
pub fn is_run_together(text: &str) -> bool {
    let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || "_./".contains(c));
    let has_tight_colon = rest.strip_prefix(':').is_some_and(|value| !value.starts_with("//"));
    let is_valid = text.contains(": ") || text.trim_end().ends_with(':');
    rest.len() < text.len() && !is_valid && (has_tight_colon || rest.trim_start().starts_with('='))
}

/// Whether a word starts with `//` or `/*`.
fn has_comment(text: &str) -> bool {
    let starts_word =
        |at: usize| text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || ",{}[]\"".contains(c));
    text.match_indices("//").chain(text.match_indices("/*")).map(|(at, _)| at).any(starts_word)
}

fn is_typographic_dash(c: char) -> bool {
    matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}')
}

fn invisible_cause(c: char) -> String {
    let name = match c {
        '\t' => "a tab",
        '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
        '\u{200b}' | '\u{2060}' | '\u{feff}' => "a zero-width space",
        _ if c.is_whitespace() => "an unusual space",
        _ => "an invisible character",
    };
    let code = u32::from(c);
    format!(
        "has {name} (U+{code:04X}), as pasted text often does: type it again, or write \\u{code:04x} in double quotes"
    )
}
