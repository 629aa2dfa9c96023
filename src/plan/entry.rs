//! Finds the drift on an access entry, and holds what cannot or must not be written.

use jiff::Timestamp;

use super::diff::{Comparison, diff, drift};
use super::expiry::{mark_expired_policies, mark_renewed, wake_for_policies};
use super::services::is_service_policy;
use super::undeclared::plan_unlisted;
use super::{Drift, Plan, Verdict};
use crate::model::{
    Access, Declaration, Entry, Field, Origin, Path, Reason, STANDARD, State, Trust, Undeclared, Value,
    default_username, entry_type, is_eks_managed,
};

pub struct EntryFacts<'a> {
    pub principal: &'a str,
    pub live: Option<&'a Entry>,
    pub declaration: &'a Declaration,
    /// What to do with the entry if no document lists it, and the document that decides this.
    pub undeclared: (Undeclared, &'a Origin),
    /// The ARN of the same role with another path or letter case. For a declared entry it is a live entry's
    /// ARN, and for an undeclared entry it is a declared ARN.
    pub twin: Option<&'a str>,
    /// For an undeclared entry, what the documents declare for its twin.
    pub twin_declaration: Option<&'a Declaration>,
    /// Who can assume the role. IAM is asked only if [`super::needs_trust`] says that it matters.
    pub trust: Option<Trust>,
    /// What earlier checks have revoked from an undeclared entry.
    pub revoked: Option<&'a Access>,
    pub creation: PrincipalCreation,
    /// Whether undrift is still creating the entry, which may therefore lack its `initial` policies.
    pub seeding: bool,
    /// Whether the operator passed `--replace`.
    pub replace: bool,
}

/// Whether the principal exists in IAM, and when it was created.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PrincipalCreation {
    Unknown,
    Missing,
    At(Timestamp),
}

impl PrincipalCreation {
    /// Whether the principal was created after the entry. EKS ties an entry to the principal's unique id, so
    /// a role that is recreated under the same name gets no access.
    pub(super) fn is_after(self, entry: &Entry) -> bool {
        matches!(self, Self::At(created) if created > entry.created)
    }
}

struct Compared<'a> {
    principal: &'a str,
    entry_type: &'a str,
}

impl Comparison for Compared<'_> {
    fn is_same(&self, path: &Path, live: Option<&Value>, desired: Option<&Value>) -> bool {
        let name = |value: Option<&Value>| {
            value
                .and_then(Value::as_text)
                .map(String::from)
                .or_else(|| default_username(self.principal, self.entry_type))
        };
        match path.field {
            Field::Username => self.entry_type != STANDARD || name(live) == name(desired),
            Field::Type => live.is_none() && desired == Some(&Value::text(STANDARD)),
            _ => false,
        }
    }

    /// Keeps the groups of a node's entry, which EKS assigns, and the policy that Auto Mode nodes need to
    /// join.
    fn is_kept(&self, path: &Path) -> bool {
        self.entry_type != STANDARD
            && (path.field == Field::KubernetesGroups || path.key() == "AmazonEKSAutoNodePolicy")
    }
}

/// The value of [`Field::State`] for an entry that exists. An absent entry has `None`, like any absent value.
fn present() -> Option<Value> {
    Some(Value::Member)
}

pub fn plan_entry(facts: &EntryFacts<'_>, now: Timestamp) -> Plan {
    let EntryFacts { principal, declaration, .. } = *facts;
    let existence = Path::from(Field::State);
    let mut plan = Plan { warnings: declaration.warnings.clone(), ..Plan::default() };
    match (&declaration.presence, facts.live) {
        (Some(_), _) if declaration.ignores(&existence) => return plan,
        (None, None) => {}
        (None, Some(live)) => plan = plan_unlisted(facts, live),
        (Some(presence), Some(live)) if presence.at(now) => plan = plan_listed(facts, live),
        (Some(presence), None) if presence.at(now) => plan = plan_creation(facts, &presence.origin),
        (Some(presence), Some(live)) => {
            let mut deletion = removal_of_entry(facts, live, &presence.origin);
            deletion.removal.expired = presence.expires.filter(|_| presence.origin.doubt.is_none());
            if presence.origin.doubt.is_some() {
                // The documents differ on whether the entry stays, but none wants what they all leave out.
                deletion.removal = Default::default();
                plan = plan_listed(facts, live);
                plan.drifts.retain(|drift| drift.is_planned() && drift.is_excess());
            }
            plan.drifts.insert(0, deletion);
            if is_eks_managed(principal, &live.state) && !is_false_node(facts, live) {
                plan.hold_all(Reason::Lockout, "undrift never removes a node's entry or one of EKS's own");
            }
        }
        (Some(_), None) => {}
    }
    facts.live.into_iter().for_each(|live| mark_renewed(&mut plan, live));
    if let Some(presence) = &declaration.presence {
        if let (Some(twin), None) = (facts.twin, facts.live) {
            let message = format!(
                "the cluster has an entry for {twin}, which differs only by its path or case: declare the ARN that IAM shows"
            );
            let verdict = Verdict::Held(Reason::PathMismatch, message);
            let mismatch = drift(
                Field::PrincipalArn.into(),
                Some(Value::text(twin)),
                Some(Value::text(principal)),
                &presence.origin,
            );
            plan.drifts = vec![Drift { verdict, ..mismatch }];
        }
        if let Some(expires) = presence.expires.filter(|_| presence.at(now)) {
            plan.wake_at(expires);
        }
        wake_for_policies(&mut plan, declaration, now);
    }
    plan
}

/// Returns the drift of an entry that should not exist, with all that the entry grants.
pub(super) fn removal_of_entry(facts: &EntryFacts<'_>, live: &Entry, origin: &Origin) -> Drift {
    let mut drift = drift(Field::State.into(), present(), None, origin);
    drift.removal.access = Some(Access::of(facts.principal, &live.state));
    drift.removal.revoked = facts.revoked.cloned();
    drift.removal.trust = facts.trust;
    drift
}

fn compare(facts: &EntryFacts<'_>, live: &State, entry_type: &str) -> Plan {
    let values = facts.declaration.values.iter().map(|(path, declared)| (path.clone(), declared)).collect();
    let mut plan =
        diff(facts.declaration, &values, live, &Compared { principal: facts.principal, entry_type });
    // Spell out the default username, so that the plan shows it and UpdateAccessEntry sends it explicitly.
    for drift in
        plan.drifts.iter_mut().filter(|drift| drift.path.field == Field::Username && drift.desired.is_none())
    {
        drift.desired = default_username(facts.principal, entry_type).map(Value::Text);
    }
    mark_expired_policies(&mut plan, facts.declaration);
    plan
}

/// Returns a drift for each `initial` value that `live` lacks.
fn seeds<'a>(facts: &'a EntryFacts<'_>, live: &'a State, origin: &'a Origin) -> impl Iterator<Item = Drift> {
    let lacking = facts
        .declaration
        .initial
        .iter()
        .filter(|(path, _)| !live.contains_key(path) && !facts.declaration.ignores(path));
    lacking.map(|(path, value)| drift(path.clone(), None, Some(value.clone()), origin))
}

fn plan_creation(facts: &EntryFacts<'_>, origin: &Origin) -> Plan {
    let declared_type = facts
        .declaration
        .values
        .get(&Field::Type.into())
        .and_then(|declared| declared.value.as_ref()?.as_text());
    let nothing = State::new();
    let mut plan = compare(facts, &nothing, declared_type.unwrap_or(STANDARD));
    plan.drifts.insert(0, drift(Field::State.into(), None, present(), origin));
    plan.drifts.extend(seeds(facts, &nothing, origin));
    plan
}

fn plan_listed(facts: &EntryFacts<'_>, live: &Entry) -> Plan {
    let mut plan = compare(facts, &live.state, entry_type(&live.state));
    let Some(presence) = &facts.declaration.presence else { return plan };
    if facts.seeding {
        plan.drifts.extend(
            seeds(facts, &live.state, &presence.origin)
                .filter(|seed| seed.path.field == Field::AccessPolicies),
        );
    }
    let principal = |live: Option<&str>| {
        drift(
            Field::PrincipalArn.into(),
            live.map(Value::text),
            Some(Value::text(facts.principal)),
            &presence.origin,
        )
    };
    if facts.creation == PrincipalCreation::Missing {
        let message =
            "IAM has no such principal, so the entry grants nothing: create it, or declare `state: absent`";
        plan.drifts.insert(
            0,
            Drift { verdict: Verdict::Held(Reason::PrincipalMissing, message.into()), ..principal(None) },
        );
    } else if facts.creation.is_after(live) {
        plan.drifts.insert(0, principal(Some("an earlier principal of this name")));
    }
    hold_unwritable(&mut plan, facts, live);
    super::joined_groups::hold(&mut plan);
    plan
}

/// Holds what EKS would refuse or what would break the cluster. A drift keeps the reason of its first hold,
/// so the order of these calls matters.
fn hold_unwritable(plan: &mut Plan, facts: &EntryFacts<'_>, live: &Entry) {
    hold_what_eks_needs(plan, facts, live);
    if !is_false_node(facts, live) {
        hold_node_turning_standard(plan, live, facts.replace);
    }
    if !(facts.replace && facts.declaration.presence.is_some()) {
        hold_until_replaced(plan);
        if is_node(live) {
            plan.hold_field(
                Field::KubernetesGroups,
                Reason::Unsupported,
                "EKS sets the groups of a node's entry",
            );
        }
    }
}

fn is_node(entry: &Entry) -> bool {
    entry_type(&entry.state) != STANDARD
}

/// Whether the entry has a node's type, and IAM shows that its role is not a node's.
fn is_false_node(facts: &EntryFacts<'_>, entry: &Entry) -> bool {
    is_node(entry) && matches!(facts.trust, Some(Trust::Others | Trust::NoRole))
}

fn is_access(drift: &Drift) -> bool {
    drift.path.field != Field::Tags
}

fn hold_what_eks_needs(plan: &mut Plan, facts: &EntryFacts<'_>, live: &Entry) {
    if !is_node(live) && is_eks_managed(facts.principal, &live.state) {
        plan.hold(
            is_access,
            Reason::Unsupported,
            "this is one of EKS's own entries: remove it from the document",
        );
    }
    let is_services = |drift: &Drift| {
        drift.path.field == Field::AccessPolicies
            && drift.desired.is_none()
            && !drift.is_expiry()
            && is_service_policy(drift.path.key())
            && facts.trust != Some(Trust::Others)
    };
    plan.hold(
        is_services,
        Reason::Lockout,
        "an EKS capability or another AWS service may need this policy: declare it, or disassociate it yourself",
    );
}

/// Holds a change from a node type to `STANDARD`, even with `--replace`. It would cut the nodes off from the
/// cluster.
fn hold_node_turning_standard(plan: &mut Plan, live: &Entry, replace: bool) {
    let is_standard =
        |drift: &Drift| drift.desired.as_ref().and_then(Value::as_text).is_none_or(|it| it == STANDARD);
    if is_node(live) && plan.find(Field::Type).is_some_and(is_standard) {
        let message = format!(
            "it is a node's entry, which undrift never removes: declare `type: {}`",
            entry_type(&live.state)
        );
        plan.hold(is_access, if replace { Reason::Lockout } else { Reason::Immutable }, message);
    }
}

/// Holds the drifts that can be corrected only by deleting and recreating the entry.
fn hold_until_replaced(plan: &mut Plan) {
    let message = "the principal was recreated after its entry, which now grants nothing: run `undrift apply --replace`";
    plan.hold_field(Field::PrincipalArn, Reason::PrincipalRecreated, message);
    if plan.find(Field::Type).is_some() {
        // Undeclared groups and policies can still be removed, since the entry should not have them under
        // either type.
        let waits =
            |drift: &Drift| is_access(drift) && !(drift.path.member.is_some() && drift.desired.is_none());
        plan.hold(
            waits,
            Reason::Immutable,
            "EKS cannot change an entry's type: `undrift apply --replace` deletes and recreates it",
        );
    }
}

/// Compares an entry that no document lists with what its own tags declare.
pub(super) fn plan_from_tags(facts: &EntryFacts<'_>, live: &Entry) -> Plan {
    let mut plan = compare(facts, &live.state, entry_type(&live.state));
    hold_unwritable(&mut plan, facts, live);
    plan
}

impl Plan {
    pub fn deletes_entry(&self) -> bool {
        self.find(Field::State).is_some_and(|drift| drift.is_planned() && drift.desired.is_none())
    }

    pub fn creates_entry(&self) -> bool {
        self.find(Field::State).is_some_and(|drift| drift.is_planned() && drift.desired.is_some())
    }

    /// Returns the index of the drift for which the entry is to be deleted and recreated, if there is one.
    pub(super) fn replacement(&self) -> Option<usize> {
        let replaces = self.pick(|drift| matches!(drift.path.field, Field::Type | Field::PrincipalArn));
        replaces.first().copied().filter(|_| self.find(Field::State).is_none())
    }

    pub fn replaces_entry(&self) -> bool {
        self.replacement().is_some()
    }
}
