//! What the property tests share: a fixed seed, so that every run tries the same cases.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// The configuration for a property with this many cases. `PROPTEST_CASES` overrides the number.
pub fn seeded(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_global_rejects: 4 * cases,
        ..Config::default()
    }
}

/// Checks a property, and returns the share of its cases, from 0 to 1, for which `test` returned `true`.
/// A caller asserts on that share to show that the cases reach the behaviour that it is about.
#[track_caller]
pub fn share_of_cases<S: Strategy>(
    cases: u32,
    strategy: S,
    test: impl Fn(S::Value) -> Result<bool, TestCaseError>,
) -> f64 {
    let (config, counted) = (seeded(cases), Cell::new(0));
    let cases = config.cases;
    let result = TestRunner::new(config).run(&strategy, |case| {
        let counts = test(case)?;
        counted.set(counted.get() + u32::from(counts));
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
    f64::from(counted.get()) / f64::from(cases)
}

/// Any subset of `choices`, in their order.
pub fn some_of(choices: &[&'static str]) -> impl Strategy<Value = Vec<&'static str>> + use<> {
    proptest::sample::subsequence(choices.to_vec(), 0..=choices.len())
}

/// Runs one case of an asynchronous property, on a paused clock of its own.
pub fn in_simulated_time<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(Box::pin(test))
}
