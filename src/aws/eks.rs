//! Access entries.

use aws_sdk_eks::Client;
use aws_sdk_eks::types::{AccessScope, AccessScopeType};

use super::failure::{found, lagging};
use super::{Api, Aws, Failure, Fault, Page, timestamp};
use crate::model::{
    Entry, EntryWrite, Field, Path, Principal, Scope, State, Value, members, policy_arn, policy_name,
    tags_of, text_of,
};

const PAGE: i32 = 100;

impl Aws {
    fn eks(&self) -> &Client {
        self.shared.eks.get_or_init(|| Client::new(&self.shared.config))
    }

    pub async fn clusters(&self) -> Result<Vec<String>, Failure> {
        Page::all(async |token| {
            let request = self.eks().list_clusters().max_results(PAGE).set_next_token(token);
            let output = self.call(Api::ListClusters, || request.clone().send()).await?;
            Ok(Page::new(output.clusters.unwrap_or_default(), output.next_token))
        })
        .await
    }

    /// The principals that have an entry, or `None` if there is no such cluster.
    pub async fn principals(&self, cluster: &str) -> Result<Option<Vec<String>>, Failure> {
        let read = async |token| {
            let request = self
                .eks()
                .list_access_entries()
                .cluster_name(cluster)
                .max_results(PAGE)
                .set_next_token(token);
            let output = self.call(Api::ListAccessEntries, || request.clone().send()).await?;
            Ok(Page::new(output.access_entries.unwrap_or_default(), output.next_token))
        };
        found(Page::all(read).await)
    }

    /// The entry without its policies. `None` may as well mean that the cluster is missing.
    pub async fn entry(&self, cluster: &str, principal: &str) -> Result<Option<Entry>, Failure> {
        let api = Api::DescribeAccessEntry;
        let request = self.eks().describe_access_entry().cluster_name(cluster).principal_arn(principal);
        let Some(output) = found(self.call(api, || request.clone().send()).await)? else { return Ok(None) };
        let entry = output
            .access_entry
            .ok_or_else(|| Failure::new(api, Fault::Unavailable, "the answer has no entry"))?;
        let scalars = [(Field::Type, entry.r#type()), (Field::Username, entry.username())];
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
            arn: entry.access_entry_arn().unwrap_or_default().into(),
            principal: principal.into(),
            created: timestamp(entry.created_at()),
            state,
            associated: Default::default(),
        }))
    }

    /// An entry with its policies.
    pub async fn whole_entry(&self, cluster: &str, principal: &str) -> Result<Option<Entry>, Failure> {
        let Some(mut entry) = self.entry(cluster, principal).await? else { return Ok(None) };
        self.read_policies(cluster, &mut entry).await?;
        Ok(Some(entry))
    }

    /// Adds the entry's policies to its state.
    pub async fn read_policies(&self, cluster: &str, entry: &mut Entry) -> Result<(), Failure> {
        let read = async |token| {
            let request = self
                .eks()
                .list_associated_access_policies()
                .cluster_name(cluster)
                .principal_arn(&entry.principal)
                .max_results(PAGE)
                .set_next_token(token);
            let output = self.call(Api::ListAssociatedAccessPolicies, || request.clone().send()).await?;
            Ok(Page::new(output.associated_access_policies.unwrap_or_default(), output.next_token))
        };
        for policy in Page::all(read).await.map_err(lagging)? {
            let name = policy_name(policy.policy_arn().unwrap_or_default());
            let scope = match policy.access_scope() {
                Some(scope) if scope.r#type() == Some(&AccessScopeType::Namespace) => {
                    Scope::Namespaces(scope.namespaces().iter().cloned().collect())
                }
                _ => Scope::Cluster,
            };
            entry.state.insert(Path::member(Field::AccessPolicies, name), Value::Scope(scope));
            entry.associated.insert(name.into(), timestamp(policy.associated_at()));
        }
        Ok(())
    }

    pub async fn write_entry(
        &self,
        cluster: &str,
        principal: &str,
        write: &EntryWrite,
    ) -> Result<(), Failure> {
        let partition = Principal::parse(principal).map_or("aws", |principal| principal.partition);
        let groups =
            |state| Vec::from_iter(members(state, Field::KubernetesGroups).map(|(name, _)| name.to_owned()));
        let username = |state| text_of(state, Field::Username).map(String::from);
        match write {
            EntryWrite::Create(state) => {
                let tags = tags_of(state);
                let request = self
                    .eks()
                    .create_access_entry()
                    .cluster_name(cluster)
                    .principal_arn(principal)
                    // The same for each attempt, so that a lost reply is not followed by a conflict.
                    .client_request_token(format!("undrift-{}-{}", self.nonce(), self.nonce()))
                    .set_type(text_of(state, Field::Type).map(Into::into))
                    .set_username(username(state))
                    .set_kubernetes_groups(Some(groups(state)).filter(|groups| !groups.is_empty()))
                    .set_tags((!tags.is_empty()).then(|| tags.into_iter().collect()));
                self.call(Api::CreateAccessEntry, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Update(state) => {
                let request = self
                    .eks()
                    .update_access_entry()
                    .cluster_name(cluster)
                    .principal_arn(principal)
                    .set_username(username(state))
                    .set_kubernetes_groups(Some(groups(state)));
                self.call(Api::UpdateAccessEntry, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Associate(policy, scope) => {
                let scope = match scope {
                    Scope::Cluster => AccessScope::builder().r#type(AccessScopeType::Cluster),
                    Scope::Namespaces(names) => AccessScope::builder()
                        .r#type(AccessScopeType::Namespace)
                        .set_namespaces(Some(names.iter().cloned().collect())),
                };
                let request = self
                    .eks()
                    .associate_access_policy()
                    .cluster_name(cluster)
                    .principal_arn(principal)
                    .policy_arn(policy_arn(partition, policy))
                    .access_scope(scope.build());
                self.call(Api::AssociateAccessPolicy, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Disassociate(policy) => {
                let request = self
                    .eks()
                    .disassociate_access_policy()
                    .cluster_name(cluster)
                    .principal_arn(principal)
                    .policy_arn(policy_arn(partition, policy));
                found(self.call(Api::DisassociateAccessPolicy, || request.clone().send()).await).map(drop)
            }
            EntryWrite::Tag { arn, tags } => {
                let request = self
                    .eks()
                    .tag_resource()
                    .resource_arn(arn)
                    .set_tags(Some(tags.clone().into_iter().collect()));
                self.call(Api::TagResource, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Untag { arn, keys } => {
                let request = self.eks().untag_resource().resource_arn(arn).set_tag_keys(Some(keys.clone()));
                self.call(Api::UntagResource, || request.clone().send()).await.map(drop)
            }
            EntryWrite::Delete => {
                let request = self.eks().delete_access_entry().cluster_name(cluster).principal_arn(principal);
                found(self.call(Api::DeleteAccessEntry, || request.clone().send()).await).map(drop)
            }
        }
        .map_err(lagging)
    }
}
