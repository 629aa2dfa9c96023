//! EventBridge: delivers matching events and scheduled messages to the queues.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::sandbox::account::Account;
use crate::sandbox::{Queue, Rule};

/// One of the stack's two schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// The one that feeds the sweep queue.
    Sweep,
    /// The one that feeds the event queue.
    Tick,
}

impl Schedule {
    fn is(self, rule: &Rule) -> bool {
        rule.period.is_some() && (rule.queue == Queue::Sweep) == (self == Self::Sweep)
    }
}

pub struct Bus {
    /// Each rule and, for an enabled schedule, the time when it fires next.
    rules: Vec<(Rule, Option<Timestamp>)>,
    /// The messages that are on their way to a queue, by time of arrival.
    deliveries: BTreeMap<(Timestamp, u64), (Queue, String)>,
}

impl Bus {
    pub fn new(rules: &[Rule], now: Timestamp) -> Self {
        let rules = rules.iter().map(|rule| (rule.clone(), rule.period.map(|period| now + period))).collect();
        Self { rules, deliveries: BTreeMap::new() }
    }

    pub fn switch(&mut self, schedule: Schedule, on: bool, now: Timestamp) {
        for (rule, next) in self.rules.iter_mut().filter(|(rule, _)| schedule.is(rule)) {
            *next = rule.period.filter(|_| on).map(|period| now + period);
        }
    }

    /// Fires a schedule now. Injected conditions do not lose, repeat or delay its message.
    pub fn fire(&self, schedule: Schedule, account: &mut Account) {
        for (rule, _) in self.rules.iter().filter(|(rule, _)| schedule.is(rule)) {
            let message = account.message(&body(rule, &scheduled_event(rule, account)), Duration::ZERO);
            account.enqueue(rule.queue, message);
        }
    }

    /// Delivers the events and scheduled messages that are due. Returns the new events, each with whether a
    /// rule matched it.
    pub fn route(&mut self, account: &mut Account) -> Vec<(Value, bool)> {
        let mut events: Vec<_> =
            std::mem::take(&mut account.events).into_iter().map(|e| (e, false)).collect();
        let mut bodies = Vec::new();
        let enabled = |rule: &Rule| account.lookups.rules[&rule.name]["State"] == "ENABLED";
        for (event, taken) in &mut events {
            for (rule, _) in self.rules.iter().filter(|(rule, _)| rule.matches(event) && enabled(rule)) {
                *taken = true;
                bodies.push((rule.queue, body(rule, event)));
            }
        }
        for (rule, next) in &mut self.rules {
            if next.is_some_and(|due| due <= account.now) {
                *next = rule.period.map(|period| account.now + period);
                bodies
                    .extend(enabled(rule).then(|| (rule.queue, body(rule, &scheduled_event(rule, account)))));
            }
        }
        for delivery in bodies {
            self.dispatch(account, delivery);
        }
        while let Some(due) = self.deliveries.first_entry().filter(|first| first.key().0 <= account.now) {
            let (queue, body) = due.remove();
            let message = account.message(&body, Duration::ZERO);
            account.enqueue(queue, message);
        }
        events
    }

    /// Schedules a message's delivery. As in EventBridge, it may be lost, arrive twice or arrive late,
    /// depending on the injected conditions.
    fn dispatch(&mut self, account: &mut Account, delivery: (Queue, String)) {
        if account.chance(account.conditions.event_loss) {
            return;
        }
        for _ in 0..=u8::from(account.chance(account.conditions.event_repeats)) {
            let late = account.chance(account.conditions.event_delays);
            let delay =
                if late { account.up_to(account.conditions.longest_event_delay) } else { Duration::ZERO };
            self.deliveries.insert((account.now + delay, account.serial()), delivery.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.deliveries.is_empty()
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let delivery = self.deliveries.keys().next().map(|(due, _)| *due);
        self.rules.iter().filter_map(|(_, next)| *next).chain(delivery).min()
    }
}

fn scheduled_event(rule: &Rule, account: &Account) -> Value {
    account.envelope("aws.events", "Scheduled Event", &[rule.arn()], json!({}))
}

fn body(rule: &Rule, event: &Value) -> String {
    rule.input.clone().unwrap_or_else(|| event.to_string())
}
