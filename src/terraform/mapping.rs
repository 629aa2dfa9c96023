//! The attributes of the AWS provider's resources, as undrift's fields. Versions 5 and 6 are read alike.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use super::object::{Object, Type, Whereabouts, unnamed_root};
use crate::declare::terraform::Setting;
use crate::model::{Arn, Field, Path, Scope, Secret, Shape, Target, Value, policy_name};

/// Each field with its attribute. A dot leads into a block.
const INSTANCE: &[(Field, &str)] = &[
    (Field::SecurityGroups, "vpc_security_group_ids"),
    (Field::IamInstanceProfile, "iam_instance_profile"),
    (Field::HttpTokens, "metadata_options.http_tokens"),
    (Field::HttpEndpoint, "metadata_options.http_endpoint"),
    (Field::HttpPutResponseHopLimit, "metadata_options.http_put_response_hop_limit"),
    (Field::HttpProtocolIpv6, "metadata_options.http_protocol_ipv6"),
    (Field::InstanceMetadataTags, "metadata_options.instance_metadata_tags"),
    (Field::DisableApiTermination, "disable_api_termination"),
    (Field::DisableApiStop, "disable_api_stop"),
    (Field::ShutdownBehavior, "instance_initiated_shutdown_behavior"),
    (Field::SourceDestCheck, "source_dest_check"),
    (Field::Monitoring, "monitoring"),
    (Field::CpuCredits, "credit_specification.cpu_credits"),
    (Field::AutoRecovery, "maintenance_options.auto_recovery"),
    (Field::InstanceType, "instance_type"),
    (Field::EbsOptimized, "ebs_optimized"),
];
const ENTRY: &[(Field, &str)] =
    &[(Field::Type, "type"), (Field::Username, "user_name"), (Field::KubernetesGroups, "kubernetes_groups")];

/// Returns the argument that sets a field.
pub fn argument(field: Field) -> Option<&'static str> {
    INSTANCE.iter().chain(ENTRY).find(|(known, _)| *known == field).map(|(_, name)| *name)
}

/// A value, with the two trees beside it that mark what is unknown and what is sensitive.
#[derive(Clone, Copy)]
pub struct Marked<'a> {
    pub value: &'a Json,
    pub unknown: &'a Json,
    pub sensitive: &'a Json,
}

fn has_mark(marks: &Json) -> bool {
    match marks {
        Json::Array(items) => items.iter().any(has_mark),
        Json::Object(members) => members.values().any(has_mark),
        other => *other == true,
    }
}

impl<'a> Marked<'a> {
    /// A mark on a block or a map holds for all that is in it.
    fn get(self, index: impl serde_json::value::Index + Copy) -> Self {
        let down = |marks: &'a Json| if *marks == true { marks } else { &marks[index] };
        Self { value: &self.value[index], unknown: down(self.unknown), sensitive: down(self.sensitive) }
    }

    fn attribute(self, name: &str) -> Self {
        name.split_once('.').map_or_else(|| self.get(name), |(block, name)| self.get(block).get(0).get(name))
    }

    fn text(self) -> Option<&'a str> {
        self.value.as_str().filter(|text| !text.is_empty())
    }

    fn texts(self) -> impl Iterator<Item = String> {
        self.value.as_array().into_iter().flatten().filter_map(|item| Some(item.as_str()?.into()))
    }

    fn is_sensitive(self) -> bool {
        has_mark(self.sensitive)
    }
}

impl Object {
    pub fn read(resource_type: Type, resource: Marked<'_>) -> Option<Self> {
        resource.value.as_object()?;
        let mut object = Self { whereabouts: whereabouts(resource), ..Self::default() };
        match resource_type {
            Type::Instance => {
                object.name_instance(resource.get("id"));
                object.read_fields(INSTANCE, resource);
                object.read_volumes(resource);
                object.read_user_data(resource);
            }
            Type::Tag => {
                object.name_instance(resource.get("resource_id"));
                let (key, value) = (resource.get("key"), resource.get("value"));
                object.read_member(Field::Tags, key, value, value.value.as_str().map(Value::text));
            }
            Type::Entry => {
                object.name_entry(resource);
                object.read_fields(ENTRY, resource);
                let [arn, time] = ["access_entry_arn", "created_at"].map(|name| resource.get(name).text());
                object.creation = arn.map(|arn| format!("{arn} {}", time.unwrap_or_default()));
            }
            Type::Association => {
                object.name_entry(resource);
                let scope = resource.get("access_scope");
                object.read_member(
                    Field::AccessPolicies,
                    resource.get("policy_arn"),
                    scope,
                    read_scope(scope.get(0)),
                );
            }
        }
        // A tag may be on a resource of any other kind.
        let is_other = resource_type == Type::Tag
            && object.target.is_none()
            && resource.get("resource_id").text().is_some();
        (!is_other).then_some(object)
    }

    fn name_instance(&mut self, id: Marked<'_>) {
        self.target = id.text().and_then(|id| id.parse().ok()).filter(|it| matches!(it, Target::Instance(_)));
        self.is_secret = id.is_sensitive();
    }

    fn name_entry(&mut self, resource: Marked<'_>) {
        let (cluster, principal) = (resource.get("cluster_name"), resource.get("principal_arn"));
        let named = cluster.text().zip(principal.text());
        self.target = named.and_then(|(cluster, arn)| format!("cluster/{cluster}/{arn}").parse().ok());
        self.is_secret = cluster.is_sensitive() || principal.is_sensitive();
        let is_name = |name: &&str| matches!(format!("cluster/{name}").parse(), Ok(Target::Cluster(_)));
        self.cluster = cluster.text().filter(|name| is_name(name) && !cluster.is_sensitive()).map(Into::into);
    }

    fn put(&mut self, path: Path, marks: Marked<'_>, setting: Option<Setting>) {
        if marks.is_sensitive() {
            self.sensitive.insert(path.clone());
        }
        if has_mark(marks.unknown) {
            self.unknown.insert(path);
        } else if let Some(setting) = setting {
            self.values.insert(path, setting);
        }
    }

    fn read_member(&mut self, field: Field, key: Marked<'_>, marks: Marked<'_>, value: Option<Value>) {
        let name = key.text().map(|key| if field == Field::Tags { key } else { policy_name(key) });
        let path =
            name.filter(|_| !key.is_sensitive()).map_or(field.into(), |name| Path::member(field, name));
        self.member = Some(path.clone());
        if key.is_sensitive() {
            self.sensitive.insert(path);
        } else if name.is_none() {
            self.unknown.insert(path);
        } else {
            self.put(path, marks, value.map(Setting::One));
        }
    }

    fn read_fields(&mut self, fields: &[(Field, &str)], resource: Marked<'_>) {
        for &(field, name) in fields {
            let attribute = resource.attribute(name);
            let setting = match (field.row().shape, attribute.value) {
                (Shape::Set, Json::Array(_)) => Some(Setting::Set(attribute.texts().collect())),
                (Shape::Bool, Json::Bool(flag)) => Some(Setting::One(Value::Bool(*flag))),
                (Shape::Number(..), Json::Number(number)) => number
                    .as_i64()
                    .and_then(|it| it.try_into().ok())
                    .map(|it| Setting::One(Value::Number(it))),
                (Shape::OptionalText, Json::String(text)) if text.is_empty() => Some(Setting::Absent),
                _ => attribute.text().map(|text| Setting::One(Value::text(text))),
            };
            self.put(field.into(), attribute, setting);
        }
        self.read_tags(resource.get("tags"), resource.get("tags_all"));
    }

    /// `tags_all` adds the provider's `default_tags`, but only `tags` marks what is sensitive.
    fn read_tags(&mut self, own: Marked<'_>, all: Marked<'_>) {
        if *own.sensitive == true || *all.sensitive == true {
            self.sensitive.insert(Field::Tags.into());
        }
        let tags = if all.value.is_object() { all } else { own };
        if *all.unknown == true || *tags.unknown == true {
            self.unknown.insert(Field::Tags.into());
        }
        for key in
            [tags.value, tags.unknown].into_iter().filter_map(Json::as_object).flat_map(|map| map.keys())
        {
            let (path, tag) = (Path::member(Field::Tags, key), tags.get(key));
            if own.get(key).is_sensitive() {
                self.sensitive.insert(path.clone());
            }
            self.put(path, tag, tag.value.as_str().map(|text| Setting::One(Value::text(text))));
        }
    }

    fn read_volumes(&mut self, resource: Marked<'_>) {
        let (root, others) = (resource.get("root_block_device").get(0), resource.get("ebs_block_device"));
        self.root_device = root.get("device_name").text().map(Into::into);
        let count = others.value.as_array().map_or(0, Vec::len);
        for (position, volume) in std::iter::once(root).chain((0..count).map(|at| others.get(at))).enumerate()
        {
            let (device, flag) = (volume.get("device_name"), volume.get("delete_on_termination"));
            let named = device.text().map(|name| Path::member(Field::DeleteOnTermination, name));
            let path =
                named.or_else(|| (position == 0).then(unnamed_root)).filter(|_| !device.is_sensitive());
            if let Some((path, deletes)) = path.zip(flag.value.as_bool()) {
                self.put(path, flag, Some(Setting::One(Value::Bool(deletes))));
            }
        }
    }

    /// User data is read only to see whether a plan changes it. Version 5 shows its SHA-1 in its place.
    fn read_user_data(&mut self, resource: Marked<'_>) {
        let (plain, encoded) = (resource.get("user_data"), resource.get("user_data_base64"));
        let decoded = encoded.text().map(|text| BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.into()));
        let bytes = decoded.or_else(|| plain.text().map(Into::into));
        let setting = bytes.map(|bytes| Setting::One(Value::Secret(Secret::new(bytes))));
        self.put(Field::UserData.into(), if encoded.text().is_some() { encoded } else { plain }, setting);
    }
}

fn read_scope(scope: Marked<'_>) -> Option<Value> {
    Some(Value::Scope(match scope.get("type").text()? {
        "cluster" => Scope::Cluster,
        _ => Scope::Namespaces(scope.get("namespaces").texts().collect()),
    }))
}

/// Version 6 gives each resource a `region`. In version 5 only an ARN tells.
fn whereabouts(resource: Marked<'_>) -> Whereabouts {
    let arn = resource.get("arn").text().or(resource.get("access_entry_arn").text()).and_then(Arn::parse);
    let filled = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Whereabouts {
        account: arn.and_then(|arn| filled(arn.account)),
        region: resource.get("region").text().or(arn.map(|arn| arn.region)).and_then(filled),
    }
}
