//! When each principal was created. EKS keeps an entry whose role is gone, or was made anew.

use std::collections::BTreeMap;

use super::run::Run;
use crate::model::Principal;
use crate::plan::Birth;

impl Run<'_> {
    /// What IAM says of a principal. It can speak only for this account.
    pub async fn birth(&self, arn: &str, warnings: &mut Vec<String>) -> Birth {
        if Principal::parse(arn).is_none_or(|principal| principal.account != self.engine.account) {
            return Birth::Unknown;
        }
        let list = async || {
            let principals = self.aws.iam_principals().await;
            let principals = principals.inspect_err(|failure| {
                warnings.push(format!("principals were not checked against IAM: {failure}"))
            })?;
            Ok(BTreeMap::from_iter(
                principals.into_iter().map(|(arn, born)| (arn.to_ascii_lowercase(), born)),
            ))
        };
        match self.births.get_or_init(list).await {
            // Every real account has a role, so an empty list is no proof that this one is gone.
            Ok(births) if !births.is_empty() => {
                births.get(&arn.to_ascii_lowercase()).map_or(Birth::Missing, |&born| Birth::At(born))
            }
            _ => Birth::Unknown,
        }
    }
}
