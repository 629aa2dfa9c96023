//! One history: its organisation, the choice of its steps, and its end.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;
use undrift::sandbox::{
    AccountState, Effect, Entry, Instance, ORGANIZATION, ROOT, Schedule, Stack, instance_id,
};

use super::model::{ADMIN, AUDITOR, Account, CLUSTER, INSTANCES, Part};
use super::steps::{Step, Trouble};
use crate::simulation::draw::Draw;
use crate::simulation::oracle::{Breach, Rule, Verdict, ensure};
use crate::simulation::run::minutes;
use crate::world::{Member, World};

/// The OUs in the order of their creation. The hub covers the first two.
pub const OUS: [&str; 3] = ["ou-ab12-00000001", "ou-ab12-00000002", "ou-ab12-00000003"];
/// The parent of each account. The first is the hub's own, and the last is never covered.
pub const PARENTS: [&str; 5] = [ROOT, OUS[0], OUS[0], OUS[1], OUS[2]];
const OUTSIDER: usize = 4;
/// `MaxChangesPerSweep`, which is less than an account's instances.
pub const LIMIT: usize = 2;
const STEPS: usize = 12;

pub struct History {
    pub world: World,
    pub accounts: Vec<Account>,
    /// `MaxChangesOverall`.
    pub overall_limit: usize,
    /// How many steps have begun. It makes each step's values its own.
    pub step: usize,
    /// The keys in the table that each running invocation has used, by its number.
    pub keys_used: RefCell<BTreeMap<u64, BTreeSet<(String, String)>>>,
    /// The members that troubles may befall. At least one member is always spared.
    unlucky: Vec<usize>,
    random: fastrand::Rng,
    is_traced: bool,
}

/// Gives an account the same resources as every other, in line with its own documents.
fn furnish(world: &World, account: &Account) {
    let (member, group) = (&account.member, account.declared(Part::Cluster));
    for n in INSTANCES {
        member.add_instance(
            Instance::new(&instance_id(n)).tagged("Owner", &account.declared(Part::Instance(n))),
        );
    }
    member.add_entry(CLUSTER, Entry::new(&member.role_arn("admin")).with_policy(ADMIN, &[]));
    for principal in [member.role_arn("dev").as_str(), AUDITOR] {
        member.add_entry(CLUSTER, Entry::new(principal).with_groups(&[&group]));
    }
    for (place, text) in Part::ALL.map(|part| account.document(part)) {
        world.declare(&place, &text);
    }
}

impl Draw for History {
    fn rng(&mut self) -> &mut fastrand::Rng {
        &mut self.random
    }
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let overall_limit = if seed.is_multiple_of(2) { 3 } else { 1000 };
        let stack = Stack::with(&[
            ("Accounts", &OUS[..2].join(",")),
            ("OrganizationId", ORGANIZATION),
            // All accounts draw on the hub's one share of Parameter Store. At the default share, a few events at
            // once wait seconds for it, which would hide any other delay.
            ("ApiShare", "100"),
            // Only with such an outlet does the table list the open findings.
            ("EventBus", "security"),
            ("MaxChangesPerSweep", &LIMIT.to_string()),
            ("MaxChangesOverall", &overall_limit.to_string()),
        ]);
        let world = World::deploy(seed, stack);
        world.create_outlets();
        world.sandbox.set_conditions(|conditions| conditions.latency = Duration::from_millis(40));
        world.pump.set_schedule(Schedule::Tick, true);
        assert_eq!(["shops", "data", "others"].map(|name| world.sandbox.add_ou(ROOT, name)), OUS);
        let hub = Member { sandbox: world.sandbox.clone(), ec2: world.ec2.clone(), eks: world.eks.clone() };
        let members = (1..PARENTS.len()).map(|n| world.add_member(n, PARENTS[n]));
        let mut accounts =
            Vec::from_iter([hub].into_iter().chain(members).zip(0..).map(|(it, n)| Account::new(it, n)));
        accounts[OUTSIDER].uncovered_since = Some(Timestamp::MIN);
        accounts.iter().for_each(|account| furnish(&world, account));
        let mut unlucky = vec![1, 2, 3];
        random.shuffle(&mut unlucky);
        unlucky.truncate(random.usize(1..=2));
        let is_traced = std::env::var_os("UNDRIFT_TRACE").is_some();
        Self {
            world,
            accounts,
            overall_limit,
            step: 0,
            keys_used: RefCell::default(),
            unlucky,
            random,
            is_traced,
        }
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{}", line());
        }
    }

    pub fn is_unlucky(&self, account: &Account) -> bool {
        self.unlucky.iter().any(|index| self.accounts[*index].id() == account.id())
    }

    /// The accounts that undrift must keep as declared, whatever befalls the others.
    pub fn sound_accounts(&self) -> impl Iterator<Item = &Account> {
        self.accounts.iter().filter(|account| !account.is_troubled && account.uncovered_since.is_none())
    }

    fn some_accounts(&mut self) -> Vec<usize> {
        let mut accounts = Vec::from_iter(0..PARENTS.len());
        self.random.shuffle(&mut accounts);
        accounts.truncate(self.random.usize(1..=PARENTS.len()));
        accounts
    }

    fn next_step(&mut self) -> Step {
        let (account, other) = (self.random.usize(..OUTSIDER), self.random.usize(..OUTSIDER));
        let part = self.pick(&[Part::Instance(1), Part::Instance(2), Part::Cluster, Part::Cluster]);
        let pauses =
            self.accounts.iter().zip(0..).flat_map(|(it, n)| it.pauses.iter().map(move |part| (n, *part)));
        let pauses = Vec::from_iter(pauses);
        match self.random.usize(..20) {
            0..6 => Step::Tamper(self.some_accounts(), part),
            6..8 => Step::Edit(account, part),
            8 => Step::Share(self.some_accounts()),
            9 | 10 => Step::Grant(account, minutes(self.random.u64(2..10))),
            11 | 12 if !pauses.is_empty() => {
                let (account, part) = self.pick(&pauses);
                Step::Resume(account, part)
            }
            11..14 => Step::Pause(account, Some(part).filter(|_| self.random.usize(..3) > 0)),
            14 | 15 => Step::Sweep,
            16 => Step::Storms(account, other),
            _ => {
                let (account, calls) =
                    (self.pick(&self.unlucky.clone()), self.pick(&["*", "*", "eks:*", "Disassociate*"]));
                let effect = self.pick(&[Effect::Hang, Effect::Throttle, Effect::Deny, Effect::ServerError]);
                let fault = Trouble::Fault(effect, calls);
                let others = [Trouble::Suspension, Trouble::NoSpoke, Trouble::ReadOnly, Trouble::Leaving];
                Step::Trouble(account, if self.random.usize(..3) > 0 { fault } else { self.pick(&others) })
            }
        }
    }

    /// Checks that the sound accounts are as declared within `bound`, with no sweep.
    pub async fn expect_within(&self, bound: Duration) -> Verdict {
        let began = self.world.sandbox.now();
        self.world.pump.run_for(bound).await;
        let Some(drift) = self.drift() else { return Ok(()) };
        let waiting = async {
            while self.drift().is_some() && self.world.sandbox.now() < began + minutes(3) {
                sleep(Duration::from_millis(250)).await;
            }
        };
        self.world.beside_the_stack(waiting).await;
        // A call that breaks a rule is the better clue.
        self.check_calls()?;
        ensure!(self.drift().is_none(), NotConverged, "{drift}");
        let took = self.world.sandbox.now().duration_since(began);
        Err(Breach {
            rule: Rule::DelayedByAnother,
            detail: format!("it took {took:#}, and after {bound:?}, {drift}"),
        })
    }

    /// Sweeps until the sound accounts are as declared. Each sweep corrects only so many resources, and the
    /// intervals grow because undrift backs off from a write that was denied.
    pub async fn catch_up(&self, interval: Duration) -> Verdict {
        for sweep in 1..=10 {
            if self.drift().is_some() {
                self.world.pump.fire(Schedule::Sweep);
                self.world.pump.run_for(interval * sweep).await;
            }
        }
        self.check_calls()?;
        let drift = self.drift();
        ensure!(drift.is_none(), NotConverged, "after ten sweeps, {}", drift.unwrap_or_default());
        Ok(())
    }

    fn check_all(&self) -> Verdict {
        self.check_calls()?;
        self.check_findings()?;
        self.check_traces()
    }

    /// Ends every trouble and pause. Each covered account must then converge, and the writes must stop.
    async fn end(&mut self) -> Verdict {
        self.trace(|| "the troubles end".into());
        self.world.sandbox.clear_faults();
        for index in self.unlucky.clone() {
            let account = &mut self.accounts[index];
            account.member.set_state(AccountState::Active);
            account.member.move_to(PARENTS[index]);
            account.member.update_spoke(&[]);
            account.uncovered_since = None;
        }
        // The next tick finds the accounts that are back.
        self.world.pump.run_for(minutes(7)).await;
        self.check_all()?;
        for index in 0..OUTSIDER {
            self.accounts[index].is_troubled = false;
            if !self.accounts[index].pauses.is_empty() {
                self.resume(index, None).await;
            }
        }
        self.catch_up(minutes(2)).await?;
        self.world.pump.run_for(minutes(11)).await;
        self.check_all()?;
        self.world.pump.fire(Schedule::Sweep);
        self.expect_within(minutes(2)).await?;
        let write = self.check_calls()?.into_iter().find(|call| call.is_resource_write());
        ensure!(write.is_none(), WritesGoOn, "{write:?}");
        self.check_shares()?;
        self.check_all()
    }
}

pub async fn play(seed: u64) -> Verdict {
    let mut history = History::new(seed);
    history.world.pump.fire(Schedule::Tick);
    history.expect_within(minutes(1)).await?;
    history.check_all()?;
    for _ in 0..STEPS {
        let step = history.next_step();
        history.trace(|| format!("{} {step:?}", history.world.sandbox.now().strftime("%T%.3f")));
        history.step += 1;
        history.take(step).await?;
        // Second checks end within this time, so that each step's calls are its own.
        let rest = Duration::from_secs(history.random.u64(70..150));
        history.world.pump.run_for(rest).await;
        history.check_all()?;
        history.expect_within(Duration::ZERO).await?;
    }
    history.end().await
}
