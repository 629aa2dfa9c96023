//! When each principal was created. EKS keeps an entry whose role is gone, or was made anew.

use std::collections::BTreeMap;

use super::run::Run;
use crate::aws::Failure;
use crate::model::Principal;
use crate::plan::Birth;

impl Run<'_> {
    /// Returns what IAM says of a principal. A failure to ask becomes a warning.
    pub async fn birth(&self, arn: &str, warnings: &mut Vec<String>) -> Birth {
        self.try_birth(arn).await.unwrap_or_else(|failure| {
            if !self.warned_of_iam.replace(true) {
                warnings.push(format!("principals were not checked against IAM: {failure}"));
            }
            Birth::Unknown
        })
    }

    /// Returns what IAM says of a principal, which is [`Birth::Unknown`] for one of another account.
    pub async fn try_birth(&self, arn: &str) -> Result<Birth, Failure> {
        if !self.is_local(arn) {
            return Ok(Birth::Unknown);
        }
        let list = async || {
            let principals = self.aws.iam_principals().await?.into_iter();
            Ok(BTreeMap::from_iter(principals.map(|(arn, born)| (arn.to_ascii_lowercase(), born))))
        };
        let births = self.births.get_or_init(list).await.as_ref().map_err(Clone::clone)?;
        Ok(match births.get(&arn.to_ascii_lowercase()) {
            Some(&born) => Birth::At(born),
            // Every real account has a role, so a list without any is no proof that this one is gone.
            None if births.keys().any(|arn| arn.contains(":role/")) => Birth::Missing,
            None => Birth::Unknown,
        })
    }

    /// Whether the principal is of this account.
    pub fn is_local(&self, arn: &str) -> bool {
        Principal::parse(arn).is_some_and(|principal| principal.account == self.engine.account)
    }
}
