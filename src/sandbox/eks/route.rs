//! EKS's REST routes.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::sandbox::wire::{Answer, Params, Refusal};

/// The action of a request, and its parameters: those in the body together with those in the URL.
pub fn decode(method: &str, uri: &http::Uri, mut params: Value) -> Answer<(String, Value)> {
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    let action = match (method, path.as_slice()) {
        ("GET", ["clusters"]) => "ListClusters",
        ("GET", ["clusters", _]) => "DescribeCluster",
        ("POST", ["clusters", _, "update-config"]) => "UpdateClusterConfig",
        ("GET", ["clusters", _, "updates"]) => "ListUpdates",
        ("GET", ["clusters", _, "updates", _]) => "DescribeUpdate",
        ("GET", ["clusters", _, "access-entries"]) => "ListAccessEntries",
        ("POST", ["clusters", _, "access-entries"]) => "CreateAccessEntry",
        ("GET", ["clusters", _, "access-entries", _]) => "DescribeAccessEntry",
        ("POST", ["clusters", _, "access-entries", _]) => "UpdateAccessEntry",
        ("DELETE", ["clusters", _, "access-entries", _]) => "DeleteAccessEntry",
        ("GET", ["clusters", _, "access-entries", _, "access-policies"]) => "ListAssociatedAccessPolicies",
        ("POST", ["clusters", _, "access-entries", _, "access-policies"]) => "AssociateAccessPolicy",
        ("DELETE", ["clusters", _, "access-entries", _, "access-policies", _]) => "DisassociateAccessPolicy",
        ("GET", ["access-policies"]) => "ListAccessPolicies",
        ("GET", ["tags", _]) => "ListTagsForResource",
        ("POST", ["tags", _]) => "TagResource",
        ("DELETE", ["tags", _]) => "UntagResource",
        _ => return Err(Refusal::unknown(&format!("{method} {}", uri.path()))),
    };
    for pair in path.chunks_exact(2) {
        let name = match pair[0] {
            "clusters" => "clusterName",
            "access-entries" => "principalArn",
            "access-policies" => "policyArn",
            "updates" => "updateId",
            _ => "resourceArn",
        };
        params[name] = percent_decode_str(pair[1]).decode_utf8_lossy().into();
    }
    for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        params[name.as_ref()] = match name.as_ref() {
            "tagKeys" => params.list("tagKeys").iter().cloned().chain([value.into()]).collect(),
            _ => value.into(),
        };
    }
    Ok((action.to_owned(), params))
}
