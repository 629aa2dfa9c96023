//! The writes that undrift can make.

use std::collections::BTreeMap;

use super::{Field, Scope, State, Tags, Value};

#[derive(Debug, Clone, PartialEq)]
pub enum InstanceWrite {
    /// A field that has a call to itself.
    Set(Field, Option<Value>),
    CreateTags(Tags),
    DeleteTags(Vec<String>),
    /// The whole set, by id.
    Groups(Vec<String>),
    Metadata(State),
    /// `deleteOnTermination` by device.
    Volumes(BTreeMap<String, bool>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum EntryWrite {
    /// With the type, username, groups and tags of this state. EKS takes no policies here.
    Create(State),
    /// With both the username and the groups of this state, since EKS resets what an update omits.
    Update(State),
    Associate(String, Scope),
    Disassociate(String),
    Tag(Tags),
    Untag(Vec<String>),
    Delete,
}
