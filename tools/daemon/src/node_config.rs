//! The `[node]` table of `daemon.toml`. Every key may be left out.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use chunkmill_common::units;
use chunkmill_dfs_protocol::TooLong;
use chunkmill_mapreduce_protocol::labels::Labels;
use chunkmill_mapreduce_protocol::resources::{MAX_GPUS, Resources};
use chunkmill_mapreduce_worker::confinement::ConfinementPolicy;
use chunkmill_mapreduce_worker::gpus::{Gpu, installed_devices};
use chunkmill_mapreduce_worker::limits::LimitSettings;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::folders;

const DEFAULT_RACK: &str = "default";
const MAX_RACK_BYTES: usize = 64;
const MAX_DISKS: usize = 128;
const MAX_TASK_PATHS: usize = 256;
const MAX_PATH_BYTES: usize = 4096;
const MAX_SLOTS: u32 = 4096;
const MIN_MEMORY: u64 = 1 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct NodeConfig {
    pub rack: Option<String>,
    /// A folder on each data disk.
    pub disks: Option<Vec<PathBuf>>,
    /// The most that its replicas take in all, if less than its disks hold.
    pub capacity: Option<Size>,
    /// The cores that tasks share.
    pub slots: Option<NonZeroU32>,
    /// The memory that tasks share.
    pub memory: Option<Size>,
    /// The most memory that tasks really use in all, if less than the machine can spare.
    pub memory_limit: Option<Size>,
    /// The most processes and threads that tasks have in all.
    pub process_limit: Option<u64>,
    /// The device file of each GPU that tasks share.
    pub gpus: Option<Vec<PathBuf>>,
    /// What jobs may require of a node.
    pub labels: Option<Labels>,
    /// What tasks may read and run, besides the system's folders.
    pub task_read: Option<Vec<PathBuf>>,
    /// What tasks may write as well as read.
    pub task_write: Option<Vec<PathBuf>>,
    /// Users' tasks run even if this machine cannot confine them.
    pub allow_unconfined: Option<bool>,
}

impl NodeConfig {
    pub fn rack(&self) -> &str {
        self.rack.as_deref().unwrap_or(DEFAULT_RACK)
    }

    /// Where the replicas lie, for the node whose own folder is `folder`.
    pub fn disk_folders(&self, folder: &Path) -> Vec<PathBuf> {
        let resolve = |disk: &PathBuf| PathBuf::from_iter(folder.join(disk).components());
        self.disks.as_ref().map_or_else(|| vec![folder.to_owned()], |disks| disks.iter().map(resolve).collect())
    }

    pub fn resources(&self) -> Resources {
        let machine = Resources::of_this_machine();
        let memory_bytes = self.memory.map_or(machine.memory_bytes, |size| size.0);
        Resources {
            cores: self.slots.map_or(machine.cores, NonZeroU32::get),
            memory_bytes: memory_bytes.min(self.memory_limit.map_or(u64::MAX, |size| size.0)),
            ..machine
        }
    }

    pub fn limits(&self) -> LimitSettings {
        LimitSettings { memory_bytes: self.memory_limit.map(|size| size.0), processes: self.process_limit }
    }

    /// The GPUs for the tasks of the node whose own folder is `folder`. The nodes of a local cluster all find the same
    /// ones, so only the first takes them. A node that has lost a GPU still serves its files.
    pub fn offered_gpus(&self, folder: &Path) -> Vec<Gpu> {
        if self.gpus.is_none() && is_in_local_cluster(folder) && !folder.ends_with("node-1") {
            return Vec::new();
        }
        for missing in self.gpus.iter().flatten().filter(|device| !device.exists()) {
            tracing::warn!("gpus lists {}, which is not there; the node goes on without it", missing.display());
        }
        self.gpu_devices().into_iter().map(Gpu::of_device).collect()
    }

    /// The real paths of those that exist.
    fn gpu_devices(&self) -> Vec<PathBuf> {
        let devices = self.gpus.clone().unwrap_or_else(installed_devices);
        devices.iter().filter_map(|device| device.canonicalize().ok()).collect()
    }

    pub fn check(&self, folder: &Path) -> anyhow::Result<()> {
        let (rack, disks) = (self.rack(), self.disk_folders(folder));
        ensure!(
            (1..=MAX_RACK_BYTES).contains(&rack.len()) && rack.trim() == rack && !rack.contains(char::is_control),
            "rack cannot be {rack:?}; give a name of up to {MAX_RACK_BYTES} bytes, with no space at either end"
        );
        ensure!(
            (1..=MAX_DISKS).contains(&disks.len()),
            "disks lists {} folders; list 1 to {MAX_DISKS}, or leave it out to use the node's own folder",
            disks.len()
        );
        if let Some(disk) = self.disks.iter().flatten().find(|disk| disk.starts_with("~")) {
            bail!("disks lists {}, and ~ means nothing here; write the whole path", disk.display());
        }
        disks.iter().try_for_each(|disk| TooLong::check("a disk's path", disk.as_os_str().len(), MAX_PATH_BYTES))?;
        if let Some((_, disk)) = disks.iter().enumerate().find(|(index, disk)| disks[..*index].contains(disk)) {
            bail!("disks lists {} twice; list it once", disk.display());
        }
        ensure!(self.slots.is_none_or(|slots| slots.get() <= MAX_SLOTS), "slots is too high; the limit is {MAX_SLOTS}");
        ensure!(
            self.memory.is_none_or(|size| size.0 >= MIN_MEMORY),
            "no task runs in less than 1MiB; give memory a unit, as in \"64GiB\""
        );
        self.limits().check()?;
        self.labels.iter().try_for_each(Labels::check)?;
        self.check_gpus()?;
        self.check_task_paths()
    }

    fn check_gpus(&self) -> anyhow::Result<()> {
        let Some(devices) = &self.gpus else { return Ok(()) };
        ensure!(devices.len() <= MAX_GPUS as usize, "gpus lists {} devices; the limit is {MAX_GPUS}", devices.len());
        let mut seen = BTreeSet::new();
        for device in devices {
            let shown = device.display();
            TooLong::check("a GPU's path", device.as_os_str().len(), MAX_PATH_BYTES)?;
            ensure!(
                device.is_absolute() && !device.is_dir() && !shown.to_string().contains(','),
                "gpus lists {shown}; give the whole path of a device file, with no comma, such as /dev/nvidia0"
            );
            let real = device.canonicalize().unwrap_or_else(|_| device.clone());
            ensure!(seen.insert(real), "gpus lists {shown} twice; list it once");
        }
        Ok(())
    }

    fn check_task_paths(&self) -> anyhow::Result<()> {
        for (key, paths) in [("task-read", &self.task_read), ("task-write", &self.task_write)] {
            let paths = paths.as_deref().unwrap_or_default();
            ensure!(paths.len() <= MAX_TASK_PATHS, "{key} lists over {MAX_TASK_PATHS} paths; list folders above them");
            for path in paths {
                let shown = path.display();
                TooLong::check("a path for tasks", path.as_os_str().len(), MAX_PATH_BYTES)?;
                ensure!(path.is_absolute(), "{key} lists {shown}; write the whole path, from /");
                // A task could replace this path with a link, and so choose what the next task can access.
                if let Some(above) = self.task_write.iter().flatten().find(|it| *it != path && path.starts_with(it)) {
                    bail!("{key} lists {shown}, which tasks have already through {}; leave one out", above.display());
                }
            }
        }
        Ok(())
    }

    /// What tasks may use, on the node whose own folder is `folder`.
    pub fn task_policy(&self, folder: &Path) -> ConfinementPolicy {
        ConfinementPolicy {
            readable: self.task_read.clone().unwrap_or_default(),
            writable: self.task_write.clone().unwrap_or_default(),
            hidden: folders::hidden_from_tasks(folder, self.disk_folders(folder)),
            gpus: self.gpu_devices(),
            allow_unconfined: self.allow_unconfined.unwrap_or_default(),
            is_local: is_in_local_cluster(folder),
        }
    }
}

fn is_in_local_cluster(node_folder: &Path) -> bool {
    node_folder.parent().is_some_and(folders::is_local_cluster)
}

/// Written `"64GiB"`, or as a bare number of bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(bytes) => bytes.to_string(),
            _ => String::new(),
        };
        units::parse_size(text.trim()).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let steps = (self.0.trailing_zeros() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][steps as usize];
        serializer.collect_str(&format_args!("{}{unit}", self.0 >> (10 * steps)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> anyhow::Result<NodeConfig> {
        let config: NodeConfig = toml::from_str(text)?;
        config.check(Path::new("/node")).map(|()| config)
    }

    #[test]
    fn every_key_is_optional_and_sizes_have_units() {
        let plain = load("").unwrap();
        assert_eq!((plain.rack(), plain.disk_folders(Path::new("/node"))), ("default", vec!["/node".into()]));
        assert_eq!(plain.resources(), Resources::of_this_machine());

        let full = load("disks = ['.', '/mnt/a/']\nslots = 3\nmemory = '64 gib'\ncapacity = 1500").unwrap();
        assert_eq!(full.disk_folders(Path::new("/node")), ["/node", "/mnt/a"].map(PathBuf::from));
        assert_eq!(full.resources(), Resources { cores: 3, memory_bytes: 64 << 30, gpus: 0 });
        let saved = toml::to_string(&full).unwrap();
        assert!(saved.contains("memory = \"64GiB\"") && load(&saved).unwrap() == full, "{saved}");
    }

    #[test]
    fn mistakes_are_named() {
        for (text, said) in [
            ("memory-limit = 4096", "memory-limit must be a size of at least 32MiB"),
            ("process-limit = 0", "process-limit must be a number from 32"),
            ("slot = 1", "unknown field `slot`"),
            ("slots = 0", "nonzero"),
            ("memory = 64", "give memory a unit"),
            ("capacity = 'lots'", "such as 500, 64KiB"),
            ("capacity = -1", "such as 500, 64KiB"),
            ("rack = ''", "rack cannot be"),
            ("disks = []", "leave it out"),
            ("disks = ['~/data']", "whole path"),
            ("disks = ['/node/a', 'a/']", "/node/a twice"),
            ("gpus = ['nvidia0']", "whole path of a device file"),
            ("gpus = ['/dev']", "whole path of a device file"),
            ("gpus = ['/dev/null', '/dev/../dev/null']", "twice"),
            ("labels = { zone = 'a b' }", "cannot be a label's key or value"),
            ("task-read = ['~/venv']", "whole path"),
            ("task-read = ['/srv/a']\ntask-write = ['/srv']", "already through /srv"),
        ] {
            let message = load(text).err().expect(text).to_string();
            assert!(message.contains(said), "{text}: {message}");
        }
    }
}
