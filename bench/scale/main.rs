//! Sweeps and storms on a large simulated account, held against their targets. See docs/scale.md.
//!
//! `cargo run --release --example scale [INSTANCES]`

mod fleet;
mod meter;
mod rig;
mod share;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rig::{Calls, Fleet, Rig, Work};
use tokio::time::sleep;

const MIB: f64 = (1 << 20) as f64;

#[derive(Parser)]
struct Arguments {
    /// The largest fleet. It has a cluster for each 200 instances, and the targets scale with it.
    #[arg(default_value_t = 10_000, value_parser = clap::value_parser!(u16).range(2000..))]
    instances: u16,
}

#[derive(Default)]
struct Verdicts {
    missed: Vec<String>,
    scenario: String,
    greatest_heap: usize,
}

impl Verdicts {
    fn judge(&mut self, is_met: bool, target: impl Display) {
        println!("  {} {target}", if is_met { "ok    " } else { "MISSED" });
        self.missed.extend((!is_met).then(|| format!("{}: {target}", self.scenario)));
    }

    fn begin(&mut self, scenario: String) {
        println!("\n{scenario}");
        self.scenario = scenario;
    }

    /// Runs the rig to its end, prints its figures, and judges what every scenario must meet.
    async fn finish(&mut self, what: &str, fleet: Fleet, rig: Rig) -> (Calls, Work) {
        let sandbox = rig.sandbox.clone();
        let (calls, work, is_clean) = rig.finish().await;
        let Fleet { instances, clusters, protected } = fleet;
        let declared = if protected { "disableApiTermination too" } else { "DescribeInstances' fields" };
        self.begin(format!("{what}: {instances} instances ({declared}), {clusters} clusters"));
        for (api, count) in &calls.by_api {
            println!("  {count:>6} {api}");
        }
        let heap = work.environments.iter().map(|owner| owner.peak_bytes()).max().unwrap_or(0);
        self.greatest_heap = self.greatest_heap.max(heap);
        println!(
            "  simulated {:.1} s; CPU {:.3} s; peak heap {:.1} MiB in the largest of {} environments",
            sandbox.now().duration_since(undrift::sandbox::START).as_secs_f64(),
            cpu(&work),
            heap as f64 / MIB,
            work.environments.len(),
        );
        println!(
            "  {} invocations for {:.1} s; {} write units, {} read units; {} bytes of log",
            work.invocations,
            work.billed.as_secs_f64(),
            calls.write_units,
            calls.read_units,
            work.log_bytes,
        );
        for window in calls.draws.worst(0.25) {
            self.judge(window.fullness() <= 1.0, window);
        }
        self.judge(calls.throttled == 0, format!("{} calls throttled", calls.throttled));
        self.judge(is_clean && work.unanswered == 0, "it ends, with no timeout and no dead letter");
        (calls, work)
    }

    fn judge_sweep(&mut self, fleet: Fleet, work: &Work, most_seconds: Option<u64>) {
        let (checked, seconds) = work.sweep.unwrap_or((0, u64::MAX));
        let all = (fleet.instances + 200 * fleet.clusters) as u64;
        self.judge(checked == all, format!("{checked} of {all} resources checked, in {seconds} s"));
        if let Some(most) = most_seconds {
            self.judge(seconds <= most, format!("the sweep ends within {most} s"));
        }
    }

    fn judge_corrections(&mut self, calls: &Calls, most: Option<Duration>) {
        let mut delays = calls.delays.clone();
        delays.sort();
        let [median, worst] =
            [delays.get(delays.len() / 2), delays.last()].map(|d| *d.unwrap_or(&Duration::MAX));
        let (made, left) = (delays.len(), calls.tampered.len());
        self.judge(
            left == 0,
            format!("{made} changes undone and {left} not: median {median:.2?}, worst {worst:.2?}"),
        );
        if let Some(most) = most {
            self.judge(worst <= most, format!("each within {most:?}"));
        }
    }
}

fn cpu(work: &Work) -> f64 {
    work.environments.iter().map(|owner| owner.cpu().as_secs_f64()).sum()
}

/// Forty minutes for 10,000.
fn time_allowed(fleet: Fleet) -> u64 {
    fleet.instances as u64 * 2400 / 10_000
}

async fn sweeps(verdicts: &mut Verdicts, large: Fleet) {
    let (instances, clusters) = (large.instances, large.clusters);
    let tenfold =
        [[(instances / 10, 0), (instances, 0)], [(instances / 10, clusters / 10), (instances, clusters)]];
    let mut cpus = BTreeMap::new();
    for size in [(100, 0), (instances / 10, clusters)].into_iter().chain(tenfold.into_iter().flatten()) {
        let fleet = Fleet { instances: size.0, clusters: size.1, ..large };
        let (calls, work) = verdicts.finish("Sweep", fleet, Rig::sweeping(fleet)).await;
        verdicts.judge(calls.writes == 0, format!("{} writes", calls.writes));
        let is_full_size = fleet.instances == instances;
        verdicts.judge_sweep(fleet, &work, (is_full_size && fleet.protected).then(|| time_allowed(fleet)));
        if is_full_size && !fleet.protected {
            let ec2 = calls.by_api.iter().filter(|(api, _)| api.starts_with("ec2:"));
            let (made, most) = (ec2.map(|(_, count)| count).sum::<usize>(), instances / 200);
            verdicts.judge(made <= most, format!("{made} EC2 calls, of at most {most}"));
        }
        // A short run is at the mercy of other work on the machine.
        let mut runs = vec![cpu(&work)];
        while runs.len() < 10 && runs.iter().sum::<f64>() < 5.0 {
            runs.push(cpu(&Rig::sweeping(fleet).finish().await.1));
        }
        let mean = runs.iter().sum::<f64>() / runs.len() as f64;
        println!("  CPU {mean:.3} s, the mean of {} runs", runs.len());
        cpus.insert(size, mean);
    }
    verdicts.begin("CPU for ten times the (instances, clusters), which may be twelve times as much".into());
    for [small, large] in tenfold {
        let ratio = cpus[&large] / cpus[&small];
        verdicts.judge(ratio <= 12.0, format!("{small:?} to {large:?}: {ratio:.1} times"));
    }
}

/// A change every 17 seconds of a sweep: to a tag, a protection and an entry by turns.
async fn events(verdicts: &mut Verdicts, fleet: Fleet) {
    let rig = Rig::sweeping(fleet);
    let tamper = async {
        for n in (0..400).take_while(|_| !rig.has_swept()) {
            let instance = n * 61 % fleet.instances;
            match n % 3 {
                0 => fleet::tag(&rig.ec2, instance..instance + 1, "Owner", "web").await,
                1 => fleet::unprotect(&rig.ec2, instance).await,
                _ => fleet::grant(&rig.eks, n % fleet.clusters, n % 200).await,
            }
            sleep(Duration::from_millis(17_130)).await;
        }
    };
    tokio::select! { biased; () = tamper => {}, _ = rig.pump.run_forever() => {} }
    let (calls, work) = verdicts.finish("Events in mid-sweep", fleet, rig).await;
    verdicts.judge_sweep(fleet, &work, Some(time_allowed(fleet)));
    verdicts.judge_corrections(&calls, Some(Duration::from_secs(5)));
}

async fn storms(verdicts: &mut Verdicts, fleet: Fleet) {
    let rig = Rig::new(fleet);
    fleet::tag(&rig.ec2, 0..1000, "Note", "undeclared").await;
    let (calls, _) = verdicts.finish("One CreateTags of an undeclared tag on 1,000", fleet, rig).await;
    verdicts.judge(calls.writes == 0, format!("{} writes", calls.writes));

    let rig = Rig::new(fleet);
    for n in 0..1000 {
        fleet::unprotect(&rig.ec2, 0).await;
        // The console has the same rate limit. The events pile up meanwhile.
        sleep(Duration::from_millis(if n < 999 { 200 } else { 0 })).await;
    }
    let (calls, _) = verdicts.finish("1,000 events for one instance", fleet, rig).await;
    verdicts.judge_corrections(&calls, None);

    let rig = Rig::sweeping(fleet);
    let tamper = async {
        sleep(Duration::from_secs(90)).await;
        for n in 0..200 {
            fleet::grant(&rig.eks, n % fleet.clusters, n).await;
            fleet::unprotect(&rig.ec2, 1000 + n).await;
            sleep(Duration::from_millis(200)).await;
        }
        fleet::tag(&rig.ec2, 0..1000, "Owner", "web").await;
    };
    tokio::select! { biased; () = tamper => {}, _ = rig.pump.run_forever() => {} }
    let what = "200 entries, 200 protections and one tag on 1,000 changed in mid-sweep";
    let (calls, work) = verdicts.finish(what, fleet, rig).await;
    verdicts.judge_sweep(fleet, &work, None);
    verdicts.judge_corrections(&calls, None);
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> ExitCode {
    let instances = usize::from(Arguments::parse().instances);
    let at_start = meter::resident("RssAnon");
    let fleet = Fleet { instances, clusters: instances / 200, protected: true };
    let mut verdicts = Verdicts::default();
    sweeps(&mut verdicts, Fleet { protected: false, ..fleet }).await;
    sweeps(&mut verdicts, fleet).await;
    events(&mut verdicts, fleet).await;
    storms(&mut verdicts, fleet).await;

    verdicts.begin("Memory, which must stay under 64 MiB".into());
    let [heap, base] =
        [verdicts.greatest_heap, at_start + meter::resident("RssFile")].map(|n| n as f64 / MIB);
    verdicts.judge(heap + base < 64.0, format!("{heap:.1} MiB of heap at most, and {base:.1} MiB of base"));

    println!("\n{} targets missed", verdicts.missed.len());
    verdicts.missed.iter().for_each(|target| println!("  {target}"));
    if verdicts.missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
