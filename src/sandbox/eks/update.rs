//! Changes of a cluster's authentication mode, which take minutes and end without an event.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::entry::Cluster;
use super::{Eks, not_found};
use crate::sandbox::account::Account;
use crate::sandbox::wire::{Answer, Params, Refusal, epoch, require};

/// How long a cluster stays `UPDATING`, in its old authentication mode.
pub const CLUSTER_UPDATE_TIME: Duration = Duration::from_secs(5 * 60);

/// A cluster moves along this list one step at a time, and never back.
const MODES: [&str; 3] = ["CONFIG_MAP", "API_AND_CONFIG_MAP", "API"];

pub struct Update {
    pub id: String,
    pub cluster: String,
    mode: String,
    created: Timestamp,
    done: bool,
}

impl Update {
    fn render(&self) -> Value {
        json!({"update": {
            "id": self.id, "type": "AccessConfigUpdate", "createdAt": epoch(self.created), "errors": [],
            "status": if self.done { "Successful" } else { "InProgress" },
            "params": [{"type": "AuthenticationMode", "value": format!("\"{}\"", self.mode)}],
        }})
    }
}

impl Eks {
    pub fn finish_updates(&mut self, now: Timestamp) {
        for update in self.updates.iter_mut().filter(|update| !update.done) {
            let due = update.created + CLUSTER_UPDATE_TIME;
            update.done = due <= now;
            if let Some(cluster) = self.clusters.get(&update.cluster).filter(|_| update.done) {
                let authentication_mode = update.mode.clone();
                let cluster = Cluster { authentication_mode, status: "ACTIVE".into(), ..cluster.clone() };
                self.clusters.write(&update.cluster, Some(cluster), due);
            }
        }
    }
}

pub fn begin(account: &mut Account, params: &Value) -> Answer {
    let cluster = account.eks.cluster(params)?.clone();
    let mode = params["accessConfig"].one_of("authenticationMode", &MODES)?;
    let mode = mode.ok_or_else(|| Refusal::unknown("an update of anything but the authentication mode"))?;
    if cluster.status != "ACTIVE" {
        let message = format!("The cluster {} is {} and cannot be updated.", cluster.name, cluster.status);
        return Err(Refusal::new("ResourceInUseException", message).status(409));
    }
    let old = cluster.authentication_mode.as_str();
    require!(
        MODES.windows(2).any(|step| step == [old, mode.as_str()]),
        _,
        "Unsupported authentication mode update from {old} to {mode}"
    );
    let name = cluster.name.clone();
    let update =
        Update { id: account.uuid(), cluster: name.clone(), mode, created: account.now, done: false };
    let reply = update.render();
    if !account.pretending {
        account.eks.clusters.write(
            &name,
            Some(Cluster { status: "UPDATING".into(), ..cluster }),
            account.now,
        );
        account.eks.updates.push(update);
    }
    Ok(reply)
}

pub fn describe(eks: &Eks, params: &Value) -> Answer {
    let (cluster, id) = (eks.cluster(params)?, params.need("updateId")?);
    let update = eks.updates.iter().find(|update| update.cluster == cluster.name && update.id == id);
    update.map(Update::render).ok_or_else(|| not_found(format!("No update found for ID: {id}")))
}
