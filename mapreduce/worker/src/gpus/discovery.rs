//! Finds a machine's GPUs, and the names by which CUDA knows them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::VISIBLE_VARIABLE;

const NVIDIA_MAJOR: u32 = 195;
/// It has a folder for each GPU.
const NVIDIA_DRIVER_FOLDER: &str = "/proc/driver/nvidia/gpus";
const NVIDIA_DRIVER_DEVICES: &[&str] = &["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Absent for one that is known only from `CUDA_VISIBLE_DEVICES`.
    pub device: Option<PathBuf>,
    /// What selects it in `CUDA_VISIBLE_DEVICES`, whichever other GPUs a process can open.
    pub cuda_name: Option<String>,
}

impl Gpu {
    pub fn of_device(device: PathBuf) -> Self {
        let number = device.metadata().map(|file| file.rdev()).ok().filter(|&it| rustix::fs::major(it) == NVIDIA_MAJOR);
        let cuda_name = number.and_then(|number| {
            let folders = fs::read_dir(NVIDIA_DRIVER_FOLDER).ok()?.flatten();
            let mut texts = folders.filter_map(|folder| fs::read_to_string(folder.path().join("information")).ok());
            texts.find_map(|text| uuid_in(&text, rustix::fs::minor(number)))
        });
        Self { device: Some(device), cuda_name }
    }

    /// Those that this process's `CUDA_VISIBLE_DEVICES` names, or else all that are installed.
    pub fn of_this_process() -> Vec<Self> {
        match std::env::var(VISIBLE_VARIABLE) {
            Ok(list) => Self::named_in(&list),
            Err(_) => installed_devices().into_iter().map(Self::of_device).collect(),
        }
    }

    /// As for CUDA, the list ends before the first entry that names no GPU, such as `-1`.
    fn named_in(list: &str) -> Vec<Self> {
        let is_name = |name: &&str| name.parse::<u32>().is_ok() || name.starts_with("GPU-") || name.starts_with("MIG-");
        let mut gpus = Vec::new();
        for name in list.split(',').map(str::trim).take_while(is_name) {
            let gpu = Self { device: None, cuda_name: Some(name.to_owned()) };
            if !gpus.contains(&gpu) {
                gpus.push(gpu);
            }
        }
        gpus
    }
}

/// The device files of NVIDIA's GPUs, in order.
pub fn installed_devices() -> Vec<PathBuf> {
    devices_in("/dev".as_ref())
}

/// The devices that every user of an NVIDIA GPU needs besides, of those that exist.
pub fn driver_devices() -> Vec<PathBuf> {
    NVIDIA_DRIVER_DEVICES.iter().map(PathBuf::from).filter(|device| device.exists()).collect()
}

fn devices_in(folder: &Path) -> Vec<PathBuf> {
    let numbered =
        |entry: fs::DirEntry| Some((entry.file_name().to_str()?.strip_prefix("nvidia")?.parse().ok()?, entry.path()));
    let mut found: Vec<(u32, _)> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(numbered).collect();
    found.sort();
    found.into_iter().map(|(_, device)| device).collect()
}

/// The UUID in the driver's description of a GPU, if that is the one with this minor device number. The driver prints
/// question marks for one that it does not know yet.
fn uuid_in(information: &str, minor: u32) -> Option<String> {
    let field = |name: &str| information.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let uuid = field("GPU UUID:").filter(|uuid| uuid.starts_with("GPU-") && !uuid.contains('?'))?;
    (field("Device Minor:")?.parse() == Ok(minor)).then(|| uuid.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbered_devices_are_gpus() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["nvidia10", "nvidia2", "nvidiactl", "nvidia-uvm", "nvidia-1", "null"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(devices_in(folder.path()), ["nvidia2", "nvidia10"].map(|name| folder.path().join(name)));
    }

    #[test]
    fn a_uuid_is_found_by_the_minor_number() {
        let text = "Model: \t\t Example\nGPU UUID: \t GPU-12ab-34cd\nBus Type: \t PCIe\nDevice Minor: \t 2\n";
        assert_eq!([2, 0].map(|minor| uuid_in(text, minor)), [Some("GPU-12ab-34cd".to_owned()), None]);
        assert_eq!(uuid_in(&text.replace("12ab", "????"), 2), None);
    }

    #[test]
    fn a_list_of_visible_devices_is_read_as_cuda_reads_it() {
        let names = |list| Vec::from_iter(Gpu::named_in(list).into_iter().filter_map(|gpu| gpu.cuda_name));
        assert_eq!(names("3, GPU-1a,3,-1,4"), ["3", "GPU-1a"]);
        assert!(names("").is_empty() && names("NoDevFiles").is_empty());
    }
}
