//! Arranging work for later: a delayed message for a short wait, a ledger item for a long one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::batch::{attempt_all, cut};
use super::job::{Ask, Job, Message};
use super::ledger::{WAITS, sortable};
use super::run::{Caller, Run};
use crate::aws::{FILTER_VALUES, Failure, Key};
use crate::model::{Target, digest};
use crate::plan::SETTLE;

/// How often the template's schedule picks up the ledger's waits, and a minute for its being late.
pub(super) const HORIZON: Duration = Duration::from_secs(6 * 60);

/// Lambda cuts a chain of self-sent messages at about 16. The ledger starts a new chain.
pub(super) const MOST_HOPS: u32 = 12;

/// The most that the asks of one message take. A message may also have to fit a table item.
const MESSAGE_BYTES: usize = 100_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Letter {
    pub due: Timestamp,
    /// Whether it goes by the event queue.
    pub urgent: bool,
    #[serde(flatten)]
    pub job: Job,
}

/// A shard has an `urgent` of its own, so a stored letter can have that member twice. A derived
/// reader would refuse it.
impl TryFrom<Value> for Letter {
    type Error = serde_json::Error;

    fn try_from(stored: Value) -> Result<Self, Self::Error> {
        let due = Timestamp::deserialize(&stored["due"])?;
        Ok(Self { due, urgent: bool::deserialize(&stored["urgent"])?, job: Job::deserialize(stored)? })
    }
}

/// The first multiple of `step` after `time`, so that every look asks for the same wake-up.
pub(super) fn on_grid(time: Timestamp, step: Duration) -> Timestamp {
    let step = step.as_secs() as i64;
    Timestamp::from_second((time.as_second() / step + 1) * step).unwrap_or(time)
}

impl Run<'_> {
    pub fn can_queue(&self) -> bool {
        self.settings.queue_url.is_some() && !self.options.preview
    }

    pub fn ask_at(&self, due: Timestamp, ask: Ask) {
        let urgent = ask.target != Target::Sweep;
        self.outbox.borrow_mut().push(Letter { due, urgent, job: Job::Check { asks: vec![ask] } });
    }

    /// Asks for another look once reads have caught up.
    pub fn look_again(&self, ask: &Ask, was_calm: bool) {
        self.ask_at(self.now() + SETTLE, Ask { was_calm, ..ask.follow_up() });
    }

    pub fn hand_on(&self, asks: Vec<Ask>, delay: Duration) {
        match self.caller {
            // The operator sees what failed, and decides whether to try again.
            Caller::Operator => {}
            Caller::Queue if !self.can_queue() => self.fail(asks.iter().flat_map(|ask| &ask.messages)),
            _ => asks.into_iter().for_each(|ask| self.ask_at(self.now() + delay, ask)),
        }
    }

    /// Sends the outbox, and says whether all of it went. If not, the messages behind it fail.
    pub async fn post(&self) -> bool {
        let letters = self.outbox.take();
        if !self.can_queue() || letters.is_empty() {
            return true;
        }
        let behind = letters
            .iter()
            .flat_map(|letter| if let Job::Check { asks } = &letter.job { &asks[..] } else { &[] });
        let behind = BTreeSet::from_iter(behind.flat_map(|ask| &ask.messages).copied());
        let horizon = self.now() + HORIZON;
        let (far, near): (Vec<_>, _) = letters.into_iter().partition(|letter| letter.due > horizon);
        let near = bundle(near);
        let (near, far) = if self.hop < MOST_HOPS { (near, far) } else { (Vec::new(), [near, far].concat()) };
        let result = match self.store(far).await {
            // The messages behind these come back. If each try sent something, they would multiply.
            Err(failure) if self.caller == Caller::Queue => Err(failure),
            stored => self.send(near).await.and(stored),
        };
        if let Err(failure) = &result {
            self.engine.complain("work could not be handed on", failure);
            self.fail(&behind);
        }
        result.is_ok()
    }

    pub async fn send(&self, letters: Vec<Letter>) -> Result<(), Failure> {
        let now = self.now();
        let (urgent, patient): (Vec<_>, _) = letters.into_iter().partition(|letter| letter.urgent);
        for (queue, letters) in
            [(&self.settings.queue_url, urgent), (&self.settings.sweep_queue_url, patient)]
        {
            let messages = Vec::from_iter(letters.into_iter().map(|Letter { due, job, .. }| {
                let message = Message { undrift: Message::VERSION, hop: self.hop + 1, job };
                (json!(message).to_string(), now.duration_until(due).try_into().unwrap_or_default())
            }));
            self.closing.send(queue.as_deref().unwrap_or_default(), &messages).await?;
        }
        Ok(())
    }

    async fn store(&self, letters: Vec<Letter>) -> Result<(), Failure> {
        let puts = letters.iter().map(async |letter| {
            // Every look at a target that waits for the same moment writes the same item.
            let subject = match &letter.job {
                Job::Check { asks } if asks.len() == 1 => asks[0].target.to_string(),
                job => digest(json!(job).to_string()),
            };
            let key = Key::new(WAITS, format!("{}|{subject}", sortable(letter.due)));
            let days = self.now().duration_until(letter.due).as_hours().max(0) / 24 + 30;
            self.closing.append(&key, &json!(letter), days.try_into().unwrap_or(u32::MAX)).await
        });
        attempt_all(puts).await
    }
}

/// Cuts `asks` into pieces of at most `most`, each small enough for one message.
pub(super) fn in_messages(asks: Vec<Ask>, most: usize) -> Vec<Vec<Ask>> {
    let sized = asks.into_iter().map(|ask| {
        let bytes = json!(ask).to_string().len();
        (ask, bytes)
    });
    cut(sized, MESSAGE_BYTES, most)
}

/// Joins the checks that fall due in the same second, up to as many as one DescribeInstances takes.
pub(super) fn bundle(letters: Vec<Letter>) -> Vec<Letter> {
    let mut bundled = Vec::new();
    let mut checks = BTreeMap::<_, (Timestamp, Vec<Ask>)>::new();
    for letter in letters {
        match letter.job {
            Job::Check { asks } => {
                let (due, all) =
                    checks.entry((letter.due.as_second(), letter.urgent)).or_insert((letter.due, Vec::new()));
                *due = letter.due.max(*due);
                all.extend(asks);
            }
            _ => bundled.push(letter),
        }
    }
    for ((_, urgent), (due, asks)) in checks {
        let pieces = in_messages(Ask::merge(asks), FILTER_VALUES).into_iter();
        bundled.extend(pieces.map(|asks| Letter { due, urgent, job: Job::Check { asks } }));
    }
    bundled
}
