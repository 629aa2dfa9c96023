//! Turns finished checks into findings, and delivers them to the log, the history and the SNS topic.

pub mod confirm;
pub mod metrics;
pub mod news;
pub mod outlets;
pub mod reporter;
mod sns;
