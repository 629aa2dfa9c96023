//! Asks CloudFormation whether it is still creating or updating an instance.

use aws_sdk_cloudformation::Client;

use super::failure::found;
use super::reply::required;
use super::{Api, Aws, Failure};

impl Aws {
    pub async fn is_in_progress(&self, stack_id: &str, logical_id: &str) -> Result<bool, Failure> {
        let request = Client::new(&self.shared.config)
            .describe_stack_resource()
            .stack_name(stack_id)
            .logical_resource_id(logical_id);
        // A retained instance outlives its stack and keeps the stack's tags, so the stack may not exist.
        let output = found(self.call(Api::DescribeStackResource, || request.clone().send()).await)?;
        let Some(output) = output else { return Ok(false) };
        let status = output.stack_resource_detail.and_then(|detail| detail.resource_status);
        // If the response has no status, the SDK fills in a placeholder. Every real status has an underscore.
        let status = status.filter(|status| status.as_str().contains('_'));
        Ok(required(Api::DescribeStackResource, "ResourceStatus", status)?.as_str().ends_with("_IN_PROGRESS"))
    }
}
