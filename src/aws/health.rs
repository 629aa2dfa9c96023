//! The calls with which `undrift doctor` checks the services that deliver events to the function.

use aws_sdk_eventbridge::types::RuleState;
use aws_sdk_sqs::types::QueueAttributeName;

use super::failure::found;
use super::{Api, Aws, Failure, Fault, Hub};

impl Aws {
    /// Returns the name of a trail that covers this Region and is logging.
    pub async fn logging_trail(&self) -> Result<Option<String>, Failure> {
        let client = aws_sdk_cloudtrail::Client::new(&self.shared.config);
        let request = client.describe_trails().include_shadow_trails(true);
        let trails = self.call(Api::DescribeTrails, || request.clone().send()).await?.trail_list;
        // The caller may be denied an organization trail's status. Then return that error, since the trail
        // may be logging.
        let mut none = Ok(None);
        for trail in trails.unwrap_or_default() {
            let request = client.get_trail_status().set_name(trail.trail_arn);
            match self.call(Api::GetTrailStatus, || request.clone().send()).await {
                Ok(status) if status.is_logging == Some(true) => return Ok(trail.name),
                Ok(_) => {}
                Err(failure) => none = Err(failure),
            }
        }
        none
    }

    /// Returns whether the EventBridge rule is enabled, or `None` if there is no such rule.
    pub async fn is_rule_enabled(&self, name: &str) -> Result<Option<bool>, Failure> {
        let request = aws_sdk_eventbridge::Client::new(&self.shared.config).describe_rule().name(name);
        let rule = found(self.call(Api::DescribeRule, || request.clone().send()).await)?;
        Ok(rule.map(|rule| rule.state != Some(RuleState::Disabled)))
    }
}

impl Hub {
    pub async fn queue_length(&self, queue: &str) -> Result<u64, Failure> {
        let (api, length) = (Api::GetQueueAttributes, QueueAttributeName::ApproximateNumberOfMessages);
        let request = self.sqs().get_queue_attributes().queue_url(queue).attribute_names(length.clone());
        let attributes = self.0.call(api, || request.clone().send()).await?.attributes;
        attributes
            .and_then(|attributes| attributes.get(&length)?.parse().ok())
            .ok_or_else(|| Failure::new(api, Fault::Unavailable, "the answer has no count"))
    }
}
