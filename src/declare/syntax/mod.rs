//! Turns text into a tree of YAML values, and finds typing mistakes in it.

pub mod read;
pub mod slips;
pub mod stored;
pub mod yaml;
