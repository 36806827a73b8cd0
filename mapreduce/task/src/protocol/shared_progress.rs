//! A page of memory that a task writes and its worker reads, even after the task was killed or while it hangs.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};

const TEXT_BYTES: usize = 200;

#[repr(C)]
struct ProgressPage {
    phase: AtomicU64,
    record: AtomicU64,
    file_split: AtomicU64,
    offset: AtomicU64,
    heartbeats: AtomicU64,
    consumed_bytes: AtomicU64,
    key: SharedText,
    /// The worker sets it before the run.
    wants_element: AtomicU64,
    element: SharedText,
}

/// The start of a text.
#[repr(C)]
struct SharedText {
    length: AtomicU64,
    bytes: [AtomicU8; TEXT_BYTES],
}

impl SharedText {
    fn set(&self, text: &[u8]) {
        self.bytes.iter().zip(text).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        self.length.store(text.len().min(TEXT_BYTES) as u64, Relaxed);
    }

    fn get(&self) -> Vec<u8> {
        self.bytes.iter().take(self.length.load(Relaxed) as usize).map(|cell| cell.load(Relaxed)).collect()
    }
}

/// Whose code is running, and so whether a record can have caused a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The engine, set-up, tear-down or a combiner. No record can be the cause.
    Engine = 0,
    /// The user's map or reduce, on exactly the record at the position.
    Record = 1,
    /// The user's map or reduce, on the record at the position or a later one.
    Block = 2,
    /// A script, which has been fed the records before `record`. In a careful run the last starts at `offset`.
    Script = 3,
}

/// Where a task is in its input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub phase: Phase,
    /// As [`Selection`](super::Selection) numbers them. Dependable only in a careful run.
    pub record: u64,
    pub file_split: u32,
    pub offset: u64,
    /// In a careful reduce, the start of the key as people read it.
    pub key: Vec<u8>,
    /// The start of what a Python function was given last, if the worker has asked for it.
    pub element: Vec<u8>,
}

/// A task's position and progress, in memory that it shares with its worker.
#[derive(Debug)]
pub struct SharedProgress {
    page: NonNull<ProgressPage>,
    descriptor: OwnedFd,
}

// SAFETY: the page holds only atomics, and stays mapped until the value is dropped.
unsafe impl Send for SharedProgress {}
// SAFETY: as above.
unsafe impl Sync for SharedProgress {}

impl SharedProgress {
    /// Makes a zeroed page, sealed so that neither side can shrink it under the other.
    pub fn create() -> io::Result<Self> {
        let descriptor = rustix::fs::memfd_create("task-progress", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&descriptor, size_of::<ProgressPage>() as u64)?;
        rustix::fs::fcntl_add_seals(&descriptor, SealFlags::SHRINK | SealFlags::SEAL)?;
        Self::open(descriptor)
    }

    /// Maps the page that [`SharedProgress::create`] made in another process.
    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        if rustix::fs::fstat(&descriptor)?.st_size < size_of::<ProgressPage>() as i64 {
            return Err(io::Error::other("the shared page is too short"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so the mapping overlaps nothing.
        let address = unsafe {
            rustix::mm::mmap(ptr::null_mut(), size_of::<ProgressPage>(), access, MapFlags::SHARED, &descriptor, 0)?
        };
        let page = NonNull::new(address.cast()).ok_or_else(|| io::Error::other("the shared page has no address"))?;
        Ok(Self { page, descriptor })
    }

    #[inline]
    fn page(&self) -> &ProgressPage {
        // SAFETY: the mapping is aligned, long enough and alive, and any bytes are valid atomics.
        unsafe { self.page.as_ref() }
    }

    #[inline]
    pub fn set_phase(&self, phase: Phase) {
        self.page().phase.store(phase as u64, Relaxed);
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        match self.page().phase.load(Relaxed) {
            1 => Phase::Record,
            2 => Phase::Block,
            3 => Phase::Script,
            _ => Phase::Engine,
        }
    }

    #[inline]
    pub fn set_record(&self, record: u64, file_split: u32, offset: u64) {
        let page = self.page();
        page.record.store(record, Relaxed);
        page.file_split.store(file_split.into(), Relaxed);
        page.offset.store(offset, Relaxed);
    }

    pub fn set_key(&self, key: &[u8]) {
        self.page().key.set(key);
    }

    /// Asks the task to spend time on [`set_element`](Self::set_element).
    pub fn ask_for_element(&self) {
        self.page().wants_element.store(1, Relaxed);
    }

    pub fn wants_element(&self) -> bool {
        self.page().wants_element.load(Relaxed) != 0
    }

    pub fn set_element(&self, element: &[u8]) {
        self.page().element.set(element);
    }

    /// Shows that the task has read, written or reported something. Threads may race here: any change will do.
    #[inline]
    pub fn heartbeat(&self) {
        let heartbeats = &self.page().heartbeats;
        heartbeats.store(heartbeats.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Sets how many stored bytes of its file splits or segments the task has read.
    #[inline]
    pub fn set_consumed_bytes(&self, bytes: u64) {
        self.page().consumed_bytes.store(bytes, Relaxed);
    }

    pub fn consumed_bytes(&self) -> u64 {
        self.page().consumed_bytes.load(Relaxed)
    }

    /// A value that stays the same only while the task neither reads, writes, reports nor moves to another record.
    pub fn signs_of_life(&self) -> [u64; 4] {
        let page = self.page();
        [&page.heartbeats, &page.consumed_bytes, &page.record, &page.offset].map(|cell| cell.load(Relaxed))
    }

    /// Where the task is, or where it was when it died.
    pub fn position(&self) -> Position {
        let page = self.page();
        Position {
            phase: self.phase(),
            record: page.record.load(Relaxed),
            file_split: page.file_split.load(Relaxed) as u32,
            offset: page.offset.load(Relaxed),
            key: page.key.get(),
            element: page.element.get(),
        }
    }
}

impl AsFd for SharedProgress {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for SharedProgress {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and no reference to it outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.page.as_ptr().cast(), size_of::<ProgressPage>()) };
    }
}
