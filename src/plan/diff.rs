//! The comparison that both kinds of resource share.

use std::collections::BTreeMap;

use super::{Drift, Plan, Verdict};
use crate::model::{Declaration, Declared, Doubt, Field, Mode, Origin, Path, Reason, State, Value, members};

/// What differs between the kinds.
pub(super) trait Comparison {
    /// The field's normal form: whether two values that are spelt differently mean the same.
    fn is_same(&self, path: &Path, live: Option<&Value>, desired: Option<&Value>) -> bool {
        path.field.is_same(live, desired)
    }

    /// Whether an undeclared member stays even in an exact collection.
    fn is_kept(&self, path: &Path) -> bool;
}

/// `values` are the declaration's, under the paths that `live` has for them.
pub(super) fn diff(
    declaration: &Declaration,
    values: &BTreeMap<Path, &Declared>,
    live: &State,
    kind: &impl Comparison,
) -> Plan {
    let mut drifts = Vec::new();
    for (path, declared) in values.iter().filter(|(path, _)| !declaration.ignores(path)) {
        let (found, desired) = (live.get(path), declared.value.as_ref());
        let in_conflict = matches!(declared.origin.doubt, Some(Doubt::Conflict(_)));
        if in_conflict || !(found == desired || kind.is_same(path, found, desired)) {
            drifts.push(drift(path.clone(), found.cloned(), desired.cloned(), &declared.origin));
        }
    }
    for (&field, origin) in &declaration.exact {
        for (key, value) in members(live, field) {
            let path = Path::member(field, key);
            let stays = declaration.spares(&path) || declaration.ignores(&path) || kind.is_kept(&path);
            if !(values.contains_key(&path) || stays) {
                drifts.push(drift(path, Some(value.clone()), None, origin));
            }
        }
    }
    for (key, source) in &declaration.required_tags {
        let path = Path::member(Field::Tags, key);
        let is_given = values.get(&path).is_some_and(|declared| declared.value.is_some());
        if !(live.contains_key(&path) || is_given || declaration.ignores(&path)) {
            let verdict = Verdict::Held(
                Reason::RequiredTag,
                "the tag is required, with any value: have the owner set it".into(),
            );
            drifts.push(Drift {
                path,
                live: None,
                desired: Some(Value::text("*")),
                source: source.clone(),
                verdict,
            });
        }
    }
    drifts.sort_by(|a, b| a.path.cmp(&b.path));
    Plan { drifts, warnings: declaration.warnings.clone(), wake: None }
}

pub(super) fn drift(path: Path, live: Option<Value>, desired: Option<Value>, origin: &Origin) -> Drift {
    let source = &origin.source;
    let verdict = match (&origin.doubt, origin.mode) {
        (Some(Doubt::Conflict(other)), _) => Verdict::Held(
            Reason::Conflict,
            format!("{source} and {other} are equally strong and differ: change one, or its priority"),
        ),
        (Some(Doubt::UntrustedTag), _) => Verdict::Held(
            Reason::UntrustedTag,
            "a tag can only raise a protection: declare this in a document, or set TrustTags on the stack"
                .into(),
        ),
        (None, Mode::Report) => Verdict::Held(
            Reason::ReportMode,
            "it is declared in report mode: set `mode: enforce` to have it corrected".into(),
        ),
        (None, Mode::Enforce) => Verdict::Planned,
    };
    Drift { path, live, desired, source: source.clone(), verdict }
}
