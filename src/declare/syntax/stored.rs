//! A document's text as Parameter Store holds it, which refuses any value with `{{…}}` in it.

/// Ends an escaped value. At the end, it leaves every line with the number that it has in the file.
const MARK: &str = "\n# undrift: braces escaped, v1";

/// The value to put in a parameter. Text with no `{{` is stored as it is. Otherwise a backslash goes
/// after each `{` that a `{` or a backslash follows, and a last line says so.
pub fn to_stored(text: &str) -> String {
    if !text.contains("{{") && !text.contains(MARK) {
        return text.into();
    }
    let mut stored = String::with_capacity(text.len() + MARK.len());
    for c in text.chars() {
        if matches!(c, '{' | '\\') && stored.ends_with('{') {
            stored.push('\\');
        }
        stored.push(c);
    }
    stored + MARK
}

/// The very text that [`to_stored`] was given. What another tool stored is returned as it stands.
pub fn from_stored(stored: &str) -> String {
    // Someone may have added lines below the mark in the console.
    match stored.rsplit_once(MARK) {
        Some((before, after)) => [before, after].concat().replace("{\\", "{"),
        None => stored.into(),
    }
}
