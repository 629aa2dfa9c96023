//! Turns text into a tree of YAML values, and finds typing mistakes in it.

pub mod mistakes;
pub mod read;
pub mod stored;
pub mod yaml;
