//! Accepting an instance's drift.

use super::{Acceptance, batches, check_no_drift};
use crate::declare::write::revise::Live;
use crate::declare::write::splice::down;
use crate::declare::{Documents, Place, Refusal};
use crate::model::{Field, Instance, Mode, Path, Shape, tags_of};

impl Acceptance {
    /// Edits the instance's document to match its live state at `paths`, and returns what could not be
    /// accepted. Paths that are ignored or have not drifted are skipped. A collection's path, such as `tags`,
    /// covers all its members. `instance.groups` must hold the security groups that documents refer to by
    /// name.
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
            let mut attempt = |absent_as_null| {
                self.attempt(Place::Instance(id.clone()), |trial| {
                    let base = down(&[], &["instance"]);
                    trial.edit(&name, blank, |editor| {
                        live.write(editor, &base, &before, &batch, absent_as_null)
                    })?;
                    let after = resolve(&trial.documents)?;
                    check_no_drift(&live, &after, &batch).map(|()| after)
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
}
