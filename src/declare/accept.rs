//! Takes drift into the resources' own documents.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::entry::Entry;
use super::layers::{Rank, is_list};
use super::revise::Live;
use super::splice::{Editor, Step, down};
use super::yaml::{Fault, Node, Parsed};
use super::{
    ClusterDeclaration, DocumentError, Documents, Place, Refusal, files, settings, spell, to_stored,
};
use crate::model::{
    Declaration, Field, Instance, Mode, Path, Shape, Source, State, Tags, is_eks_managed, tags_of,
};

/// One run of `accept`. Tell it of each drifted resource, and then save [`Self::edited`].
///
/// A value always goes into the resource's own document, which is made if there is none; shared
/// documents and tags are never changed. Comments, order, line endings and settings are kept, and
/// JSON stays JSON. Each edit is checked by resolving the resource anew: one that would leave the
/// drift, break the document or outgrow a parameter is not made, and is returned as a [`Refusal`].
pub struct Acceptance {
    prefix: String,
    documents: Documents,
    trust_tags: bool,
    /// The new text of each changed or new document, as a file holds it, by parameter name.
    pub edited: BTreeMap<String, String>,
    /// Where accepting did more than change a value: it is under another `mode`, or lost its expiry.
    pub warnings: Vec<String>,
}

/// Edits that are made together or not at all.
struct Trial {
    place: Place,
    documents: Documents,
    edited: BTreeMap<String, String>,
    prefix: String,
}

impl Trial {
    /// Edits the document `name`, which starts as `blank` if it is new.
    fn edit(
        &mut self,
        name: &str,
        blank: &str,
        edit: impl FnOnce(&mut Editor) -> Parsed<()>,
    ) -> Result<(), String> {
        let old = self.documents.text(&self.place, name).unwrap_or(blank);
        let mut editor = Editor::new(old).map_err(|fault| describe(name, fault))?;
        edit(&mut editor).map_err(|fault| describe(name, fault))?;
        if *editor.text != *old {
            // A line here would be one of a text that nobody sees.
            files::checked(&self.prefix, name, &editor.text)
                .map_err(|fault| describe(name, Fault::new(fault.message)))?;
            self.documents.insert(&self.prefix, name, &to_stored(&editor.text));
            self.edited.insert(name.into(), editor.text.0);
        }
        Ok(())
    }

    fn cluster(&self, name: &str) -> Result<Option<ClusterDeclaration>, String> {
        self.documents.cluster(name).map_err(|error| error.to_string())
    }

    /// Edits `accessEntries` in each of the cluster's own documents that lists `principal`.
    fn edit_listed(
        &mut self,
        cluster: &str,
        principal: &str,
        edit: impl Fn(&mut Editor, &[Step]) -> Parsed<()>,
    ) -> Result<(), String> {
        let declared = self.cluster(cluster)?.unwrap_or_default();
        for entry in declared.listings(principal).filter(|entry| entry.layer.rank == Rank::Own) {
            self.edit(&entry.layer.source.to_string(), "", |editor| {
                editor.find(&entries(), is_for(principal)).map_or(Ok(()), |item| edit(editor, &item))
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
            let is_new = self.documents.text(&self.place, &name).is_none();
            let blank = format!("{settings}accessEntries: []\n");
            match self.edit(&name, &blank, |editor| editor.push(&entries(), item.clone())) {
                Err(_) if !is_new => number += 1,
                result => return result,
            }
        }
    }
}

impl Acceptance {
    /// `documents` must have all that apply to the resources that will be accepted. For files, insert
    /// [`to_stored`] of their text.
    pub fn new(prefix: &str, documents: Documents, trust_tags: bool) -> Self {
        Self { prefix: prefix.into(), documents, trust_tags, edited: BTreeMap::new(), warnings: Vec::new() }
    }

    /// Accepts what `instance` has, or lacks, at each of `paths`: those of a plan's changes. A path
    /// that is ignored or has not drifted is passed over, and a collection's own path stands for all
    /// its members. `instance.groups` must have the security groups that documents call by name.
    pub fn instance(&mut self, instance: &Instance, paths: &[Path]) -> Vec<Refusal> {
        let Instance { id, state, groups, .. } = instance;
        let (tags, trust_tags) = (tags_of(state), self.trust_tags);
        let resolve =
            |documents: &Documents| documents.instance(id, &tags, trust_tags).map_err(|e| e.to_string());
        let before = match resolve(&self.documents) {
            Ok(declaration) => declaration,
            Err(error) => return vec![Refusal::new(id, error)],
        };
        let live = Live { state, principal: None, groups };
        let missing = paths.iter().filter(|path| {
            let is_required = path.field == Field::Tags && before.required_tags.contains_key(path.key());
            is_required && !state.contains_key(path) && !before.ignores(path)
        });
        let mut refused: Vec<_> = missing
            .clone()
            .map(|path| Refusal::new(path, "it is required: add the tag, or edit requiredTags"))
            .collect();
        let mut batches = batches(&live, &before, paths);
        batches.retain(|batch| !missing.clone().any(|path| batch.contains(path)));

        let name = format!("{}/instances/{id}", self.prefix);
        let mode_before = |path: &Path| live.drift(&before, path).map(|origin| origin.mode);
        let all_reported = batches.iter().flatten().all(|path| mode_before(path) == Some(Mode::Report));
        let blank = if all_reported { "mode: report\ninstance: {}\n" } else { "instance: {}\n" };
        for batch in batches {
            if batch[0].field.row().shape == Shape::Secret {
                refused.push(Refusal::user_data());
                continue;
            }
            let mut attempt = |outweigh| {
                self.attempt(Place::Instance(id.clone()), |trial| {
                    let base = down(&[], &["instance"]);
                    trial
                        .edit(&name, blank, |editor| live.write(editor, &base, &before, &batch, outweigh))?;
                    let after = resolve(&trial.documents)?;
                    settled(&live, &after, &batch).map(|()| after)
                })
            };
            let can_be_null = batch[0].field == Field::Tags;
            match attempt(false).or_else(|reason| if can_be_null { attempt(true) } else { Err(reason) }) {
                Ok(after) => {
                    let mode_after =
                        |path: &Path| after.values.get(path).map(|declared| declared.origin.mode);
                    for path in batch
                        .iter()
                        .filter(|path| mode_after(path).is_some_and(|mode| Some(mode) != mode_before(path)))
                    {
                        let now =
                            if mode_after(path) == Some(Mode::Report) { "only reported" } else { "enforced" };
                        self.warnings.push(format!("{path} of {id} is now {now}, by the mode of {name}"));
                    }
                }
                Err(reason) => refused.extend(batch.iter().map(|path| Refusal::new(path, &reason))),
            }
        }
        refused
    }

    /// Accepts an access entry's drift. `state` is the live entry with its policies read.
    ///
    /// - `None`: the entry leaves the cluster's own documents, and is marked `state: absent` if a
    ///   shared one lists it.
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
        let place = Place::Cluster(cluster.into());
        let whole = match (state, declared.listings(principal).next()) {
            _ if paths.is_empty() || before.ignores(&Field::State.into()) => Ok(()),
            (None, Some(listed)) if listed.present => self.attempt(place, |trial| {
                trial.edit_listed(cluster, principal, |editor, _| {
                    editor.remove_items(&entries(), is_for(principal))
                })?;
                let remaining = trial.cluster(cluster)?.unwrap_or_default();
                if remaining.listings(principal).any(|entry| entry.present) {
                    trial.add_entry(cluster, &json!({"principalArn": principal, "state": "absent"}))?;
                }
                Ok(())
            }),
            (None, _) => Ok(()),
            (Some(state), None) if is_eks_managed(principal, state) => Err("EKS manages this entry".into()),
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
            let reason = "the principal is gone from IAM, or was made anew, which no document can take in";
            refused.push(Refusal::new(Field::PrincipalArn.name(), reason));
        }
        let presence = before.presence.as_ref().filter(|_| revives);
        if presence.is_some_and(|presence| presence.origin.doubt.is_some()) {
            return vec![Refusal::new(
                principal,
                "its documents differ on whether it exists: keep one of them",
            )];
        }
        for batch in batches {
            let result = self.attempt(Place::Cluster(cluster.into()), |trial| {
                let resolve = |trial: &Trial| Ok::<_, String>(trial.cluster(cluster)?.unwrap_or_default());
                if let Some(shared) =
                    resolve(trial)?.listings(principal).next().filter(|e| e.layer.rank != Rank::Own)
                {
                    trial.add_entry(cluster, &copy(shared))?;
                }
                if revives {
                    trial.edit_listed(cluster, principal, |editor, item| {
                        ["state", "expires"].iter().try_for_each(|key| editor.remove(&down(item, &[key])))
                    })?;
                }
                let now = resolve(trial)?.entry(principal, &Tags::new(), false);
                let mut batch = batch.clone();
                if is_whole {
                    batch.extend(
                        live.paths(&now, |_| true)
                            .into_iter()
                            .filter(|path| live.drift(&now, path).is_some()),
                    );
                }
                trial.edit_listed(cluster, principal, |editor, item| {
                    live.write(editor, item, &now, &batch, false)
                })?;
                settled(&live, &resolve(trial)?.entry(principal, &Tags::new(), false), &batch)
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

    fn attempt<T>(
        &mut self,
        place: Place,
        edits: impl FnOnce(&mut Trial) -> Result<T, String>,
    ) -> Result<T, String> {
        let documents = self.documents.around(&place);
        let mut trial = Trial { place, documents, edited: BTreeMap::new(), prefix: self.prefix.clone() };
        let outcome = edits(&mut trial)?;
        self.documents.extend(trial.documents);
        self.edited.extend(trial.edited);
        Ok(outcome)
    }
}

/// The drifted paths, one at a time, but for those of a list, which stand or fall together.
fn batches(live: &Live<'_>, declaration: &Declaration, paths: &[Path]) -> Vec<Vec<Path>> {
    let mut all: BTreeSet<_> = paths.iter().map(|path| live.resolved(path)).collect();
    all.extend(live.paths(declaration, |field| paths.contains(&field.into())));
    let drifted: Vec<_> = all.into_iter().filter(|path| live.drift(declaration, path).is_some()).collect();
    drifted.chunk_by(|a, b| a.field == b.field && is_list(a.field)).map(<[_]>::to_vec).collect()
}

fn settled(live: &Live<'_>, declaration: &Declaration, paths: &[Path]) -> Result<(), String> {
    match paths.iter().find_map(|path| live.drift(declaration, path)).map(|origin| &origin.source) {
        None => Ok(()),
        Some(Source::Tag(key)) => Err(format!("the tag {key} would still declare it: change that tag")),
        Some(Source::Document(name)) => Err(format!("{name} would still declare it: edit that document")),
    }
}

/// A shared document's entry as an item that says the same on its own.
fn copy(entry: &Entry) -> Json {
    let Entry { principal, layer, .. } = entry;
    let compared = layer.values.iter().filter_map(|(path, value)| Some((path.clone(), value.clone()?)));
    let item = spell::entry(principal, &compared.chain(entry.initial.clone()).collect());
    let absent =
        layer.members(Field::Tags).filter(|(_, value)| value.is_none()).map(|(path, _)| (path, None));
    let mut item = spell::fields(item, absent);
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

fn is_for(principal: &str) -> impl Fn(&Node) -> bool {
    move |item| item.get("principalArn").is_some_and(|arn| arn.as_str() == principal)
}

fn describe(name: &str, fault: Fault) -> String {
    DocumentError::new(name, fault).to_string()
}
