//! Lays an entry's grants over the plan for its standing access.
//!
//! That plan is made for the entry as it would be without its grants, so a grant makes nothing else count
//! as declared. Each granted policy or group then becomes what the plan leaves of it, plus what active grants give.

use jiff::Timestamp;

use super::granted::{LANDING, has_own_username, is_access, scope_of, union, value_of};
use super::{Drift, Granted, Plan, PrincipalCreation, Verdict};
use crate::model::{
    Declaration, Entry, Field, Grant, Path, Reason, Removal, STANDARD, Scope, Source, State, Value,
    default_username, is_eks_managed,
};

pub struct GrantFacts<'a> {
    pub principal: &'a str,
    /// The entry's grants, those that are over included.
    pub grants: &'a [Grant],
    pub live: Option<&'a Entry>,
    /// The entry that the standing plan was made for.
    pub standing: Option<&'a Entry>,
    pub declaration: &'a Declaration,
    /// A live entry for the same principal under another path.
    pub twin: Option<&'a str>,
    pub creation: PrincipalCreation,
    /// Only timed drifts will be written, so a grant cannot leave a write to a document.
    pub has_broken_document: bool,
    /// Why nothing may be added, where the planner cannot see that for itself.
    pub obstacle: Option<Verdict>,
}

impl GrantFacts<'_> {
    fn active(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| grant.is_active())
    }

    /// Returns the verdict for whatever a grant would add at `path`.
    fn verdict(&self, path: &Path) -> Verdict {
        let Self { declaration, live, .. } = self;
        let declared_type = declaration.values.get(&Field::Type.into()).and_then(|it| it.value.as_ref());
        let is_node = live.is_some_and(|live| is_eks_managed(self.principal, &live.state))
            || declared_type.is_some_and(|declared| *declared != Value::text(STANDARD));
        let ignored = declaration.ignore.iter().find(|(pattern, _)| pattern.covers(path));
        let (reason, message) = if let Some(obstacle) = &self.obstacle {
            return obstacle.clone();
        } else if let Some(absent) = declaration.presence.as_ref().filter(|presence| !presence.present) {
            let source = &absent.origin.source;
            (Reason::Conflict, format!("{source} declares `state: absent`, which no grant overrides"))
        } else if let Some((pattern, source)) = ignored {
            (Reason::Conflict, format!("{source} ignores {pattern}, so undrift never writes it"))
        } else if is_node {
            (Reason::Unsupported, "a node's entry, or one of EKS's own, takes no grant".into())
        } else if let Some(twin) = self.twin {
            let message = format!(
                "the cluster has an entry for {twin}, which differs only by its path or case: grant to that ARN"
            );
            (Reason::PathMismatch, message)
        } else if self.creation == PrincipalCreation::Missing {
            (
                Reason::PrincipalMissing,
                "IAM has no such principal: give its ARN as IAM shows it, with its path".into(),
            )
        } else if live.is_some_and(|live| self.creation.is_after(live)) {
            let message = "the principal was recreated after its entry, which now grants nothing: replace or delete the entry first";
            (Reason::PrincipalRecreated, message.into())
        } else {
            return Verdict::Planned;
        };
        Verdict::Held(reason, message)
    }

    /// Returns the drift that starts or ends a grant at `path`.
    fn drift(&self, path: &Path, live: Option<Scope>, desired: Option<Scope>, now: Timestamp) -> Drift {
        let (live, desired) = (value_of(path, live), value_of(path, desired));
        let (source, removal) = (Source::Grant(String::new()), Removal::default());
        let mut drift =
            Drift { path: path.clone(), live, desired, source, verdict: Verdict::Planned, removal };
        let is_end = drift.is_excess();
        let gives = |grant: &&Grant| path.field == Field::State || grant.access().any(|(it, _)| it == *path);
        let cause =
            self.grants.iter().filter(gives).max_by_key(|grant| (grant.is_active() != is_end, grant.expires));
        drift.source = Source::Grant(cause.map_or("a grant that is over".into(), |grant| grant.name.clone()));
        if is_end {
            drift.removal.expired = Some(cause.map_or(now, |grant| grant.expires.min(now)));
        } else {
            drift.verdict = self.verdict(path);
        }
        drift
    }
}

/// Changes the standing plan so that it also starts and ends the grants, and keeps the notes in `granted`.
pub fn add_grants(plan: &mut Plan, facts: &GrantFacts<'_>, granted: &mut Granted, now: Timestamp) {
    let existence = Path::from(Field::State);
    let is_writable = |path: &Path| facts.verdict(path) == Verdict::Planned;
    let needs_entry = facts.active().flat_map(Grant::access).any(|(path, _)| match facts.live {
        // Whatever keeps undrift from adding to a grant does not end it. Only `state: absent` does.
        Some(_) => facts.declaration.presence.as_ref().is_none_or(|presence| presence.present),
        None => is_writable(&path),
    });
    let is_wanted = facts.declaration.presence.as_ref().is_some_and(|presence| presence.at(now));
    match (facts.live, facts.standing) {
        _ if is_wanted => granted.drop_note(&existence),
        (None, _) if needs_entry => {
            granted.note(&existence, None, None, now);
            plan.drifts.insert(0, facts.drift(&existence, None, Some(Scope::Cluster), now));
        }
        (Some(live), Some(standing)) if needs_entry && plan.deletes_entry() => {
            granted.note(&existence, None, Some(Scope::Cluster), now);
            granted.note_arn(live.arn.clone());
            strip_in_place_of_deletion(plan, standing);
        }
        _ if needs_entry => {}
        (Some(_), None) => plan.drifts.insert(0, facts.drift(&existence, Some(Scope::Cluster), None, now)),
        // It is reported or deleted as undeclared, and goes at once if it loses its other access.
        (Some(_), Some(_)) if plan.find(Field::State).is_some() => {}
        (Some(live), Some(_)) if granted.made(live) => {
            let warning =
                "the entry was made for a grant, and stays because someone has given it other access";
            plan.warnings.push(warning.into());
            granted.forget(&existence, plan, now);
        }
        _ => granted.forget(&existence, plan, now),
    }

    let mut paths = granted.paths();
    paths.extend(facts.active().flat_map(Grant::access).map(|(path, _)| path));
    for path in paths {
        add_at(&path, plan, facts, granted, now);
    }

    // A grant is finished once reads can be trusted, and they show none of its access.
    let is_ending = plan.drifts.iter().any(|drift| drift.is_of_grant() && drift.is_expiry());
    let is_unfinished = |grant: &&Grant| grant.is_active() || now < grant.expires + LANDING || is_ending;
    granted.remember(facts.grants.iter().filter(is_unfinished).cloned().collect(), now);
    for grant in facts.grants {
        let moments = [grant.expires, grant.expires + LANDING].into_iter().chain(granted.shown_from(grant));
        moments.filter(|moment| now < *moment).for_each(|moment| plan.wake_at(moment));
    }
}

fn add_at(path: &Path, plan: &mut Plan, facts: &GrantFacts<'_>, granted: &mut Granted, now: Timestamp) {
    let scope_in = |entry: Option<&Entry>| scope_of(entry.and_then(|entry| entry.state.get(path)));
    let (live, unchanged) = (scope_in(facts.live), scope_in(facts.standing));
    let given = facts.active().flat_map(Grant::access).filter(|(it, _)| it == path).map(|(_, scope)| scope);
    let given = union(given);
    let with_grants = |standing: &Option<Scope>| union(standing.iter().chain(&given).cloned());

    let planned = plan.pick(|drift| drift.path == *path).pop().map(|at| plan.drifts.remove(at));
    let standing = planned.as_ref().map_or(unchanged.clone(), |drift| scope_of(drift.desired.as_ref()));
    let desired = with_grants(&standing);
    if desired != standing {
        granted.note(path, standing.clone(), desired.clone().filter(|_| desired == live), now);
    } else if granted.paths().contains(path) {
        // If a stale read of a wider scope were noted, the grant's own scope would later pass for standing access.
        if planned.is_some() || !granted.may_predate_write(path, live.as_ref(), now) {
            granted.note(path, standing.clone(), None, now);
        }
        if live == desired {
            granted.forget(path, plan, now);
        }
    }

    if live == desired {
        return;
    }
    let of_grant =
        (live != with_grants(&unchanged)).then(|| facts.drift(path, live.clone(), desired.clone(), now));
    let is_needed = desired != standing || (facts.has_broken_document && given.is_some());
    match (of_grant, planned) {
        // A grant that may not be written leaves the document's own change as it is.
        (Some(held), planned) if !held.is_planned() => plan.drifts.extend(planned.into_iter().chain([held])),
        // Where a document asks for all of it, the grant adds nothing.
        (Some(drift), planned) if is_needed || drift.is_excess() || planned.is_none() => {
            plan.drifts.push(drift)
        }
        (_, planned) => plan.drifts.extend(planned.map(|drift| Drift {
            live: value_of(path, live),
            desired: value_of(path, desired),
            ..drift
        })),
    }
}

/// An active grant needs its entry. So where the entry is to be deleted, it loses all its other access.
fn strip_in_place_of_deletion(plan: &mut Plan, standing: &Entry) {
    let Some(at) = plan.pick(|drift| drift.path.field == Field::State).pop() else { return };
    let Drift { source, removal, .. } = plan.drifts.remove(at);
    let mut bare = State::new();
    let renames = has_own_username(&standing.principal, &standing.state);
    bare.extend(
        default_username(&standing.principal, STANDARD).map(|it| (Field::Username.into(), Value::Text(it))),
    );
    let goes = |path: &Path| is_access(path) || (renames && path.field == Field::Username);
    plan.drifts.retain(|drift| !goes(&drift.path));
    plan.drifts.extend(standing.state.iter().filter(|(path, _)| goes(path)).map(|(path, live)| Drift {
        path: path.clone(),
        live: Some(live.clone()),
        desired: bare.get(path).cloned(),
        source: source.clone(),
        verdict: Verdict::Planned,
        removal: Removal { expired: removal.expired, renewed: removal.renewed, ..Removal::default() },
    }));
}
