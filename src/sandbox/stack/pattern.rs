//! EventBridge's event patterns.

use serde_json::Value;
use wildmatch::WildMatchPattern;

/// Whether an event matches a pattern. An operator that the sandbox does not know matches nothing.
pub fn pattern_matches(pattern: &Value, event: &Value) -> bool {
    matches_at(pattern, Some(event))
}

fn matches_at(pattern: &Value, found: Option<&Value>) -> bool {
    match (pattern, found) {
        // An array in an event matches if any element does, and an empty one is no value at all.
        (_, Some(Value::Array(items))) if items.is_empty() => matches_at(pattern, None),
        (_, Some(Value::Array(items))) => items.iter().any(|item| matches_at(pattern, Some(item))),
        (Value::Object(members), _) => members.iter().all(|(key, wanted)| match (key.as_str(), wanted) {
            ("$or", Value::Array(branches)) => branches.iter().any(|branch| matches_at(branch, found)),
            _ => matches_at(wanted, found.and_then(|found| found.get(key))),
        }),
        // Only leaves can be matched, even by `exists`.
        (Value::Array(choices), _) => {
            choices.iter().any(|choice| accepts(choice, found.filter(|found| !found.is_object())))
        }
        _ => false,
    }
}

fn accepts(choice: &Value, leaf: Option<&Value>) -> bool {
    let Some((operator, operand)) = choice.as_object().and_then(|members| members.iter().next()) else {
        return leaf == Some(choice);
    };
    let text = |test: fn(&str, &str) -> bool| {
        let operands = operand.as_array().map_or(std::slice::from_ref(operand), Vec::as_slice);
        let leaf = leaf.and_then(Value::as_str);
        leaf.is_some_and(|leaf| operands.iter().filter_map(Value::as_str).any(|operand| test(leaf, operand)))
    };
    match (operator.as_str(), operand) {
        ("exists", _) => *operand == leaf.is_some(),
        ("prefix", _) => text(|leaf, prefix| leaf.starts_with(prefix)),
        ("suffix", _) => text(|leaf, suffix| leaf.ends_with(suffix)),
        ("equals-ignore-case", _) => text(str::eq_ignore_ascii_case),
        // A question mark is no wildcard here.
        ("wildcard", _) => text(|leaf, glob| WildMatchPattern::<'*', '\0'>::new(glob).matches(leaf)),
        ("anything-but", Value::Array(barred)) => leaf.is_some_and(|leaf| !barred.contains(leaf)),
        ("anything-but", barred) => leaf.is_some() && !accepts(barred, leaf),
        _ => false,
    }
}
