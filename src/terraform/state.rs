//! The state after an apply, as `show -json` prints it. It names new resources, and says what the apply reached.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::input::{self, Form, InputError, Shown};
use super::mapping::Marked;
use super::object::{Object, Type, reveal_known_targets};
use super::plan::{Action, Plan};
use crate::declare::terraform::Key;
use crate::model::Location;

pub struct Applied {
    /// By address.
    pub(super) resources: BTreeMap<String, Saved>,
    /// Those of objects that wait to be destroyed are among them.
    pub(super) keys: BTreeSet<Key>,
    /// The ids of the security groups that the configuration manages or reads.
    pub(super) groups: BTreeSet<String>,
    /// Terraform prints the same when all was destroyed, and when it found no state.
    pub(super) is_empty: bool,
}

pub(super) struct Saved {
    pub object: Object,
    /// Its creation failed half-way.
    pub is_tainted: bool,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ShownState {
    format_version: Option<String>,
    planned_values: Option<IgnoredAny>,
    values: ShownValues,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ShownValues {
    root_module: Module,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Module {
    resources: Vec<Listed>,
    child_modules: Vec<Module>,
}

impl Shown for ShownState {
    const FORM: Form = Form::State;

    fn signs(&self) -> (Option<&str>, bool) {
        (self.format_version.as_deref(), self.planned_values.is_some())
    }
}

#[derive(Deserialize)]
#[serde(from = "ShownResource")]
enum Listed {
    Covered { address: Option<String>, saved: Box<Saved> },
    Groups(Vec<String>),
    Other,
}

#[derive(Deserialize)]
struct ShownResource {
    address: String,
    mode: String,
    r#type: String,
    #[serde(default)]
    values: Json,
    #[serde(default)]
    sensitive_values: Json,
    #[serde(default)]
    tainted: bool,
    deposed_key: Option<IgnoredAny>,
}

impl From<ShownResource> for Listed {
    fn from(shown: ShownResource) -> Self {
        if shown.r#type.ends_with("_security_group") || shown.r#type.ends_with("_security_groups") {
            let ids = shown.values["ids"].as_array().into_iter().flatten().chain([&shown.values["id"]]);
            return Self::Groups(ids.filter_map(|id| Some(id.as_str()?.into())).collect());
        }
        let marked =
            Marked { value: &shown.values, unknown: &Json::Null, sensitive: &shown.sensitive_values };
        match Type::of(&shown.mode, &shown.r#type).and_then(|it| Object::read(it, marked)) {
            Some(object) => Self::Covered {
                address: shown.deposed_key.is_none().then_some(shown.address),
                saved: Box::new(Saved { object, is_tainted: shown.tainted }),
            },
            None => Self::Other,
        }
    }
}

impl Applied {
    /// Reads the state, and fails if it cannot be the one that `plan` was applied to.
    pub fn read(bytes: &[u8], plan: &Plan, location: &Location) -> Result<Self, InputError> {
        let mut modules = vec![input::read::<ShownState>(bytes)?.values.root_module];
        let (mut covered, mut groups, mut is_empty) = (Vec::new(), BTreeSet::new(), true);
        while let Some(module) = modules.pop() {
            modules.extend(module.child_modules);
            for listed in module.resources {
                is_empty = false;
                match listed {
                    Listed::Covered { address, mut saved } if saved.object.whereabouts.may_be(location) => {
                        saved.object.mark(&plan.secrets);
                        covered.push((address, *saved));
                    }
                    Listed::Groups(ids) => groups.extend(ids),
                    _ => {}
                }
            }
        }
        reveal_known_targets(covered.iter_mut().map(|(_, saved)| &mut saved.object).collect());
        let keys = covered.iter().filter_map(|(_, saved)| saved.object.key()).collect();
        let resources = covered.into_iter().filter_map(|(address, saved)| Some((address?, saved))).collect();
        let applied = Self { resources, keys, groups, is_empty };
        applied.check_against(plan).map(|()| applied)
    }

    /// Neither file names its backend or its workspace, but what a plan keeps must still be in the state.
    fn check_against(&self, plan: &Plan) -> Result<(), InputError> {
        let kept =
            plan.changes.iter().filter(|change| matches!(change.action, Action::Keep | Action::Update));
        let mut kept = kept.filter_map(|change| Some((&change.address, change.before.as_ref()?.key()?)));
        let Some((address, _)) = kept.find(|(_, key)| !self.keys.contains(key)) else { return Ok(()) };
        let lack = if self.is_empty {
            "has no resources, though the plan keeps"
        } else {
            "lacks a resource that the plan keeps,"
        };
        Err(InputError(format!(
            "{lack} {address}. Run `terraform show -json` in the folder and the workspace of the apply. \
             If the state has moved on since, run `undrift terraform import`"
        )))
    }
}
