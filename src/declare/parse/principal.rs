//! Whom an item of `accessEntries` is for: an ARN, a permission set or a role's name.

use super::names;
use crate::declare::syntax::yaml::{Node, Parsed};
use crate::model::{Arn, Principal, PrincipalName};

pub const ARN: &str = "principalArn";
/// An entry has exactly one of these keys.
pub const KEYS: [&str; 3] = [ARN, PrincipalName::PERMISSION_SET, PrincipalName::ROLE];

/// IAM gives names that start so only to service-linked roles.
const SERVICE_LINKED_PREFIX: &str = "AWSServiceRoleFor";
const SERVICE_LINKED: &str = "only EKS manages the entry of a service-linked role: leave it out";

pub struct Listed<'a> {
    /// The value in the document, for errors.
    pub node: &'a Node,
    /// The ARN, or a [`PrincipalName`] as text.
    pub principal: String,
    /// This is the same for all spellings of one principal.
    pub identity: String,
    pub is_role: bool,
}

pub fn read(item: &Node) -> Parsed<Listed<'_>> {
    let mut given = KEYS.into_iter().filter_map(|key| Some((key, item.get(key)?)));
    match (given.next(), given.next()) {
        (None, _) => Err(item.error("an entry needs a principalArn, a permissionSet or a roleName")),
        (Some((first, _)), Some((second, node))) => {
            Err(node.error(format!("an entry has both {first} and {second}: keep one")))
        }
        (Some((ARN, node)), None) => {
            let principal = by_arn(node)?;
            let (identity, is_role) = (principal.identity(), principal.is_role);
            Ok(Listed { node, principal: node.as_str().into(), identity, is_role })
        }
        (Some((key, node)), None) => {
            let principal = by_name(key, node)?.to_string();
            Ok(Listed { node, identity: principal.to_ascii_lowercase(), principal, is_role: true })
        }
    }
}

/// Returns the key and the value by which a document lists `principal`, which is as in [`Listed`].
pub fn spelling(principal: &str) -> (&'static str, String) {
    PrincipalName::parse(principal).map_or((ARN, principal.into()), |name| (name.key(), name.text().into()))
}

pub fn by_arn(arn: &Node) -> Parsed<Principal<'_>> {
    let what = match PrincipalName::new(PrincipalName::ROLE, arn.as_str()) {
        Some(_) => "the ARN of an IAM role or user; a name goes under roleName or permissionSet",
        None => "the ARN of an IAM role or user, such as arn:aws:iam::123456789012:role/dev",
    };
    let principal = Principal::parse(arn.as_str())
        .filter(|principal| principal.name.len() <= PrincipalName::longest(PrincipalName::ROLE))
        .filter(|_| {
            Arn::parse(arn.as_str()).is_some_and(|arn| names::is_iam(&arn) && !arn.resource.contains("arn:"))
        })
        .ok_or_else(|| arn.expected(ARN, what))?;
    names::refuse_stray_comma(arn, ARN)?;
    if principal.is_service_linked() {
        return Err(arn.error(SERVICE_LINKED));
    }
    Ok(principal)
}

fn by_name(key: &str, node: &Node) -> Parsed<PrincipalName> {
    let text = node.as_str();
    let is_role = key == PrincipalName::ROLE;
    if let Some(meant) = PrincipalName::in_role_name(text).filter(|_| !is_role) {
        return Err(node.expected(key, &format!("the permission set's own name, which is {}", meant.text())));
    }
    if is_role && text.starts_with(SERVICE_LINKED_PREFIX) {
        return Err(node.error(SERVICE_LINKED));
    }
    names::refuse_stray_comma(node, key)?;
    PrincipalName::new(key, text).ok_or_else(|| {
        let longest = PrincipalName::longest(key);
        let what = match (text.starts_with("arn:"), is_role) {
            (true, true) => "a role's name; an ARN goes under principalArn".into(),
            (true, false) => "the name that IAM Identity Center shows, such as PlatformAdmin".into(),
            (false, true) if text.contains('/') => "a role's name, without its path".into(),
            (false, _) => format!("a name of 1 to {longest} letters, digits and `+=,.@_-`"),
        };
        node.expected(key, &what)
    })
}
