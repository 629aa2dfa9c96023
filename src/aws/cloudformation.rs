//! Whether a stack is still waiting on an instance.

use aws_sdk_cloudformation::Client;

use super::{Api, Aws, Failure, Fault};

impl Aws {
    pub async fn is_in_progress(&self, stack_id: &str, logical_id: &str) -> Result<bool, Failure> {
        let request = Client::new(&self.shared.config)
            .describe_stack_resource()
            .stack_name(stack_id)
            .logical_resource_id(logical_id);
        match self.call(Api::DescribeStackResource, || request.clone().send()).await {
            Ok(output) => {
                let status = output.stack_resource_detail().and_then(|detail| detail.resource_status());
                Ok(status.is_some_and(|status| status.as_str().ends_with("_IN_PROGRESS")))
            }
            // An instance that was retained outlives its stack, and keeps the tags.
            Err(failure) if failure.fault == Fault::Refused && failure.detail.contains("does not exist") => {
                Ok(false)
            }
            Err(failure) => Err(failure),
        }
    }
}
