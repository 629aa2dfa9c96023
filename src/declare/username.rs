//! Usernames, where `${SessionName}` stands for EKS's `{{SessionName}}`, which SSM refuses.

use super::yaml::{Node, Parsed};

const PLACEHOLDERS: [&str; 5] =
    ["SessionName", "SessionNameRaw", "AccountID", "AccessKeyID", "EC2PrivateDNSName"];
const RESERVED: [&str; 5] = ["system:", "eks:", "aws:", "amazon:", "iam:"];

/// The username in EKS's spelling, or `None` for the one that EKS would choose.
pub fn read(node: &Node) -> Parsed<Option<String>> {
    if node.is_null() {
        return Ok(None);
    }
    let name = expand(node.filled_text("username")?).ok_or_else(|| {
        let known = PLACEHOLDERS.join(", ");
        node.fault(format!(
            "username has an unknown placeholder: EKS has {known}, and `$${{` is a plain `${{`"
        ))
    })?;
    if let Some(prefix) = RESERVED.iter().find(|prefix| name.starts_with(**prefix)) {
        return Err(node.fault(format!("EKS refuses a username that starts with `{prefix}`")));
    }
    let session = ["{{SessionName}}", "{{SessionNameRaw}}"].iter().filter_map(|mark| name.find(mark)).min();
    if session.is_some_and(|at| !name[..at].contains(':')) {
        return Err(
            node.fault("EKS needs a colon somewhere before the session's name, as in dev:${SessionName}")
        );
    }
    Ok(Some(name))
}

fn expand(mut typed: &str) -> Option<String> {
    let mut name = String::new();
    while let Some((before, after)) = typed.split_once("${") {
        name.push_str(before);
        if before.ends_with('$') {
            name.push('{');
            typed = after;
        } else {
            let (placeholder, rest) =
                after.split_once('}').filter(|(word, _)| PLACEHOLDERS.contains(word))?;
            name.extend(["{{", placeholder, "}}"]);
            typed = rest;
        }
    }
    Some(name + typed)
}

/// How a document spells `name`: with `${…}` if that reads back the same, so that any tool can store it.
pub fn spell(name: &str) -> String {
    let escaped = name.replace("${", "$${");
    let respell =
        |text: String, word: &&str| text.replace(&["{{", word, "}}"].concat(), &["${", word, "}"].concat());
    let spelt = PLACEHOLDERS.iter().fold(escaped.clone(), respell);
    if expand(&spelt).as_deref() == Some(name) { spelt } else { escaped }
}
