//! Calls of EKS.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::cloudtrail::Call;
use super::{RouteError, Routed, resource, sweep, trigger};

pub fn route(call: &Call) -> Routed {
    match call.name {
        "AssociateAccessPolicy"
        | "CreateAccessEntry"
        | "CreateCluster"
        | "DeleteAccessEntry"
        | "DisassociateAccessPolicy"
        | "UpdateAccessEntry"
        | "UpdateClusterConfig" => cluster_or_entry(call),
        "TagResource" | "UntagResource" => match arn(&call.request["resourceArn"]) {
            Some(arn) => resource::tagged([&*arn], "resourceArn", &call.cause),
            None => sweep(&call.cause),
        },
        _ => Ok(Vec::new()),
    }
}

fn cluster_or_entry(call: &Call) -> Routed {
    let parts = [call.request, &call.response["accessEntry"]];
    let Some(name) = parts.iter().find_map(|part| part["name"].as_str().or(part["clusterName"].as_str()))
    else {
        return sweep(&call.cause);
    };
    let cluster = resource::cluster(name).ok_or(RouteError::BadField("cluster name"))?;
    // Without a principal that is a role or a user, the whole cluster is looked at.
    let principal = parts.iter().find_map(|part| arn(&part["principalArn"]));
    let entry = principal.and_then(|principal| format!("{cluster}/{principal}").parse().ok());
    Ok(vec![trigger(entry.unwrap_or(cluster), &call.cause)])
}

/// An ARN that travelled in the URL is recorded percent-encoded. One from the body is plain, and is
/// left alone, since an IAM path may hold a `%`.
fn arn(value: &Value) -> Option<Cow<'_, str>> {
    let text = value.as_str()?;
    Some(if text.starts_with("arn:") { text.into() } else { percent_decode_str(text).decode_utf8_lossy() })
}
