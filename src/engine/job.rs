//! The messages that undrift sends itself. Their JSON is a stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::model::{Target, Trigger};
use crate::plan::{Event, Prompt};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Message {
    /// The format's version.
    pub undrift: u32,
    /// How many invocations in a row have led to this message.
    #[serde(default)]
    pub hop: u32,
    #[serde(flatten)]
    pub job: Job,
}

impl Message {
    pub const VERSION: u32 = 1;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "job", rename_all = "kebab-case")]
pub(super) enum Job {
    Tick,
    Check { asks: Vec<Ask> },
    Shard(Box<Shard>),
}

/// A request to look at one target.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Ask {
    pub target: Target,
    /// As in [`Trigger::only`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
    #[serde(flatten)]
    pub prompt: Prompt,
    /// Something has just changed, so whatever a read shows must be looked at again.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lagging: bool,
    /// The campaign whose limit a correction counts against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub campaign: Option<String>,
    /// It comes from the line of instances that wait for a restart.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub in_line: bool,
    /// The look before this one found nothing to do, so this one may not need the ledger.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub was_calm: bool,
    /// The positions, in the batch, of the messages that ask for it.
    #[serde(skip)]
    pub messages: BTreeSet<usize>,
}

/// A piece of a campaign: a sweep, or the work that one changed document or cluster makes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Shard {
    pub campaign: String,
    /// Empty for the first.
    pub id: String,
    pub asks: Vec<Ask>,
    pub survey: Option<Survey>,
    /// Whether it goes by the event queue, ahead of sweeps.
    pub urgent: bool,
    /// With no table to count them in, the corrections that the campaign has made so far.
    pub spent: usize,
}

/// The listing of all that a wide target covers, and how far it has got.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Survey {
    pub of: Ask,
    pub cursor: Cursor,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Cursor {
    Instances { token: Option<String> },
    Clusters { after: Option<String> },
}

impl Job {
    /// The same job, when an earlier try may have written and then failed to ask for its re-check.
    /// A sweep is not made twice for that: the next one is its re-check.
    pub fn retried(mut self) -> Self {
        let (asks, survey) = match &mut self {
            Self::Tick => return self,
            Self::Check { asks } => (asks, None),
            Self::Shard(shard) => (&mut shard.asks, shard.survey.as_mut().map(|survey| &mut survey.of)),
        };
        asks.iter_mut().chain(survey).for_each(|ask| ask.lagging |= ask.target != Target::Sweep);
        self
    }
}

impl Ask {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            only: None,
            prompt: Prompt::default(),
            lagging: false,
            campaign: None,
            in_line: false,
            was_calm: false,
            messages: BTreeSet::new(),
        }
    }

    pub fn of(trigger: Trigger, now: jiff::Timestamp) -> Self {
        let Trigger { target, only, cause } = trigger;
        let event = Some(Event { id: cause.id, time: cause.time.unwrap_or(now) });
        Self {
            only,
            prompt: Prompt { actor: cause.actor, event, follow_up: false },
            lagging: true,
            ..Self::new(target)
        }
    }

    /// The same request, for a target that this one leads to.
    pub fn about(&self, target: Target) -> Self {
        Self { target, only: None, ..self.clone() }
    }

    pub fn follow_up(&self) -> Self {
        Self {
            prompt: Prompt { follow_up: true, ..self.prompt.clone() },
            lagging: false,
            in_line: false,
            was_calm: false,
            ..self.clone()
        }
    }

    /// A follow-up after a long wait, whose correction is no longer timed from the event.
    pub fn wake_up(&self) -> Self {
        let mut ask = self.follow_up();
        ask.prompt.event = None;
        ask
    }

    /// One ask for each target, which speaks of the latest event that names a caller.
    pub fn merge(asks: Vec<Self>) -> Vec<Self> {
        let mut merged = BTreeMap::<_, Self>::new();
        for ask in asks {
            let key = (ask.target.clone(), ask.only.clone());
            let Some(other) = merged.remove(&key) else {
                merged.insert(key, ask);
                continue;
            };
            let rank =
                |ask: &Self| (ask.prompt.actor.is_some(), ask.prompt.event.as_ref().map(|event| event.time));
            let (mut kept, mut dropped) =
                if rank(&ask) >= rank(&other) { (ask, other) } else { (other, ask) };
            kept.prompt.follow_up &= dropped.prompt.follow_up;
            kept.lagging |= dropped.lagging;
            kept.in_line |= dropped.in_line;
            kept.was_calm &= dropped.was_calm;
            kept.campaign = kept.campaign.filter(|_| dropped.campaign.is_some());
            kept.messages.append(&mut dropped.messages);
            merged.insert(key, kept);
        }
        merged.into_values().collect()
    }
}

impl Survey {
    pub fn of(ask: Ask) -> Self {
        Self { of: ask, cursor: Cursor::Instances { token: None } }
    }
}
