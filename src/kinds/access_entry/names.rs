//! Resolves the names of roles and permission sets that a cluster's documents use.

use std::collections::BTreeSet;

use super::cluster::Cluster;
use super::principals::{Principals, next_iam_try};
use crate::aws::{Failure, RoleFinder};
use crate::declare::grant::Grants;
use crate::declare::{ClusterDeclaration, Documents};
use crate::ledger::request::Request;
use crate::model::{Entry, PrincipalName};
use crate::plan::{hold_for_naming, unresolved_name};
use crate::reconcile::check::Check;
use crate::reconcile::context::Context;
use crate::reconcile::documents::DocumentCache;

/// Reads a cluster's documents and grants, and resolves the names that bear on the entries of `requests`.
/// Each other name still counts as listing every entry that it may mean.
pub async fn documents_for(
    iam: &Principals<'_>,
    cache: &DocumentCache<'_>,
    cluster: &str,
    requests: &[Request],
) -> Result<(Documents, Grants), Failure> {
    let (mut documents, grants) = cache.with_grants(cluster, cache.for_entries(cluster, requests)).await?;
    let arns = Vec::from_iter(
        requests.iter().filter_map(|it| it.target.principal()).filter(|arn| iam.is_local(arn)),
    );
    let names = documents.names(cluster).into_iter().filter(|name| arns.iter().any(|arn| name.bears_on(arn)));
    documents.set_roles(iam.finder.find(names).await);
    Ok((documents, grants))
}

/// Holds the writes to an entry while a name that may mean it is not resolved.
pub fn hold_in_doubt(cluster: &Cluster<'_>, check: &mut Check, live: Option<&Entry>) {
    let arn = check.request.target.principal().unwrap_or_default();
    let is_local = cluster.iam.is_local(arn);
    let mut names = cluster.declaration.names().filter(|name| is_local && name.bears_on(arn));
    if let Some(failure) = names.find_map(|name| cluster.iam.finder.failure(name))
        && check.plan.has_writes()
    {
        check.fail_drifts(|_| true, &failure);
    }
    hold_for_naming(&mut check.plan, &check.declaration, live, cluster.cx.now());
}

/// Returns whether an edit that touched these ARNs and names can concern the entry of `arn`.
pub fn is_among(edited: &BTreeSet<String>, arn: &str) -> bool {
    edited.contains(arn)
        || edited.iter().filter_map(|it| PrincipalName::parse(it)).any(|name| name.may_mean(arn))
}

/// Adds a drift to the cluster's own check for each name that stands for no one role.
pub fn report_unresolved(
    cx: &Context<'_>,
    finder: &RoleFinder,
    declaration: &ClusterDeclaration,
    check: &mut Check,
) {
    for (name, why, source) in declaration.unresolved(cx.now()) {
        check.plan.drifts.push(unresolved_name(name, why, source));
        // Failing the whole listing would hold up the cluster's other entries, and the clusters after it.
        if finder.failure(name).is_some_and(|failure| failure.is_transient()) {
            check.plan.wake_at(next_iam_try(cx.now()));
        }
    }
}
