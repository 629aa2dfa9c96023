//! Parses AWS Config messages. They have the same format through EventBridge, SNS and a Config rule's
//! invocation.

use serde_json::Value;

use super::{RouteError, Routed, embedded, resource, sweep, text, trigger};
use crate::model::{Arn, Cause};

pub fn route(message: &Value, envelope: Cause) -> Routed {
    // Read only the configuration item itself. Its `relationships` name other resources, which did not
    // change.
    let item = match message["messageType"].as_str() {
        Some("ConfigurationItemChangeNotification") => &message["configurationItem"],
        Some("OversizedConfigurationItemChangeNotification") => &message["configurationItemSummary"],
        Some("ComplianceChangeNotification" | "ScheduledNotification") => message,
        _ => return Ok(Vec::new()),
    };
    let times = [&item["configurationItemCaptureTime"], &message["notificationCreationTime"]];
    let cause = Cause {
        time: times.iter().find_map(|time| time.as_str()?.parse().ok()).or(envelope.time),
        account: text(&item["awsAccountId"]).or(envelope.account),
        region: text(&item["awsRegion"]).or(envelope.region),
        ..envelope
    };
    if message["messageType"] == "ScheduledNotification" {
        return sweep(&cause);
    }
    let parse = match item["resourceType"].as_str().ok_or(RouteError::BadField("resourceType"))? {
        "AWS::EC2::Instance" => resource::instance,
        "AWS::EKS::Cluster" => resource::cluster,
        _ => return Ok(Vec::new()),
    };
    let target = item["resourceId"].as_str().and_then(parse).ok_or(RouteError::BadField("resourceId"))?;
    Ok(vec![trigger(target, &cause)])
}

pub fn route_rule_invocation(invocation: &Value) -> Routed {
    let rule = invocation["configRuleArn"].as_str().and_then(Arn::parse);
    let envelope = Cause {
        account: text(&invocation["accountId"]),
        region: rule.map(|rule| rule.region.into()),
        ..Cause::default()
    };
    route(&embedded(invocation, "invokingEvent")?, envelope)
}
