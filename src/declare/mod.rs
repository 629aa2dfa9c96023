//! Documents and tags to one resolved declaration, and live state back to documents. No I/O.
//!
//! A document's text has two forms. A *file* holds it as it was typed. A parameter holds the *stored*
//! form, in which braces are escaped. [`to_stored`] and [`from_stored`] convert, and keep line numbers.
//! [`Documents::insert`] and [`Selector::of`] take the stored form; all else takes and gives a file's.
//! Documents go by their parameter's full name, and a `prefix` has a leading slash and no trailing one.
//!
//! | To | Use |
//! |---|---|
//! | resolve a resource | [`Documents::instance`], or [`Documents::cluster`] and [`ClusterDeclaration::entry`] |
//! | read a folder | [`parameter_name`] of each file, and [`Documents::insert`] with [`to_stored`] of its text. Two files such as `a.yaml` and `a.json` give one name, which the caller must refuse |
//! | `validate`, `push` | [`review`] each file, [`validate`] those that changed, and put [`to_stored`] of its text |
//! | `pull` | write [`from_stored`] of each value to its [`file_path`] |
//! | `import` | [`import_instance`] and [`import_cluster`], and write each text to its [`file_path`] |
//! | `accept` | an [`Acceptance`] |
//! | `schema` | [`schema()`] |

// Reading: a text to a tree, a tree to a document, and layers to a declaration.
mod cluster;
mod document;
mod documents;
mod entry;
mod fields;
mod layers;
mod names;
mod place;
mod read;
mod selector;
mod settings;
mod slips;
mod stored;
mod tag_layers;
mod tags;
mod username;
mod yaml;

// Writing: new documents, edits in place, and what a folder of them needs.
mod accept;
mod emit;
mod files;
mod import;
mod layout;
mod refusal;
mod revise;
mod schema;
mod spell;
mod splice;

pub use accept::Acceptance;
pub use cluster::ClusterDeclaration;
pub use documents::{DocumentError, Documents};
pub use files::{file_path, parameter_name, review, validate};
pub use import::{Imported, import_cluster, import_instance};
pub use names::policy_advice;
pub use place::Place;
pub use refusal::Refusal;
pub use schema::schema;
pub use selector::Selector;
pub use stored::{from_stored, to_stored};
