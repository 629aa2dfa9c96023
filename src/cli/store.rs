//! The documents in Parameter Store, and writing several of them safely.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use super::console::Console;
use super::diff::{Edit, parsed};
use super::page::count;
use super::session::Session;
use crate::aws::{Failure, Parameter, Sealing};
use crate::declare::{Documents, Place, Selector, from_stored, to_stored};
use crate::model::{Settings, digest};

/// Parameter Store takes three writes a second.
const BETWEEN_WRITES: Duration = Duration::from_millis(350);

/// In the name of a copy that keeps entries declared while documents swap them.
const BRIDGE: &str = ".undrift-moving-";

pub struct Store {
    prefix: String,
    /// By name.
    pub parameters: BTreeMap<String, Parameter>,
    /// The names under the prefix that are in no document's place.
    pub strays: Vec<String>,
}

/// Whether this is a copy that a write left behind when it was cut short.
pub fn is_bridge(name: &str) -> bool {
    name.contains(BRIDGE)
}

impl Store {
    pub async fn read(session: &Session) -> Result<Self, Failure> {
        let prefix = session.prefix();
        let mut store = Self { prefix: prefix.into(), parameters: BTreeMap::new(), strays: Vec::new() };
        for parameter in session.aws().parameters_under(prefix).await? {
            if Place::of(prefix, &parameter.name).is_some() {
                store.parameters.insert(parameter.name.clone(), parameter);
            } else if parameter.name != format!("{prefix}/{}", Settings::PARAMETER) {
                store.strays.push(parameter.name);
            }
        }
        Ok(store)
    }

    /// As they will be once `edits` are made.
    pub fn documents(&self, edits: &[Edit]) -> Documents {
        let mut texts =
            BTreeMap::from_iter(self.parameters.iter().map(|(name, stored)| (name, stored.text.clone())));
        for edit in edits {
            match &edit.new {
                Some(text) => texts.insert(&edit.name, to_stored(text)),
                None => texts.remove(&edit.name),
            };
        }
        let mut documents = Documents::default();
        texts.iter().for_each(|(name, text)| documents.insert(&self.prefix, name, text));
        documents
    }

    /// The edit that gives the document `name` this text, or deletes it.
    pub fn edit(&self, name: &str, new: Option<String>) -> Edit {
        let old = self.parameters.get(name);
        let secure = old.is_some_and(|old| old.secure);
        Edit { name: name.into(), file: None, old: old.map(|old| from_stored(&old.text)), new, secure }
    }

    /// Makes `edits`, unless someone has changed one of those documents since they were read.
    pub async fn write(&self, session: &Session, console: &Console, edits: &[Edit]) -> Result<()> {
        let aws = session.aws();
        let names = Vec::from_iter(edits.iter().map(|edit| edit.name.clone()));
        let current =
            BTreeMap::from_iter(aws.parameters(&names).await?.into_iter().map(|now| (now.name.clone(), now)));
        let mut sealings = BTreeMap::new();
        for Edit { name, secure, .. } in edits {
            let [now, then] = [&current, &self.parameters].map(|all| all.get(name).map(|one| &one.text));
            ensure!(
                now == then,
                "{name} has changed meanwhile, so nothing was written: run the command again"
            );
            let sealing = match current.get(name) {
                Some(parameter) => aws.sealing(parameter).await?,
                None if *secure => Sealing::Secure(None),
                None => Sealing::Plain,
            };
            sealings.insert(name, sealing);
        }

        let writes = order(&self.prefix, edits, &self.clusters(session, edits).await?);
        let bar = console.progress("Storing", Some(writes.len()));
        for (done, write) in writes.iter().enumerate() {
            if done > 0 {
                tokio::time::sleep(BETWEEN_WRITES).await;
            }
            let result = match write {
                Write::Put { name, edit } => {
                    let text = to_stored(edit.new.as_deref().unwrap_or_default());
                    aws.put_parameter(name, &text, &sealings[&edit.name], edit.old.is_some()).await
                }
                Write::Delete(name) => aws.delete_parameter(name).await,
            };
            let all = count(writes.len(), "write");
            result.with_context(|| format!("it stopped after {done} of {all}, and can be run again"))?;
            bar.inc(1);
        }
        Ok(())
    }

    /// The clusters whose entries `edits` may move.
    async fn clusters(&self, session: &Session, edits: &[Edit]) -> Result<BTreeSet<String>, Failure> {
        let (mut clusters, mut any) = (BTreeSet::new(), false);
        for edit in edits {
            match Place::of(&self.prefix, &edit.name) {
                Some(Place::Cluster(name)) => drop(clusters.insert(name)),
                Some(Place::Shared) => {
                    any |= edit
                        .old
                        .iter()
                        .chain(&edit.new)
                        .any(|text| Selector::of(&to_stored(text)).may_select_clusters())
                }
                _ => {}
            }
        }
        if any {
            clusters.extend(session.aws().clusters().await?);
        }
        Ok(clusters)
    }
}

enum Write<'a> {
    /// The edit's new text, under its own name or a bridge's.
    Put {
        name: String,
        edit: &'a Edit,
    },
    Delete(String),
}

/// A put, with the entries, as cluster and principal, that its document takes on and gives up.
struct Move<'a> {
    edit: &'a Edit,
    gains: BTreeSet<(String, String)>,
    /// `None` where the old text is broken, and so may have listed anything.
    loses: Option<BTreeSet<(String, String)>>,
}

impl Move<'_> {
    fn waits_for(&self, other: &Self) -> bool {
        let overlaps = |loses: &BTreeSet<_>| !loses.is_disjoint(&other.gains);
        self.edit.name != other.edit.name && self.loses.as_ref().map_or(!other.gains.is_empty(), overlaps)
    }
}

/// The function acts on each write as it lands. So an entry is put into its new document before it
/// leaves its old one, a resource's own documents precede the shared ones to which they are
/// exceptions, and deletions come last. Where documents wait for each other, a copy of one's new
/// text stands in until both are written.
fn order<'a>(prefix: &str, edits: &'a [Edit], clusters: &BTreeSet<String>) -> Vec<Write<'a>> {
    let listed = |name: &str, text: &Option<String>| {
        let documents = text.as_ref().map(|text| parsed(prefix, name, text)).unwrap_or_default();
        let mut entries = BTreeSet::new();
        for cluster in clusters {
            let declared = documents.cluster(cluster).ok()?.unwrap_or_default();
            entries.extend(declared.principals().map(|arn| (cluster.clone(), arn.to_owned())));
        }
        Some(entries)
    };
    let (puts, deletions): (Vec<_>, Vec<_>) = edits.iter().partition(|edit| edit.new.is_some());
    let mut moves = Vec::from_iter(puts.into_iter().map(|edit| {
        let (old, new) = (listed(&edit.name, &edit.old), listed(&edit.name, &edit.new).unwrap_or_default());
        let gains = old.as_ref().map_or(new.clone(), |old| &new - old);
        Move { edit, gains, loses: old.map(|old| &old - &new) }
    }));
    moves.sort_by_key(|Move { edit, .. }| {
        (Place::of(prefix, &edit.name) == Some(Place::Shared), edit.old.is_some())
    });

    let mut writes = Vec::new();
    let mut to_delete = BTreeSet::from_iter(deletions.into_iter().map(|edit| edit.name.clone()));
    while !moves.is_empty() {
        if let Some(free) = moves.iter().position(|one| !moves.iter().any(|other| one.waits_for(other))) {
            let edit = moves.remove(free).edit;
            writes.push(Write::Put { name: edit.name.clone(), edit });
        } else if let Some(awaited) =
            moves.iter().position(|one| moves.iter().any(|other| other.waits_for(one)))
        {
            let Move { edit, gains, .. } = &mut moves[awaited];
            let name = format!("{}{BRIDGE}{}", edit.name, digest(edit.new.as_deref().unwrap_or_default()));
            gains.clear();
            if to_delete.insert(name.clone()) {
                writes.push(Write::Put { name, edit });
            }
        }
    }
    writes.extend(to_delete.into_iter().map(Write::Delete));
    writes
}
