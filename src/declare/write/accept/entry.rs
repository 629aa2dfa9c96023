//! Accepting an access entry's drift.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::trial::Trial;
use super::{Acceptance, batches, check_no_drift};
use crate::declare::parse::entry::Entry;
use crate::declare::parse::{principal, settings};
use crate::declare::resolve::layers::Rank;
use crate::declare::syntax::yaml::{Node, Parsed};
use crate::declare::write::revise::Live;
use crate::declare::write::spell;
use crate::declare::write::splice::{Editor, Step, down};
use crate::declare::{ClusterDeclaration, Place, Refusal};
use crate::model::{
    Declaration, Field, Link, Mode, Naming, Path, STANDARD, State, Tags, entry_type, is_eks_managed,
};

impl Acceptance {
    /// Accepts an access entry's drift. `state` is the live entry with its policies read.
    ///
    /// - `None`: the entry is removed from the cluster's own documents. If a shared document lists
    ///   it, it is marked `state: absent`.
    /// - No document lists it: it is added whole, to `clusters/CLUSTER/accepted` or, once that is
    ///   full, to `accepted-2` and so on.
    /// - `paths` has [`Field::State`] (it should be absent, or has expired) or [`Field::Type`]: it loses
    ///   its `state` and `expires` in the first case, and all its fields are accepted.
    /// - Otherwise `paths` are accepted as for an instance. An entry of a shared document is first
    ///   copied whole, with its settings.
    pub fn entry(
        &mut self,
        cluster: &str,
        principal: &str,
        state: Option<&State>,
        paths: &[Path],
    ) -> Vec<Refusal> {
        let declared = match self.documents.cluster(cluster) {
            Ok(declared) => declared.unwrap_or_default(),
            Err(error) => return vec![Refusal::new(principal, error)],
        };
        let before = declared.entry(principal, &Tags::new(), false);
        if let Some(reason) = before.naming.as_ref().and_then(obstacle) {
            return vec![Refusal::new(principal, reason)];
        }
        let place = Place::Cluster(cluster.into());
        let whole = match (state, declared.listings(principal).next()) {
            _ if paths.is_empty() || before.ignores(&Field::State.into()) => Ok(()),
            (None, Some(listed)) if listed.present => {
                self.attempt(place, |trial| trial.unlist(cluster, principal))
            }
            (None, _) => Ok(()),
            (Some(state), None) if is_eks_managed(principal, state) && entry_type(state) == STANDARD => {
                Err("EKS manages this entry".into())
            }
            (Some(state), None) => {
                self.attempt(place, |trial| trial.add_entry(cluster, &spell::entry(principal, state)))
            }
            (Some(state), Some(_)) => return self.listed_entry(cluster, principal, state, &before, paths),
        };
        whole.err().map(|reason| Refusal::new(principal, reason)).into_iter().collect()
    }

    fn listed_entry(
        &mut self,
        cluster: &str,
        principal: &str,
        state: &State,
        before: &Declaration,
        paths: &[Path],
    ) -> Vec<Refusal> {
        let live = Live { state, principal: Some(principal), groups: &BTreeMap::new() };
        let revives = paths.contains(&Field::State.into());
        let is_whole = revives || paths.contains(&Field::Type.into());
        let batches = if is_whole { vec![Vec::new()] } else { batches(&live, before, paths) };
        let mut refused = Vec::new();
        if paths.contains(&Field::PrincipalArn.into()) {
            let reason =
                "the principal was deleted from IAM or recreated, which cannot be accepted into a document";
            refused.push(Refusal::new(Field::PrincipalArn.name(), reason));
        }
        let presence = before.presence.as_ref().filter(|_| revives);
        if presence.is_some_and(|presence| presence.origin.doubt.is_some()) {
            return vec![Refusal::new(
                principal,
                "its documents disagree on whether it should exist: keep one of them",
            )];
        }
        for batch in batches {
            let result = self.attempt(Place::Cluster(cluster.into()), |trial| {
                trial.make_own(cluster, principal)?;
                if revives {
                    trial.revive(cluster, principal)?;
                }
                let now = trial.entry(cluster, principal)?;
                let mut batch = batch.clone();
                if is_whole {
                    let all = live.paths(&now, |_| true);
                    batch.extend(all.into_iter().filter(|path| live.drift(&now, path).is_some()));
                }
                trial.edit_listed(cluster, principal, |editor, item, _| {
                    live.write(editor, item, &now, &batch, false)
                })?;
                check_no_drift(&live, &trial.entry(cluster, principal)?, &batch)
            });
            if let Err(reason) = result {
                refused.extend(batch.iter().map(|path| Refusal::new(path, &reason)));
                refused.extend(is_whole.then(|| Refusal::new(principal, &reason)));
            } else if presence.is_some_and(|presence| presence.expires.is_some()) {
                self.warnings.push(format!("{principal} had expired, and now has no expiry"));
            }
        }
        refused
    }
}

impl Trial {
    fn cluster(&self, name: &str) -> Result<Option<ClusterDeclaration>, String> {
        self.documents.cluster(name).map_err(|error| error.to_string())
    }

    fn entry(&self, cluster: &str, principal: &str) -> Result<Declaration, String> {
        Ok(self.cluster(cluster)?.unwrap_or_default().entry(principal, &Tags::new(), false))
    }

    /// Copies the entry to the cluster's own documents, if only shared ones list it.
    fn make_own(&mut self, cluster: &str, principal: &str) -> Result<(), String> {
        let declared = self.cluster(cluster)?.unwrap_or_default();
        let shared = declared.listings(principal).next().filter(|entry| entry.layer.rank != Rank::Own);
        shared.map_or(Ok(()), |shared| self.add_entry(cluster, &copy(shared)))
    }

    /// Removes the entry's `state` and `expires`, so that it is declared present again.
    fn revive(&mut self, cluster: &str, principal: &str) -> Result<(), String> {
        self.edit_listed(cluster, principal, |editor, item, _| {
            ["state", "expires"].iter().try_for_each(|key| editor.remove(&down(item, &[key])))
        })
    }

    /// Removes the entry from the cluster's own documents. If a shared document still declares it, overrides
    /// that with `state: absent`.
    fn unlist(&mut self, cluster: &str, principal: &str) -> Result<(), String> {
        self.edit_listed(cluster, principal, |editor, _, listed| {
            editor.remove_items(&entries(), is_for(listed))
        })?;
        let remaining = self.cluster(cluster)?.unwrap_or_default();
        if let Some(shared) = remaining.listings(principal).find(|entry| entry.present) {
            let (key, value) = principal::spelling(&shared.principal);
            self.add_entry(cluster, &json!({key: value, "state": "absent"}))?;
        }
        Ok(())
    }

    /// Edits `accessEntries` in each of the cluster's own documents that lists `principal`.
    fn edit_listed(
        &mut self,
        cluster: &str,
        principal: &str,
        edit: impl Fn(&mut Editor, &[Step], &Entry) -> Parsed<()>,
    ) -> Result<(), String> {
        let declared = self.cluster(cluster)?.unwrap_or_default();
        for entry in declared.listings(principal).filter(|entry| entry.layer.rank == Rank::Own) {
            self.edit(&entry.layer.source.to_string(), "", |editor| {
                editor.find(&entries(), is_for(entry)).map_or(Ok(()), |item| edit(editor, &item, entry))
            })?;
        }
        Ok(())
    }

    /// Adds an entry to the first of `accepted`, `accepted-2` and so on that can take it.
    fn add_entry(&mut self, cluster: &str, item: &Json) -> Result<(), String> {
        // A cluster's first document must not turn all its other entries into findings.
        let settings = if self.cluster(cluster)?.is_none() { "undeclared: ignore\n" } else { "" };
        let mut number = 1;
        loop {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            let name = format!("{}/clusters/{cluster}/accepted{suffix}", self.prefix);
            let is_new = !self.has(&name);
            let blank = format!("{settings}accessEntries: []\n");
            match self.edit(&name, &blank, |editor| editor.push(&entries(), item.clone())) {
                Err(_) if !is_new => number += 1,
                result => return result,
            }
        }
    }
}

/// Converts a shared document's entry to a self-contained item, including the settings it inherited.
fn copy(entry: &Entry) -> Json {
    let Entry { principal, layer, .. } = entry;
    let compared = layer.values.iter().filter_map(|(path, value)| Some((path.clone(), value.clone()?)));
    let item = spell::entry(principal, &compared.chain(entry.initial.clone()).collect());
    let absent =
        layer.members(Field::Tags).filter(|(_, value)| value.is_none()).map(|(path, _)| (path, None));
    let mut item = spell::fields(item, absent);
    for policy in item.get_mut("accessPolicies").and_then(Json::as_array_mut).into_iter().flatten() {
        let path = Path::member(Field::AccessPolicies, policy["policyArn"].as_str().unwrap_or_default());
        if let Some(expires) = layer.expiries.get(&path) {
            policy["expires"] = json!(expires);
        }
    }
    for (field, stated) in &layer.ownership {
        let word = settings::OWNERSHIPS.iter().find(|(_, meaning)| meaning == stated).map(|(word, _)| *word);
        item["ownership"][field.name()] = word.into();
    }
    let ignore: Vec<_> = layer.ignore.iter().map(ToString::to_string).collect();
    let initial: Vec<_> = entry.initial_fields.iter().map(|field| field.name()).collect();
    let settings = [
        ("state", (!entry.present).then(|| json!("absent"))),
        ("expires", entry.expires.map(|time| json!(time))),
        ("mode", (layer.mode == Mode::Report).then(|| json!("report"))),
        ("ignore", (!ignore.is_empty()).then(|| json!(ignore))),
        ("initial", (!initial.is_empty()).then(|| json!(initial))),
    ];
    for (key, value) in settings.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        item[key] = value;
    }
    item
}

fn entries() -> Vec<Step> {
    down(&[], &["accessEntries"])
}

fn is_for(entry: &Entry) -> impl Fn(&Node) -> bool {
    let (key, value) = principal::spelling(&entry.principal);
    move |item| item.get(key).is_some_and(|listed| listed.as_str() == value)
}

/// Returns why an entry that a name declares cannot be accepted, unless the name resolves to its role.
fn obstacle(Naming { name, link }: &Naming) -> Option<String> {
    match link {
        Link::Resolved => None,
        Link::Replaced(_) => Some(format!(
            "Identity Center has replaced this role, so its entry grants nothing: `undrift apply` moves {name} to the new role"
        )),
        Link::InDoubt(why) => Some(why.message(name)),
    }
}
