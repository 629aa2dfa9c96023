//! Documents and tags to one resolved declaration, and live state back to documents. No I/O.

mod cluster;
mod document;
mod documents;
mod entry;
mod fields;
mod layers;
mod place;
mod read;
mod selector;
mod settings;
mod stored;
mod tags;
mod username;
mod yaml;

pub use cluster::ClusterDeclaration;
pub use documents::{DocumentError, Documents};
pub use place::Place;
pub use selector::Selector;
pub use stored::{from_stored, to_stored};
