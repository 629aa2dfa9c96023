//! Which seeds a test runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant, SystemTime};

use super::oracle::Verdict;

/// Enough to tell one fault from several.
const MOST_FAILURES: usize = 8;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Runs the `usual` seeds, or the one in `UNDRIFT_SEED`, or fresh ones for `UNDRIFT_SOAK_SECONDS`. With
/// both set, it counts up from that seed to the first that fails.
pub fn for_each_seed(usual: impl IntoIterator<Item = u64>, run: impl Fn(u64) -> Verdict) {
    let chosen = variable("UNDRIFT_SEED");
    let seeds: Box<dyn Iterator<Item = u64>> = match (chosen, variable("UNDRIFT_SOAK_SECONDS")) {
        (_, Some(seconds)) => {
            let end = Instant::now() + Duration::from_secs(seconds);
            let fresh = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 % 1_000_000_000 * 100;
            Box::new((chosen.unwrap_or(fresh)..).take_while(move |_| Instant::now() < end))
        }
        (Some(seed), None) => Box::new([seed].into_iter()),
        (None, None) => Box::new(Vec::from_iter(usual).into_iter()),
    };
    let (mut count, mut failed) = (0, Vec::new());
    for seed in seeds {
        count += 1;
        match catch_unwind(AssertUnwindSafe(|| run(seed))) {
            Ok(Ok(())) => continue,
            Ok(Err(breach)) => println!("seed {seed}: {:?}: {}", breach.rule, breach.detail),
            Err(_) => println!("seed {seed}: a panic"),
        }
        failed.push(seed);
        if chosen.is_some() || failed.len() == MOST_FAILURES {
            break;
        }
    }
    println!("{count} seeds ran, and {} failed", failed.len());
    assert!(failed.is_empty(), "seeds {failed:?} failed: replay one with UNDRIFT_SEED=n UNDRIFT_TRACE=1");
}
