//! The part of the state that holds the known nodes and their maintenance: draining and balancing.
//!
//! What an administrator has asked for is kept in the log, so that the next leader carries it on.

use alloc::collections::BTreeMap;
use alloc::string::String;

use chunkmill_state::{Digest, DigestHasher, Digested};
use serde::{Deserialize, Serialize};

use crate::{NodeAddress, Refusal, abbreviate};

/// The cluster's storage nodes. Which replicas each one has is not logged: the leader learns that from their reports.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodeTable {
    known: Digested<BTreeMap<String, NodeAddress>>,
    maintenance: Maintenance,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Maintenance {
    drain_states: BTreeMap<String, DrainState>,
    balancing: Option<u64>,
}

/// How far a node is on its way out of the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainState {
    Draining,
    Drained,
}

impl Digest for NodeTable {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.known.feed(hasher.add(&self.maintenance));
    }
}

impl NodeTable {
    pub(crate) fn from_parts(known: Digested<BTreeMap<String, NodeAddress>>, maintenance: Maintenance) -> Self {
        Self { known, maintenance }
    }

    /// Every node that has joined and is not revoked. A new leader waits for their reports.
    pub fn known(&self) -> &BTreeMap<String, NodeAddress> {
        &self.known
    }

    pub fn get(&self, name: &str) -> Result<&NodeAddress, Refusal> {
        self.known.get(name).ok_or_else(|| Refusal::NoSuchNode(abbreviate(name)))
    }

    /// The nodes that are being drained or have been, by name.
    pub fn drain_states(&self) -> &BTreeMap<String, DrainState> {
        &self.maintenance.drain_states
    }

    /// The serial number of the request to balance that is under way, which tells it from earlier requests.
    pub fn balancing(&self) -> Option<u64> {
        self.maintenance.balancing
    }

    pub(crate) fn register(&mut self, node: NodeAddress) {
        self.known.change(|known| known.insert(node.name.clone(), node));
    }

    /// After this, no leader waits for the node or counts on its replicas.
    pub(crate) fn forget(&mut self, name: &str) {
        self.maintenance.drain_states.remove(name);
        self.known.change(|known| known.remove(name));
    }

    pub(crate) fn drain(&mut self, name: String) -> Result<(), Refusal> {
        self.get(&name)?;
        self.maintenance.drain_states.entry(name).or_insert(DrainState::Draining);
        Ok(())
    }

    pub(crate) fn undrain(&mut self, name: &str) -> Result<(), Refusal> {
        self.get(name)?;
        self.maintenance.drain_states.remove(name);
        Ok(())
    }

    pub(crate) fn finish_drain(&mut self, name: &str) {
        if let Some(state) = self.maintenance.drain_states.get_mut(name) {
            *state = DrainState::Drained;
        }
    }

    pub(crate) fn start_balancing(&mut self, serial: u64) {
        self.maintenance.balancing = Some(serial);
    }

    pub(crate) fn stop_balancing(&mut self) {
        self.maintenance.balancing = None;
    }

    /// Has no effect if a later request to balance has replaced the one with this serial number.
    pub(crate) fn finish_balancing(&mut self, serial: u64) {
        self.maintenance.balancing.take_if(|asked| *asked == serial);
    }
}
