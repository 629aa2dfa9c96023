//! Whether an instance could start as another instance type.
//!
//! The rules are those of "Compatibility for changing the instance type" in the EC2 guide, and the
//! limits that each type has. EC2 accepts most such types in ModifyInstanceAttribute, and refuses
//! only the start that follows.

use crate::model::{Field, Instance, InstanceType, Support, Trait, members};

/// Returns why the instance might not start after a change from `current` to `wanted`, or `None` if it
/// should.
/// EBS optimisation is left to the caller, since the same plan can change it.
pub(super) fn incompatibility(
    instance: &Instance,
    current: &InstanceType,
    wanted: &InstanceType,
) -> Option<String> {
    let resize = Resize { instance, current, wanted };
    resize
        .image()
        .or_else(|| resize.features())
        .or_else(|| resize.attachments())
        .or_else(|| resize.placement())
}

/// Returns a message if the instance's Availability Zone does not offer this type.
pub(super) fn not_offered(instance: &Instance, instance_type: &InstanceType) -> Option<String> {
    let zone = if instance.zone.is_empty() { "the instance's Availability Zone" } else { &instance.zone };
    (!instance_type.zones.contains(&instance.zone))
        .then(|| format!("{zone} does not offer {}", instance_type.name))
}

struct Resize<'a> {
    instance: &'a Instance,
    current: &'a InstanceType,
    wanted: &'a InstanceType,
}

fn first<const N: usize>(rules: [(bool, &str); N]) -> Option<String> {
    rules.into_iter().find(|(applies, _)| *applies).map(|(_, why)| why.into())
}

impl Resize<'_> {
    fn has(&self, sign: Trait) -> bool {
        self.instance.traits.contains(&sign)
    }

    /// Whether the new type's list lacks `item`. A list that EC2 gives for neither type rules out nothing.
    fn lacks(&self, list: impl Fn(&InstanceType) -> &Vec<String>, item: &str) -> bool {
        let (current, wanted) = (list(self.current), list(self.wanted));
        !(wanted.iter().any(|listed| listed == item) || (wanted.is_empty() && current.is_empty()))
    }

    /// Checks the new type against what the instance's AMI was built for.
    fn image(&self) -> Option<String> {
        let Self { instance, current, wanted } = self;
        if instance.architecture.is_empty() {
            return Some("EC2 does not say what architecture the instance has".into());
        }
        if !wanted.architectures.contains(&instance.architecture) {
            let runs = wanted.architectures.join(" or ");
            return Some(format!("the instance is {}, and this type runs {runs}", instance.architecture));
        }
        if self.lacks(|it| &it.virtualization_types, &instance.virtualization_type) {
            let kind = &instance.virtualization_type;
            return Some(format!(
                "the instance's virtualization type is {kind}, which this type does not run"
            ));
        }
        if let Some(mode) = &instance.boot_mode
            && self.lacks(|it| &it.boot_modes, mode)
        {
            return Some(format!("the instance's boot mode is {mode}, which this type does not support"));
        }
        // An instance can have run as a type that requires ENA only if it has ENA.
        let has_ena = self.has(Trait::Ena) || current.ena == Support::Required;
        first([
            (wanted.ena == Support::Required && !has_ena, "this type needs ENA, which the instance lacks"),
            (
                wanted.nvme == Support::Required && current.nvme == Support::Unsupported,
                "this type needs NVMe drivers, and EC2 cannot tell whether the instance has them. \
                 Check that it does, then change the type yourself",
            ),
        ])
    }

    /// Checks that the new type supports the features that are enabled on the instance.
    fn features(&self) -> Option<String> {
        let features = [
            (Trait::Efa, "an Elastic Fabric Adapter"),
            (Trait::EnaExpress, "ENA Express"),
            (Trait::Ipv6, "an IPv6 address"),
            (Trait::Enclaves, "Nitro Enclaves"),
            (Trait::NitroTpm, "NitroTPM"),
            (Trait::AmdSevSnp, "AMD SEV-SNP"),
            (Trait::NestedVirtualization, "nested virtualization"),
        ];
        let is_lost = |feature| self.has(feature) && !self.wanted.features.contains(&feature);
        let (_, name) = features.into_iter().find(|(feature, _)| is_lost(*feature))?;
        Some(format!("the instance has {name}, which this type does not support"))
    }

    fn attachments(&self) -> Option<String> {
        let Self { instance, current, wanted } = self;
        if wanted.network_cards != current.network_cards {
            return Some(format!(
                "the number of network cards must stay the same: {} has {}, and this type has {}",
                current.name, current.network_cards, wanted.network_cards
            ));
        }
        // Where the limit is shared, each network interface after the first takes a volume's place.
        let taken = if wanted.shares_volume_limit { instance.interfaces.saturating_sub(1) } else { 0 };
        let volumes = members(&instance.state, Field::DeleteOnTermination).count();
        let limits = [
            (instance.interfaces, wanted.max_interfaces, "network interfaces"),
            (instance.ipv4_per_interface, wanted.max_ipv4_per_interface, "IPv4 addresses on one interface"),
            (instance.ipv6_per_interface, wanted.max_ipv6_per_interface, "IPv6 addresses on one interface"),
            (volumes, wanted.max_volumes.saturating_sub(taken), "EBS volumes"),
        ];
        let (count, most, what) = limits.into_iter().find(|(count, most, _)| count > most)?;
        Some(format!("the instance has {count} {what}, and this type allows it at most {most}"))
    }

    /// Checks that the new type can run where the instance is placed.
    fn placement(&self) -> Option<String> {
        let Self { instance, current, wanted } = self;
        let [old_family, new_family] = [current, wanted].map(|it| it.name.split('.').next());
        // DescribeInstances returns the placement group's name but not its strategy, so the new type must
        // support every strategy that the current type does.
        let loses_strategy =
            current.placement_strategies.iter().any(|it| !wanted.placement_strategies.contains(it));
        let unknown = first([
            (self.has(Trait::DedicatedHost), "its Dedicated Host has room for"),
            (self.has(Trait::Outpost), "its Outpost has capacity for"),
            (self.has(Trait::CapacityReservation), "the Capacity Reservation that it is tied to covers"),
            (self.has(Trait::PlacementGroup) && loses_strategy, "its placement group accepts"),
            (
                self.has(Trait::DedicatedInstance)
                    && old_family != new_family
                    && !wanted.features.contains(&Trait::DedicatedHost),
                "a Dedicated Instance can run as",
            ),
        ]);
        not_offered(instance, wanted).or_else(|| {
            Some(format!(
                "undrift cannot tell whether {} this type. Check that, then change the type yourself",
                unknown?
            ))
        })
    }
}
