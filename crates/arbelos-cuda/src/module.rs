//! Kernels that are loaded on the GPU.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::OnceLock;

use arbelos_ir::Result;
use arbelos_ir::sync::get_or_make;
use arbelos_source::c::cuda::{MAX_WORDS, PRELUDE};

use crate::compiler::Compiler;
use crate::driver::{Device, Handle};

/// The threads in a block, as the prelude declares.
pub(crate) const BLOCK: u64 = 128;
/// Each thread takes several instances beyond this many blocks.
const MAX_BLOCKS: u64 = 1 << 20;

pub(crate) struct Module(usize);

/// A kernel of a module that is still loaded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Entry(usize);

impl Module {
    pub fn new(source: &str) -> Result<Module> {
        let (image, mut module) = (Compiler::get()?.image(source)?, null_mut());
        // SAFETY: the image is whole as NVRTC made it, which the cache's hash vouches for.
        Device::get()?.call("load a kernel", |driver| unsafe {
            (driver.cuModuleLoadData)(&mut module, image.as_ptr())
        })?;
        Ok(Module(module as usize))
    }

    /// One of our own sources, which is compiled once.
    pub fn own(cell: &'static OnceLock<Module>, source: &str) -> Result<&'static Module> {
        get_or_make(cell, || Module::new(&format!("{PRELUDE}{source}")))
    }

    pub fn entry(&self, name: &str) -> Result<Entry> {
        let (name, mut function) = (CString::new(name).unwrap_or_default(), null_mut());
        // SAFETY: the module is loaded, and the name ends in a zero.
        Device::get()?.call("find a kernel", |driver| unsafe {
            (driver.cuModuleGetFunction)(&mut function, self.0 as Handle, name.as_ptr())
        })?;
        Ok(Entry(function as usize))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(device) = Device::get() {
            // SAFETY: nothing launches its kernels any more, and we wait for those that run.
            device.code(|driver| unsafe {
                (driver.cuCtxSynchronize)();
                (driver.cuModuleUnload)(self.0 as Handle)
            });
        }
    }
}

impl Entry {
    /// Starts whole blocks with at least so many threads, unless that is very many.
    ///
    /// # Safety
    /// `words` are what the kernel takes, and the memory that they point to is large enough.
    pub unsafe fn launch(self, threads: u64, words: &[u64]) -> Result<()> {
        if threads == 0 {
            return Ok(());
        }
        let mut all = [0u64; MAX_WORDS];
        all[..words.len()].copy_from_slice(words);
        let (blocks, mut parameters) =
            (threads.div_ceil(BLOCK).min(MAX_BLOCKS) as u32, [all.as_mut_ptr().cast()]);
        // SAFETY: the kernel has one parameter, of no more words than these, and they are copied.
        Device::get()?.call("launch a kernel", |driver| unsafe {
            (driver.cuLaunchKernel)(
                self.0 as Handle,
                blocks,
                1,
                1,
                BLOCK as u32,
                1,
                1,
                0,
                null_mut(),
                parameters.as_mut_ptr(),
                null_mut(),
            )
        })
    }
}
