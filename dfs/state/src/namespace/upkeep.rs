//! What administrators have asked for, kept in the log so that any leader carries it on.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};

use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::path::opening;
use crate::{Departure, NodeAddress, Operation, Refusal};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Errands {
    departures: BTreeMap<String, Departure>,
    /// Tells each request to balance from the one before.
    balancing: Option<u64>,
}

impl Namespace {
    pub fn departures(&self) -> &BTreeMap<String, Departure> {
        &self.errands.departures
    }

    pub fn balancing(&self) -> Option<u64> {
        self.errands.balancing
    }

    pub fn known_node(&self, name: &str) -> Result<&NodeAddress, Refusal> {
        self.nodes.get(name).ok_or_else(|| Refusal::NoSuchNode(opening(name)))
    }

    pub(super) fn operate(&mut self, operation: Operation) -> Result<(), Refusal> {
        if let Operation::Drain(name) | Operation::Undrain(name) = &operation {
            self.known_node(name)?;
        }
        match operation {
            Operation::Set(pairs) => {
                let mut settings = self.settings;
                for (key, value) in pairs {
                    settings.set(&key, &value).map_err(|error| Refusal::Invalid(error.to_string()))?;
                }
                self.settings = settings;
            }
            Operation::Drain(name) => drop(self.errands.departures.entry(name).or_insert(Departure::Draining)),
            Operation::Undrain(name) => drop(self.errands.departures.remove(&name)),
            Operation::Balance if self.in_safe_mode() => return Err(Refusal::SafeMode),
            Operation::Balance => self.errands.balancing = Some(self.mark().serial),
            Operation::StopBalancing => self.errands.balancing = None,
        }
        Ok(())
    }

    /// A node that was forgotten stays so, even if a heartbeat of its was on the way.
    pub(super) fn register_node(&mut self, node: NodeAddress) {
        if !self.member(&node.name).is_some_and(|member| member.revoked) {
            self.nodes.change(|nodes| nodes.insert(node.name.clone(), node));
        }
    }

    /// No leader waits for it any more, or counts on its replicas.
    pub(super) fn forget_node(&mut self, name: &str) {
        self.errands.departures.remove(name);
        self.nodes.change(|nodes| nodes.remove(name));
    }

    pub(super) fn finish_drain(&mut self, name: &str) {
        if let Some(departure) = self.errands.departures.get_mut(name) {
            *departure = Departure::Drained;
        }
    }

    pub(super) fn finish_balancing(&mut self, serial: u64) {
        self.errands.balancing.take_if(|asked| *asked == serial);
    }
}
