//! What `import` and `accept` could not take in.

use crate::model::{Field, printable};

/// Both parts are safe to print.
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
