//! EC2's Describe calls, with their filters and pagination.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::instance::{Instance, State};
use super::{catalog, profiles, render};
use crate::sandbox::account::{Account, page_start};
use crate::sandbox::wire::{Answer, Params, Refusal, require};

struct Filter<'a> {
    name: &'a str,
    exact: BTreeSet<String>,
    patterns: Vec<WildMatch>,
}

pub struct Filters<'a>(Vec<Filter<'a>>);

impl<'a> Filters<'a> {
    pub fn new(params: &'a Value, known: &[&str]) -> Answer<Self> {
        let count: usize = params.list("Filter").iter().map(|filter| filter.list("Value").len()).sum();
        require!(count <= 200, "FilterLimitExceeded", "The maximum number of filter values on a call is 200");
        let filter = |filter: &'a Value| {
            let name = filter.need("Name")?;
            let kind = if name.starts_with("tag:") { "tag:" } else { name };
            require!(known.contains(&kind), _, "The filter '{name}' is invalid");
            require!(!filter.list("Value").is_empty(), _, "The filter '{name}' has no values");
            // A backslash makes a wildcard literal.
            let wild = |value: &&str| value.replace("\\*", "").replace("\\?", "").contains(['*', '?']);
            let (patterns, exact): (Vec<_>, Vec<_>) = filter.texts("Value").into_iter().partition(wild);
            let literal = |value: &str| value.replace("\\*", "*").replace("\\?", "?").replace("\\\\", "\\");
            Ok(Filter {
                name,
                exact: exact.into_iter().map(literal).collect(),
                patterns: patterns.into_iter().map(WildMatch::new).collect(),
            })
        };
        params.list("Filter").iter().map(filter).collect::<Answer<_>>().map(Self)
    }

    /// Whether every filter accepts one of the values that a resource has under the filter's name.
    pub fn accept<'r>(&self, values: impl Fn(&str) -> Vec<&'r str>) -> bool {
        self.0.iter().all(|filter| {
            let wanted = |value: &&str| {
                filter.exact.contains(*value) || filter.patterns.iter().any(|pattern| pattern.matches(value))
            };
            values(filter.name).iter().any(wanted)
        })
    }
}

fn instance_values<'a>(instance: &'a Instance, name: &str) -> Vec<&'a str> {
    let interfaces = instance.interfaces.iter();
    match name {
        "instance-id" | "attachment.instance-id" => vec![&instance.id],
        "instance-state-name" => vec![instance.state.name()],
        "instance-type" => vec![&instance.instance_type],
        "vpc-id" => vec![&instance.vpc],
        "availability-zone" => vec![&instance.zone],
        "tag-key" => instance.tags.keys().map(String::as_str).collect(),
        "state" => instance.profile.iter().map(|profile| profile.state.as_str()).collect(),
        "instance.group-id" => interfaces.flat_map(|i| &i.groups).map(String::as_str).collect(),
        "network-interface.network-interface-id" | "network-interface-id" => {
            interfaces.map(|interface| interface.id.as_str()).collect()
        }
        _ => name
            .strip_prefix("tag:")
            .and_then(|key| instance.tags.get(key))
            .map(|v| &**v)
            .into_iter()
            .collect(),
    }
}

/// A Describe call that is answered by going through the instances.
struct Listing<'a> {
    account: &'a Account,
    params: &'a Value,
    filters: Filters<'a>,
    moment: Timestamp,
}

impl<'a> Listing<'a> {
    fn new(account: &'a Account, params: &'a Value, filters: &[&str]) -> Answer<Self> {
        Ok(Self { account, params, filters: Filters::new(params, filters)?, moment: account.read_moment() })
    }

    fn accepts(&self, instance: &Instance) -> bool {
        self.filters.accept(|name| instance_values(instance, name))
    }

    /// The only instances that can match, where a filter names them or their interfaces.
    fn candidates(&self) -> Option<BTreeSet<&str>> {
        let by_id = |f: &&Filter| f.name.ends_with("instance-id") || f.name.ends_with("network-interface-id");
        let filter = self.filters.0.iter().filter(by_id).find(|filter| filter.patterns.is_empty())?;
        Some(filter.exact.iter().map(|id| self.account.ec2.owners.get(id).unwrap_or(id).as_str()).collect())
    }

    /// The instances to describe. If the call gives ids in the parameter `ids`, `find` maps each to its
    /// instance. Otherwise the result is a page of the instances that `listed` accepts.
    fn select(
        &'a self,
        ids: &str,
        find: impl Fn(&str) -> Answer<&'a Instance>,
        listed: impl Fn(&Instance) -> bool,
    ) -> Answer<(Vec<&'a Instance>, Option<String>)> {
        let limit = self.params.number("MaxResults", 5..=1000)?;
        let named: BTreeSet<_> = self.params.texts(ids).into_iter().collect();
        if !named.is_empty() {
            require!(
                limit.is_none(),
                "InvalidParameterCombination",
                "The parameter {ids} cannot be used with the parameter MaxResults"
            );
            if ids == "InstanceId" {
                self.account.ec2.require_all(&Vec::from_iter(named.iter().copied()), self.moment)?;
            }
            let mut found = named.into_iter().map(find).collect::<Answer<Vec<_>>>()?;
            found.retain(|instance| self.accepts(instance));
            found.sort_by_key(|instance| &instance.id);
            found.dedup_by_key(|instance| &instance.id);
            return Ok((found, None));
        }
        let (instances, after) = (&self.account.ec2.instances, page_start(self.params.text("NextToken"))?);
        let all: Box<dyn Iterator<Item = (&str, &'a Instance)>> = match self.candidates() {
            Some(ids) => {
                let later = ids.into_iter().filter(|id| *id > after.as_str());
                Box::new(later.filter_map(|id| Some((id, instances.at(id, self.moment)?))))
            }
            None => Box::new(instances.under("", &after, self.moment)),
        };
        let matching = all.filter(|(_, instance)| listed(instance) && self.accepts(instance));
        Ok(self.account.page(matching, &after, limit.unwrap_or(usize::MAX)))
    }
}

pub fn instances(account: &Account, params: &Value) -> Answer {
    let filters = [
        "availability-zone",
        "instance-id",
        "instance-state-name",
        "instance-type",
        "instance.group-id",
        "network-interface.network-interface-id",
        "tag-key",
        "tag:",
        "vpc-id",
    ];
    let listing = Listing::new(account, params, &filters)?;
    let (page, token) = listing.select("InstanceId", |id| account.ec2.find(id, listing.moment), |_| true)?;
    let mut reply = json!({"nextToken": token});
    reply["reservationSet"] = page.iter().map(|one| render::reservation(&account.ec2, &[one])).collect();
    Ok(reply)
}

pub fn attribute(account: &Account, params: &Value) -> Answer {
    let instance = account.ec2.find(params.need("InstanceId")?, account.read_moment())?;
    let name = params.need("Attribute")?;
    let primary = instance.interfaces.first();
    let value = match name {
        "instanceType" => json!({"value": instance.instance_type}),
        "kernel" => json!({"value": instance.kernel}),
        "ramdisk" => json!({"value": instance.ramdisk}),
        "userData" if instance.user_data.is_empty() => json!({}),
        "userData" => json!({"value": BASE64_STANDARD.encode(&instance.user_data)}),
        "disableApiTermination" => json!({"value": instance.disable_api_termination}),
        "disableApiStop" => json!({"value": instance.disable_api_stop}),
        "instanceInitiatedShutdownBehavior" => json!({"value": instance.shutdown_behavior}),
        "rootDeviceName" => json!({"value": "/dev/xvda"}),
        "ebsOptimized" => json!({"value": instance.ebs_optimized}),
        "sriovNetSupport" => json!({"value": instance.sriov_net_support.then_some("simple")}),
        "sourceDestCheck" => json!({"value": primary.map(|primary| primary.source_dest_check)}),
        "groupSet" => render::groups(&account.ec2, primary),
        "blockDeviceMapping" => render::block_devices(instance),
        _ => return Err(Refusal::invalid(format!("Value ({name}) for parameter attribute is invalid."))),
    };
    Ok(json!({"instanceId": instance.id, name: value}))
}

/// DescribeInstanceCreditSpecifications. A call that names no instances lists only those with `unlimited`
/// credits.
pub fn credits(account: &Account, params: &Value) -> Answer {
    let credits = |instance: &Instance| match catalog::find(&instance.instance_type) {
        Some(found) if found.has("burstable") => instance.cpu_credits.clone(),
        _ => "standard".to_owned(),
    };
    require!(params.list("InstanceId").len() <= 1000, _, "At most 1000 instance IDs can be given.");
    let listing = Listing::new(account, params, &["instance-id"])?;
    let listed = |instance: &Instance| params.has("Filter") || credits(instance) == "unlimited";
    let (page, token) = listing.select("InstanceId", |id| account.ec2.find(id, listing.moment), listed)?;
    let set: Value =
        page.iter().map(|one| json!({"instanceId": one.id, "cpuCredits": credits(one)})).collect();
    Ok(json!({"instanceCreditSpecificationSet": set, "nextToken": token}))
}

pub fn associations(account: &Account, params: &Value) -> Answer {
    let listing = Listing::new(account, params, &["instance-id", "state"])?;
    let find = |id: &str| profiles::holder(&account.ec2, id, listing.moment);
    let (page, token) = listing.select("AssociationId", find, |instance| instance.profile.is_some())?;
    let set: Value = page.into_iter().map(render::association).collect();
    Ok(json!({"iamInstanceProfileAssociationSet": set, "nextToken": token}))
}

pub fn interfaces(account: &Account, params: &Value) -> Answer {
    let listing =
        Listing::new(account, params, &["network-interface-id", "attachment.instance-id", "vpc-id"])?;
    let find = |id: &str| Ok(account.ec2.interface(id, listing.moment)?.0);
    let (page, token) = listing.select("NetworkInterfaceId", find, |_| true)?;
    let named = params.texts("NetworkInterfaceId");
    let mut set = Vec::new();
    for instance in page {
        for (index, interface) in instance.interfaces.iter().enumerate() {
            let values = |name: &str| match name {
                "network-interface-id" => vec![interface.id.as_str()],
                _ => instance_values(instance, name),
            };
            if (named.is_empty() || named.contains(&interface.id.as_str())) && listing.filters.accept(values)
            {
                set.push(render::interface(&account.ec2, instance, index));
            }
        }
    }
    Ok(json!({"networkInterfaceSet": set, "nextToken": token}))
}

/// DescribeInstanceStatus. Without `IncludeAllInstances` it lists only running instances, even when the call
/// names others.
pub fn status(account: &Account, params: &Value) -> Answer {
    require!(params.list("InstanceId").len() <= 100, _, "At most 100 instance IDs can be given.");
    let listing = Listing::new(account, params, &["availability-zone", "instance-state-name"])?;
    let all = params.flag("IncludeAllInstances") == Some(true);
    let listed = |instance: &Instance| all || instance.state == State::Running;
    let (page, token) = listing.select("InstanceId", |id| account.ec2.find(id, listing.moment), listed)?;
    let set: Value = page.into_iter().filter(|instance| listed(instance)).map(render::status).collect();
    Ok(json!({"instanceStatusSet": set, "nextToken": token}))
}

pub fn volumes(account: &Account, params: &Value) -> Answer {
    let listing = Listing::new(account, params, &["attachment.instance-id"])?;
    let find = |id: &str| {
        let mut instances = account.ec2.instances.under("", "", listing.moment).map(|(_, instance)| instance);
        let missing = || Refusal::new("InvalidVolume.NotFound", format!("The volume '{id}' does not exist."));
        instances
            .find(|instance| render::volumes(instance).any(|volume| volume["volumeId"] == id))
            .ok_or_else(missing)
    };
    let (page, token) = listing.select("VolumeId", find, |_| true)?;
    let named = params.list("VolumeId");
    let wanted = |volume: &Value| named.is_empty() || named.contains(&volume["volumeId"]);
    let set: Value = page.into_iter().flat_map(render::volumes).filter(wanted).collect();
    Ok(json!({"volumeSet": set, "nextToken": token}))
}

/// DescribePlacementGroups. A placement group exists only if an instance is in it.
pub fn placement_groups(account: &Account, params: &Value) -> Answer {
    let filters = Filters::new(params, &["group-name", "strategy"])?;
    let instances = account.ec2.instances.under("", "", account.read_moment());
    let groups = instances.filter_map(|(_, instance)| instance.placement_group.as_ref());
    let strategies: BTreeMap<_, _> =
        groups.map(|group| (group.name.as_str(), group.strategy.as_str())).collect();
    let named = params.texts("GroupName");
    for name in &named {
        require!(
            strategies.contains_key(name),
            "InvalidPlacementGroup.Unknown",
            "The placement group '{name}' is unknown."
        );
    }
    let set: Value = strategies
        .into_iter()
        .filter(|(name, _)| named.is_empty() || named.contains(name))
        .filter(|&(name, strategy)| {
            filters.accept(|filter| vec![if filter == "strategy" { strategy } else { name }])
        })
        .map(|(name, strategy)| json!({"groupName": name, "strategy": strategy, "state": "available"}))
        .collect();
    Ok(json!({"placementGroupSet": set}))
}
