//! Tags on instances.

use serde_json::{Value, json};

use super::describe::Filters;
use super::instance::Instance;
use super::{done, save};
use crate::sandbox::account::Account;
use crate::sandbox::timeline::LATEST;
use crate::sandbox::wire::{Answer, Params, require};

fn writable_key(tag: &Value) -> Answer<&str> {
    let key = tag.need("Key")?;
    require!((1..=128).contains(&key.chars().count()), _, "A tag key must have 1 to 128 characters.");
    require!(!key.to_lowercase().starts_with("aws:"), _, "Tag keys starting with 'aws:' are reserved.");
    Ok(key)
}

/// Checks EC2's rule that, with tags in instance metadata, every tag key must be usable in a URL.
pub fn check_for_metadata(instance: &Instance) -> Answer<()> {
    for key in instance.tags.keys().filter(|_| instance.metadata.instance_metadata_tags == "enabled") {
        let fit = key.chars().all(|c| c.is_ascii_alphanumeric() || "+-=.,_:@".contains(c));
        require!(
            fit && !matches!(key.as_str(), "." | ".." | "_index"),
            _,
            "'{key}' is not a valid tag key. Tag keys must match pattern ([0-9a-zA-Z\\-_+=,.@:]{{1,255}})"
        );
    }
    Ok(())
}

pub fn add(instance: &mut Instance, tags: &[Value]) -> Answer<()> {
    for tag in tags {
        let value = tag.text("Value").unwrap_or_default();
        require!(value.chars().count() <= 256, _, "Tag value exceeds the maximum length of 256 characters");
        instance.tags.insert(writable_key(tag)?.to_owned(), value.to_owned());
    }
    let count = instance.tags.keys().filter(|key| !key.starts_with("aws:")).count();
    require!(count <= 50, "TagLimitExceeded", "The maximum number of Tags for a resource has been reached.");
    check_for_metadata(instance)
}

/// Applies `change` to all of a call's instances or, on an error, to none. Tags for security groups and
/// network interfaces are accepted but not stored.
fn change_all(account: &mut Account, params: &Value, change: impl Fn(&mut Instance) -> Answer<()>) -> Answer {
    let ids = params.texts("ResourceId");
    require!((1..=1000).contains(&ids.len()), _, "The request must name 1 to 1000 resources.");
    let mut changed = Vec::new();
    for id in ids {
        if id.starts_with("sg-") {
            account.ec2.group(id)?;
        } else if id.starts_with("eni-") {
            account.ec2.interface(id, LATEST)?;
        } else {
            let mut instance = account.ec2.find(id, LATEST)?.clone();
            change(&mut instance)?;
            changed.push(instance);
        }
    }
    for instance in changed {
        save(account, instance);
    }
    done()
}

pub fn create(account: &mut Account, params: &Value) -> Answer {
    require!(
        !params.list("Tag").is_empty(),
        "MissingParameter",
        "The request must contain the parameter tagSet"
    );
    change_all(account, params, |instance| add(instance, params.list("Tag")))
}

/// DeleteTags. A call that names no tags removes every user tag. A tag that is named with a value is removed
/// only if it has that value.
pub fn delete(account: &mut Account, params: &Value) -> Answer {
    change_all(account, params, |instance| {
        if params.list("Tag").is_empty() {
            instance.tags.retain(|key, _| key.starts_with("aws:"));
        }
        for tag in params.list("Tag") {
            let key = writable_key(tag)?;
            if tag.text("Value").is_none_or(|value| instance.tags.get(key).is_some_and(|live| live == value))
            {
                instance.tags.remove(key);
            }
        }
        Ok(())
    })
}

/// DescribeTags, in one page. undrift does not call it, but Terraform's provider does.
pub fn describe(account: &Account, params: &Value) -> Answer {
    let filters = Filters::new(params, &["key", "resource-id", "resource-type", "value"])?;
    let mut set = Vec::new();
    for (_, instance) in account.ec2.instances.under("", "", account.read_moment()) {
        for (key, value) in &instance.tags {
            let values = |name: &str| match name {
                "key" => vec![key.as_str()],
                "resource-id" => vec![instance.id.as_str()],
                "resource-type" => vec!["instance"],
                _ => vec![value.as_str()],
            };
            if filters.accept(values) {
                set.push(json!({"resourceId": instance.id, "resourceType": "instance", "key": key, "value": value}));
            }
        }
    }
    Ok(json!({"tagSet": set}))
}
