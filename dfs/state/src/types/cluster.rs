//! A node's address, and the space that a cluster's files take.

use alloc::string::String;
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
