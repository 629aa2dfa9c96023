//! Reading and writing EKS access entries.

use std::cell::RefCell;
use std::time::Duration;

use aws_sdk_eks::Client;
use aws_sdk_eks::types::{AccessScope, AccessScopeType, AuthenticationMode, ClusterStatus};

use super::failure::{found, lagging};
use super::reply::required;
use super::{Api, Aws, Failure, Fault, Page, Writer, timestamp};
use crate::model::{
    Entry, EntryWrite, Field, Path, Principal, Scope, State, Value, members, policy_arn, policy_name,
    tags_of, text_of,
};

const PAGE: i32 = 100;
const READS_AGREE_WITHIN: Duration = Duration::from_secs(30);

/// Identifies the access entry for a series of writes.
pub struct EntryAddress<'a> {
    cluster: &'a str,
    principal: &'a str,
    /// The entry's own ARN, which the tagging calls need. Creating the entry gives it a new one.
    arn: RefCell<Option<String>>,
}

impl<'a> EntryAddress<'a> {
    pub fn new(cluster: &'a str, principal: &'a str, live: Option<&Entry>) -> Self {
        Self { cluster, principal, arn: RefCell::new(live.map(|entry| entry.arn.clone())) }
    }

    pub fn arn(&self) -> Result<String, Failure> {
        required(Api::CreateAccessEntry, "accessEntryArn", self.arn.borrow().clone())
    }
}

impl Aws {
    pub(super) fn eks(&self) -> &Client {
        self.shared.eks.get_or_init(|| Client::new(&self.shared.config))
    }

    pub async fn clusters(&self) -> Result<Vec<String>, Failure> {
        Page::all(async |token| {
            let request = self.eks().list_clusters().max_results(PAGE).set_next_token(token);
            let output = self.call(Api::ListClusters, || request.clone().send()).await?;
            Ok(Page::new(required(Api::ListClusters, "clusters", output.clusters)?, output.next_token))
        })
        .await
    }

    /// Returns the ARNs of the principals that have an entry, or `None` if there is no such cluster.
    pub async fn principals(&self, cluster: &str) -> Result<Option<Vec<String>>, Failure> {
        found(self.list_principals(cluster, None).await)
    }

    /// Returns the principals whose entries have this access policy, with any scope.
    pub async fn principals_with(
        &self,
        cluster: &str,
        partition: &str,
        policy: &str,
    ) -> Result<Vec<String>, Failure> {
        self.list_principals(cluster, Some(policy_arn(partition, policy))).await
    }

    async fn list_principals(
        &self,
        cluster: &str,
        policy_arn: Option<String>,
    ) -> Result<Vec<String>, Failure> {
        let read = async |token| {
            let request = self
                .eks()
                .list_access_entries()
                .set_associated_policy_arn(policy_arn.clone())
                .cluster_name(cluster)
                .max_results(PAGE)
                .set_next_token(token);
            let output = self.call(Api::ListAccessEntries, || request.clone().send()).await?;
            Ok(Page::new(
                required(Api::ListAccessEntries, "accessEntries", output.access_entries)?,
                output.next_token,
            ))
        };
        Page::all(read).await
    }

    /// Whether ListAccessEntries, which returned `failure`, may soon succeed. It may if EKS is still creating
    /// or updating the cluster, or if the authentication mode has changed since to allow access entries.
    pub async fn is_cluster_changing(&self, cluster: &str, failure: &Failure) -> Result<bool, Failure> {
        let api = Api::DescribeCluster;
        let request = self.eks().describe_cluster().name(cluster);
        let described = required(api, "cluster", self.call(api, || request.clone().send()).await?.cluster)?;
        let status = required(api, "status", described.status())?;
        let mode = described.access_config().and_then(|config| config.authentication_mode());
        let has_entries = mode.is_some_and(|mode| *mode != AuthenticationMode::ConfigMap);
        Ok(matches!(status, ClusterStatus::Creating | ClusterStatus::Updating | ClusterStatus::Pending)
            || (has_entries && failure.fault == Fault::ConfigMapMode))
    }

    /// Returns the entry without its policies, or `None` if the entry or the cluster does not exist.
    pub async fn entry(&self, cluster: &str, principal: &str) -> Result<Option<Entry>, Failure> {
        let api = Api::DescribeAccessEntry;
        let request = self.eks().describe_access_entry().cluster_name(cluster).principal_arn(principal);
        let Some(output) = found(self.call(api, || request.clone().send()).await)? else { return Ok(None) };
        let entry = required(api, "accessEntry", output.access_entry)?;
        let scalars = [
            (Field::Type, Some(required(api, "type", entry.r#type())?)),
            (Field::Username, entry.username()),
        ];
        let mut state = State::from_iter(scalars.into_iter().filter_map(|(field, text)| {
            Some((field.into(), Value::text(text.filter(|text| !text.is_empty())?)))
        }));
        state.extend(
            entry
                .kubernetes_groups()
                .iter()
                .map(|group| (Path::member(Field::KubernetesGroups, group), Value::Member)),
        );
        state.extend(
            entry
                .tags()
                .into_iter()
                .flatten()
                .map(|(key, value)| (Path::member(Field::Tags, key), Value::text(value))),
        );
        Ok(Some(Entry {
            arn: required(api, "accessEntryArn", entry.access_entry_arn())?.into(),
            principal: principal.into(),
            created: timestamp(entry.created_at()),
            state,
            has_policies: false,
            associated: Default::default(),
        }))
    }

    /// Returns the entry with its policies. The two reads can disagree on whether an entry exists that was just
    /// created or deleted. A command has no second check, so it reads both again until they agree.
    pub async fn whole_entry(&self, cluster: &str, principal: &str) -> Result<Option<Entry>, Failure> {
        let last_try = self.now() + READS_AGREE_WITHIN;
        loop {
            let Some(mut entry) = self.entry(cluster, principal).await? else { return Ok(None) };
            match self.read_policies(cluster, &mut entry).await {
                Err(failure) if failure.fault == Fault::NotYet && self.now() < last_try => {
                    self.dither(Duration::from_secs(3)).await
                }
                read => return read.map(|()| Some(entry)),
            }
        }
    }

    /// Adds the entry's policies to its state, unless they have been read.
    pub async fn read_policies(&self, cluster: &str, entry: &mut Entry) -> Result<(), Failure> {
        if entry.has_policies {
            return Ok(());
        }
        let api = Api::ListAssociatedAccessPolicies;
        let read = async |token| {
            let request = self
                .eks()
                .list_associated_access_policies()
                .cluster_name(cluster)
                .principal_arn(&entry.principal)
                .max_results(PAGE)
                .set_next_token(token);
            let output = self.call(api, || request.clone().send()).await?;
            Ok(Page::new(
                required(api, "associatedAccessPolicies", output.associated_access_policies)?,
                output.next_token,
            ))
        };
        for policy in Page::all(read).await.map_err(lagging)? {
            let name = policy_name(required(api, "policyArn", policy.policy_arn())?);
            let scope = required(api, "accessScope", policy.access_scope())?;
            let scope = match required(api, "type of scope", scope.r#type())? {
                AccessScopeType::Namespace => Scope::Namespaces(scope.namespaces().iter().cloned().collect()),
                _ => Scope::Cluster,
            };
            entry.state.insert(Path::member(Field::AccessPolicies, name), Value::Scope(scope));
            entry.associated.insert(name.into(), timestamp(policy.associated_at()));
        }
        entry.has_policies = true;
        Ok(())
    }
}

impl Writer {
    pub async fn write_entry(&self, entry: &EntryAddress<'_>, write: &EntryWrite) -> Result<(), Failure> {
        let EntryAddress { cluster, principal, .. } = *entry;
        let partition = Principal::parse(principal).map_or("aws", |principal| principal.partition);
        let groups =
            |state| Vec::from_iter(members(state, Field::KubernetesGroups).map(|(name, _)| name.to_owned()));
        let username = |state| text_of(state, Field::Username).map(String::from);
        match write {
            EntryWrite::Create(state) => {
                let tags = tags_of(state);
                let request = self
                    .0
                    .eks()
                    .create_access_entry()
                    .cluster_name(cluster)
                    .principal_arn(principal)
                    // Each retry sends the same token, so a lost response does not lead to
                    // ResourceInUseException.
                    .client_request_token(format!("undrift-{}-{}", self.0.nonce(), self.0.nonce()))
                    .set_type(text_of(state, Field::Type).map(Into::into))
                    .set_username(username(state))
                    .set_kubernetes_groups(Some(groups(state)).filter(|groups| !groups.is_empty()))
                    .set_tags((!tags.is_empty()).then(|| tags.into_iter().collect()));
                let output = self.0.call(Api::CreateAccessEntry, || request.clone().send()).await;
                output.map(|output| {
                    *entry.arn.borrow_mut() = output.access_entry.and_then(|new| new.access_entry_arn)
                })
            }
            EntryWrite::Update(state) => {
                let request = self
                    .0
                    .eks()
                    .update_access_entry()
                    .cluster_name(cluster)
                    .principal_arn(principal)
                    .set_username(username(state))
                    .set_kubernetes_groups(Some(groups(state)));
                self.0.call(Api::UpdateAccessEntry, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Associate(policy, scope) => {
                let scope = match scope {
                    Scope::Cluster => AccessScope::builder().r#type(AccessScopeType::Cluster),
                    Scope::Namespaces(names) => AccessScope::builder()
                        .r#type(AccessScopeType::Namespace)
                        .set_namespaces(Some(names.iter().cloned().collect())),
                };
                let request = self
                    .0
                    .eks()
                    .associate_access_policy()
                    .cluster_name(cluster)
                    .principal_arn(principal)
                    .policy_arn(policy_arn(partition, policy))
                    .access_scope(scope.build());
                self.0.call(Api::AssociateAccessPolicy, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Disassociate(policy) => {
                let request = self
                    .0
                    .eks()
                    .disassociate_access_policy()
                    .cluster_name(cluster)
                    .principal_arn(principal)
                    .policy_arn(policy_arn(partition, policy));
                found(self.0.call(Api::DisassociateAccessPolicy, || request.clone().send()).await).map(drop)
            }
            EntryWrite::Tag(tags) => {
                let request = self
                    .0
                    .eks()
                    .tag_resource()
                    .resource_arn(entry.arn()?)
                    .set_tags(Some(tags.clone().into_iter().collect()));
                self.0.call(Api::TagResource, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Untag(keys) => {
                let request =
                    self.0.eks().untag_resource().resource_arn(entry.arn()?).set_tag_keys(Some(keys.clone()));
                self.0.call(Api::UntagResource, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Delete => {
                let request =
                    self.0.eks().delete_access_entry().cluster_name(cluster).principal_arn(principal);
                found(self.0.call(Api::DeleteAccessEntry, || request.clone().send()).await).map(drop)
            }
        }
        .map_err(lagging)
    }
}
