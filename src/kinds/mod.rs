//! One module for each kind of resource. Each implements `Reconciler`.

pub mod access_entry;
pub mod instance;
