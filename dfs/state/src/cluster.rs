//! The nodes and the space of a cluster, and what administrators do with them.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::Usage;

/// Who and where a node is. Its name is the one in its certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeAddress {
    pub name: String,
    pub rack: String,
    pub address: SocketAddr,
}

impl NodeAddress {
    pub fn new(name: impl Into<String>, rack: impl Into<String>, address: SocketAddr) -> Self {
        Self { name: name.into(), rack: rack.into(), address }
    }
}

/// What the namespace holds, by purpose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Space {
    pub files: Usage,
    pub trash: Usage,
    /// Jobs' pinned input, programs and unpublished output.
    pub scratch: Usage,
}

/// It goes into the log, with settings in their normal spelling.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    /// Changes these settings, all or none, and leaves the others as they are.
    Set(Vec<(String, String)>),
    Drain(String),
    Undrain(String),
    Balance,
    StopBalancing,
}

/// How far a node is on its way out of the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    Draining,
    Drained,
}
