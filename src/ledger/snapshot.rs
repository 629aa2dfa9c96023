//! One read of the table, made at the same time as the read of the resources.

use super::keys;
use super::request::Request;
use crate::aws::{Failure, Hub, Item, Key, Rows, Stored};
use crate::plan::Pauses;

/// The items that a check needs, or the reason why they could not be read.
pub struct LedgerSnapshot(Result<(Rows, Pauses), Failure>);

impl LedgerSnapshot {
    /// Reads the pauses, the record of each request's target, and the item `more`, in one round trip.
    pub async fn read(hub: &Hub, requests: &[Request], more: Key) -> Self {
        let keys = requests.iter().map(|request| keys::record(&request.target)).chain([keys::pauses(), more]);
        Self(hub.read(keys.collect()).await.and_then(|rows| {
            let pauses = rows.get(&keys::pauses())?.data;
            Ok((rows, pauses))
        }))
    }

    pub fn pauses(&self) -> Result<&Pauses, &Failure> {
        self.0.as_ref().map(|(_, pauses)| pauses)
    }

    pub fn get<T: Item>(&self, key: &Key) -> Result<Stored<T>, Failure> {
        self.0.as_ref().map_err(Clone::clone)?.0.get(key)
    }
}
