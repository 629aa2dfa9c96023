//! Reads from a role's trust policy who can assume the role.

use aws_sdk_iam::Client;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::failure::found;
use super::reply::required;
use super::{Api, Aws, Failure};
use crate::model::Trust;

impl Aws {
    /// `role_name` has no path, and names a role of the managed account.
    pub async fn trust(&self, role_name: &str) -> Result<Trust, Failure> {
        let api = Api::GetRole;
        let request = Client::new(&self.shared.config).get_role().role_name(role_name);
        let Some(output) = found(self.call(api, || request.clone().send()).await)? else {
            return Ok(Trust::NoRole);
        };
        let encoded = output.role.and_then(|role| role.assume_role_policy_document).unwrap_or_default();
        required(api, "trust policy", trust_in(&percent_decode_str(&encoded).decode_utf8_lossy()))
    }
}

/// Conditions and denials are not evaluated. They can only narrow who is allowed, so ignoring them never
/// lets a role pass wrongly. Returns `None` if `policy` is not a policy.
fn trust_in(policy: &str) -> Option<Trust> {
    let policy: Value = serde_json::from_str(policy).ok()?;
    let statements = match &policy["Statement"] {
        Value::Array(statements) => statements,
        one @ Value::Object(_) => std::slice::from_ref(one),
        _ => return None,
    };
    let allows_only_services = |statement: &Value| {
        let kinds = statement["Principal"].as_object();
        statement["Effect"] == "Deny"
            || (statement.get("NotPrincipal").is_none()
                && kinds.is_some_and(|kinds| kinds.keys().all(|kind| kind == "Service")))
    };
    Some(if statements.iter().all(allows_only_services) { Trust::OnlyServices } else { Trust::Others })
}
