//! Leases GPUs to attempts, and lets only one task process at a time have each.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::discovery::Gpu;
use super::{DEVICES_VARIABLE, VISIBLE_VARIABLE};

/// A GPU is known by its index here.
pub struct GpuPool {
    gpus: Vec<Gpu>,
    free: watch::Sender<BTreeSet<usize>>,
    process_locks: Vec<Arc<Mutex<()>>>,
}

/// An attempt's GPUs, which are free again when this is dropped.
pub struct GpuLease {
    pool: Arc<GpuPool>,
    indexes: Vec<usize>,
}

/// A process's GPUs. A process that waits for another run keeps them beyond its attempt's lease.
pub struct GpuLocks {
    pub indexes: Vec<usize>,
    _guards: Vec<OwnedMutexGuard<()>>,
}

impl GpuPool {
    pub fn new(gpus: Vec<Gpu>) -> Arc<Self> {
        let process_locks = gpus.iter().map(|_| Arc::default()).collect();
        Arc::new(Self { free: watch::Sender::new((0..gpus.len()).collect()), process_locks, gpus })
    }

    pub fn empty_lease(self: &Arc<Self>) -> GpuLease {
        GpuLease { pool: self.clone(), indexes: Vec::new() }
    }

    /// Waits for free GPUs, since the leader gives a killed attempt's away before that has ended. A replay may ask for
    /// more than there are, and gets them all.
    ///
    /// `warm` lists the GPUs of each idle process, and whether that is of the attempt's job.
    pub async fn lease(self: &Arc<Self>, count: usize, warm: &[(bool, Vec<usize>)]) -> GpuLease {
        let (count, mut lease, mut changes) = (count.min(self.gpus.len()), self.empty_lease(), self.free.subscribe());
        while lease.indexes.len() < count {
            drop(changes.wait_for(|free| free.len() >= count).await);
            self.free.send_modify(|free| {
                lease.indexes = choose(free, count, warm).unwrap_or_default();
                free.retain(|index| !lease.indexes.contains(index));
            });
        }
        lease
    }
}

/// Prefers the GPUs on which the job has a process, with its model loaded, and then those on which no job has.
fn choose(free: &BTreeSet<usize>, count: usize, warm: &[(bool, Vec<usize>)]) -> Option<Vec<usize>> {
    let is_usable = |gpus: &[usize]| gpus.len() == count && gpus.iter().all(|index| free.contains(index));
    if let Some((_, gpus)) = warm.iter().find(|(is_own, gpus)| *is_own && is_usable(gpus)) {
        return Some(gpus.clone());
    }
    let mut ranked = Vec::from_iter(free.iter().copied());
    ranked.sort_by_key(|index| warm.iter().any(|(_, gpus)| gpus.contains(index)));
    let mut chosen = ranked.get(..count)?.to_vec();
    chosen.sort_unstable();
    Some(chosen)
}

impl GpuLease {
    pub fn devices(&self) -> Vec<PathBuf> {
        self.indexes.iter().filter_map(|&index| self.pool.gpus[index].device.clone()).collect()
    }

    /// The variables that tell a task of its GPUs. CUDA numbers only those that it can open, so it matters whether the
    /// task `is_confined` to these.
    pub fn variables(&self, is_confined: bool) -> Vec<(OsString, OsString)> {
        // Such a task may use whichever GPUs it finds, as any other program of its user's may.
        if self.pool.gpus.is_empty() || (self.indexes.is_empty() && !is_confined) {
            return Vec::new();
        }
        let name = |(position, &index): (usize, &usize)| {
            let number = if is_confined { position } else { index };
            self.pool.gpus[index].cuda_name.clone().unwrap_or_else(|| number.to_string())
        };
        let names = Vec::from_iter(self.indexes.iter().enumerate().map(name)).join(",");
        let devices = Vec::from_iter(self.devices().into_iter().map(PathBuf::into_os_string)).join(OsStr::new(","));
        vec![(VISIBLE_VARIABLE.into(), names.into()), (DEVICES_VARIABLE.into(), devices)]
    }

    pub fn overlaps(&self, locks: &GpuLocks) -> bool {
        self.indexes.iter().any(|index| locks.indexes.contains(index))
    }

    /// Blocks until the last process that had any of these GPUs has ended.
    pub fn lock_for_process(&self) -> GpuLocks {
        let lock = |&index: &usize| self.pool.process_locks[index].clone().blocking_lock_owned();
        GpuLocks { indexes: self.indexes.clone(), _guards: self.indexes.iter().map(lock).collect() }
    }
}

impl Drop for GpuLease {
    fn drop(&mut self) {
        if !self.indexes.is_empty() {
            self.pool.free.send_modify(|free| free.extend(&self.indexes));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_job_returns_to_its_own_process_and_spares_those_of_others() {
        let (free, warm) = (BTreeSet::from([0, 1, 2, 3]), [(false, vec![0]), (true, vec![4]), (true, vec![2])]);
        assert_eq!(choose(&free, 1, &warm), Some(vec![2]));
        assert_eq!(choose(&free, 2, &warm), Some(vec![1, 3]));
        assert_eq!(choose(&free, 5, &warm), None);
    }

    #[test]
    fn a_lease_waits_for_its_gpus_and_numbers_them_as_its_task_finds_them() {
        let pool = GpuPool::new(["/a", "/b"].map(|path| Gpu { device: Some(path.into()), cuda_name: None }).into());
        let [first, second] = [(); 2].map(|()| pool.lease(1, &[]).now_or_never().unwrap());
        let values = |lease: &GpuLease, confined| Vec::from_iter(lease.variables(confined).into_iter().map(|it| it.1));
        assert_eq!([values(&second, true), values(&second, false)], [["0", "/b"], ["1", "/b"]]);

        let mut both = Box::pin(pool.lease(2, &[]));
        drop(first);
        assert!((&mut both).now_or_never().is_none());
        drop(second);
        assert_eq!(values(&both.now_or_never().unwrap(), true), ["0,1", "/a,/b"]);
    }
}
