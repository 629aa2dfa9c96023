//! The sandbox's resources as flat text, which is all that the oracle knows of them.

use std::collections::BTreeMap;

use undrift::sandbox::{Entry, Instance, Sandbox, Scope, State, instance_id, role_arn};

pub const CLUSTER: &str = "prod";
pub const ADMIN: &str = "accessPolicies.AmazonEKSClusterAdminPolicy";
pub const EDIT: &str = "accessPolicies.AmazonEKSEditPolicy";
pub const VIEW: &str = "accessPolicies.AmazonEKSViewPolicy";
pub const NAMESPACES: [&str; 3] = ["api", "web", "any other"];
pub const NEEDING_STOP: [&str; 2] = ["instanceType", "userData"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Instance(String),
    /// By the name of its role.
    Entry(String),
}

/// Values by path. A resource that does not exist has none.
pub type Facts = BTreeMap<String, String>;

pub fn instance(n: usize) -> Resource {
    Resource::Instance(instance_id(n))
}

pub fn entry(role: &str) -> Resource {
    Resource::Entry(role.into())
}

pub fn facts<const N: usize>(pairs: [(&str, &str); N]) -> Facts {
    pairs.into_iter().map(|(path, value)| (path.into(), value.into())).collect()
}

pub fn value<'a>(facts: &'a Facts, path: &str) -> Option<&'a str> {
    facts.get(path).map(String::as_str)
}

/// The keys and values of one collection.
pub fn members<'a>(facts: &'a Facts, collection: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    facts.iter().filter_map(move |(path, value)| {
        Some((path.strip_prefix(collection)?.strip_prefix('.')?, value.as_str()))
    })
}

impl Resource {
    pub fn target(&self) -> String {
        match self {
            Self::Instance(id) => id.clone(),
            Self::Entry(role) => format!("cluster/{CLUSTER}/{}", role_arn(role)),
        }
    }

    pub fn name(&self) -> &str {
        let (Self::Instance(name) | Self::Entry(name)) = self;
        name
    }

    pub fn of_principal(arn: &str) -> Self {
        entry(arn.rsplit('/').next().unwrap())
    }
}

pub fn survey(sandbox: &Sandbox) -> BTreeMap<Resource, Facts> {
    let instances = sandbox.instances().into_iter();
    let instances = instances.filter(|it| !matches!(it.state, State::ShuttingDown | State::Terminated));
    let entries = sandbox.entries(CLUSTER).into_iter();
    let entries = entries.map(|it| (Resource::of_principal(&it.principal_arn), of_entry(&it)));
    instances.map(|it| (Resource::Instance(it.id.clone()), of_instance(&it))).chain(entries).collect()
}

fn of_instance(it: &Instance) -> Facts {
    let mut facts = facts([
        ("power", it.state.name()),
        ("instanceType", &it.instance_type),
        ("disableApiTermination", &it.disable_api_termination.to_string()),
        ("disableApiStop", &it.disable_api_stop.to_string()),
        ("metadataOptions.httpTokens", &it.metadata.http_tokens),
        ("monitoring", &matches!(it.monitoring.as_str(), "enabled" | "pending").to_string()),
    ]);
    if !it.user_data.is_empty() {
        facts.insert("userData".into(), String::from_utf8_lossy(&it.user_data).into());
    }
    if let Some(profile) = it.profile.as_ref().filter(|profile| profile.state != "disassociating") {
        facts.insert("iamInstanceProfile".into(), profile.arn.rsplit('/').next().unwrap().into());
    }
    facts.extend(it.tags.iter().map(|(key, value)| (format!("tags.{key}"), value.clone())));
    facts.extend(it.interfaces[0].groups.iter().map(|id| (format!("securityGroups.{id}"), String::new())));
    facts
}

fn of_entry(it: &Entry) -> Facts {
    // An entry's own ARN tells it from an earlier one for the same principal.
    let mut facts = facts([("state", "present"), ("arn", &it.arn)]);
    if !it.username.contains("{{") {
        facts.insert("username".into(), it.username.clone());
    }
    facts.extend(it.tags.iter().map(|(key, value)| (format!("tags.{key}"), value.clone())));
    facts.extend(it.groups.iter().map(|group| (format!("kubernetesGroups.{group}"), String::new())));
    facts.extend(it.policies.iter().map(|(arn, scope)| {
        let scope = match scope {
            Scope::Cluster => "cluster".into(),
            Scope::Namespaces(names) => format!("namespace:{}", Vec::from_iter(names.clone()).join(" ")),
        };
        (format!("accessPolicies.{}", arn.rsplit('/').next().unwrap()), scope)
    }));
    facts
}

pub fn namespaces(scope: &str) -> Vec<&str> {
    scope.strip_prefix("namespace:").map_or(Vec::new(), |names| names.split(' ').collect())
}

/// How much the principal may do in a namespace. Each of these policies allows all that the one before does.
pub fn level(facts: &Facts, namespace: &str) -> usize {
    let reaches = |scope: &String| scope == "cluster" || namespaces(scope).contains(&namespace);
    [VIEW, EDIT, ADMIN]
        .iter()
        .rposition(|policy| facts.get(*policy).is_some_and(reaches))
        .map_or(0, |at| at + 1)
}

pub fn is_access(path: &str) -> bool {
    path == "username" || path.starts_with("accessPolicies.") || path.starts_with("kubernetesGroups.")
}

pub fn is_admin(facts: &Facts) -> bool {
    value(facts, ADMIN) == Some("cluster")
}
