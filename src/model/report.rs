//! What undrift found and did. The JSON of these types is a public format.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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

/// An enum whose variants each have one stable word, in JSON and in text.
macro_rules! words {
    ($name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

words!(Status {
    InSync = "in-sync",
    Corrected = "corrected",
    /// Some drift remains.
    Drifted = "drifted",
    Unmanaged = "unmanaged",
    Gone = "gone",
    Invalid = "invalid",
    Failed = "failed",
});

words!(Outcome {
    Planned = "planned",
    Corrected = "corrected",
    Held = "held",
    Failed = "failed",
});

words!(Reason {
    ReportMode = "report-mode",
    NeedsStop = "needs-stop",
    UntrustedTag = "untrusted-tag",
    Conflict = "conflict",
    Bootstrapping = "bootstrapping",
    Paused = "paused",
    Fight = "fight",
    NotConverging = "not-converging",
    /// Just written, and reads may still show the old value.
    Settling = "settling",
    Limit = "limit",
    Immutable = "immutable",
    Unsupported = "unsupported",
    /// A security group's name matches no group.
    Unresolved = "unresolved",
    Lockout = "lockout",
    RequiredTag = "required-tag",
    Undeclared = "undeclared",
    Grace = "grace",
    /// Another writer has the cluster, or another instance is restarting.
    Busy = "busy",
    Restarting = "restarting",
    RestartTried = "restart-tried",
    RestartsHalted = "restarts-halted",
    NoTable = "no-table",
    LedgerUnavailable = "ledger-unavailable",
    /// It appeared after the plan that the operator agreed to.
    NotApproved = "not-approved",
    PrincipalMissing = "principal-missing",
    PrincipalRecreated = "principal-recreated",
    PathMismatch = "path-mismatch",
    Denied = "denied",
    Refused = "refused",
    /// Throttled, timed out, or a fault of the service's.
    Unavailable = "unavailable",
});
