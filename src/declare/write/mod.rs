//! Writes new documents from live state, and edits existing ones in place.

pub mod accept;
pub mod emit;
pub mod import;
pub mod layout;
pub mod refusal;
pub mod revise;
pub mod spell;
pub mod splice;
