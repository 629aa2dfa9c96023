//! undrift keeps EC2 instances and EKS access entries as they were declared.
//!
//! Its interface is the `undrift` command, the `undrift-lambda` function and their documents. The
//! modules here are visible only so that those binaries, the tests and the benchmarks can reach
//! them, and may change in any release.

#[doc(hidden)]
pub mod aws;
mod batch;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod declare;
#[doc(hidden)]
pub mod engine;
mod findings;
mod kinds;
mod ledger;
mod log;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod plan;
mod reconcile;
#[doc(hidden)]
pub mod route;
#[doc(hidden)]
pub mod sandbox;
#[doc(hidden)]
pub mod terraform;
