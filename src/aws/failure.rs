//! AWS's errors, told apart. No other file reads meaning into their codes and messages.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use super::Api;
use crate::model::Reason;

const DENIALS: [&str; 4] =
    ["UnauthorizedOperation", "AccessDenied", "AccessDeniedException", "AuthorizationError"];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} failed: {detail}", api.iam_action())]
pub struct Failure {
    pub api: Api,
    pub fault: Fault,
    /// AWS's code and message, or what kept the call from being answered.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    NotFound,
    Exists,
    /// Missing, expired or not recognised.
    Credentials,
    Denied,
    /// Refused for a reason that trying again will not mend.
    Refused,
    NoCapacity,
    /// The cluster does not use access entries.
    ConfigMapMode,
    /// The resource is between states, or AWS cannot yet see something new.
    NotYet,
    Throttled,
    /// A timeout or a fault of the service's. A write may have landed.
    Unavailable,
    /// Never sent, since the deadline was too near.
    OutOfTime,
}

impl Failure {
    pub fn new(api: Api, fault: Fault, detail: impl Into<String>) -> Self {
        Self { api, fault, detail: detail.into() }
    }

    pub(super) fn out_of_time(api: Api) -> Self {
        Self::new(api, Fault::OutOfTime, "no time was left for it")
    }

    pub(super) fn of<E: ProvideErrorMetadata + Error + 'static>(
        api: Api,
        error: &SdkError<E, HttpResponse>,
    ) -> Self {
        let (Some(code), Some(response)) = (error.code(), error.raw_response()) else {
            return Self::unanswered(
                api,
                error,
                error.raw_response().map(|response| response.status().as_u16()),
            );
        };
        let message = error.message().unwrap_or_default();
        Self::new(api, classify(api, code, message, response.status().as_u16()), format!("{code}: {message}"))
    }

    /// A refusal of one instance, which EC2 lists inside a successful reply.
    pub(super) fn listed(api: Api, code: &str, message: &str) -> Self {
        let fault = if code == "IncorrectInstanceState" { Fault::NotYet } else { Fault::Refused };
        Self::new(api, fault, format!("{code}: {message}"))
    }

    /// The call and the detail, if `text` is that of a denial. Reports keep only a failure's text.
    pub fn denial_in(text: &str) -> Option<(&str, &str)> {
        text.split_once(" failed: ").filter(|(_, detail)| DENIALS.iter().any(|code| detail.starts_with(code)))
    }

    fn unanswered(api: Api, error: &(dyn Error + 'static), status: Option<u16>) -> Self {
        let causes: Vec<_> = std::iter::successors(Some(error), |&error| error.source()).collect();
        let root = causes.last().map(ToString::to_string).unwrap_or_default();
        match status {
            // A bare status may be a proxy's, so not even a 404 is taken for absence.
            Some(429) => Self::new(api, Fault::Throttled, "HTTP 429"),
            Some(status) => {
                Self::new(api, Fault::Unavailable, format!("an unreadable answer with HTTP status {status}"))
            }
            None if causes.iter().any(|cause| cause.is::<CredentialsError>()) => {
                Self::new(api, Fault::Credentials, root)
            }
            None => Self::new(api, Fault::Unavailable, root),
        }
    }

    /// Whether EC2 says that it has no instance with an id that the call named.
    pub(super) fn is_unknown_instance(&self) -> bool {
        ["InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed"]
            .iter()
            .any(|code| self.detail.starts_with(code))
    }

    pub(super) fn is_worth_repeating(&self) -> bool {
        matches!(self.fault, Fault::Throttled | Fault::Unavailable)
    }

    pub fn is_transient(&self) -> bool {
        self.fault.is_transient()
    }

    pub fn reason(&self) -> Reason {
        match self.fault {
            Fault::Denied | Fault::Credentials => Reason::Denied,
            fault if fault.is_transient() => Reason::Unavailable,
            _ => Reason::Refused,
        }
    }
}

impl Fault {
    /// Whether the same work may succeed a little later.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Exists | Self::NotYet | Self::Throttled | Self::Unavailable | Self::OutOfTime)
    }
}

fn classify(api: Api, code: &str, message: &str, status: u16) -> Fault {
    match code {
        "RequestLimitExceeded"
        | "Throttling"
        | "ThrottlingException"
        | "TooManyRequestsException"
        | "RequestThrottled"
        | "ThrottledException"
        | "ProvisionedThroughputExceededException"
        | "TooManyUpdates" => Fault::Throttled,
        "ExpiredToken"
        | "ExpiredTokenException"
        | "RequestExpired"
        | "InvalidClientTokenId"
        | "AuthFailure"
        | "UnrecognizedClientException"
        | "SignatureDoesNotMatch"
        | "InvalidSignatureException" => Fault::Credentials,
        _ if DENIALS.contains(&code) => Fault::Denied,
        "ResourceNotFoundException"
        | "NotFoundException"
        | "NoSuchEntity"
        | "ParameterNotFound"
        | "InvalidAssociationID.NotFound"
        | "InvalidInstanceType"
        | "InvalidInstanceType.NotFound" => Fault::NotFound,
        "ResourceInUseException" | "ParameterAlreadyExists" => Fault::Exists,
        // These come with HTTP 500, but a quick retry finds no room on a host, reservation or Outpost either.
        _ if code.starts_with("Insufficient") && code.contains("Capacity") => Fault::NoCapacity,
        // Instances are found by filter, so an id that a later call does not know is merely new.
        "IncorrectInstanceState" | "IncorrectState" | "InvalidInstanceID.NotFound" => Fault::NotYet,
        "InvalidParameterValue" if message.contains("LaunchPlan instance type does not match") => {
            Fault::NotYet
        }
        "InvalidRequestException" if message.contains("API_AND_CONFIG_MAP") => Fault::ConfigMapMode,
        _ if status == 429 => Fault::Throttled,
        _ if status >= 500 => Fault::Unavailable,
        // CloudFormation has no code for a stack or a resource that is gone.
        _ if api == Api::DescribeStackResource && message.contains("does not exist") => Fault::NotFound,
        _ => Fault::Refused,
    }
}

/// Turns "not found" into `None`, and leaves every other failure a failure.
pub(super) fn found<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(Failure { fault: Fault::NotFound, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// An entry that was just described and is now not found has changed under us, or one of the reads
/// lags. EKS uses the same code for a policy that does not exist, which is no lag.
pub(super) fn lagging(failure: Failure) -> Failure {
    let names_policy =
        failure.api == Api::AssociateAccessPolicy && failure.detail.to_lowercase().contains("policy");
    match failure.fault {
        Fault::NotFound if !names_policy => Failure { fault: Fault::NotYet, ..failure },
        _ => failure,
    }
}
