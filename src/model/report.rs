//! What undrift found and did. The JSON of these types is a public format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::Target;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub time: Timestamp,
    pub account: String,
    pub region: String,
    pub resources: Vec<ResourceReport>,
}

impl Report {
    pub const VERSION: u32 = 1;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResourceReport {
    pub target: Target,
    pub status: Status,
    /// The caller in the event that prompted the check.
    pub actor: Option<String>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    /// Why the resource is `invalid`, or could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    /// `null` is absent.
    pub live: serde_json::Value,
    pub desired: serde_json::Value,
    pub source: String,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    InSync,
    Corrected,
    /// Some drift remains.
    Drifted,
    Unmanaged,
    Gone,
    Invalid,
    Failed,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Outcome {
    Planned,
    Corrected,
    Held,
    Failed,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    ReportMode,
    NeedsStop,
    UntrustedTag,
    Conflict,
    Bootstrapping,
    Paused,
    Fight,
    NotConverging,
    /// Just written, and reads may still show the old value.
    Settling,
    Limit,
    Immutable,
    Unsupported,
    /// A security group's name matches no group.
    Unresolved,
    Lockout,
    RequiredTag,
    Undeclared,
    Grace,
    /// Another writer has the cluster, or another instance is restarting.
    Busy,
    Restarting,
    RestartTried,
    RestartsHalted,
    NoTable,
    LedgerUnavailable,
    /// It appeared after the plan that the operator agreed to.
    NotApproved,
    PrincipalMissing,
    PrincipalRecreated,
    PathMismatch,
    Denied,
    Refused,
    /// Throttled, timed out, or a fault of the service's.
    Unavailable,
}
