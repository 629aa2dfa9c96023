//! The documents that `undrift terraform` writes, and the layer that they make.
//!
//! A *source* is one Terraform state. For each instance or access entry, it has one document that
//! lists its resources there, and further ones only if that is full.

mod document;
mod layer;
mod name;
mod resource;
mod set;

pub use document::{Part, pack, vet};
pub(super) use layer::entry;
pub use name::{FOLDER, Name, folder, is_source_name, parent};
pub use resource::{Key, Resource, Setting, Values};
pub use set::TerraformDocuments;
