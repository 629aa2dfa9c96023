//! Reports what `import` and `accept` could not write to a document.

use crate::model::{Field, printable};

/// Something that was left out of a document, and why. Both fields are safe to print.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{subject}: {reason}")]
pub struct Refusal {
    /// A path, or a whole resource.
    pub subject: String,
    /// Why, and what to do.
    pub reason: String,
}

impl Refusal {
    pub(in crate::declare) fn new(subject: impl ToString, reason: impl ToString) -> Self {
        Self { subject: printable(&subject.to_string()), reason: printable(&reason.to_string()) }
    }

    pub(in crate::declare) fn user_data() -> Self {
        Self::new(Field::UserData.name(), "user data may hold secrets, and is never copied: write it by hand")
    }
}
