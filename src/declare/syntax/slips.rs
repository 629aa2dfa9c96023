//! Finds typing and pasting mistakes that YAML accepts as text, and names their cause.
//!
//! Tag keys, tag values and group names can hold almost anything, so their content proves little. How
//! the parser found them written does: unquoted, continued on a second line, or inside brackets. No
//! cause quotes the text, which may be user data.

use saphyr_parser::ScalarStyle;

use super::yaml::{Node, ParseError, Parsed};
use crate::model::is_invisible;

/// Programs that write YAML wrap long text near column 80, so a break after this column is no slip.
const WRAP_COLUMN: usize = 72;
const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

const COMMENT: &str = "has a `//` or `/* */` comment, which neither JSON nor YAML allows: \
                       remove the comment, or start it with `#`";
const CURLY: &str = "has curly quotes, which YAML takes for letters: type straight ones";
const NO_SPACE: &str = "has no colon and space after its key: write `key: value`";

/// What a text is used for, from the use that refuses the most slips to the one that refuses the fewest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// In `match`, `exclude` or `ignore`, where a slip selects nothing and shows in no plan.
    Selection,
    /// A tag's key, a group or a username.
    Name,
    /// A tag's value, which may be any prose.
    TagValue,
}

struct Slip {
    /// The slip is an error in this use and the stricter ones, and otherwise a warning.
    refused_up_to: Option<Use>,
    /// Follows "it".
    cause: String,
}

fn refused(up_to: Use, cause: impl Into<String>) -> Option<Slip> {
    Some(Slip { refused_up_to: Some(up_to), cause: cause.into() })
}

fn warned(cause: impl Into<String>) -> Option<Slip> {
    Some(Slip { refused_up_to: None, cause: cause.into() })
}

impl Node {
    /// Its text, unless the way it is written shows a slip. A doubtful case adds to `warnings`.
    pub fn free_text(&self, name: &str, used: Use, warnings: &mut Vec<ParseError>) -> Parsed<&str> {
        let text = self.text(name)?;
        let Some(Slip { refused_up_to, cause }) = self.slip() else { return Ok(text) };
        let advice = if self.is_unquoted() { ". If it is meant so, put it in quotes" } else { "" };
        let fault = self.fault(format!("{name} is {}, which {cause}{advice}", self.shown()));
        if refused_up_to >= Some(used) {
            return Err(fault);
        }
        warnings.push(fault);
        Ok(text)
    }

    /// A sentence to add to an error about this node, or nothing if no slip explains the error.
    pub fn likely_cause(&self) -> String {
        self.slip().map(|slip| format!(". It {}", slip.cause)).unwrap_or_default()
    }

    pub fn is_unquoted(&self) -> bool {
        self.written.style == Some(ScalarStyle::Plain)
    }

    /// The gravest slip. Of equals, the one that is listed first explains the others.
    fn slip(&self) -> Option<Slip> {
        let found = [
            self.comment(),
            self.invisible_character(),
            self.second_line(),
            self.stray_punctuation(),
            self.missing_separator(),
            self.look_alike(),
        ];
        found.into_iter().flatten().rev().max_by_key(|slip| slip.refused_up_to)
    }

    fn comment(&self) -> Option<Slip> {
        let text = &*self.written.text;
        // One word such as //host/share or /*/logs is a path.
        let is_one_word = !text.contains(char::is_whitespace) && !text.ends_with("*/");
        let is_all_comment = text.starts_with("// ") || text.starts_with("/* ");
        refused(if is_all_comment { Use::TagValue } else { Use::Name }, COMMENT)
            .filter(|_| self.is_unquoted() && !is_one_word && has_comment(text))
    }

    /// It looks at the text as typed, so that an escape such as `\u00a0` is taken as meant.
    fn invisible_character(&self) -> Option<Slip> {
        let text = &*self.written.text;
        let is_tab = |c: &char| *c == '\t' && !text.contains('\n');
        let at_edge = text.chars().take(1).chain(text.chars().next_back()).find(|c| is_invisible(*c));
        // Other scripts and emoji have spaces and joiners of their own.
        let after_ascii = text.chars().zip(text.chars().skip(1)).filter(|(before, _)| before.is_ascii());
        let inside = after_ascii.map(|(_, c)| c).find(|c| is_invisible(*c) || is_tab(c));
        let up_to = match (self.is_unquoted(), at_edge) {
            (true, Some(_)) => Use::TagValue,
            (true, None) => Use::Name,
            (false, _) => Use::Selection,
        };
        refused(up_to, invisible_cause(at_edge.or(inside)?))
    }

    fn second_line(&self) -> Option<Slip> {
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
            refused(Use::TagValue, "takes in the item on the next line: indent the dashes of a list equally")
        } else if !self.is_unquoted() {
            None
        } else if is_run_together(next) && !next.contains(' ') {
            refused(Use::TagValue, format!("takes in the next line, since that {NO_SPACE}"))
        } else {
            refused(Use::Name, "takes in the next line: add the comma or the dash that is missing")
        }
    }

    fn stray_punctuation(&self) -> Option<Slip> {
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
            refused(Use::Name, "ends in a colon too many: remove that")
        } else if text.ends_with(['"', '\'']) && text.matches(['"', '\'']).count() == 1 {
            refused(Use::Selection, "ends in a quote that was never opened: add the other")
        } else {
            None
        }
    }

    fn missing_separator(&self) -> Option<Slip> {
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

    fn look_alike(&self) -> Option<Slip> {
        let text = self.as_str();
        let has_long_dash = text.split_whitespace().any(|word| {
            word.contains(is_typographic_dash) && word.contains(|c: char| c.is_ascii_alphabetic())
        });
        if has_long_dash {
            warned("has a typographic dash, as word processors put for `-`: check that it is meant")
        } else if text.contains(|c| matches!(c, '\u{ff21}'..='\u{ff3a}' | '\u{ff41}'..='\u{ff5a}')) {
            warned("has full-width letters, which AWS tells from ordinary ones: check that it is meant")
        } else if text.contains(|c| matches!(c, '\u{300}'..='\u{36f}')) {
            warned(
                "has an accent stored apart from its letter, which AWS tells from the usual form: type it again",
            )
        } else if text.starts_with(' ') || text.ends_with(' ') {
            warned("starts or ends with a space: check that it is meant")
        } else {
            None
        }
    }
}

/// The slip in one line of a text that the parser refused, if the line shows any. It follows "the line".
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
    let is_sound = text.contains(": ") || text.trim_end().ends_with(':');
    rest.len() < text.len() && !is_sound && (has_tight_colon || rest.trim_start().starts_with('='))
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
