//! Small plans and states, laid out as `show -json` prints them.
//!
//! In a resource's attributes, the text `?` is an unknown value, and a text that starts with `!` is sensitive.

use serde_json::{Value, json};
use undrift::sandbox::{ACCOUNT, policy_arn, role_arn};

pub const SECRET: &str = "hunter2-is-the-secret";

/// Returns `base` with the members of `more`. A null removes one.
pub fn with(base: &Value, more: Value) -> Value {
    let mut merged = base.as_object().unwrap().clone();
    merged.extend(more.as_object().unwrap().clone());
    merged.retain(|_, value| !value.is_null());
    merged.into()
}

/// An instance as state has it, with what AWS filled in.
pub fn instance(id: &str) -> Value {
    json!({
        "id": id, "arn": format!("arn:aws:ec2:us-east-1:{ACCOUNT}:instance/{id}"), "instance_type": "t3.micro",
        "disable_api_termination": false, "iam_instance_profile": "", "source_dest_check": true,
        "metadata_options": options("optional", 1), "tags": {}, "tags_all": {},
        "root_block_device": [{"device_name": "/dev/xvda", "delete_on_termination": true}],
    })
}

/// An instance as the plan of its creation, or a probe, has it.
pub fn new_instance() -> Value {
    json!({
        "id": "?", "arn": "?", "instance_type": "t3.micro", "disable_api_termination": "?", "iam_instance_profile": "?",
        "vpc_security_group_ids": "?", "source_dest_check": true, "metadata_options": "?", "tags": {}, "tags_all": {},
        "root_block_device": "?",
    })
}

pub fn options(tokens: &str, hops: u32) -> Value {
    json!([{"http_tokens": tokens, "http_put_response_hop_limit": hops}])
}

pub fn tags(tags: Value) -> Value {
    json!({"tags": tags, "tags_all": tags})
}

pub fn entry(role: &str, groups: &[&str]) -> Value {
    json!({
        "cluster_name": "prod", "principal_arn": role_arn(role), "type": "STANDARD", "kubernetes_groups": groups,
        "user_name": format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{{{{SessionName}}}}"), "tags_all": {},
        "access_entry_arn": format!("arn:aws:eks:us-east-1:{ACCOUNT}:access-entry/prod/role/{ACCOUNT}/{role}/1"),
    })
}

pub fn new_entry(role: &str) -> Value {
    with(&entry(role, &[]), json!({"kubernetes_groups": "?", "user_name": "?", "access_entry_arn": "?"}))
}

pub fn association(role: &str, policy: &str, namespaces: &[&str]) -> Value {
    let scope = json!([{"type": if namespaces.is_empty() { "cluster" } else { "namespace" }, "namespaces": namespaces}]);
    json!({"cluster_name": "prod", "principal_arn": role_arn(role), "policy_arn": policy_arn(policy), "access_scope": scope})
}

fn map(value: &Value, leaf: &impl Fn(&Value) -> Option<Value>) -> Option<Value> {
    match value {
        Value::Object(members) => {
            Some(members.iter().filter_map(|(key, it)| Some((key.clone(), map(it, leaf)?))).collect())
        }
        Value::Array(items) => Some(items.iter().map(|it| map(it, leaf).unwrap_or_default()).collect()),
        other => leaf(other),
    }
}

fn plain(value: &Value) -> Value {
    let leaf = |it: &Value| match it.as_str() {
        Some("?") => None,
        Some(text) => Some(text.trim_start_matches('!').into()),
        None => Some(it.clone()),
    };
    map(value, &leaf).unwrap_or_default()
}

/// As Terraform does, it leaves a sensitive tag unmarked in `tags_all`.
fn marks(value: &Value, sign: char) -> Value {
    let mut marks =
        map(value, &|it| it.as_str()?.starts_with(sign).then_some(true.into())).unwrap_or_default();
    if sign == '!' && marks.is_object() {
        marks["tags_all"] = json!({});
    }
    marks
}

fn named(address: &str) -> Value {
    let kind = address.split('.').rev().find(|part| part.starts_with("aws_")).unwrap();
    json!({"address": address, "mode": if address.starts_with("data.") { "data" } else { "managed" }, "type": kind})
}

pub fn change(address: &str, actions: &[&str], before: &Value, after: &Value) -> Value {
    let change = json!({
        "actions": actions, "before": plain(before), "after": plain(after), "after_unknown": marks(after, '?'),
        "before_sensitive": marks(before, '!'), "after_sensitive": marks(after, '!'),
    });
    with(&named(address), json!({"change": change}))
}

pub fn keep(address: &str, values: &Value) -> Value {
    change(address, &["no-op"], values, values)
}

pub fn create(address: &str, after: &Value) -> Value {
    change(address, &["create"], &Value::Null, after)
}

pub fn update(address: &str, before: &Value, after: &Value) -> Value {
    change(address, &["update"], before, after)
}

pub fn replace(address: &str, before: &Value, after: &Value) -> Value {
    change(address, &["delete", "create"], before, after)
}

pub fn delete(address: &str, before: &Value) -> Value {
    change(address, &["delete"], before, &Value::Null)
}

pub fn plan(changes: &[Value]) -> Value {
    json!({"format_version": "1.2", "planned_values": {}, "resource_changes": changes, "errored": false})
}

/// Says in a plan's configuration that this argument of a resource in the root module refers to something.
pub fn referring(mut plan: Value, address: &str, argument: &str) -> Value {
    let block = with(&named(address), json!({"expressions": {argument: {"references": ["local.value"]}}}));
    plan["configuration"]["root_module"]["resources"] = json!([block]);
    plan
}

/// The resources are put two modules deep.
pub fn state(resources: &[(&str, &Value)]) -> Value {
    let saved = |(address, values): &(&str, &Value)| {
        with(&named(address), json!({"values": plain(values), "sensitive_values": marks(values, '!')}))
    };
    let inner = json!({"resources": Value::from_iter(resources.iter().map(saved))});
    json!({"format_version": "1.0", "values": {"root_module": {"child_modules": [{"child_modules": [inner]}]}}})
}
