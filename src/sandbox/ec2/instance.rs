//! An instance as the account holds it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::sandbox::{ACCOUNT, LONG_AGO};

pub const DEFAULT_VPC: &str = "vpc-00000000000000001";
pub const DEFAULT_GROUP: &str = "sg-00000000000000001";

/// A well-formed id for the nth instance of a test.
pub fn instance_id(n: usize) -> String {
    format!("i-{n:017x}")
}

pub fn profile_arn(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:instance-profile/{name}")
}

/// The discriminants are EC2's state codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending = 0,
    Running = 16,
    ShuttingDown = 32,
    Terminated = 48,
    Stopping = 64,
    Stopped = 80,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub state: State,
    /// The code of the last stop's cause, such as `Client.UserInitiatedShutdown`.
    pub state_reason: Option<String>,
    pub launch_time: Timestamp,
    pub instance_type: String,
    pub architecture: String,
    pub vpc: String,
    pub tags: BTreeMap<String, String>,
    /// In the order of their device indexes.
    pub interfaces: Vec<Interface>,
    /// The attached volumes, by device name.
    pub delete_on_termination: BTreeMap<String, bool>,
    pub profile: Option<Association>,
    pub metadata: MetadataOptions,
    /// `disabled`, `pending`, `enabled` or `disabling`.
    pub monitoring: String,
    pub cpu_credits: String,
    pub auto_recovery: String,
    pub reboot_migration: String,
    pub user_data: Vec<u8>,
    /// An instance with a kernel is paravirtual, and only there can kernel and RAM disk be changed.
    pub kernel: Option<String>,
    pub ramdisk: Option<String>,
    pub ebs_optimized: bool,
    pub ena_support: bool,
    pub sriov_net_support: bool,
    pub disable_api_termination: bool,
    pub disable_api_stop: bool,
    pub shutdown_behavior: String,
    /// From a one-time request, so it cannot stop.
    pub spot: bool,
    pub hibernation: bool,
    pub instance_store_root: bool,
    /// The service that operates the instance and alone may change it.
    pub managed_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub id: String,
    pub groups: BTreeSet<String>,
    pub source_dest_check: bool,
    pub public_ip: Option<PublicIp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicIp {
    pub address: String,
    /// Any other address is gone while the instance is stopped, and another one after a start.
    pub elastic: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Association {
    pub id: String,
    /// The instance profile.
    pub arn: String,
    /// `associating`, `associated` or `disassociating`.
    pub state: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetadataOptions {
    pub pending: bool,
    pub http_tokens: String,
    pub hop_limit: usize,
    pub http_endpoint: String,
    pub http_protocol_ipv6: String,
    pub instance_metadata_tags: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: String,
    pub name: String,
    pub vpc: String,
}

impl Interface {
    pub fn new(id: &str) -> Self {
        let groups = [DEFAULT_GROUP.to_owned()].into();
        Self { id: id.to_owned(), groups, source_dest_check: true, public_ip: None }
    }
}

impl Instance {
    /// A running t3.micro with nothing protected, a root volume `/dev/xvda` and one private interface in
    /// the default group. The interface of `i-0abc` is `eni-0abc`.
    pub fn new(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            state: State::Running,
            state_reason: None,
            launch_time: LONG_AGO,
            instance_type: "t3.micro".into(),
            architecture: "x86_64".into(),
            vpc: DEFAULT_VPC.into(),
            tags: BTreeMap::new(),
            interfaces: vec![Interface::new(&id.replacen("i-", "eni-", 1))],
            delete_on_termination: [("/dev/xvda".to_owned(), true)].into(),
            profile: None,
            metadata: MetadataOptions {
                pending: false,
                http_tokens: "optional".into(),
                hop_limit: 1,
                http_endpoint: "enabled".into(),
                http_protocol_ipv6: "disabled".into(),
                instance_metadata_tags: "disabled".into(),
            },
            monitoring: "disabled".into(),
            cpu_credits: "standard".into(),
            auto_recovery: "default".into(),
            reboot_migration: "default".into(),
            user_data: Vec::new(),
            kernel: None,
            ramdisk: None,
            ebs_optimized: false,
            ena_support: true,
            sriov_net_support: false,
            disable_api_termination: false,
            disable_api_stop: false,
            shutdown_behavior: "stop".into(),
            spot: false,
            hibernation: false,
            instance_store_root: false,
            managed_by: None,
        }
    }

    pub fn tagged(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn stopped(self) -> Self {
        Self { state: State::Stopped, state_reason: Some("Client.UserInitiatedShutdown".into()), ..self }
    }

    /// Replaces the security groups of the primary interface.
    pub fn with_groups(mut self, ids: &[&str]) -> Self {
        self.interfaces[0].groups = ids.iter().map(|&id| id.to_owned()).collect();
        self
    }

    /// The association of `i-0abc` is `iip-assoc-0abc`.
    pub fn with_profile(self, name: &str) -> Self {
        let id = self.id.replacen("i-", "iip-assoc-", 1);
        Self { profile: Some(Association { id, arn: profile_arn(name), state: "associated".into() }), ..self }
    }

    pub fn with_public_ip(mut self, elastic: bool) -> Self {
        self.interfaces[0].public_ip = Some(PublicIp { address: "198.51.100.7".into(), elastic });
        self
    }
}
