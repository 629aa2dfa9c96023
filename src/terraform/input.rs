//! Tells the output of `show -json` from all that may be given in its place.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::error::Category;

/// Ten times the plan of some 5,000 resources.
pub const LARGEST_INPUT: u64 = 512 << 20;

/// What is wrong with a file, and what to do. It completes a sentence that begins with the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plan,
    State,
}

/// What the keys at the top of a file say that it is.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Signs {
    format_version: Option<String>,
    lineage: Option<IgnoredAny>,
    encrypted_data: Option<IgnoredAny>,
    #[serde(rename = "@level")]
    log_level: Option<IgnoredAny>,
}

pub(super) trait Shown: DeserializeOwned {
    const FORM: Form;

    /// Returns the file's `format_version`, and whether it has `planned_values`.
    fn signs(&self) -> (Option<&str>, bool);
}

impl Form {
    fn refuse(self, cause: &str) -> InputError {
        let command =
            if self == Self::Plan { "terraform show -json PLANFILE" } else { "terraform show -json" };
        InputError(format!("{cause}. Give the output of `{command}`"))
    }
}

/// Reads a plan or a state. What `T` has no field for is passed over, and is never held in memory.
pub(super) fn read<T: Shown>(bytes: &[u8]) -> Result<T, InputError> {
    let text = utf8(bytes);
    let (text, form) = (text.trim_ascii(), T::FORM);
    let shown = serde_json::from_slice::<T>(text).map_err(|error| form.refuse(&cause(text, Some(&error))))?;
    match shown.signs() {
        (None, _) => Err(form.refuse(&cause(text, None))),
        (Some(version), _) if !is_known(version) => Err(InputError(UNKNOWN_VERSION.into())),
        (_, false) if form == Form::Plan => Err(form.refuse("is a state, and not a plan")),
        (_, true) if form == Form::State => Err(form.refuse("is a plan, and not a state")),
        _ => Ok(shown),
    }
}

const UNKNOWN_VERSION: &str = "has a format_version that this release does not know: upgrade undrift";

fn is_known(version: &str) -> bool {
    matches!(version.split('.').next(), Some("0" | "1"))
}

/// PowerShell writes a redirected output with a byte-order mark, and its older versions write UTF-16.
fn utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    let decode = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = rest.as_chunks().0.iter().map(|pair| unit(*pair));
        let characters = char::decode_utf16(units).map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER));
        Cow::Owned(String::from_iter(characters).into_bytes())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => decode(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Cow::Borrowed(rest),
    }
}

/// serde's own message is never used, since it may quote a secret.
fn cause(text: &[u8], error: Option<&serde_json::Error>) -> String {
    let wrapped = "has other text around its JSON, as a wrapper adds. With GitHub's setup action, set \
                   `terraform_wrapper: false` or `tofu_wrapper: false`";
    let first = serde_json::Deserializer::from_slice(text).into_iter::<Signs>().next();
    let cause = match (text, first) {
        ([], _) => "is empty",
        ([b'P', b'K', 3, 4, ..], _) => "is a saved plan, which only Terraform can read",
        ([b'{', ..], Some(Ok(signs))) => match signs {
            Signs { encrypted_data: Some(_), .. } => "is encrypted, and `tofu show -json` decrypts it",
            Signs { lineage: Some(_), .. } => {
                "is a raw state file, whose format Terraform does not keep stable"
            }
            Signs { log_level: Some(_), .. } => "is the log of `plan -json` or `apply -json`",
            Signs { format_version: None, .. } => {
                "has no format_version, so it is not Terraform's or is wrapped in other JSON"
            }
            Signs { format_version: Some(version), .. } if !is_known(&version) => UNKNOWN_VERSION,
            _ if error.is_some_and(|error| error.classify() == Category::Syntax) => wrapped,
            _ => "is not laid out as Terraform writes it",
        },
        ([b'{', ..], Some(Err(error))) if error.is_eof() => "is cut short",
        ([b'{', ..], _) => "is not valid JSON",
        ([b'"', ..], _) => "is wrapped in a JSON string",
        _ if text.windows(14).any(|word| word == b"format_version") => wrapped,
        _ => "is not JSON",
    };
    match error.filter(|_| cause.starts_with("is not") && text.starts_with(b"{")) {
        Some(error) => format!("{cause}, at line {} and column {}", error.line(), error.column()),
        None => cause.into(),
    }
}
