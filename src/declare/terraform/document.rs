//! The text of Terraform's documents. It is a stored format, and its fields are spelt as in any document.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::name::{Name, folder};
use super::resource::{Key, Resource, Setting, Values};
use crate::declare::files::MAX_STORED_BYTES;
use crate::declare::parse::{entry, fields, principal, settings};
use crate::declare::resolve::layers::{Layer, Rank};
use crate::declare::syntax::yaml::{self, Node, ParseError, Parsed};
use crate::declare::write::{emit, spell};
use crate::declare::{Refusal, to_stored};
use crate::model::{Field, Kind, Path, STANDARD, Shape, Source, Target, Value, policy_name};

const INSTANCE: &str = "aws_instance";
const TAG: &str = "aws_ec2_tag";
const ENTRY: &str = "aws_eks_access_entry";
const POLICY: &str = "aws_eks_access_policy_association";

/// Stands for a policy whose name is sensitive.
const ANY_POLICY: &str = "*";

/// One document: some of a source's resources, all on one instance or entry.
#[derive(Debug, Clone, PartialEq)]
pub struct Part {
    pub name: Name,
    pub resources: Vec<Resource>,
}

impl Part {
    pub fn text(&self) -> String {
        text(&self.resources)
    }

    pub(super) fn parse(prefix: &str, name: Name, text: &str) -> Parsed<Self> {
        let root = yaml::parse(text)?;
        root.pairs("a document")?;
        settings::version(required(&root, "version")?, "version")?;
        root.only("the document", &["version", "resources"])?;
        let read = |item: &Node| {
            let resource = read(item, &name.owner)?;
            if folder(prefix, &resource.key.target) != name.folder {
                return Err(item.error("this principal belongs in another folder"));
            }
            Ok(resource)
        };
        let resources = required(&root, "resources")?.items().iter().map(read).collect::<Parsed<_>>()?;
        Ok(Self { name, resources })
    }
}

fn required<'a>(map: &'a Node, key: &str) -> Parsed<&'a Node> {
    map.get(key).ok_or_else(|| map.error(format!("{key} is missing")))
}

fn type_of(key: &Key) -> &'static str {
    match (key.target.cluster(), &key.member) {
        (None, None) => INSTANCE,
        (None, Some(_)) => TAG,
        (Some(_), None) => ENTRY,
        (Some(_), Some(_)) => POLICY,
    }
}

fn read(item: &Node, owner: &Target) -> Parsed<Resource> {
    item.only("a resource", &["address", "type", "principalArn", "state", "policy", "fields"])?;
    let (kind, target, types) = match owner.cluster() {
        None => (Kind::Instance, owner.clone(), [(INSTANCE, false), (TAG, true)]),
        Some(cluster) => {
            let arn = required(item, "principalArn")?;
            principal::by_arn(arn)?;
            let target = Target::Entry { cluster: cluster.into(), principal: arn.as_str().into() };
            (Kind::Entry, target, [(ENTRY, false), (POLICY, true)])
        }
    };
    let mut layer = Layer::new(Source::Document(String::new()), Rank::Terraform);
    item.optional("fields", |map, name| fields::read_all(map, name, kind, &[], &mut layer))?;
    let values = values_of(&layer);
    let member = match (required(item, "type")?.word("type", &types)?, item.get("policy")) {
        (false, _) => None,
        (true, Some(name)) if name.as_str() == ANY_POLICY => Some(Field::AccessPolicies.into()),
        (true, Some(name)) => Some(Path::member(Field::AccessPolicies, policy_name(name.as_str()))),
        (true, None) => Some(values.keys().next().ok_or_else(|| item.error("fields is missing"))?.clone()),
    };
    let is_whole = item.optional("state", |node, name| node.word(name, &[("present", ())]))?.is_some();
    let address = required(item, "address")?.text("address")?.into();
    Ok(Resource { key: Key { target, member }, address, is_whole: is_whole && kind == Kind::Entry, values })
}

fn values_of(layer: &Layer) -> Values {
    let is_set = |field: Field| field.row().shape == Shape::Set;
    let single = layer.values.iter().filter(|(path, _)| !is_set(path.field));
    let single =
        single.map(|(path, value)| (path.clone(), value.clone().map_or(Setting::Absent, Setting::One)));
    let sets = layer.collections.iter().filter(|field| is_set(**field)).map(|&field| {
        (field.into(), Setting::Set(layer.members(field).map(|(path, _)| path.key().into()).collect()))
    });
    single.chain(sets).collect()
}

fn item(resource: &Resource) -> Json {
    let mut item = json!({"address": resource.address, "type": type_of(&resource.key)});
    if let Some(principal) = resource.key.target.principal() {
        item["principalArn"] = principal.into();
    }
    if resource.is_whole {
        item["state"] = "present".into();
    }
    if let Some(policy) = resource.spared() {
        item["policy"] = policy.member.as_deref().unwrap_or(ANY_POLICY).into();
    }
    for (path, setting) in &resource.values {
        let fields = &mut item["fields"];
        match setting {
            Setting::Set(members) => fields[path.field.name()] = json!(members),
            _ => *fields = spell::fields(fields.take(), [(path, setting.value())]),
        }
    }
    item
}

fn text(resources: &[Resource]) -> String {
    emit::document(&json!({"version": 1, "resources": Json::from_iter(resources.iter().map(item))}))
}

fn fits(resources: &[Resource]) -> bool {
    to_stored(&text(resources)).len() <= MAX_STORED_BYTES
}

/// Checks that the function would read the resource back as it is.
fn check(resource: &Resource) -> Parsed<()> {
    let root = yaml::parse(&text(std::slice::from_ref(resource)))?;
    let read = read(&required(&root, "resources")?.items()[0], &resource.key.target)?;
    let is_kept = |(path, setting): (&Path, &Setting)| {
        read.values.get(path).is_some_and(|read| read.is_same(setting, path.field, &resource.key.target))
    };
    if resource.values.iter().all(is_kept) {
        Ok(())
    } else {
        Err(ParseError::new("no document can spell it"))
    }
}

/// Returns the resource without what no document can hold, or `None` if nothing is left of it.
pub fn vet(mut resource: Resource, refused: &mut Vec<Refusal>) -> Option<Resource> {
    let bare = Resource {
        key: Key { member: None, ..resource.key.clone() },
        values: Values::new(),
        ..resource.clone()
    };
    let mut refuse =
        |path: &Path, why: &str| refused.push(Refusal::new(format!("{path} of {}", bare.address), why));
    let entry_type =
        resource.values.get(&Field::Type.into()).and_then(Setting::value).and_then(Value::as_text);
    let entry_type = entry_type.unwrap_or(STANDARD).to_owned();
    // EKS chooses the username and the groups of a node's entry, and no instance is without a group.
    resource.values.retain(|path, setting| {
        let is_void = path.field == Field::SecurityGroups && *setting == Setting::Set(BTreeSet::new());
        spell::is_declarable(path) && entry::takes(&entry_type, path.field) && !is_void
    });
    let too_long = format!("it does not fit the {MAX_STORED_BYTES} bytes of a parameter");
    if !resource.says_nothing() && check(&resource).is_err() && check(&bare).is_ok() {
        resource.values.retain(|path, setting| {
            let alone = Resource { values: [(path.clone(), setting.clone())].into(), ..bare.clone() };
            check(&alone).inspect_err(|error| refuse(path, &error.message)).is_ok()
        });
    }
    while !fits(std::slice::from_ref(&resource)) {
        let length = |(path, setting): &(&Path, &Setting)| format!("{path}{setting:?}").len();
        let Some(longest) = resource.values.iter().max_by_key(length).map(|(path, _)| path.clone()) else {
            refused.push(Refusal::new(&bare.address, too_long));
            return None;
        };
        refuse(&longest, &too_long);
        resource.values.remove(&longest);
    }
    if resource.says_nothing() {
        return None;
    }
    check(&resource).inspect_err(|error| refused.push(Refusal::new(&bare.address, &error.message))).ok()?;
    Some(resource)
}

/// Returns the text of each document that holds `resources`, by its number. They have passed [`vet`].
///
/// A resource stays in the document that `stored` has it in, or moves to a later one. So if the later
/// documents are written first, no resource is lost when the writes stop half-way.
pub fn pack(stored: &[&Part], resources: Vec<Resource>) -> BTreeMap<usize, String> {
    let mut waiting = BTreeMap::<usize, Vec<Resource>>::new();
    for resource in resources {
        let holding = stored.iter().filter(|part| part.resources.iter().any(|old| old.key == resource.key));
        waiting.entry(holding.map(|part| part.name.number).max().unwrap_or(1)).or_default().push(resource);
    }
    let mut texts = BTreeMap::new();
    while let Some((number, mut resources)) = waiting.pop_first() {
        resources.sort_by(|a, b| a.key.cmp(&b.key));
        let fitting =
            (2..=resources.len()).take_while(|count| fits(&resources[..*count])).last().unwrap_or(1);
        if fitting < resources.len() {
            waiting.entry(number + 1).or_default().extend(resources.split_off(fitting));
        }
        texts.insert(number, text(&resources));
    }
    texts
}
