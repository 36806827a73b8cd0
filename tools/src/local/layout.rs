//! What a local cluster consists of, as `local.toml` remembers it, and how options change that.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::cli::units;
use crate::daemon::{NodeConfig, Size};

/// The options of `local up`. One that is left out keeps its last value.
#[derive(Default, clap::Args)]
pub struct Options {
    /// How many masters: 1, or 3 or 5 to survive the loss of one or two [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_masters)]
    masters: Option<usize>,
    /// How many nodes, up to 200; a larger number than before adds nodes [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=200))]
    nodes: Option<u16>,
    /// How many racks the nodes are dealt into [default: 1]
    #[arg(long, value_name = "N")]
    racks: Option<NonZeroU32>,
    /// How many tasks a node runs at once [default: this machine's cores, shared among the nodes]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU32>,
    /// The memory that the tasks of one node share [default: four fifths of this machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// The most that each node stores, such as 10GiB [default: what the disk holds]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    capacity: Option<u64>,
    /// A cluster setting, such as chunk-size=1MiB; "chunkmill set" lists them all
    #[arg(long, value_name = "KEY=VALUE", value_parser = units::parse_setting)]
    set: Vec<(String, String)>,
}

fn parse_masters(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|count| [1, 3, 5].contains(count)).ok_or("a cluster has 1, 3 or 5 masters")
}

fn parse_memory(text: &str) -> anyhow::Result<u64> {
    let bytes = units::parse_size(text).map_err(anyhow::Error::msg)?;
    NodeConfig { memory: Some(Size(bytes)), ..NodeConfig::default() }.check("/".as_ref()).map(|()| bytes)
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Layout {
    /// Set once the masters have their first log. It is never made again: an empty one would hide every file.
    pub formed: bool,
    pub master_ports: Vec<u16>,
    pub node_ports: Vec<u16>,
    #[serde(default)]
    pub revoked: BTreeSet<String>,
    racks: Option<NonZeroU32>,
    slots: Option<NonZeroU32>,
    memory: Option<u64>,
    capacity: Option<u64>,
    /// Those that have yet to reach the masters, who then keep them.
    pub settings: BTreeMap<String, String>,
}

impl Layout {
    /// Takes the options in, with a port from `free_port` for each new process.
    pub fn apply(&mut self, options: Options, free_port: impl Fn(&Self) -> anyhow::Result<u16>) -> anyhow::Result<()> {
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
        self.settings.extend(options.set);
        Ok(())
    }

    pub fn uses_port(&self, port: u16) -> bool {
        self.master_ports.contains(&port) || self.node_ports.contains(&port)
    }

    /// The masters, then the nodes, on a machine with so many cores.
    pub fn members(&self, cores: NonZeroU32) -> Vec<Member> {
        let masters = (1..).zip(&self.master_ports).map(|(number, &port)| Member {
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
            Member { name: format!("node-{}", index + 1), port, node: Some(node) }
        });
        masters.chain(nodes).collect()
    }
}

/// One process of a local cluster.
pub struct Member {
    pub name: String,
    pub port: u16,
    /// A master has none.
    pub node: Option<NodeConfig>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(layout: &mut Layout, options: Options) -> anyhow::Result<()> {
        layout.apply(options, |layout| Ok((1..).find(|&port| !layout.uses_port(port)).unwrap()))
    }

    #[test]
    fn options_are_remembered_and_racks_are_dealt_in_turn() {
        let mut layout = Layout::default();
        apply(&mut layout, Options { racks: NonZeroU32::new(2), ..Options::default() }).unwrap();
        apply(&mut layout, Options { nodes: Some(4), ..Options::default() }).unwrap();
        let members = layout.members(NonZeroU32::new(9).unwrap());
        let nodes = members.iter().filter_map(|member| member.node.as_ref().map(|node| (member, node)));
        let seen: Vec<_> = nodes
            .map(|(member, node)| format!("{} {} {} {}", member.name, member.port, node.rack(), node.slots.unwrap()))
            .collect();
        assert_eq!(seen, ["node-1 2 rack-1 3", "node-2 3 rack-2 3", "node-3 4 rack-1 3", "node-4 5 rack-2 3"]);
    }

    #[test]
    fn nodes_cannot_go_and_masters_cannot_change() {
        let mut layout = Layout::default();
        apply(&mut layout, Options::default()).unwrap();
        assert!(apply(&mut layout, Options { nodes: Some(2), ..Options::default() }).is_err());
        assert!(apply(&mut layout, Options { masters: Some(3), ..Options::default() }).is_err());
    }
}
