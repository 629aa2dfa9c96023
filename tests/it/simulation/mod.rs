//! The production handler on a simulated clock, account, queue and table, under seeded faults.
//!
//! docs/promises.md says how to replay a seed and how to run fresh ones.

mod access;
mod accounts;
mod actions;
mod checks;
mod commands;
mod crashes;
mod documents;
mod draw;
mod ending;
mod facts;
mod following;
mod grant_races;
mod histories;
mod holders;
mod kept;
mod lanes;
mod named;
mod oracle;
mod races;
mod reports;
mod rivals;
mod run;
mod seeds;
mod shards;
mod wide;
