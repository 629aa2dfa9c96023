//! Formats values as YAML or JSON that undrift and other tools read back unchanged.

use serde_json::Value as Json;

use crate::model::{is_invisible, printable};

/// The longest list that stays on its key's line.
const LIST_WIDTH: usize = 70;

/// `value` on one line, as JSON or in YAML's flow style.
pub fn inline(value: &Json, json: bool) -> String {
    match value {
        Json::String(text) => scalar(text, json),
        Json::Array(items) => {
            format!("[{}]", items.iter().map(|item| list_item(item, json)).collect::<Vec<_>>().join(", "))
        }
        Json::Object(pairs) => {
            format!(
                "{{{}}}",
                pairs.iter().map(|(key, value)| pair(key, value, json)).collect::<Vec<_>>().join(", ")
            )
        }
        _ => value.to_string(),
    }
}

/// Quotes an item with a space in it, which would otherwise look as if a comma were missing.
fn list_item(item: &Json, json: bool) -> String {
    inline(item, json || item.as_str().is_some_and(|text| text.contains(' ')))
}

pub fn pair(key: &str, value: &Json, json: bool) -> String {
    format!("{}: {}", scalar(key, json), inline(value, json))
}

/// Whether `value` reads best on the line of its `key`.
pub fn stays_inline(key: &str, value: &Json) -> bool {
    let is_short = || inline(value, false).len() <= LIST_WIDTH;
    match value {
        Json::Array(items) => !items.iter().any(Json::is_object) && is_short(),
        Json::Object(pairs) => pairs.is_empty() || (key == "accessScope" && is_short()),
        _ => true,
    }
}

/// `value` in block style, as lines without their endings.
pub fn lines(value: &Json) -> Vec<String> {
    let mut all = Vec::new();
    match value {
        Json::Object(pairs) => {
            for (key, value) in pairs {
                if stays_inline(key, value) {
                    all.push(pair(key, value, false));
                } else {
                    all.push(format!("{}:", scalar(key, false)));
                    all.extend(lines(value).iter().map(|line| format!("  {line}")));
                }
            }
        }
        Json::Array(items) => {
            for item in items {
                let margins = std::iter::once("- ").chain(std::iter::repeat("  "));
                all.extend(margins.zip(lines(item)).map(|(margin, line)| format!("{margin}{line}")));
            }
        }
        _ => all.push(list_item(value, false)),
    }
    all
}

pub fn document(value: &Json) -> String {
    lines(value).join("\n") + "\n"
}

fn scalar(text: &str, json: bool) -> String {
    // Words that some YAML parsers read as a boolean or null.
    const WORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let is_plain = text.starts_with(|c: char| c.is_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_alphanumeric() || "_-./:@+= ".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.split(' ').any(|word| word.starts_with("//"))
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_plain && !json {
        return text.into();
    }
    // JSON escapes are valid in YAML, but JSON leaves some characters raw that YAML or a terminal mishandles.
    let mut quoted = String::new();
    for c in Json::from(text).to_string().chars() {
        let alone = c.to_string();
        if printable(&alone) != alone || is_invisible(c) || matches!(c, '\u{fffe}' | '\u{ffff}') {
            quoted.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            quoted.push(c);
        }
    }
    quoted
}
