//! Publishing findings.

use aws_sdk_sns::Client;
use aws_sdk_sns::types::MessageAttributeValue;

use super::reply::required;
use super::{Api, Failure, Hub};

#[derive(Debug, Clone, PartialEq)]
pub struct Notification {
    pub subject: String,
    pub body: String,
    /// The message attributes, for subscription filter policies. A JSON array is sent as a `String.Array`.
    pub attributes: Vec<(&'static str, serde_json::Value)>,
}

impl Hub {
    pub async fn publish(&self, topic: &str, notification: &Notification) -> Result<(), Failure> {
        let sns = self.0.shared.sns.get_or_init(|| Client::new(&self.0.shared.config));
        // SNS requires a subject of fewer than 100 printable ASCII characters.
        let plain = |c: char| if c.is_ascii_graphic() || c == ' ' { c } else { '?' };
        let subject = String::from_iter(notification.subject.chars().map(plain).take(99));
        let mut request = sns.publish().topic_arn(topic).subject(subject).message(&notification.body);
        for (name, value) in &notification.attributes {
            let (kind, text) = value
                .as_str()
                .map_or_else(|| ("String.Array", value.to_string()), |text| ("String", text.into()));
            let value = MessageAttributeValue::builder().data_type(kind).string_value(text).build();
            request = request.message_attributes(*name, value.expect("the type is set"));
        }
        let output = self.0.call(Api::Publish, || request.clone().send()).await?;
        required(Api::Publish, "MessageId", output.message_id).map(drop)
    }
}
