//! The state of a simulated instance, and builders for tests.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::catalog::{self, InstanceType};
use crate::sandbox::{ACCOUNT, LONG_AGO};

pub const DEFAULT_VPC: &str = "vpc-00000000000000001";
pub const DEFAULT_GROUP: &str = "sg-00000000000000001";
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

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
    /// Whether it is a Spot Instance from a one-time request, which cannot be stopped.
    pub spot: bool,
    pub hibernation: bool,
    pub instance_store_root: bool,
    /// The AWS service that manages the instance. No other caller may change it.
    pub managed_by: Option<String>,
    /// `capacity-block` or `scheduled`. A Spot Instance has `spot` set instead.
    pub lifecycle: Option<String>,
    pub zone: String,
    /// `default`, `dedicated` or `host`.
    pub tenancy: String,
    pub host: Option<Host>,
    pub placement_group: Option<PlacementGroup>,
    /// The reservation that the instance targets by its id.
    pub capacity_reservation: Option<CapacityReservation>,
    /// The ARN of the Outpost that the instance is on.
    pub outpost: Option<String>,
    /// The boot mode of the instance's image: `legacy-bios`, `uefi` or `uefi-preferred`.
    pub boot_mode: Option<String>,
    /// How the instance last booted: `legacy-bios` or `uefi`.
    pub current_boot_mode: String,
    /// If this is `None`, the instance has its type's default CPU options.
    pub cpu_options: Option<CpuOptions>,
    pub enclaves: bool,
    pub tpm: bool,
    pub amd_sev_snp: bool,
    /// The ARN of the KMS key that encrypts all of the instance's volumes.
    pub kms_key: Option<String>,
    /// Whether the operating system has NVMe drivers, which no call reveals.
    pub nvme_drivers: bool,
    /// Whether the operating system has the ENA driver, whatever `ena_support` claims.
    pub ena_drivers: bool,
    pub health: Health,
    /// What `health` becomes after each start, once the instance has had time to boot.
    pub health_after_start: Health,
    /// Takes the place of `health_after_start` when the instance starts as one of these types.
    pub health_as_type: BTreeMap<String, Health>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub id: String,
    pub groups: BTreeSet<String>,
    pub source_dest_check: bool,
    pub public_ip: Option<PublicIp>,
    pub network_card: usize,
    /// `interface`, `efa` or `efa-only`.
    pub kind: String,
    /// How many private IPv4 addresses it has besides the primary one.
    pub secondary_addresses: usize,
    pub ipv6_addresses: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicIp {
    pub address: String,
    /// Whether it is an Elastic IP address. Any other public address is released when the instance stops, and
    /// a start assigns a new one.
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
pub struct Host {
    pub id: String,
    /// The one instance family that the Dedicated Host runs, such as `m5`.
    pub family: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacementGroup {
    pub name: String,
    /// `cluster`, `partition` or `spread`.
    pub strategy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuOptions {
    pub core_count: usize,
    pub threads_per_core: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapacityReservation {
    pub id: String,
    pub instance_type: String,
}

/// What an instance's status checks say while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ok,
    Initializing,
    /// This check fails and the others pass.
    Impaired(Check),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    System,
    Instance,
    AttachedEbs,
}

impl Interface {
    pub fn new(id: &str) -> Self {
        let groups = [DEFAULT_GROUP.to_owned()].into();
        Self {
            id: id.to_owned(),
            groups,
            source_dest_check: true,
            public_ip: None,
            network_card: 0,
            kind: "interface".into(),
            secondary_addresses: 0,
            ipv6_addresses: 0,
        }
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
            lifecycle: None,
            zone: ZONES[0].into(),
            tenancy: "default".into(),
            host: None,
            placement_group: None,
            capacity_reservation: None,
            outpost: None,
            boot_mode: None,
            current_boot_mode: "legacy-bios".into(),
            cpu_options: None,
            enclaves: false,
            tpm: false,
            amd_sev_snp: false,
            kms_key: None,
            nvme_drivers: true,
            ena_drivers: true,
            health: Health::Ok,
            health_after_start: Health::Ok,
            health_as_type: BTreeMap::new(),
        }
    }

    pub(super) fn virtualization_type(&self) -> &'static str {
        if self.kernel.is_some() { "paravirtual" } else { "hvm" }
    }

    /// The boot mode that the type `found` must support to run the instance. Only a `uefi-preferred` image
    /// can boot in either mode.
    pub(super) fn boot_mode_on(&self, found: &InstanceType) -> &str {
        match self.boot_mode.as_deref() {
            Some("uefi-preferred") if found.boot_modes.contains(&"uefi") => "uefi",
            Some("uefi-preferred") => "legacy-bios",
            Some(mode) => mode,
            None if self.architecture == "arm64" => "uefi",
            None => &self.current_boot_mode,
        }
    }

    /// Sets the type, with an architecture and a boot mode that fit it. Panics if the catalog lacks the type.
    #[track_caller]
    pub fn of_type(self, name: &str) -> Self {
        let found = catalog::find(name).expect("the sandbox has no such instance type");
        Self {
            instance_type: name.to_owned(),
            architecture: found.architecture().into(),
            current_boot_mode: found.boot_modes[0].into(),
            ..self
        }
    }

    /// An m3.medium with a kernel and without ENA.
    pub fn paravirtual(self) -> Self {
        Self { kernel: Some("aki-00000001".into()), ena_support: false, ..self.of_type("m3.medium") }
    }

    pub fn in_zone(self, zone: &str) -> Self {
        Self { zone: zone.to_owned(), ..self }
    }

    /// Puts the instance on a Dedicated Host for this instance family.
    pub fn on_host(self, family: &str) -> Self {
        let host = Host { id: self.id.replacen("i-", "h-", 1), family: family.to_owned() };
        Self { tenancy: "host".into(), host: Some(host), ..self }
    }

    /// Puts the instance in a group with this strategy. The group for `cluster` is named `cluster-group`.
    pub fn in_placement_group(self, strategy: &str) -> Self {
        let group = PlacementGroup { name: format!("{strategy}-group"), strategy: strategy.to_owned() };
        Self { placement_group: Some(group), ..self }
    }

    /// Adds interfaces until there are `count`.
    pub fn with_interfaces(self, count: usize) -> Self {
        (self.interfaces.len()..count).fold(self, |instance, _| instance.with_interface_on_card(0))
    }

    pub fn with_interface_on_card(mut self, network_card: usize) -> Self {
        let id = format!("eni-{:02x}{}", 0x80 + self.interfaces.len(), self.id.get(4..).unwrap_or_default());
        self.interfaces.push(Interface { network_card, ..Interface::new(&id) });
        self
    }

    /// Makes the primary interface an Elastic Fabric Adapter.
    pub fn with_efa(mut self) -> Self {
        self.interfaces[0].kind = "efa".into();
        self
    }

    /// Adds volumes until there are `count`.
    pub fn with_volumes(mut self, count: usize) -> Self {
        let names =
            ('b'..='z').flat_map(|first| ('a'..='z').map(move |second| format!("/dev/xvd{first}{second}")));
        for name in names {
            if self.delete_on_termination.len() < count {
                self.delete_on_termination.entry(name).or_insert(false);
            }
        }
        self
    }

    pub fn encrypted_with(self, key_arn: &str) -> Self {
        Self { kms_key: Some(key_arn.to_owned()), ..self }
    }

    /// Makes the instance status check fail after every start as this type.
    pub fn impaired_as(mut self, instance_type: &str) -> Self {
        self.health_as_type.insert(instance_type.to_owned(), Health::Impaired(Check::Instance));
        self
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

    /// Attaches an instance profile. For instance `i-0abc`, the association's id is `iip-assoc-0abc`.
    pub fn with_profile(self, name: &str) -> Self {
        let id = self.id.replacen("i-", "iip-assoc-", 1);
        Self { profile: Some(Association { id, arn: profile_arn(name), state: "associated".into() }), ..self }
    }

    pub fn with_public_ip(mut self, elastic: bool) -> Self {
        self.interfaces[0].public_ip = Some(PublicIp { address: "198.51.100.7".into(), elastic });
        self
    }
}
