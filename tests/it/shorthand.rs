//! Short ways to say what most tests say.

use std::time::Duration;

use aws_sdk_eks::types::AccessScope;
use serde_json::{Value, json};
use undrift::model::{Reason, Report};
use undrift::sandbox::{ACCOUNT, Cluster, Entry, Instance, REGION, Schedule, Stack, policy_arn};

use crate::world::World;

pub const ID: &str = "i-00000000000000001";
pub const DEV: &str = "arn:aws:iam::123456789012:role/dev";
pub const DEV_ENTRY: &str = "cluster/prod/arn:aws:iam::123456789012:role/dev";
pub const INTRUDER: &str = "arn:aws:iam::123456789012:role/intruder";
pub const INTRUDER_ENTRY: &str = "cluster/prod/arn:aws:iam::123456789012:role/intruder";
pub const ADMIN: &str = "AmazonEKSClusterAdminPolicy";
pub const EDIT: &str = "AmazonEKSEditPolicy";
pub const VIEW: &str = "AmazonEKSViewPolicy";
pub const NONE: [&str; 0] = [];

pub fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

pub fn actions(writes: &[String]) -> Vec<&str> {
    writes.iter().filter_map(|write| write.split(' ').next()).collect()
}

/// The writes without what they all say: the instance, the cluster and the principal.
pub fn brief(writes: Vec<String>) -> Vec<String> {
    let is_given = |word: &&str| {
        word.ends_with(ID)
            || *word == "clusterName=prod"
            || word.ends_with(&format!("principalArn={DEV}"))
            || word.starts_with("resourceArn=")
    };
    let shorten = |write: String| {
        Vec::from_iter(write.split(' ').filter(|word| !is_given(word))).join(" ").replace(&policy_arn(""), "")
    };
    writes.into_iter().map(shorten).collect()
}

/// Each path that was not corrected, with the reason.
pub fn reasons(report: &Report) -> Vec<(&str, Reason)> {
    let changes = report.resources.iter().flat_map(|resource| &resource.changes);
    changes.filter_map(|change| Some((change.path.as_str(), change.reason?))).collect()
}

pub fn message(report: &Report) -> &str {
    let mut changes = report.resources.iter().flat_map(|resource| &resource.changes);
    changes.find_map(|change| change.message.as_deref()).unwrap_or_default()
}

pub fn state_change(id: &str) -> Value {
    json!({
        "source": "aws.ec2", "detail-type": "EC2 Instance State-change Notification", "account": ACCOUNT, "region": REGION,
        "resources": [format!("arn:aws:ec2:{REGION}:{ACCOUNT}:instance/{id}")], "detail": {"instance-id": id, "state": "running"},
    })
}

pub fn tag(key: &str, value: &str) -> aws_sdk_ec2::types::Tag {
    aws_sdk_ec2::types::Tag::builder().key(key).value(value).build()
}

impl World {
    pub fn with(parameters: &[(&str, &str)]) -> Self {
        Self::deploy(1, Stack::with(parameters))
    }

    /// Adds the instance, with `document` as its own.
    pub fn keeping(self, instance: Instance, document: &str) -> Self {
        self.declare(&format!("instances/{}", instance.id), document);
        self.sandbox.add_instance(instance);
        self
    }

    /// Adds the cluster `prod` with these entries.
    pub fn with_cluster(self, entries: impl IntoIterator<Item = Entry>) -> Self {
        self.sandbox.add_cluster(Cluster::new("prod"));
        self.sandbox.add_principal(DEV);
        entries.into_iter().for_each(|entry| self.sandbox.add_entry("prod", entry));
        self
    }

    /// Declares the entry of [`DEV`], with `fields` as the rest of a flow mapping.
    pub fn declaring(self, fields: &str) -> Self {
        self.declare("clusters/prod/dev", &format!("accessEntries: [{{principalArn: '{DEV}', {fields}}}]"));
        self
    }

    /// Invokes the function with an event about the instance, and gives its report.
    pub async fn look_at(&self, id: &str) -> Report {
        let invocation = self.pump.invoke(state_change(id)).await;
        serde_json::from_value(invocation.answer().unwrap_or_else(|| panic!("{invocation:?}")).clone())
            .unwrap()
    }

    pub async fn set_tag(&self, id: &str, key: &str, value: &str) {
        self.ec2.create_tags().resources(id).tags(tag(key, value)).send().await.unwrap();
    }

    /// With no namespaces, for the whole cluster.
    pub async fn associate(&self, principal: &str, policy: &str, namespaces: &[&str]) {
        let kind = if namespaces.is_empty() { "cluster" } else { "namespace" };
        let scope = namespaces
            .iter()
            .fold(AccessScope::builder().r#type(kind.into()), |scope, name| scope.namespaces(*name));
        let request = self.eks.associate_access_policy().cluster_name("prod").principal_arn(principal);
        request.policy_arn(policy_arn(policy)).access_scope(scope.build()).send().await.unwrap();
    }

    /// Creates a role if there is none, and an entry for it with these groups.
    pub async fn create_entry(&self, principal: &str, groups: &[&str]) {
        self.sandbox.add_principal(principal);
        let request = self.eks.create_access_entry().cluster_name("prod").principal_arn(principal);
        let groups = groups.iter().map(|&group| group.into()).collect();
        request.set_kubernetes_groups(Some(groups)).send().await.unwrap();
    }

    /// Declares [`DEV`] the admin of `prod`, which has these other entries and this value of `undeclared`.
    pub fn guarding(self, undeclared: &str, others: impl IntoIterator<Item = Entry>) -> Self {
        self.declare("clusters/prod/lock", &format!("undeclared: {undeclared}"));
        self.pump.set_schedule(Schedule::Tick, true);
        self.with_cluster(others.into_iter().chain([Entry::new(DEV).with_policy(ADMIN, &[])]))
            .declaring(&format!("accessPolicies: [{{policyArn: {ADMIN}, accessScope: cluster}}]"))
    }

    /// Lets this many seconds pass, and gives the function's writes as `ACTION ROLE`.
    pub async fn writes_in(&self, seconds: u64) -> Vec<String> {
        self.pump.run_for(Duration::from_secs(seconds)).await;
        let writes = self.sandbox.take_resource_writes().into_iter().filter(|call| call.by_function());
        let role = |arn: &Value| arn.as_str().unwrap_or_default().rsplit('/').next().unwrap().to_owned();
        writes.map(|call| format!("{} {}", call.action, role(&call.params["principalArn"]))).collect()
    }

    pub async fn delete_entry(&self, principal: &str) {
        self.eks.delete_access_entry().cluster_name("prod").principal_arn(principal).send().await.unwrap();
    }

    /// Asserts that neither a sweep nor the time after it brings any write.
    pub async fn assert_at_rest(&self) {
        assert_eq!(self.sweep().await, NONE);
    }
}
