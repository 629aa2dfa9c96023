//! Turns finished checks into findings, and delivers them to the log, the history and the SNS topic.

pub mod metrics;
pub mod news;
pub mod reporter;
mod sns;
