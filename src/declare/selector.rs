//! What a shared document applies to: its `match`, less its `exclude`.

use wildmatch::WildMatch;

use super::read::SEPARATORS;
use super::yaml::{self, Fault, Node, Parsed};
use super::{from_stored, settings};
use crate::model::{Kind, Tags};

#[derive(Debug, Clone, PartialEq)]
pub struct Selector {
    /// `None` where the document cannot be read far enough to tell.
    kind: Option<Kind>,
    /// A resource must meet all of these.
    matches: Vec<Condition>,
    /// A resource must meet none of these.
    excludes: Vec<Condition>,
}

#[derive(Debug, Clone, PartialEq)]
enum Condition {
    /// The instance's id or the cluster's name is one of these.
    Name(Vec<WildMatch>),
    /// Some tag has such a key, and one of these values.
    Tag(WildMatch, Vec<WildMatch>),
}

impl Condition {
    fn is_met_by_tag(&self, key: &str, value: &str) -> bool {
        matches!(self, Self::Tag(keys, values) if keys.matches(key) && values.iter().any(|glob| glob.matches(value)))
    }
}

impl Selector {
    /// What a shared document selects, given its text as SSM stores it. It errs towards more: an
    /// unreadable `match` selects everything, and an unreadable `exclude` excludes nothing.
    pub fn of(text: &str) -> Self {
        let read = |root: Node| {
            root.optional("version", settings::version)?;
            Self::read(&root).or_else(|_| Self::read_match(&root))
        };
        yaml::parse(&from_stored(text)).and_then(read).unwrap_or_else(|_| Self::everything())
    }

    pub fn everything() -> Self {
        Self { kind: None, matches: Vec::new(), excludes: Vec::new() }
    }

    pub fn selects_instance(&self, id: &str, tags: &Tags) -> bool {
        self.may_select_instances() && self.selects(id, tags)
    }

    pub fn selects_cluster(&self, name: &str) -> bool {
        self.may_select_clusters() && self.selects(name, &Tags::new())
    }

    pub fn may_select_instances(&self) -> bool {
        self.kind != Some(Kind::Entry)
    }

    pub fn may_select_clusters(&self) -> bool {
        self.kind != Some(Kind::Instance)
    }

    /// Whether setting or removing a tag can bring an instance in.
    pub(super) fn selects_by_tag(&self) -> bool {
        self.conditions().any(|condition| matches!(condition, Condition::Tag(..)))
    }

    pub(super) fn tests_tag(&self, key: &str, value: &str) -> bool {
        self.conditions().any(|condition| condition.is_met_by_tag(key, value))
    }

    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.matches.iter().chain(&self.excludes)
    }

    pub(super) fn read(root: &Node) -> Parsed<Self> {
        let mut selector = Self::read_match(root)?;
        if let Some(exclude) = root.get("exclude") {
            selector.excludes = conditions(exclude, "exclude", selector.may_select_clusters())?;
        }
        Ok(selector)
    }

    fn read_match(root: &Node) -> Parsed<Self> {
        let advice = r#"write `match: {instances: ["*"]}`, or select by `tags` or `clusters`"#;
        let node = root
            .get("match")
            .ok_or_else(|| Fault::new(format!("a shared document needs a match: {advice}")))?;
        node.only("match", &["instances", "tags", "clusters"])?;
        let of_clusters = node.get("clusters").is_some();
        let matches = conditions(node, "match", of_clusters)?;
        let is_void = |condition: &Condition| matches!(condition, Condition::Name(names) if names.is_empty());
        let has_no_tags = node.optional("tags", Node::pairs)?.is_some_and(<[_]>::is_empty);
        if matches.is_empty() || matches.iter().any(is_void) || has_no_tags {
            return Err(node.fault(format!("match is empty, or a part of it is: {advice}")));
        }
        let kind = if of_clusters { Kind::Entry } else { Kind::Instance };
        Ok(Self { kind: Some(kind), matches, excludes: Vec::new() })
    }

    fn selects(&self, name: &str, tags: &Tags) -> bool {
        let holds = |condition: &Condition| match condition {
            Condition::Name(names) => names.iter().any(|glob| glob.matches(name)),
            Condition::Tag(..) => tags.iter().any(|(key, value)| condition.is_met_by_tag(key, value)),
        };
        self.matches.iter().all(holds) && !self.excludes.iter().any(holds)
    }
}

fn conditions(node: &Node, name: &str, of_clusters: bool) -> Parsed<Vec<Condition>> {
    let names = if of_clusters { "clusters" } else { "instances" };
    if of_clusters {
        node.only(&format!("the {name} of a document for clusters"), &[names])?;
    } else {
        node.only(&format!("the {name} of a document for instances"), &[names, "tags"])?;
    }
    let globs = |node: &Node, name: &str, separators: &[char]| -> Parsed<Vec<_>> {
        node.names(name, separators)?.iter().map(|item| item.text(name).map(WildMatch::new)).collect()
    };
    // A Name in an id's place would exclude nothing, in silence.
    let could_be_id = |item: &&Node| item.as_str().starts_with("i-") || item.as_str().starts_with(['*', '?']);
    if let Some(item) =
        node.get("instances").and_then(|ids| ids.items().iter().find(|item| !could_be_id(item)))
    {
        return Err(
            item.expected("an item of instances", "an instance's id or a glob; a name goes under `tags`")
        );
    }
    let mut conditions = Vec::from_iter(
        node.optional(names, |node, name| globs(node, name, SEPARATORS))?.map(Condition::Name),
    );
    for (key, values) in node.optional("tags", Node::pairs)?.unwrap_or_default() {
        if values.items().is_empty() {
            return Err(
                key.fault(format!(r#"the tag {} in {name} has no value: "*" stands for any"#, key.shown()))
            );
        }
        conditions
            .push(Condition::Tag(WildMatch::new(key.as_str()), globs(values, "a tag's value", &[','])?));
    }
    Ok(conditions)
}
