//! Small conversions of users' text.

use sha2::{Digest, Sha256};

/// The first 64 bits of a SHA-256, in hex: enough to tell values apart, short enough to store.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// Whether a terminal or a mail reader would act on `c`. The ranges are Unicode's line separators
/// and the marks that reorder text.
fn acts(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with nothing in it that acts.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// The same JSON, with escapes for those characters that act and that JSON lets stand.
pub fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= ' ' && acts(c) { shown += &format!("\\u{:04x}", u32::from(c)) } else { shown.push(c) }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_become_visible_and_letters_stay() {
        assert_eq!(printable("naïve\n\x1b[2J\u{202e}"), r"naïve\n\u{1b}[2J\u{202e}");
    }
}
