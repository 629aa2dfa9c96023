//! A request to check one target. Events become requests, and undrift's own messages carry them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{AccessCall, Target, Touched, Trigger};
use crate::plan::{Event, Prompt};

/// Whether a check gives or ends access. Such checks go to the access queue, and the most urgent go first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Urgency {
    #[default]
    Ordinary,
    Access,
    /// It may take cluster admin away.
    Admin,
}

impl Urgency {
    pub fn is_ordinary(&self) -> bool {
        *self == Self::Ordinary
    }
}

/// A request keeps this many of the latest calls, which is as many as one batch of events has.
const MOST_CALLS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub target: Target,
    /// As in [`Trigger::only`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
    #[serde(flatten)]
    pub prompt: Prompt,
    /// The target has just changed. Reads may still show the old state, so a second check must follow.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lagging: bool,
    /// An event says that someone has just given this access entry access.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub was_given_access: bool,
    /// All that the events changed on this instance. With `None`, the check is a full one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub touched: Option<Touched>,
    /// One of the target's own documents or grants has just changed.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_redeclared: bool,
    /// The entry has a grant, or one has just been deleted. Only its record can tell when that access is gone.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_granted: bool,
    #[serde(default, skip_serializing_if = "Urgency::is_ordinary")]
    pub urgency: Urgency,
    /// It is a second check that is expected to find nothing, so it yields to the checks that may.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub may_wait: bool,
    /// undrift may have stopped this instance, so the check waits behind no storm.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_restarting: bool,
    /// The calls that changed this access entry, for the record of who gave or took access.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<AccessCall>,
    /// The fingerprint of the entry's recorded access, as its listing read it. It saves the check a read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded: Option<String>,
    /// The listing found that a document, which may be one of Terraform's, applies to this entry's cluster.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_document: bool,
    /// The scan whose `MaxChangesPerSweep` a correction counts against.
    #[serde(rename = "campaign", default, skip_serializing_if = "Option::is_none")]
    pub scan: Option<String>,
    /// The instance is listed in the table as waiting for its turn to restart.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub in_line: bool,
    /// The previous check found nothing to do, so this one reads the table only if it finds drift.
    #[serde(rename = "was_calm", default, skip_serializing_if = "Not::not")]
    pub was_in_sync: bool,
    /// The positions, in the SQS batch, of the messages to deliver again if the check fails.
    #[serde(skip)]
    pub messages: BTreeSet<usize>,
}

impl Request {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            only: None,
            prompt: Prompt::default(),
            lagging: false,
            was_given_access: false,
            touched: None,
            is_redeclared: false,
            is_granted: false,
            urgency: Urgency::Ordinary,
            may_wait: false,
            is_restarting: false,
            calls: Vec::new(),
            recorded: None,
            has_document: false,
            scan: None,
            in_line: false,
            was_in_sync: false,
            messages: BTreeSet::new(),
        }
    }

    pub fn from_trigger(Trigger { target, only, cause }: Trigger, now: Timestamp) -> Self {
        let call = cause.actor.clone().zip(cause.action);
        let calls = Vec::from_iter(call.map(|(actor, action)| AccessCall {
            actor,
            time: cause.time.unwrap_or(now),
            action,
        }));
        let event = Some(Event { id: cause.id, time: cause.time.unwrap_or(now) });
        let prompt = Prompt { actor: cause.actor, event, follow_up: false };
        let urgency = match (cause.gives_admin, cause.gives_access) {
            (true, _) => Urgency::Admin,
            (_, true) => Urgency::Access,
            _ => Urgency::Ordinary,
        };
        let is_instance =
            matches!(target, Target::Instance(_) | Target::Interface(_) | Target::Association(_));
        let touched = cause.touched.filter(|_| is_instance);
        Self {
            only,
            prompt,
            touched,
            calls,
            lagging: true,
            was_given_access: cause.gives_access,
            urgency,
            ..Self::new(target)
        }
    }

    /// Returns the same request for another target, such as the instance behind a network interface.
    pub fn for_target(&self, target: Target) -> Self {
        Self { target, only: None, ..self.clone() }
    }

    /// Returns the request that undrift sends itself to check the same target again.
    pub fn follow_up(&self) -> Self {
        let prompt = Prompt { follow_up: true, ..self.prompt.clone() };
        Self {
            prompt,
            recorded: None,
            lagging: false,
            in_line: false,
            was_in_sync: false,
            may_wait: false,
            ..self.clone()
        }
    }

    /// Returns a follow-up for after a long wait. It drops the event, so that the wait does not count
    /// in the `TimeToCorrection` metric. It is a full check, since it stands in for any later wake-up.
    pub fn wake_up(&self) -> Self {
        let mut request = Self { touched: None, ..self.follow_up() };
        request.prompt.event = None;
        request.calls.clear();
        request
    }

    /// Merges the requests for each target into one, which keeps the latest event that names a caller.
    pub fn merge(requests: Vec<Self>) -> Vec<Self> {
        let rank = |it: &Self| (it.prompt.actor.is_some(), it.prompt.event.as_ref().map(|event| event.time));
        let mut merged = BTreeMap::<_, Self>::new();
        for mut kept in requests {
            let key = (kept.target.clone(), kept.only.clone());
            if let Some(mut dropped) = merged.remove(&key) {
                if rank(&kept) < rank(&dropped) {
                    std::mem::swap(&mut kept, &mut dropped);
                }
                kept.prompt.follow_up &= dropped.prompt.follow_up;
                kept.lagging |= dropped.lagging;
                kept.was_given_access |= dropped.was_given_access;
                kept.touched = Touched::union(kept.touched, dropped.touched);
                kept.is_redeclared |= dropped.is_redeclared;
                kept.is_granted |= dropped.is_granted;
                kept.urgency = kept.urgency.max(dropped.urgency);
                kept.may_wait &= dropped.may_wait;
                kept.is_restarting |= dropped.is_restarting;
                dropped.calls.retain(|call| !kept.calls.contains(call));
                kept.calls.append(&mut dropped.calls);
                kept.calls.sort_by_key(|call| call.time);
                kept.calls.drain(..kept.calls.len().saturating_sub(MOST_CALLS));
                kept.recorded = kept.recorded.filter(|ours| dropped.recorded.as_ref() == Some(ours));
                kept.in_line |= dropped.in_line;
                kept.was_in_sync &= dropped.was_in_sync;
                kept.scan = kept.scan.filter(|_| dropped.scan.is_some());
                kept.messages.append(&mut dropped.messages);
            }
            merged.insert(key, kept);
        }
        merged.into_values().collect()
    }
}
