//! The default stack on a sandbox, with everything that it does counted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use undrift::engine::{Engine, Setup};
use undrift::model::Settings;
use undrift::sandbox::{ACCOUNT, Call, Happening, OPERATOR, Outcome, Pump, Queue, Sandbox, Schedule, Stack};

use crate::fleet;
use crate::meter::{self, Owner};
use crate::share::Draws;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fleet {
    pub instances: usize,
    /// Of 200 declared entries each.
    pub clusters: usize,
    /// Whether `disableApiTermination` is declared.
    pub protected: bool,
}

/// What the call log shows.
#[derive(Default)]
pub struct Calls {
    pub by_api: BTreeMap<String, usize>,
    pub draws: Draws,
    pub throttled: usize,
    pub writes: usize,
    /// DynamoDB's billing units, of 1 KB written and of one item read.
    pub write_units: usize,
    pub read_units: usize,
    /// The resources that were changed at the console and not yet written by the function.
    pub tampered: BTreeMap<String, Timestamp>,
    /// From each such change to the function's write.
    pub delays: Vec<Duration>,
}

/// What the function's invocations and log show.
#[derive(Default)]
pub struct Work {
    pub environments: Vec<Owner>,
    pub invocations: usize,
    pub unanswered: usize,
    pub billed: Duration,
    pub log_bytes: usize,
    /// The resources that the sweep checked, and the seconds that it took.
    pub sweep: Option<(u64, u64)>,
}

pub struct Rig {
    pub sandbox: Sandbox,
    pub pump: Pump,
    pub ec2: aws_sdk_ec2::Client,
    pub eks: aws_sdk_eks::Client,
    calls: Arc<Mutex<Calls>>,
    work: Rc<RefCell<Work>>,
}

/// The instances or the entry that a write is to.
fn written(call: &Call) -> Vec<String> {
    let params = &call.params;
    match params["ResourceId"].as_array() {
        Some(ids) => ids.iter().map(Value::to_string).collect(),
        None if call.service == "ec2" => vec![params["InstanceId"].to_string()],
        None => vec![format!("{} {}", params["clusterName"], params["principalArn"])],
    }
}

impl Calls {
    fn note(&mut self, call: &Call) {
        let resources = if call.is_resource_write() { written(call) } else { Vec::new() };
        if !call.by_function() {
            return self.tampered.extend(resources.into_iter().map(|resource| (resource, call.time)));
        }
        *self.by_api.entry(call.iam_action()).or_default() += 1;
        self.draws.note(call);
        self.writes += usize::from(call.is_resource_write());
        if let Outcome::Failed(code) = &call.outcome {
            self.throttled +=
                usize::from(["Throttl", "LimitExceeded", "TooMany"].iter().any(|c| code.contains(c)));
        } else {
            let changed = resources.iter().filter_map(|resource| self.tampered.remove(resource));
            self.delays.extend(changed.map(|at| call.time.duration_since(at).unsigned_abs()));
        }
        match call.action.as_str() {
            // A write whose condition fails is billed too.
            "PutItem" | "DeleteItem" => {
                self.write_units += call.params["Item"].to_string().len().div_ceil(1024)
            }
            "BatchWriteItem" => {
                let tables = call.params["RequestItems"].as_object().into_iter().flatten();
                let items = tables.filter_map(|(_, requests)| requests.as_array()).flatten();
                self.write_units += items
                    .map(|put| put["PutRequest"]["Item"].to_string().len().div_ceil(1024))
                    .sum::<usize>();
            }
            "BatchGetItem" => {
                let tables = call.params["RequestItems"].as_object().into_iter().flatten();
                self.read_units += tables.filter_map(|(_, table)| table["Keys"].as_array()).flatten().count();
            }
            "Query" => self.read_units += 1,
            _ => {}
        }
    }
}

impl Work {
    fn read(&mut self, line: &str) {
        self.log_bytes += line.len();
        if line.contains("the sweep is complete") {
            let line: Value = serde_json::from_str(line).expect("a log line is JSON");
            self.sweep = line["checked"].as_u64().zip(line["seconds"].as_u64());
        }
    }
}

impl Rig {
    pub fn new(fleet: Fleet) -> Self {
        let sandbox = Sandbox::new(1);
        sandbox.keep_counts_only();
        fleet::make_realistic(&sandbox);
        fleet::add_instances(&sandbox, fleet.instances);
        fleet::add_clusters(&sandbox, fleet.clusters, 200);
        if fleet.protected {
            fleet::declare_protection(&sandbox);
        }
        let (calls, work) = (Arc::<Mutex<Calls>>::default(), Rc::<RefCell<Work>>::default());
        let noted = calls.clone();
        sandbox.observe(move |_, call| noted.lock().expect("nothing has panicked").note(call));

        let started = work.clone();
        let pump = Pump::new(&sandbox, &Stack::default(), move |config, environment| {
            let (owner, logged) = (Owner::next(), started.clone());
            started.borrow_mut().environments.push(owner);
            let engine = owner.run(|| {
                Engine::new(Setup {
                    config: &meter::apart(&config),
                    settings: Settings::read(|name| environment.get(name).cloned())
                        .expect("the template's settings are valid"),
                    account: ACCOUNT.into(),
                    operator: None,
                    seed: started.borrow().environments.len() as u64,
                    log: Box::new(move |line| logged.borrow_mut().read(line)),
                })
            });
            async move |payload: Value, deadline| {
                // The function parses its own payload, and its future is its own memory.
                let text = payload.to_string();
                let parse = || serde_json::from_str(&text).expect("it was JSON");
                owner.drive(async { Box::pin(engine.handle(parse(), deadline)).await }).await
            }
        });
        let ended = work.clone();
        pump.watch(move |happening| {
            if let Happening::Invocation(invocation) = happening {
                let mut work = ended.borrow_mut();
                work.invocations += 1;
                work.unanswered += usize::from(invocation.answer().is_none());
                work.billed += invocation.end.duration_since(invocation.start).unsigned_abs();
            }
        });
        let console = sandbox.sdk_config(OPERATOR);
        let (ec2, eks) = (aws_sdk_ec2::Client::new(&console), aws_sdk_eks::Client::new(&console));
        Self { pump: pump.without_schedules(), sandbox, ec2, eks, calls, work }
    }

    pub fn sweeping(fleet: Fleet) -> Self {
        let rig = Self::new(fleet);
        rig.pump.fire(Schedule::Sweep);
        rig
    }

    pub fn has_swept(&self) -> bool {
        self.work.borrow().sweep.is_some()
    }

    /// Runs until nothing is left to do. The flag says whether that came, with no message lost.
    pub async fn finish(self) -> (Calls, Work, bool) {
        let is_quiet = self.pump.run_until_quiet(Duration::from_secs(4 * 3600)).await;
        let is_clean = is_quiet && self.sandbox.messages(Queue::DeadLetter).is_empty();
        (std::mem::take(&mut self.calls.lock().expect("nothing has panicked")), self.work.take(), is_clean)
    }
}
