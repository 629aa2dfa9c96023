//! Declarations in a resource's own `undrift:` tags.

use super::{fields, names, settings};
use crate::declare::resolve::layers::{Layer, Ownership, Rank};
use crate::declare::syntax::read::split_list;
use crate::declare::syntax::yaml::{Content, Node, ParseError, Parsed};
use crate::model::{
    Field, Kind, Mode, Path, Shape, Source, TAG_PREFIX, Tags, closest, is_invisible, key_meant, printable,
};

/// The settings that restrict what other tags do. If one is invalid, all tags fall back to report mode.
const RESTRAINTS: [&str; 3] = ["mode", "ignore", "ownership"];

const SETTINGS: [&str; 5] = ["version", "mode", "ignore", "restart", "requiredTags"];

/// Returns one layer for each valid `undrift:` tag. An invalid tag is dropped with a warning.
pub fn read(tags: &Tags, kind: Kind, warnings: &mut Vec<String>) -> Vec<Layer> {
    let ours = tags.iter().filter_map(|(key, value)| Some((key, declared_name(key, kind)?, value)));
    let mut layers = Vec::new();
    let mut mode = Mode::Enforce;
    for (key, name, value) in ours {
        let mut layer = Layer::new(Source::Tag(key.clone()), Rank::Tag);
        let is_ours = key.starts_with(TAG_PREFIX);
        let read = match is_ours {
            true => read_tag(name, value, kind, &mut layer),
            false => Err(ParseError::new(format!("its key must start with exactly `{TAG_PREFIX}`"))),
        };
        let Err(ParseError { message, .. }) = read else {
            if layer.mode == Mode::Report {
                mode = Mode::Report;
            }
            layers.push(layer);
            continue;
        };
        let key = printable(key);
        if is_ours && name == "version" {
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

/// Returns the part of a tag's key after `undrift:`. Also matches a mistyped prefix, as in `Undrift:mode`, so
/// that the caller can warn about it.
fn declared_name(key: &str, kind: Kind) -> Option<&str> {
    if let Some(name) = key.strip_prefix(TAG_PREFIX) {
        return Some(name);
    }
    let is_blank = |c: char| c.is_whitespace() || is_invisible(c);
    let product = TAG_PREFIX.trim_end_matches(':');
    let (start, rest) = key.trim_start_matches(is_blank).split_at_checked(product.len())?;
    let rest = Some(rest).filter(|_| start.eq_ignore_ascii_case(product))?;
    let name = rest.trim_start_matches(is_blank).strip_prefix([':', '：', '.', '/', ';'])?;
    let is_setting = key_meant(name, SETTINGS).is_some() || name.starts_with("ownership.");
    (is_setting || Path::parse(name, kind).is_ok()).then_some(name)
}

/// Splits a list in a tag's value. Brackets and quotes are refused: they would become part of the names.
fn items(text: &str) -> Parsed<Vec<Node>> {
    let is_wrapped = |item: &str| item.starts_with(['[', '"', '\'']);
    if split_list(text).any(is_wrapped) || text.contains(['\n', '\r']) {
        return Err(ParseError::new("write a list on one line with no brackets or quotes, as in `a b`"));
    }
    Ok(split_list(text).map(Node::unquoted).collect())
}

fn read_tag(name: &str, text: &str, kind: Kind, layer: &mut Layer) -> Parsed<()> {
    let value = Node::of(text);
    let of_instance = kind == Kind::Instance;
    match name {
        "version" => settings::version(&value, name)?,
        "mode" => layer.mode = value.word(name, settings::MODES)?,
        "ignore" => {
            layer.ignore = split_list(text)
                .map(|path| settings::pattern(&Node::unquoted(path), kind, &mut layer.possible_mistakes))
                .collect::<Parsed<_>>()?;
        }
        "restart" if of_instance => layer.restart = Some(value.word(name, settings::RESTARTS)?),
        "requiredTags" if of_instance => {
            for item in items(text)? {
                layer
                    .required_tags
                    .insert(names::tag_key(&item, "a required tag", &mut layer.possible_mistakes)?.into());
            }
        }
        _ if name.starts_with("ownership") => {
            let names =
                || settings::ownable(kind).map(|field| (format!("ownership.{}", field.name()), field));
            let Some((_, field)) = names().find(|(known, _)| known == name) else {
                let known: Vec<_> = names().map(|(known, _)| known).collect();
                return Err(ParseError::new(format!("write {}", known.join(" or "))));
            };
            layer.ownership.insert(field, value.word(name, settings::OWNERSHIPS)?);
        }
        _ => {
            let path = Path::parse(name, kind).map_err(|cause| {
                match key_meant(name, SETTINGS).filter(|setting| *setting != name) {
                    Some(setting) => {
                        ParseError::new(format!("there is no such setting; did you mean {setting}?"))
                    }
                    None => ParseError::new(cause.0),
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
        if key.starts_with(' ') {
            return Err(ParseError::new("a space follows the dot: remove it"));
        }
        layer.values.extend([fields::member(
            field,
            &Node::unquoted(key),
            &value,
            kind,
            &mut layer.possible_mistakes,
        )?]);
        return Ok(());
    }
    match field.row().shape {
        Shape::Secret => return Err(ParseError::new("only a document can declare user data")),
        Shape::TextMap | Shape::BoolMap | Shape::Policies => {
            return Err(ParseError::new(format!(
                "a tag declares one member, as in {TAG_PREFIX}{}.NAME",
                field.name()
            )));
        }
        Shape::Set => value.content = Content::List(items(value.as_str())?),
        Shape::OptionalText if value.as_str() == "null" => value.content = Content::Null,
        _ => {}
    }
    if field == Field::SecurityGroups && value.items().is_empty() {
        return Err(ParseError::new("an instance needs at least one security group"));
    }
    fields::read(field, &value, kind, layer)
}
