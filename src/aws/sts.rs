//! Identifies the operator who runs the CLI.

use super::{Api, Aws, Failure};

impl Aws {
    /// Returns the caller's account id and ARN.
    pub async fn caller(&self) -> Result<(String, String), Failure> {
        let request = aws_sdk_sts::Client::new(&self.shared.config).get_caller_identity();
        let output = self.call(Api::GetCallerIdentity, || request.clone().send()).await?;
        Ok((output.account.unwrap_or_default(), output.arn.unwrap_or_default()))
    }
}
