//! A worker's GPUs. The leader only counts them, and the worker chooses which ones each attempt gets.

mod discovery;
mod pool;

pub use self::discovery::{Gpu, driver_devices, installed_devices};
pub(crate) use self::pool::{GpuLease, GpuLocks, GpuPool};

const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
const DEVICES_VARIABLE: &str = "CHUNKMILL_GPU_DEVICES";
