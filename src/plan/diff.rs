//! Compares a declaration with live state. Instances and access entries both use it.

use std::collections::BTreeMap;

use super::{Drift, Plan, Verdict};
use crate::model::{
    Declaration, Declared, Doubt, Field, Mode, Origin, Path, Reason, Removal, State, Value, members,
};

/// The rules of comparison that depend on the kind of resource.
pub(super) trait Comparison {
    /// Whether two differently spelt values mean the same, such as an instance profile's name and its ARN.
    fn is_same(&self, path: &Path, live: Option<&Value>, desired: Option<&Value>) -> bool {
        path.field.is_same(live, desired)
    }

    /// Whether an undeclared member stays even in an exact collection.
    fn is_kept(&self, path: &Path) -> bool;
}

/// Returns a plan with one drift for each value that differs. `values` are the declared values, keyed as in
/// `live`: for example, a security group that is declared by name is keyed by its id.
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
                removal: Removal::default(),
            });
        }
    }
    drifts.sort_by(|a, b| a.path.cmp(&b.path));
    Plan { drifts, warnings: declaration.warnings.clone(), ..Plan::default() }
}

pub(super) fn drift(path: Path, live: Option<Value>, desired: Option<Value>, origin: &Origin) -> Drift {
    let source = &origin.source;
    let verdict = match (&origin.doubt, origin.mode) {
        (Some(Doubt::Conflict(other)), _) => Verdict::Held(
            Reason::Conflict,
            format!("{source} and {other} declare different values at the same priority: change one value, or a shared document's `priority`"),
        ),
        (Some(Doubt::UntrustedTag), _) => Verdict::Held(
            Reason::UntrustedTag,
            "a tag can only raise a protection: declare this value in a document, or set TrustTags on the stack"
                .into(),
        ),
        (None, Mode::Report) => Verdict::Held(
            Reason::ReportMode,
            "it is declared in report mode: set `mode: enforce` to have it corrected".into(),
        ),
        (None, Mode::Enforce) => Verdict::Planned,
    };
    Drift { path, live, desired, source: source.clone(), verdict, removal: Removal::default() }
}
