//! Plans what becomes of an access entry that no document lists.

use super::diff::drift;
use super::entry::{EntryFacts, plan_from_tags, removal_of_entry};
use super::services::{is_service_policy, other_access};
use super::{Drift, Plan, Verdict};
use crate::model::{Access, Entry, Reason, Trust, Undeclared, is_eks_managed};

const CHOICES: &str = "`undrift accept` it, or declare `state: absent`";

pub(super) fn plan_unlisted(facts: &EntryFacts<'_>, live: &Entry) -> Plan {
    let (undeclared, origin) = facts.undeclared;
    let is_managed = is_eks_managed(facts.principal, &live.state);
    let revokes = undeclared == Undeclared::Revoke && !is_managed;
    let mut plan = plan_from_tags(facts, live);
    if undeclared == Undeclared::Ignore {
        return plan;
    }
    let access = Access::of(facts.principal, &live.state);
    let trust = facts.trust.unwrap_or(Trust::Unknown);
    let other = other_access(facts.principal, &access);
    let service_policy =
        access.access_policies.keys().find(|name| is_service_policy(name) && trust != Trust::Others);

    let mut deletion = removal_of_entry(facts, live, origin);
    if is_managed {
        let Some(message) = why_not_managed(&access, &other, trust) else { return plan };
        deletion.verdict = Verdict::Held(Reason::Undeclared, message);
    } else if let Some(twin) = facts.twin {
        let message = format!(
            "a document lists {twin}, which differs only by its path or case: declare the ARN that IAM shows"
        );
        deletion.verdict = Verdict::Held(Reason::PathMismatch, message);
    } else if undeclared == Undeclared::Report {
        deletion.verdict =
            Verdict::Held(Reason::Undeclared, format!("no document lists this entry: {CHOICES}"));
    } else if let Some(policy) = service_policy.filter(|_| deletion.is_planned()) {
        let doubt = doubt_about(trust).map(|doubt| format!(", though {doubt}")).unwrap_or_default();
        let message = format!(
            "it has {policy}, so an EKS capability or another AWS service may need it{doubt}: {CHOICES}"
        );
        deletion.verdict = Verdict::Held(Reason::Lockout, message);
    }
    if revokes {
        // This replaces what the entry's tags declare, or they would give back what is revoked.
        plan.drifts = revocations(facts, if service_policy.is_some() { &other } else { &access });
    }
    plan.drifts.insert(0, deletion);
    plan
}

/// Returns a drift for each policy, group and username in `access`. What a document gives the same role
/// under another path is spared.
fn revocations(facts: &EntryFacts<'_>, access: &Access) -> Vec<Drift> {
    let of_twin = |path: &_| facts.twin_declaration?.values.get(path)?.value.as_ref();
    let revocation = |(path, value)| {
        let is_spared = of_twin(&path) == Some(&value);
        (!is_spared).then(|| drift(path, Some(value), None, facts.undeclared.1))
    };
    access.to_state().into_iter().filter_map(revocation).collect()
}

fn doubt_about(trust: Trust) -> Option<&'static str> {
    match trust {
        Trust::OnlyServices => None,
        Trust::Others => Some("IAM does not show that only AWS services can assume its role"),
        Trust::NoRole => Some("its role no longer exists"),
        Trust::Unknown => Some("iam:GetRole gave no answer on who can assume its role"),
    }
}

/// Says why an entry that looks like a node's or one of EKS's own does not pass as one. `None` if it passes.
fn why_not_managed(access: &Access, other: &Access, trust: Trust) -> Option<String> {
    let also_has = (!other.is_empty()).then(|| format!("it also has {other}"));
    let doubts = Vec::from_iter(doubt_about(trust).map(String::from).into_iter().chain(also_has));
    let look = if access.node_type.is_some() { "a node's" } else { "one of EKS's own" };
    let advice = match trust {
        Trust::Unknown => "check that iam:GetRole is allowed",
        Trust::Others | Trust::NoRole if access.node_type.is_some() => CHOICES,
        _ => "take the access away yourself, or list the entry in a document",
    };
    (!doubts.is_empty()).then(|| {
        format!(
            "no document lists this entry. It looks like {look}, so undrift leaves it alone, but {}: {advice}",
            doubts.join(", and ")
        )
    })
}
