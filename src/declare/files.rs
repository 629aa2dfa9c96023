//! A folder that mirrors the parameters, and what Parameter Store asks of each.

use std::path::{Path, PathBuf};

use super::parse::document::Document;
use super::syntax::yaml::{self, ParseError, Parsed};
use super::{DocumentError, Place, to_stored};
use crate::model::is_parameter_char;

/// The most that a standard parameter holds.
pub const MAX_STORED_BYTES: usize = 4096;
/// The most that an advanced parameter holds, which only other tools create.
const MAX_ADVANCED_CHARACTERS: usize = 8192;
const MAX_LEVELS: usize = 15;
/// SSM's 1,011 count the start of the ARN, which has up to some 60 characters.
const MAX_NAME: usize = 950;

/// The parameter for a file, given the file's path inside the folder. `None` unless the path ends
/// in `.yaml`, `.yml` or `.json`. Whether the name is a good one is for [`validate`] to say.
pub fn parameter_name(prefix: &str, file: &Path) -> Option<String> {
    let ending = file.extension()?.to_ascii_lowercase();
    ["yaml", "yml", "json"].iter().any(|known| ending == *known).then(|| {
        let stem = file.with_extension("");
        stem.iter().fold(prefix.into(), |name: String, level| format!("{name}/{}", level.to_string_lossy()))
    })
}

/// Where in the folder a parameter's text goes: in a `.json` file if it is JSON, or else in a `.yaml`.
/// `None` if the parameter is no document, or has a level such as `..` that would leave the folder.
pub fn file_path(prefix: &str, parameter_name: &str, text: &str) -> Option<PathBuf> {
    check_name(prefix, parameter_name).ok()?;
    let ending = if yaml::is_json(text) { "json" } else { "yaml" };
    Some(format!("{}.{ending}", &parameter_name[prefix.len() + 1..]).split('/').collect())
}

/// Checks all that can be checked offline of one file's text: that SSM would take its name, that
/// the name is a [`Place`], that the document is sound, and that it fits a standard parameter.
/// Returns its warnings.
pub fn validate(prefix: &str, parameter_name: &str, text: &str) -> Result<Vec<String>, DocumentError> {
    checked(prefix, parameter_name, text).map_err(|fault| DocumentError::new(parameter_name, fault))
}

/// As [`validate`], for a file that may never have to be stored. One that only an advanced parameter
/// holds gets a warning, since it may have been pulled from such a parameter.
pub fn review(prefix: &str, parameter_name: &str, text: &str) -> Result<Vec<DocumentError>, DocumentError> {
    let named = |fault| DocumentError::new(parameter_name, fault);
    let mut warnings = parse(prefix, parameter_name, text).map_err(named)?.warnings();
    match check_size(text) {
        Ok(()) => {}
        Err(fault) if text.replace("\r\n", "\n").chars().count() > MAX_ADVANCED_CHARACTERS => {
            return Err(named(fault));
        }
        Err(ParseError { message, .. }) => {
            warnings.push(ParseError::new(format!(
                "`push` refuses it unless it is stored already, since {message}"
            )));
        }
    }
    Ok(warnings.into_iter().map(named).collect())
}

pub(super) fn checked(prefix: &str, name: &str, text: &str) -> Parsed<Vec<String>> {
    let document = parse(prefix, name, text)?;
    check_size(text)?;
    Ok(document.warnings().into_iter().map(|warning| warning.message).collect())
}

fn parse(prefix: &str, name: &str, text: &str) -> Parsed<Document> {
    Document::parse(name, &check_name(prefix, name)?, text)
}

fn check_size(text: &str) -> Parsed<()> {
    let size = to_stored(text).len();
    if size > MAX_STORED_BYTES {
        return Err(ParseError::new(format!(
            "it would take {size} bytes, and a parameter holds {MAX_STORED_BYTES}: spread a cluster's entries \
             over more documents, or move some of an instance's fields to a shared one"
        )));
    }
    Ok(())
}

fn check_name(prefix: &str, name: &str) -> Parsed<Place> {
    let levels = || name.split('/').skip(1);
    let first = levels().next().unwrap_or_default().to_ascii_lowercase();
    let message = if let Some(c) = name.chars().find(|c| !is_parameter_char(*c)) {
        format!("SSM allows no {c:?} in a name: rename it with letters, digits, `_`, `.` and `-`")
    } else if levels().any(|level| level.chars().all(|c| c == '.')) {
        "a level of its name is empty or only dots: rename it".into()
    } else if first.starts_with("aws") || first.starts_with("ssm") {
        "SSM keeps names that start with aws or ssm to itself: choose another prefix".into()
    } else if levels().count() > MAX_LEVELS {
        format!("SSM allows {MAX_LEVELS} levels in a name, the prefix included: use fewer folders")
    } else if name.len() > MAX_NAME {
        format!("its name has {} characters, and there is room for {MAX_NAME}: shorten it", name.len())
    } else if let Some(place) = Place::of(prefix, name) {
        return Ok(place);
    } else {
        "no document is read from here: move it to instances/INSTANCE_ID, clusters/CLUSTER/NAME or shared/NAME".into()
    };
    Err(ParseError::new(message))
}
