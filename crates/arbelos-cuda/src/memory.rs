//! Memory on the GPU. What is freed is kept for the next of its size, since the driver is slow to
//! give it. All work is on one stream, so a block can be used again at once.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arbelos_ir::sync::lock;
use arbelos_ir::{Result, fail};

use crate::driver::Device;

/// No more than one part in so many of the GPU's memory waits to be used again.
const KEPT_SHARE: usize = 16;

struct Kept {
    by_size: BTreeMap<usize, Vec<u64>>,
    bytes: usize,
}

static KEPT: Mutex<Kept> = Mutex::new(Kept { by_size: BTreeMap::new(), bytes: 0 });

fn free_kept(device: &Device, kept: &mut Kept) {
    kept.bytes = 0;
    for pointer in std::mem::take(&mut kept.by_size).into_values().flatten() {
        // SAFETY: the block is ours, and the driver waits for what still uses it.
        device.code(|driver| unsafe { (driver.cuMemFree_v2)(pointer) });
    }
}

pub(crate) struct Memory {
    pub pointer: u64,
    size: usize,
    /// What keeps it alive, if it is another library's. We never write to that.
    producer: Option<Box<dyn Any + Send + Sync>>,
    /// Whether another library has seen it, and so may have work on it in a stream of its own.
    pub is_exported: AtomicBool,
}

impl Memory {
    /// Its contents are not defined.
    pub fn new(bytes: usize) -> Result<Memory> {
        let device = Device::get()?;
        // Sizes come in eighths of a power of two, so that a count that varies finds a block.
        let size = bytes.clamp(256, 1 << 60);
        let size = size.next_multiple_of(1 << (size.ilog2() - 3).min(24));
        let made =
            |pointer| Ok(Memory { pointer, size, producer: None, is_exported: false.into() });
        let (mut kept, mut pointer) = (lock(&KEPT), 0);
        if let Some(pointer) = kept.by_size.get_mut(&size).and_then(Vec::pop) {
            kept.bytes -= size;
            return made(pointer);
        }
        for _ in 0..2 {
            // SAFETY: the pointer is to a live word.
            if device.code(|driver| unsafe { (driver.cuMemAlloc_v2)(&mut pointer, size) }) == 0 {
                return made(pointer);
            }
            free_kept(device, &mut kept);
        }
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live sizes.
        device.call("allocate memory", |driver| unsafe {
            (driver.cuMemGetInfo_v2)(&mut free, &mut total)
        })?;
        let [size, free, total] = [size, free, total].map(|bytes| bytes >> 20);
        fail!(
            Device,
            "the GPU has too little memory: {size} MiB more are needed, and {free} of {total} are free.\nFree other arrays on the GPU, or use a smaller batch."
        )
    }

    pub fn borrowed(pointer: u64, producer: Box<dyn Any + Send + Sync>) -> Memory {
        Memory { pointer, size: 0, producer: Some(producer), is_exported: false.into() }
    }

    pub fn is_ours(&self) -> bool {
        self.producer.is_none()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Ok(device) = Device::get() else { return };
        if self.is_exported.load(Relaxed) {
            // SAFETY: it only waits.
            device.code(|driver| unsafe { (driver.cuCtxSynchronize)() });
        }
        if !self.is_ours() {
            // The producer may hand it to another stream at once.
            return drop(crate::synchronise(&|| Ok(())));
        }
        let mut kept = lock(&KEPT);
        kept.by_size.entry(self.size).or_default().push(self.pointer);
        kept.bytes += self.size;
        if kept.bytes > device.bytes / KEPT_SHARE {
            free_kept(device, &mut kept);
        }
    }
}
