//! Detects responses that lack a member which the API always sends.

use super::{Api, Failure, Fault};

/// Returns the member of a reply, or a failure if it is missing. The SDK reads an empty body from a
/// proxy as a reply with no members, which must not be taken for an empty list.
pub(super) fn required<T>(api: Api, member: &str, value: Option<T>) -> Result<T, Failure> {
    value.ok_or_else(|| Failure::new(api, Fault::Unavailable, format!("the answer has no {member}")))
}
