//! The access policies that EKS offers.

use aws_sdk_eks::Client;

use super::{Api, Aws, Failure, Page};

impl Aws {
    /// Returns the name of every access policy.
    pub async fn access_policies(&self) -> Result<Vec<String>, Failure> {
        let eks = self.shared.eks.get_or_init(|| Client::new(&self.shared.config));
        Page::all(async |token| {
            let request = eks.list_access_policies().max_results(100).set_next_token(token);
            let output = self.call(Api::ListAccessPolicies, || request.clone().send()).await?;
            let names = output.access_policies.into_iter().flatten().filter_map(|policy| policy.name);
            Ok(Page::new(names.collect(), output.next_token))
        })
        .await
    }
}
