//! Escapes and unescapes a document's text, because Parameter Store refuses any value containing `{{…}}`.

/// Marks a value as escaped. It goes last so that line numbers match the file's.
const MARK: &str = "\n# undrift: braces escaped, v1";

/// Returns the value to store in a parameter. Text without `{{` is unchanged. Otherwise a backslash is
/// inserted after each `{` that is followed by `{` or a backslash, and a marker line is appended. For
/// example, `{{x}}` becomes `{\{x}}`.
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

/// Reverses [`to_stored`] exactly. A value without the marker, such as one from another tool, is unchanged.
pub fn from_stored(stored: &str) -> String {
    // Someone may have added lines below the mark in the console.
    match stored.rsplit_once(MARK) {
        Some((before, after)) => [before, after].concat().replace("{\\", "{"),
        None => stored.into(),
    }
}
