//! Reading instances.

use std::collections::BTreeMap;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{self as sdk, Filter, InstanceAttributeName as Attribute};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::failure::found;
use super::{Api, Aws, Failure, Fault, Page, timestamp};
use crate::model::{Field, Instance, InstanceType, Path, Power, Secret, State, Trait, Value};

/// A quarter of the most that EC2 allows: a page is held in memory as XML, SDK structs and our own.
const PAGE: i32 = 250;

/// EC2 takes no more filter values in one call.
pub const FILTER_VALUES: usize = 200;

#[derive(Debug, Clone, Copy)]
pub enum Selection<'a> {
    Ids(&'a [String]),
    Interfaces(&'a [String]),
    /// A tag's key, and the value that it has.
    Tag(&'a str, &'a str),
}

pub(super) fn filter(name: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Filter {
    // `*` and `?` are wildcards in a filter.
    let literal = |text: &str| text.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
    let values = values.into_iter().map(|value| literal(value.as_ref()));
    Filter::builder().name(name).set_values(Some(values.collect())).build()
}

impl Aws {
    pub(super) fn ec2(&self) -> &Client {
        self.shared.ec2.get_or_init(|| Client::new(&self.shared.config))
    }

    /// By filter, since one unknown id among `InstanceIds` would fail the whole call.
    pub async fn instances(&self, selection: Selection<'_>) -> Result<Vec<Instance>, Failure> {
        let in_parts =
            |name, values: &[String]| values.chunks(FILTER_VALUES).map(|part| filter(name, part)).collect();
        let filters: Vec<Filter> = match selection {
            Selection::Ids(ids) => in_parts("instance-id", ids),
            Selection::Interfaces(ids) => in_parts("network-interface.network-interface-id", ids),
            Selection::Tag(key, value) => vec![filter(&format!("tag:{key}"), [value])],
        };
        let mut instances = Vec::new();
        for filter in filters {
            instances
                .extend(Page::all(async |token| self.describe(Some(filter.clone()), token).await).await?);
        }
        Ok(instances)
    }

    pub async fn all_instances(&self) -> Result<Vec<Instance>, Failure> {
        Page::all(async |token| self.instance_page(token).await).await
    }

    /// A page of all the instances there are.
    pub async fn instance_page(&self, token: Option<String>) -> Result<Page<Instance>, Failure> {
        self.describe(None, token).await
    }

    async fn describe(
        &self,
        filter: Option<Filter>,
        token: Option<String>,
    ) -> Result<Page<Instance>, Failure> {
        let request = self
            .ec2()
            .describe_instances()
            .set_filters(filter.map(|filter| vec![filter]))
            .max_results(PAGE)
            .set_next_token(token);
        let output = self.call(Api::DescribeInstances, || request.clone().send()).await?;
        let described =
            output.reservations.into_iter().flatten().filter_map(|reservation| reservation.instances);
        let instances = described.flatten().filter_map(|described| instance(&described));
        Ok(Page::new(
            instances.filter(|instance| instance.power != Power::Terminated).collect(),
            output.next_token,
        ))
    }

    /// One of the fields that only DescribeInstanceAttribute has.
    pub async fn attribute(&self, id: &str, field: Field) -> Result<Option<Value>, Failure> {
        let api = Api::DescribeInstanceAttribute;
        let attribute = Attribute::from(field.name());
        let request = self.ec2().describe_instance_attribute().instance_id(id).attribute(attribute);
        let output = self.call(api, || request.clone().send()).await?;
        let flag = |flag: Option<sdk::AttributeBooleanValue>| flag?.value.map(Value::Bool);
        let value = match field {
            Field::DisableApiTermination => flag(output.disable_api_termination),
            Field::DisableApiStop => flag(output.disable_api_stop),
            Field::ShutdownBehavior => {
                output.instance_initiated_shutdown_behavior.and_then(|text| text.value).map(Value::Text)
            }
            Field::UserData => match BASE64_STANDARD
                .decode(output.user_data.and_then(|text| text.value).unwrap_or_default())
            {
                Ok(bytes) if bytes.is_empty() => return Ok(None),
                decoded => decoded.ok().map(|bytes| Value::Secret(Secret::new(bytes))),
            },
            _ => None,
        };
        let unknown =
            || Failure::new(api, Fault::Refused, format!("the answer has no readable {}", field.name()));
        value.map(Some).ok_or_else(unknown)
    }

    /// The credit option of each instance, by its id.
    pub async fn cpu_credits(&self, ids: &[String]) -> Result<BTreeMap<String, String>, Failure> {
        let mut credits = BTreeMap::new();
        for ids in ids.chunks(1000) {
            let read = async |token| {
                let request = self
                    .ec2()
                    .describe_instance_credit_specifications()
                    .set_instance_ids(Some(ids.to_vec()))
                    .set_next_token(token);
                let output =
                    self.call(Api::DescribeInstanceCreditSpecifications, || request.clone().send()).await?;
                Ok(Page::new(output.instance_credit_specifications.unwrap_or_default(), output.next_token))
            };
            credits.extend(
                Page::all(read)
                    .await?
                    .into_iter()
                    .filter_map(|one| Some((one.instance_id?, one.cpu_credits?))),
            );
        }
        Ok(credits)
    }

    /// The ids of those of these names that a group in the VPC has.
    pub async fn group_ids(&self, vpc: &str, names: &[String]) -> Result<BTreeMap<String, String>, Failure> {
        let mut ids = BTreeMap::new();
        for names in names.chunks(FILTER_VALUES - 1) {
            let read = async |token| {
                let request = self
                    .ec2()
                    .describe_security_groups()
                    .filters(filter("vpc-id", [vpc]))
                    .filters(filter("group-name", names))
                    .set_next_token(token);
                let output = self.call(Api::DescribeSecurityGroups, || request.clone().send()).await?;
                Ok(Page::new(output.security_groups.unwrap_or_default(), output.next_token))
            };
            ids.extend(
                Page::all(read)
                    .await?
                    .into_iter()
                    .filter_map(|group| Some((group.group_name?, group.group_id?))),
            );
        }
        Ok(ids)
    }

    /// `None` if the Region has no such type.
    pub async fn instance_type(&self, name: &str) -> Result<Option<InstanceType>, Failure> {
        let request = self.ec2().describe_instance_types().instance_types(name.into());
        let output = found(self.call(Api::DescribeInstanceTypes, || request.clone().send()).await)?;
        Ok(output.as_ref().and_then(|output| output.instance_types().first()).map(|info| InstanceType {
            architectures: info
                .processor_info()
                .iter()
                .flat_map(|cpu| cpu.supported_architectures())
                .map(ToString::to_string)
                .collect(),
            has_instance_store: info.instance_storage_supported() == Some(true),
            needs_ena: info.network_info().and_then(|network| network.ena_support())
                == Some(&sdk::EnaSupport::Required),
            ebs_optimization_is_optional: info
                .ebs_info()
                .and_then(|ebs| ebs.ebs_optimized_support())
                .is_none_or(|support| *support == sdk::EbsOptimizedSupport::Supported),
        }))
    }

    /// The instance that a profile association belongs or belonged to.
    pub async fn associated_instance(&self, association: &str) -> Result<Option<String>, Failure> {
        let request = self.ec2().describe_iam_instance_profile_associations().association_ids(association);
        let output =
            found(self.call(Api::DescribeIamInstanceProfileAssociations, || request.clone().send()).await)?;
        Ok(output.and_then(|output| output.iam_instance_profile_associations?.pop()?.instance_id))
    }
}

pub(super) fn power(state: Option<&sdk::InstanceState>) -> Power {
    match state.and_then(|state| state.name()).map(|name| name.as_str()) {
        Some("running") => Power::Running,
        Some("stopping") => Power::Stopping,
        Some("stopped") => Power::Stopped,
        Some("shutting-down" | "terminated") => Power::Terminated,
        _ => Power::Pending,
    }
}

fn instance(described: &sdk::Instance) -> Option<Instance> {
    let interfaces = described.network_interfaces();
    let primary = interfaces.iter().find(|interface| {
        interface
            .attachment()
            .is_some_and(|at| at.device_index() == Some(0) && at.network_card_index().unwrap_or(0) == 0)
    });
    let shared_primary = primary.filter(|_| interfaces.len() > 1);
    let groups = shared_primary.map_or(described.security_groups(), |interface| interface.groups());

    let mut state = scalars(described);
    if let Some(check) =
        shared_primary.map_or(described.source_dest_check(), |interface| interface.source_dest_check())
    {
        state.insert(Field::SourceDestCheck.into(), Value::Bool(check));
    }
    state.extend(
        groups.iter().filter_map(|group| {
            Some((Path::member(Field::SecurityGroups, group.group_id()?), Value::Member))
        }),
    );
    state.extend(described.tags().iter().filter_map(|tag| {
        Some((Path::member(Field::Tags, tag.key()?), Value::text(tag.value().unwrap_or_default())))
    }));
    state.extend(described.block_device_mappings().iter().filter_map(|device| {
        let path = Path::member(Field::DeleteOnTermination, device.device_name()?);
        Some((path, Value::Bool(device.ebs()?.delete_on_termination()?)))
    }));

    // An Elastic IP is owned by an account, and an address that a stop releases by "amazon".
    let address_owner = primary.and_then(|interface| interface.association()?.ip_owner_id());
    let traits = [
        (Trait::Spot, described.instance_lifecycle() == Some(&sdk::InstanceLifecycleType::Spot)),
        (Trait::InstanceStoreRoot, described.root_device_type() == Some(&sdk::DeviceType::InstanceStore)),
        (
            Trait::Hibernation,
            described.hibernation_options().and_then(|options| options.configured()) == Some(true),
        ),
        (
            Trait::PassingAddress,
            address_owner.map_or(described.public_ip_address().is_some_and(|ip| !ip.is_empty()), |owner| {
                owner == "amazon"
            }),
        ),
        (Trait::ServiceManaged, described.operator().and_then(|operator| operator.managed()) == Some(true)),
        (
            Trait::StoppedOnRequest,
            described.state_reason().and_then(|reason| reason.code()) == Some("Client.UserInitiatedShutdown"),
        ),
        (Trait::Ena, described.ena_support() != Some(false)),
    ];
    Some(Instance {
        id: described.instance_id()?.into(),
        power: power(described.state()),
        state,
        launched: timestamp(described.launch_time()),
        vpc: described.vpc_id().map(Into::into),
        primary_interface: shared_primary
            .and_then(|interface| interface.network_interface_id())
            .map(Into::into),
        groups: groups
            .iter()
            .filter_map(|group| Some((group.group_name()?.into(), group.group_id()?.into())))
            .collect(),
        architecture: described.architecture().map(ToString::to_string).unwrap_or_default(),
        traits: traits.into_iter().filter_map(|(name, has)| has.then_some(name)).collect(),
    })
}

fn scalars(described: &sdk::Instance) -> State {
    fn text(text: Option<impl AsRef<str>>) -> Option<Value> {
        text.filter(|text| !text.as_ref().is_empty()).map(|text| Value::text(text.as_ref()))
    }
    // While `pending`, the options already show their new values.
    let metadata = described.metadata_options();
    let monitoring = described.monitoring().and_then(|monitoring| monitoring.state());
    let values = [
        (Field::IamInstanceProfile, text(described.iam_instance_profile().and_then(|profile| profile.arn()))),
        (Field::HttpTokens, text(metadata.and_then(|options| options.http_tokens()))),
        (Field::HttpEndpoint, text(metadata.and_then(|options| options.http_endpoint()))),
        (
            Field::HttpPutResponseHopLimit,
            metadata.and_then(|options| options.http_put_response_hop_limit()).map(Value::Number),
        ),
        (Field::HttpProtocolIpv6, text(metadata.and_then(|options| options.http_protocol_ipv6()))),
        (Field::InstanceMetadataTags, text(metadata.and_then(|options| options.instance_metadata_tags()))),
        (
            Field::Monitoring,
            monitoring.map(|state| Value::Bool(matches!(state.as_str(), "enabled" | "pending"))),
        ),
        (
            Field::AutoRecovery,
            text(described.maintenance_options().and_then(|options| options.auto_recovery())),
        ),
        (Field::InstanceType, text(described.instance_type())),
        (Field::EbsOptimized, described.ebs_optimized().map(Value::Bool)),
        (Field::Kernel, text(described.kernel_id())),
        (Field::Ramdisk, text(described.ramdisk_id())),
    ];
    values.into_iter().filter_map(|(field, value)| Some((field.into(), value?))).collect()
}
