//! Parses each field's value according to its shape in the field table.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::names::{self, MAX_TAG_VALUE};
use super::{settings, username};
use crate::declare::resolve::layers::Layer;
use crate::declare::syntax::mistakes::Use;
use crate::declare::syntax::read::{SEPARATORS, split_list};
use crate::declare::syntax::yaml::{Content, Node, ParseError, Parsed};
use crate::model::{Field, Kind, Path, Scope, Secret, Shape, TAG_PREFIX, Value, is_aws, is_reserved_tag};

pub const USER_DATA_BASE64: &str = "userDataBase64";
const MAX_TAGS: usize = 50;
const MAX_USER_DATA: usize = 16 * 1024;

/// Reads the fields in `map` into `layer`, skipping the keys in `others`.
pub fn read_all(map: &Node, name: &str, kind: Kind, others: &[&str], layer: &mut Layer) -> Parsed<()> {
    let mut known: Vec<&str> = Field::of(kind).map(Field::name).collect();
    known.extend((kind == Kind::Instance).then_some(USER_DATA_BASE64));
    let groups: BTreeSet<&str> = known.iter().filter_map(|name| Some(name.split_once('.')?.0)).collect();
    let is_top = |key: &str| !key.contains('.') && known.contains(&key);
    let field = |name: &str| Field::of(kind).find(|field| field.name() == name);

    for (key, value) in map.pairs(name)? {
        let typed = key.as_str();
        if groups.contains(typed) {
            let inner: Vec<&str> =
                known.iter().filter_map(|name| name.strip_prefix(typed)?.strip_prefix('.')).collect();
            value.only(typed, &inner)?;
            for (key, value) in value.pairs(typed)? {
                if let Some(field) = field(&format!("{typed}.{}", key.as_str())) {
                    read(field, value, kind, layer)?;
                }
            }
        } else if is_top(typed) {
            let field = field(typed).unwrap_or(Field::UserData);
            if layer.declares(field) {
                return Err(key.error(format!("{} is declared twice: keep one", field.name())));
            } else if typed == USER_DATA_BASE64 {
                layer.values.insert(field.into(), user_data(value, typed)?);
            } else {
                read(field, value, kind, layer)?;
            }
        } else if known.contains(&typed) {
            return Err(
                key.error(format!("{typed} must be nested, as in `{}: …}}`", typed.replace('.', ": {")))
            );
        } else if !others.contains(&typed) {
            return Err(key.unknown_key(name, &[others, &Vec::from_iter(groups), &known].concat()));
        }
    }
    Ok(())
}

/// Reads one whole field into `layer`.
pub fn read(field: Field, node: &Node, kind: Kind, layer: &mut Layer) -> Parsed<()> {
    let name = field.name();
    let value = match field.row().shape {
        Shape::Bool => Some(Value::Bool(node.flag(name)?)),
        Shape::Number(least, most) => Some(Value::Number(node.number(name, least..=most)?)),
        Shape::Choice(choices) => {
            let words: Vec<_> = choices.iter().map(|choice| (*choice, *choice)).collect();
            Some(Value::text(node.word(name, &words)?))
        }
        Shape::Text if field == Field::Username => {
            username::read(node, &mut layer.possible_mistakes)?.map(Value::Text)
        }
        Shape::Text => Some(Value::Text(names::instance_field(field, node)?)),
        Shape::OptionalText => node
            .unless_null(name)?
            .map(|node| names::instance_field(field, node))
            .transpose()?
            .map(Value::Text),
        Shape::Secret => user_data(node, name)?,
        Shape::Set | Shape::TextMap | Shape::BoolMap | Shape::Policies => {
            return collection(field, node, kind, layer);
        }
    };
    layer.values.insert(field.into(), value);
    Ok(())
}

fn collection(field: Field, node: &Node, kind: Kind, layer: &mut Layer) -> Parsed<()> {
    let name = field.name();
    layer.collections.insert(field);
    match field.row().shape {
        Shape::Set => {
            for item in node.names(name, SEPARATORS)? {
                let key = match field {
                    Field::SecurityGroups => names::security_group(item, &mut layer.possible_mistakes)?,
                    _ => names::kubernetes_group(item, &mut layer.possible_mistakes)?,
                };
                layer.values.insert(Path::member(field, key), Some(Value::Member));
            }
        }
        Shape::Policies => {
            for item in node.items() {
                let (path, scope) = policy(item, kind, &mut layer.possible_mistakes)?;
                let expires = item.optional("expires", settings::timestamp)?;
                layer.expiries.extend(expires.map(|time| (path.clone(), time)));
                if layer.values.insert(path, scope).is_some() {
                    return Err(item.error("this policy is listed twice: EKS keeps one scope for each"));
                }
            }
        }
        _ => {
            for (key, value) in node.pairs(name)? {
                let (path, value) = member(field, key, value, kind, &mut layer.possible_mistakes)?;
                layer.values.insert(path, value);
            }
            layer.possible_mistakes.extend(names::key_and_value(node));
            if field == Field::Tags
                && layer.members(field).filter(|(_, value)| value.is_some()).count() > MAX_TAGS
            {
                return Err(node.error(format!("AWS allows a resource no more than {MAX_TAGS} tags")));
            }
        }
    }
    Ok(())
}

/// Reads one member of a collection.
pub fn member(
    field: Field,
    key: &Node,
    value: &Node,
    kind: Kind,
    warnings: &mut Vec<ParseError>,
) -> Parsed<(Path, Option<Value>)> {
    let name = format!("{} {}", field.name(), key.shown());
    let (key, value) = match field.row().shape {
        Shape::TextMap => {
            let key = tag_key(key, warnings)?;
            let text =
                value.unless_null(&name)?.map(|value| tag_value(value, &name, kind, warnings)).transpose()?;
            (key, text.map(Value::text))
        }
        Shape::BoolMap => (names::device(key)?, Some(Value::Bool(value.flag(&name)?))),
        Shape::Policies => (names::policy(key, warnings)?, Some(Value::Scope(scope(value)?))),
        _ => return Err(key.error(format!("{} is declared as a whole list", field.name()))),
    };
    Ok((Path::member(field, key), value))
}

fn tag_key<'a>(key: &'a Node, warnings: &mut Vec<ParseError>) -> Parsed<&'a str> {
    let text = names::tag_key(key, "a tag's key", warnings)?;
    if is_reserved_tag(text) {
        return Err(key.error(format!(
            "the tag {} is reserved: keys cannot start with `aws:` or `{TAG_PREFIX}`",
            key.shown()
        )));
    }
    // `monitoring` and `type` are plausible tag keys, but `disableApiStop` is probably a misindented field.
    let mut parts = Field::of(Kind::Instance).flat_map(|field| field.name().split('.'));
    if key.is_unquoted() && text.contains(char::is_uppercase) && parts.any(|part| part == text) {
        warnings.push(key.error(format!(
            "{text} is read as a tag: indent it less if the field is meant, or else quote it"
        )));
    }
    Ok(text)
}

fn tag_value<'a>(value: &'a Node, name: &str, kind: Kind, warnings: &mut Vec<ParseError>) -> Parsed<&'a str> {
    let text = value.free_text(name, Use::TagValue, warnings)?;
    if text.chars().count() > MAX_TAG_VALUE {
        Err(value.error(format!("{name} is longer than AWS's {MAX_TAG_VALUE} characters")))
    } else if kind == Kind::Entry && is_aws(text) {
        Err(value.error(format!("{name} starts with `aws:`, which EKS refuses in a value")))
    } else {
        Ok(text)
    }
}

fn policy(item: &Node, kind: Kind, warnings: &mut Vec<ParseError>) -> Parsed<(Path, Option<Value>)> {
    if item.is_map() {
        item.only("a policy", &["policyArn", "accessScope", "expires"])?;
    }
    let (Some(name), Some(scope)) = (item.get("policyArn"), item.get("accessScope")) else {
        return Err(item.error(
            "a policy needs its name and its scope, which is never guessed: write {policyArn: NAME, accessScope: {type: cluster}}".to_owned() + &item.likely_cause(),
        ));
    };
    member(Field::AccessPolicies, name, scope, kind, warnings)
}

/// Reads `{type: namespace, namespaces: [a, b]}`, or a tag's spelling, `namespace:a b`.
pub fn scope(node: &Node) -> Parsed<Scope> {
    let (kind, items): (Node, Vec<Node>) = if let Content::Text(text) = &node.content {
        let (kind, list) = text.split_once(':').unwrap_or((text, ""));
        (node.part(kind), split_list(list).map(|name| node.part(name)).collect())
    } else {
        node.only("accessScope", &["type", "namespaces"])?;
        let kind =
            node.get("type").ok_or_else(|| node.error("accessScope needs a type: cluster or namespace"))?;
        let items = node.optional("namespaces", |list, name| list.names(name, SEPARATORS))?;
        (kind.clone(), items.unwrap_or_default().to_vec())
    };
    let names: BTreeSet<String> =
        items.iter().map(|item| names::namespace(item).map(Into::into)).collect::<Parsed<_>>()?;
    match (kind.word("the scope's type", &[("cluster", true), ("namespace", false)])?, names.is_empty()) {
        (true, true) => Ok(Scope::Cluster),
        (false, false) => Ok(Scope::Namespaces(names)),
        (true, false) => {
            Err(node.error("a cluster scope takes no namespaces: remove them, or make its type namespace"))
        }
        (false, true) => Err(node.error("a namespace scope needs at least one namespace")),
    }
}

/// Reads user data. Errors must not quote the value, or the base64 decoder's error, which quotes a byte of
/// it.
fn user_data(node: &Node, name: &str) -> Parsed<Option<Value>> {
    let Some(node) = node.unless_null(name)? else { return Ok(None) };
    let Content::Text(text) = &node.content else {
        return Err(node.error(format!("{name} must be text: write `{name}: |` and indent it below")));
    };
    let bytes = if name == USER_DATA_BASE64 {
        let encoded: String = text.split_ascii_whitespace().collect();
        BASE64_STANDARD.decode(encoded).map_err(|_| node.error(format!("{name} is not valid base64")))?
    } else if node.is_mangled_script() {
        return Err(node.error(format!(
            "YAML would join the lines of {name}, or take its first line for a comment: write `{name}: |` and indent it below"
        )));
    } else {
        text.clone().into_bytes()
    };
    if bytes.len() > MAX_USER_DATA {
        return Err(node.error(format!("{name} has {} bytes, and EC2 allows {MAX_USER_DATA}", bytes.len())));
    }
    Ok((!bytes.is_empty()).then(|| Value::Secret(Secret::new(bytes))))
}
