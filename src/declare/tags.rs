//! Declarations in a resource's own `undrift:` tags.

use std::ops::Bound;

use super::fields;
use super::layers::{Layer, Ownership, Rank};
use super::read::split_list;
use super::settings;
use super::yaml::{Content, Fault, Node, Parsed};
use crate::model::{Field, Kind, Mode, Path, Shape, Source, TAG_PREFIX, Tags, closest, printable};

/// The settings that hold other tags back. If one is broken, those are only reported.
const RESTRAINTS: [&str; 3] = ["mode", "ignore", "ownership"];

/// One layer for each sound tag. A broken one is dropped with a warning.
pub fn read(tags: &Tags, kind: Kind, warnings: &mut Vec<String>) -> Vec<Layer> {
    let ours = tags
        .range::<str, _>((Bound::Included(TAG_PREFIX), Bound::Unbounded))
        .map_while(|(key, value)| Some((key, key.strip_prefix(TAG_PREFIX)?, value)));
    let mut layers = Vec::new();
    let mut mode = Mode::Enforce;
    for (key, name, value) in ours {
        let mut layer = Layer::new(Source::Tag(key.clone()), Rank::Tag);
        let Err(Fault { message, .. }) = read_tag(name, value, kind, &mut layer) else {
            if layer.mode == Mode::Report {
                mode = Mode::Report;
            }
            layers.push(layer);
            continue;
        };
        let key = printable(key);
        if name == "version" {
            warnings.push(format!("every {TAG_PREFIX} tag is dropped: {message}"));
            return Vec::new();
        } else if closest(name.split('.').next().unwrap_or(name), RESTRAINTS).is_some() {
            mode = Mode::Report;
            warnings.push(format!("tag {key} is dropped, and what tags declare is only reported: {message}"));
        } else {
            warnings.push(format!("tag {key} is dropped: {message}"));
        }
    }

    // A member alone does not make its collection exact, but with `ownership` it does.
    let with_members: Vec<Field> =
        layers.iter().flat_map(|layer| layer.values.keys()).map(|path| path.field).collect();
    for layer in &mut layers {
        layer.mode = mode;
        let exact = layer
            .ownership
            .iter()
            .filter(|(_, stated)| **stated == Ownership::Exact)
            .map(|(field, _)| *field);
        layer
            .collections
            .extend(exact.filter(|field| with_members.contains(field) && field.row().shape != Shape::Set));
    }
    layers
}

fn read_tag(name: &str, text: &str, kind: Kind, layer: &mut Layer) -> Parsed<()> {
    let value = Node::of(text);
    let of_instance = kind == Kind::Instance;
    match name {
        "version" => settings::version(&value, name)?,
        "mode" => layer.mode = value.word(name, settings::MODES)?,
        "ignore" => {
            layer.ignore = split_list(text)
                .map(|path| settings::pattern(&Node::of(path), kind))
                .collect::<Parsed<_>>()?;
        }
        "restart" if of_instance => layer.restart = Some(value.word(name, settings::RESTARTS)?),
        "requiredTags" if of_instance => layer.required_tags.extend(split_list(text).map(Into::into)),
        _ if name.starts_with("ownership") => {
            let names =
                || settings::ownable(kind).map(|field| (format!("ownership.{}", field.name()), field));
            let Some((_, field)) = names().find(|(known, _)| known == name) else {
                let known: Vec<_> = names().map(|(known, _)| known).collect();
                return Err(Fault::new(format!("write {}", known.join(" or "))));
            };
            layer.ownership.insert(field, value.word(name, settings::OWNERSHIPS)?);
        }
        _ => {
            let path = Path::parse(name, kind).map_err(|cause| {
                let settings = ["version", "mode", "ignore", "restart", "requiredTags"];
                match closest(name, settings).filter(|setting| *setting != name) {
                    Some(setting) => Fault::new(format!("there is no such setting; did you mean {setting}?")),
                    None => Fault::new(cause.0),
                }
            })?;
            read_field(&path, value, kind, layer)?;
        }
    }
    Ok(())
}

fn read_field(path: &Path, mut value: Node, kind: Kind, layer: &mut Layer) -> Parsed<()> {
    let field = path.field;
    if let Some(key) = &path.member {
        layer.values.extend([fields::member(field, &Node::of(key), &value, kind)?]);
        return Ok(());
    }
    match field.row().shape {
        Shape::Secret => return Err(Fault::new("only a document can declare user data")),
        Shape::TextMap | Shape::BoolMap | Shape::Policies => {
            return Err(Fault::new(format!(
                "a tag declares one member, as in {TAG_PREFIX}{}.NAME",
                field.name()
            )));
        }
        Shape::Set => value.content = Content::List(split_list(value.as_str()).map(Node::of).collect()),
        Shape::OptionalText if value.as_str() == "null" => value.content = Content::Null,
        _ => {}
    }
    if field == Field::SecurityGroups && value.items().is_empty() {
        return Err(Fault::new("an instance needs at least one security group"));
    }
    fields::read(field, &value, kind, layer)
}
