//! One simulation: the deployed stack, with the oracle watching every call.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use undrift::sandbox::{
    Ending, Entry, Happening, Instance, LOOP_LIMIT, Queue, Sandbox, Schedule, Stack, instance_id, role_arn,
};

use super::actions::Action;
use super::documents::Document;
use super::facts::CLUSTER;
use super::oracle::{Breach, Oracle, Rule, Verdict, ensure};
use crate::world::World;

pub const ROLES: [&str; 4] = ["creator", "ops", "dev", "ci"];
/// No document ever lists this role.
pub const INTRUDER: &str = "intruder";
pub const GROUPS: [&str; 3] = ["sg-00000000000000001", "sg-0000000000000000a", "sg-0000000000000000b"];
pub const PROFILES: [&str; 2] = ["web", "batch"];

pub struct Simulation {
    pub world: World,
    oracle: Arc<Mutex<Oracle>>,
    /// What was done to the account, kept only for a trace.
    remarks: Option<RefCell<Vec<(Timestamp, String)>>>,
}

/// Runs a simulation on a clock of its own, which moves only when all else waits.
pub fn simulate<T>(simulation: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    runtime.unwrap().block_on(Box::pin(simulation))
}

pub fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

/// No history has events for half this many, even if an outage holds them all back. A message that SQS takes
/// without answering is sent again, and so is whatever follows from each copy.
fn count_messages(sandbox: &Sandbox, has_copies: bool) -> Verdict {
    let count: usize = Queue::ALL.iter().map(|&queue| sandbox.messages(queue).len()).sum();
    ensure!(count < if has_copies { 1000 } else { 200 }, MessagesBreed, "the queues hold {count} messages");
    Ok(())
}

impl Simulation {
    /// An account with this many instances and one cluster. The tick is on, and the sweep is off.
    pub fn new(seed: u64, parameters: &[(&str, &str)], instances: usize) -> Self {
        let world = World::deploy(seed, Stack::with(parameters));
        let (sandbox, oracle) = (world.sandbox.clone(), Arc::<Mutex<Oracle>>::default());
        world.pump.set_schedule(Schedule::Tick, true);
        sandbox.set_conditions(|conditions| conditions.latency = Duration::from_millis(40));
        (1..=instances).for_each(|n| sandbox.add_instance(Instance::new(&instance_id(n))));
        ROLES.iter().for_each(|role| sandbox.add_principal(&role_arn(role)));
        sandbox.add_principal(&role_arn(INTRUDER));
        GROUPS[1..].iter().for_each(|id| sandbox.add_group(id, &format!("group-{id}")));
        PROFILES.iter().for_each(|name| sandbox.add_profile(name));

        let observer = oracle.clone();
        sandbox.observe(move |sandbox, call| observer.lock().unwrap().after_call(sandbox, call));
        let watcher = oracle.clone();
        world.pump.watch(move |happening| {
            let mut oracle = watcher.lock().unwrap();
            let verdict = match happening {
                Happening::Event { event, .. } if event["detail"]["state"].is_string() => {
                    oracle.look(&sandbox, None)
                }
                Happening::Invocation(it) if matches!(it.ending, Ending::Failed(_) | Ending::TimedOut) => {
                    Err(Breach { rule: Rule::InvocationFailed, detail: format!("{it:?}") })
                }
                Happening::Invocation(it) if it.number % 20 == 0 => {
                    count_messages(&sandbox, oracle.has_copies)
                }
                _ => Ok(()),
            };
            oracle.note(verdict);
        });

        let remarks = std::env::var_os("UNDRIFT_TRACE").map(|_| RefCell::default());
        let simulation = Self { world, oracle, remarks };
        let most = parameters.iter().find(|(name, _)| *name == "MaxRestarts");
        simulation.oracle().most_restarts = most.map_or(1, |(_, most)| most.parse().unwrap());
        simulation.create_cluster();
        simulation.look();
        simulation
    }

    pub fn oracle(&self) -> MutexGuard<'_, Oracle> {
        self.oracle.lock().unwrap()
    }

    /// Shows the oracle what was changed with no call.
    pub fn look(&self) {
        self.oracle().look(&self.world.sandbox, None).unwrap();
    }

    /// Stores a document as if it had long been there.
    pub fn declare(&self, place: &str, document: Document) {
        self.world.declare(place, &document.text(place));
        self.oracle().declare(place, Some(document), Timestamp::MIN);
    }

    /// Adds an entry with these policies on the whole cluster, as if it had long been there.
    pub fn add_entry(&self, role: &str, policies: &[&str]) {
        let names = policies.iter().map(|path| path.split_once('.').unwrap().1);
        let entry = names.fold(Entry::new(&role_arn(role)), |entry, name| entry.with_policy(name, &[]));
        self.world.sandbox.add_entry(CLUSTER, entry);
        self.look();
    }

    pub fn lag(&self, lag: Duration, always: bool) {
        self.world.sandbox.set_conditions(|it| (it.lag, it.always_stale) = (lag, always));
        self.oracle().lag = lag;
    }

    pub async fn play(&self, actions: &[Action]) -> Verdict {
        let acting = async {
            for action in actions {
                self.perform(action).await;
                self.verdict()?;
            }
            Ok(())
        };
        self.world.beside_the_stack(acting).await
    }

    pub async fn pass(&self, time: Duration) -> Verdict {
        self.world.pump.run_for(time).await;
        self.verdict()
    }

    pub fn verdict(&self) -> Verdict {
        self.oracle().check_deadlines(self.world.sandbox.now());
        self.oracle().breach.clone().map_or(Ok(()), Err)?;
        let depth = self.world.pump.chains().greatest_depth;
        ensure!(depth < LOOP_LIMIT, ChainTooLong, "a chain of messages is {depth} long");
        let dead = self.world.sandbox.messages(Queue::DeadLetter);
        ensure!(dead.is_empty(), DeadLetter, "{dead:?}");
        Ok(())
    }

    pub fn remark(&self, text: impl FnOnce() -> String) {
        if let Some(remarks) = &self.remarks {
            remarks.borrow_mut().push((self.world.sandbox.now(), text()));
        }
    }

    /// Every call since this was last asked, with its time, invocation and outcome.
    pub fn take_calls(&self) -> Vec<(Timestamp, String)> {
        let calls = self.world.sandbox.take_calls().into_iter();
        let line = |mut it: undrift::sandbox::Call| {
            // The SDK sends these in the order of a hash map.
            it.params.as_object_mut().map(|params| params.remove("MessageAttributes"));
            let who = it.invocation.map_or("console".into(), |number| format!("#{number}"));
            let fault = it.fault.as_ref().map_or(String::new(), |fault| format!(" {fault:?}"));
            (it.time, format!("{who} {:?}{fault} {it}", it.outcome))
        };
        calls.map(line).collect()
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        let Some(remarks) = &self.remarks else { return };
        let log = self.world.take_log().into_iter();
        let log = log.filter_map(|line| Some((line["time"].as_str()?.parse().ok()?, format!("log {line}"))));
        let mut lines = [remarks.take(), self.take_calls(), log.collect()].concat();
        lines.sort_by_key(|(time, _)| *time);
        lines.iter().for_each(|(time, line)| println!("{} {line}", time.strftime("%T%.3f")));
    }
}
