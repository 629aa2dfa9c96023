//! Reads the output of Terraform's and OpenTofu's `show -json`, and decides what to hold and what to
//! declare. No I/O.
//!
//! State is not intent: a refresh copies drift into it, and a failed update is saved as if it were done.
//! So a value is declared only if a plan changes it, or a probe shows that the configuration sets it.
//!
//! The input holds secrets. No error quotes it, and the types that hold its values are not `Debug`.

mod configuration;
mod conflicts;
mod holds;
mod input;
mod mapping;
mod object;
mod outcome;
mod plan;
mod probe;
mod state;

pub use conflicts::{Conflict, planned_tags, undoing};
pub use holds::{new_instances, to_hold};
pub use input::{InputError, LARGEST_INPUT};
pub use outcome::{Declared, Evidence, Live, settle};
pub use plan::{Change, Plan};
pub use probe::Probe;
pub use state::Applied;
