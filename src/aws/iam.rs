//! Lists the account's IAM roles and users.

use aws_sdk_iam::Client;
use jiff::Timestamp;

use super::reply::required;
use super::{Api, Aws, Failure, Page, timestamp};

/// Returns the marker for the next page. A truncated list with no marker is a failure.
pub(super) fn next(api: Api, is_truncated: bool, marker: Option<String>) -> Result<Option<String>, Failure> {
    if is_truncated { required(api, "Marker", marker).map(Some) } else { Ok(marker) }
}

impl Aws {
    /// Returns the ARN and creation time of every role and user. Listing takes one call per thousand, while
    /// GetRole or GetUser would take one per access entry.
    pub async fn iam_principals(&self) -> Result<Vec<(String, Timestamp)>, Failure> {
        let iam = Client::new(&self.shared.config);
        let roles = Page::all(async |marker| {
            let request = iam.list_roles().max_items(1000).set_marker(marker);
            let output = self.call(Api::ListRoles, || request.clone().send()).await?;
            let roles = output.roles.into_iter().map(|role| (role.arn, timestamp(Some(&role.create_date))));
            Ok(Page::new(roles.collect(), next(Api::ListRoles, output.is_truncated, output.marker)?))
        });
        let users = Page::all(async |marker| {
            let request = iam.list_users().max_items(1000).set_marker(marker);
            let output = self.call(Api::ListUsers, || request.clone().send()).await?;
            let users = output.users.into_iter().map(|user| (user.arn, timestamp(Some(&user.create_date))));
            Ok(Page::new(users.collect(), next(Api::ListUsers, output.is_truncated, output.marker)?))
        });
        let (roles, users) = tokio::try_join!(biased; roles, users)?;
        // IAM does not list the root user. It is older than any access entry, so it gets the earliest time.
        let root = roles.first().and_then(|(arn, _)| arn.split_once(":role/"));
        let root = root.map(|(account, _)| (format!("{account}:root"), Timestamp::UNIX_EPOCH));
        Ok(roles.into_iter().chain(users).chain(root).collect())
    }
}
