//! Arranges work for later: retries, second checks and long waits.

pub mod scheduler;
pub mod transport;
