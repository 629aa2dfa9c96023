//! One file for each command, or for a few that belong together.

pub mod accept;
pub mod brakes;
pub mod check;
pub mod clear;
pub mod doctor;
pub mod document_keys;
pub mod documents;
pub mod events;
pub mod explain;
pub mod history;
pub mod import;
