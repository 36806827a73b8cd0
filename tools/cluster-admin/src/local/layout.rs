//! What a local cluster consists of, as `local.toml` remembers it, and how options change that.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use anyhow::ensure;
use chunkmill_daemon::{NodeConfig, Size};
use serde::{Deserialize, Serialize};

/// What to change about a local cluster. An option that is left out keeps its last value.
#[derive(Clone, Debug, Default)]
pub struct LocalOptions {
    /// How many masters: 1, 3 or 5. It cannot change later.
    pub masters: Option<usize>,
    /// How many nodes. It can only grow.
    pub nodes: Option<u16>,
    /// How many racks the nodes are spread over.
    pub racks: Option<NonZeroU32>,
    /// How many tasks each node runs at once.
    pub slots: Option<NonZeroU32>,
    /// The bytes of memory that the tasks of one node share.
    pub memory: Option<u64>,
    /// The most bytes that each node stores.
    pub capacity: Option<u64>,
    /// Cluster settings, as keys and values.
    pub settings: Vec<(String, String)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct LocalLayout {
    /// Set once the masters have their first log. That log is never made again, since an empty one would hide every
    /// file.
    pub formed: bool,
    pub master_ports: Vec<u16>,
    pub node_ports: Vec<u16>,
    #[serde(default)]
    pub revoked: BTreeSet<String>,
    racks: Option<NonZeroU32>,
    slots: Option<NonZeroU32>,
    memory: Option<u64>,
    capacity: Option<u64>,
    /// The settings that have not been sent to the masters yet. The masters keep them from then on.
    pub settings: BTreeMap<String, String>,
}

impl LocalLayout {
    /// Takes the options in, with a port from `free_port` for each new process.
    pub fn apply(
        &mut self,
        options: LocalOptions,
        free_port: impl Fn(&Self) -> anyhow::Result<u16>,
    ) -> anyhow::Result<()> {
        let (had_masters, had_nodes) = (self.master_ports.len(), self.node_ports.len());
        let masters = options.masters.unwrap_or(had_masters.max(1));
        let nodes = options.nodes.map_or(if had_nodes == 0 { 3 } else { had_nodes }, usize::from);
        ensure!(
            had_masters == 0 || masters == had_masters,
            "it was made with --masters {had_masters}, which cannot change; leave the option out, or use another --dir"
        );
        ensure!(
            nodes >= had_nodes,
            "it has {had_nodes} nodes, and dropping some could lose data; leave --nodes out, or use another --dir"
        );
        while self.master_ports.len() < masters {
            self.master_ports.push(free_port(self)?);
        }
        while self.node_ports.len() < nodes {
            self.node_ports.push(free_port(self)?);
        }
        self.racks = options.racks.or(self.racks);
        self.slots = options.slots.or(self.slots);
        self.memory = options.memory.or(self.memory);
        self.capacity = options.capacity.or(self.capacity);
        self.settings.extend(options.settings);
        Ok(())
    }

    pub fn uses_port(&self, port: u16) -> bool {
        self.master_ports.contains(&port) || self.node_ports.contains(&port)
    }

    /// The masters, then the nodes, on a machine with so many cores.
    pub fn members(&self, cores: NonZeroU32) -> Vec<LocalDaemon> {
        let masters = (1..).zip(&self.master_ports).map(|(number, &port)| LocalDaemon {
            name: format!("master-{number}"),
            port,
            node: None,
        });
        let share = NonZeroU32::new(self.node_ports.len() as u32).map_or(cores, |nodes| cores.div_ceil(nodes));
        let nodes = (0..).zip(&self.node_ports).map(|(index, &port): (u32, _)| {
            let rack = format!("rack-{}", index % self.racks.unwrap_or(NonZeroU32::MIN) + 1);
            let node = NodeConfig {
                rack: Some(rack),
                capacity: self.capacity.map(Size),
                slots: self.slots.or(Some(share)),
                memory: self.memory.map(Size),
                ..NodeConfig::default()
            };
            LocalDaemon { name: format!("node-{}", index + 1), port, node: Some(node) }
        });
        masters.chain(nodes).collect()
    }
}

/// One process of a local cluster.
#[derive(Clone)]
pub struct LocalDaemon {
    pub name: String,
    pub port: u16,
    /// A master has none.
    pub node: Option<NodeConfig>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(layout: &mut LocalLayout, options: LocalOptions) -> anyhow::Result<()> {
        layout.apply(options, |layout| Ok((1..).find(|&port| !layout.uses_port(port)).unwrap()))
    }

    #[test]
    fn options_are_remembered_and_racks_are_dealt_in_turn() {
        let mut layout = LocalLayout::default();
        apply(&mut layout, LocalOptions { racks: NonZeroU32::new(2), ..LocalOptions::default() }).unwrap();
        apply(&mut layout, LocalOptions { nodes: Some(4), ..LocalOptions::default() }).unwrap();
        let members = layout.members(NonZeroU32::new(9).unwrap());
        let nodes = members.iter().filter_map(|member| member.node.as_ref().map(|node| (member, node)));
        let seen: Vec<_> = nodes
            .map(|(member, node)| format!("{} {} {} {}", member.name, member.port, node.rack(), node.slots.unwrap()))
            .collect();
        assert_eq!(seen, ["node-1 2 rack-1 3", "node-2 3 rack-2 3", "node-3 4 rack-1 3", "node-4 5 rack-2 3"]);
    }

    #[test]
    fn nodes_cannot_go_and_masters_cannot_change() {
        let mut layout = LocalLayout::default();
        apply(&mut layout, LocalOptions::default()).unwrap();
        assert!(apply(&mut layout, LocalOptions { nodes: Some(2), ..LocalOptions::default() }).is_err());
        assert!(apply(&mut layout, LocalOptions { masters: Some(3), ..LocalOptions::default() }).is_err());
    }
}
