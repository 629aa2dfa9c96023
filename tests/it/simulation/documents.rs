//! The documents that the simulation writes, and its own reading of what they ask for.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};
use undrift::sandbox::role_arn;

use super::facts::{Facts, Resource, is_access, members, value};

pub const SHARED: &str = "shared/fleet";
/// No role is ever listed in both, and only the first says what becomes of undeclared entries.
pub const TEAMS: [&str; 2] = ["clusters/prod/admins", "clusters/prod/teams"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    pub broken: bool,
    pub report: bool,
    pub ignore: BTreeSet<String>,
    pub instance: Facts,
    pub exact_tags: bool,
    pub restart: Option<Leave>,
    /// By role.
    pub entries: BTreeMap<String, Listing>,
    pub prune: bool,
    /// With `prune`, it says `undeclared: revoke` in place of `delete`.
    pub revoke: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Leave {
    #[default]
    Never,
    Always,
    /// From and to, in minutes of the day in UTC.
    Window(i64, i64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub facts: Facts,
    pub absent: bool,
    pub expires: Option<Timestamp>,
    /// Its policies are given at its creation, and not compared afterwards.
    pub initial: bool,
}

impl Leave {
    pub fn is_open(self, time: Timestamp) -> bool {
        match self {
            Self::Window(from, to) => (from..to).contains(&(time.as_second() / 60 % 1440)),
            leave => leave == Self::Always,
        }
    }
}

fn nested(facts: &Facts) -> Value {
    let mut object = json!({});
    for (path, value) in facts {
        let (field, key) = path.split_once('.').unwrap_or((path, ""));
        let item = match field {
            "securityGroups" | "kubernetesGroups" => json!(key),
            "accessPolicies" => json!({"policyArn": key, "accessScope": value}),
            _ => {
                let place = if key.is_empty() { &mut object[field] } else { &mut object[field][key] };
                *place = value.parse::<bool>().map_or(json!(value), Value::Bool);
                continue;
            }
        };
        let list = object[field].as_array().into_iter().flatten().cloned();
        object[field] = list.chain([item]).collect();
    }
    object
}

impl Document {
    pub fn of_instance(instance: Facts) -> Self {
        Self { instance, ..Self::default() }
    }

    pub fn of_entries<const N: usize>(entries: [(&str, Facts); N]) -> Self {
        let listed = |(role, facts): (&str, _)| (role.into(), Listing { facts, ..Listing::default() });
        Self { entries: entries.into_iter().map(listed).collect(), ..Self::default() }
    }

    pub fn text(&self, place: &str) -> String {
        let mut text = json!({"mode": if self.report { "report" } else { "enforce" }, "ignore": self.ignore});
        let mut state = |key: &str, is_stated: bool, value: Value| {
            if is_stated {
                text[key] = value;
            }
        };
        let entries = self.entries.iter().map(|(role, listing)| {
            let mut entry = if listing.absent { json!({"state": "absent"}) } else { nested(&listing.facts) };
            entry["principalArn"] = role_arn(role).into();
            if let Some(expires) = listing.expires.filter(|_| !listing.absent) {
                entry["expires"] = json!(expires);
            }
            if listing.initial {
                entry["initial"] = json!(["accessPolicies"]);
            }
            entry
        });
        let clock = |minutes: i64| format!("{:02}:{:02}", minutes / 60, minutes % 60);
        let restart = match self.restart.unwrap_or_default() {
            Leave::Never => json!("never"),
            Leave::Always => json!("always"),
            Leave::Window(from, to) => json!({"from": clock(from), "to": clock(to), "timeZone": "UTC"}),
        };
        state("match", place == SHARED, json!({"instances": ["*"]}));
        state("accessEntries", TEAMS.contains(&place), entries.collect());
        let mut instance = nested(&self.instance);
        if self.exact_tags && instance["tags"].is_null() {
            instance["tags"] = json!({});
        }
        state("instance", !TEAMS.contains(&place), instance);
        state("restart", self.restart.is_some(), restart);
        state("ownership", self.exact_tags, json!({"tags": "exact"}));
        state("undeclared", self.prune, json!(if self.revoke { "revoke" } else { "delete" }));
        state("misspelt", self.broken, json!(true));
        // SSM refuses two braces in a row.
        serde_json::to_string_pretty(&text).unwrap()
    }
}

/// The documents that bear on a resource, the weaker first.
pub fn places(resource: &Resource) -> [String; 2] {
    match resource {
        Resource::Instance(id) => [SHARED.into(), format!("instances/{id}")],
        Resource::Entry(_) => TEAMS.map(String::from),
    }
}

/// What one path should be.
#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    pub value: Option<String>,
    pub enforced: bool,
}

/// What its documents ask of one resource at one time.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub broken: bool,
    /// The document that lists the entry is itself broken.
    pub is_listing_broken: bool,
    pub leave: Leave,
    /// It is to go because no document lists it.
    pub stray: bool,
    /// As a stray, it loses its access at once.
    pub revokes: bool,
    /// A document says `state: absent`, which no grant overrides.
    pub is_forbidden: bool,
    /// Its `expires` has passed, which counts even beside a broken document.
    has_expired: bool,
    /// What may be written though it is not compared.
    pub initial: Facts,
    values: BTreeMap<String, Want>,
    /// The collections that hold nothing else, and whether that is enforced.
    exact: BTreeMap<&'static str, bool>,
    ignore: BTreeSet<String>,
}

impl Wish {
    pub fn of(resource: &Resource, documents: [Option<&Document>; 2], time: Timestamp) -> Self {
        let mut wish = Self::default();
        for document in documents.into_iter().flatten() {
            wish.broken |= document.broken;
            match resource {
                Resource::Instance(_) => wish.add_layer(document),
                Resource::Entry(role) => {
                    document.entries.get(role).into_iter().for_each(|it| wish.add_listing(document, it, time))
                }
            }
        }
        if let (Resource::Entry(role), Some(first)) = (resource, documents[0])
            && first.prune
            && wish.values.is_empty()
            && role != "node"
        {
            (wish.stray, wish.revokes) = (true, first.revoke);
            wish.want(first, "state", None);
        }
        wish
    }

    fn want(&mut self, document: &Document, path: &str, value: Option<&str>) {
        self.values.insert(path.into(), Want { value: value.map(Into::into), enforced: !document.report });
    }

    fn add_layer(&mut self, document: &Document) {
        document.instance.iter().for_each(|(path, value)| self.want(document, path, Some(value)));
        self.ignore.extend(document.ignore.clone());
        self.leave = document.restart.unwrap_or(self.leave);
        if document.exact_tags {
            self.exact.insert("tags", !document.report);
        }
        if members(&document.instance, "securityGroups").next().is_some() {
            self.exact.insert("securityGroups", !document.report);
        }
    }

    fn add_listing(&mut self, document: &Document, listing: &Listing, time: Timestamp) {
        (self.is_forbidden, self.is_listing_broken) = (listing.absent, document.broken);
        self.has_expired = !listing.absent && listing.expires.is_some_and(|expires| expires <= time);
        if listing.absent || self.has_expired {
            return self.want(document, "state", None);
        }
        self.ignore.clone_from(&document.ignore);
        self.want(document, "state", Some("present"));
        self.want(document, "username", value(&listing.facts, "username"));
        self.exact.insert("kubernetesGroups", !document.report);
        if !listing.initial {
            self.exact.insert("accessPolicies", !document.report);
        }
        for (path, value) in &listing.facts {
            if listing.initial && path.starts_with("accessPolicies") {
                self.initial.insert(path.clone(), value.clone());
            } else {
                self.want(document, path, Some(value));
            }
        }
    }

    /// `None` where the path is undeclared or ignored.
    pub fn wants(&self, path: &str) -> Option<Want> {
        let unlisted = || Some(Want { value: None, enforced: *self.exact.get(path.split_once('.')?.0)? });
        self.values.get(path).cloned().or_else(unlisted).filter(|_| !self.ignore.contains(path))
    }

    pub fn allows(&self, path: &str, written: Option<&str>) -> bool {
        (!self.broken || self.has_expired) && self.asks_for(path, written)
    }

    /// As [`Self::allows`], if no document were broken.
    pub fn asks_for(&self, path: &str, written: Option<&str>) -> bool {
        let is_wanted =
            self.wants(path).is_some_and(|want| want.enforced && want.value.as_deref() == written);
        let is_revoked = self.revokes && written.is_none() && is_access(path) && self.allows("state", None);
        is_wanted || is_revoked || (written.is_some() && value(&self.initial, path) == written)
    }

    /// The values that it gives.
    pub fn facts(&self) -> Facts {
        self.values.keys().filter_map(|path| Some((path.clone(), self.wants(path)?.value?))).collect()
    }

    pub fn differences(&self, live: &Facts) -> Vec<(String, Want)> {
        let paths = BTreeSet::from_iter(self.values.keys().chain(live.keys()));
        let wants = paths.into_iter().filter_map(|path| Some((path.clone(), self.wants(path)?)));
        wants.filter(|(path, want)| want.value.as_deref() != value(live, path)).collect()
    }
}
