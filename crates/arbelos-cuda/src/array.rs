//! Flat arrays on the GPU.

use std::any::Any;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arbelos_ir::{Buffer, Element, Result};

use crate::driver::Device;
use crate::memory::Memory;
use crate::module::{Entry, Module};

fn kernel(name: &str) -> Result<Entry> {
    static MODULE: OnceLock<Module> = OnceLock::new();
    Module::own(&MODULE, include_str!("kernels/arrays.cu"))?.entry(name)
}

/// Clones share their memory until one is written.
#[derive(Clone)]
pub struct DeviceBuffer {
    pub(crate) memory: Arc<Memory>,
    element: Element,
    len: usize,
}

/// How another library holds an element. Our integers all have eight bytes.
#[derive(Clone, Copy)]
pub struct Item {
    /// The bytes.
    pub size: usize,
    /// Whether it is an integer with a sign.
    pub is_signed: bool,
}

/// Another library's array.
pub struct Foreign {
    /// Where the first element is.
    pub pointer: u64,
    /// The type that we hold its elements as.
    pub element: Element,
    /// Their own form.
    pub item: Item,
    /// The length of each axis, and its stride in elements.
    pub axes: Vec<[i64; 2]>,
    /// It keeps the memory alive.
    pub producer: Box<dyn Any + Send + Sync>,
}

impl Memory {
    pub(crate) fn upload<T: bytemuck::Pod>(values: &[T]) -> Result<Memory> {
        let (bytes, memory) =
            (bytemuck::cast_slice::<T, u8>(values), Memory::new(size_of_val(values))?);
        if !bytes.is_empty() {
            // SAFETY: both sides have that many bytes, and the driver has read ours when it returns.
            Device::get()?.call("copy to the GPU", |driver| unsafe {
                (driver.cuMemcpyHtoD_v2)(memory.pointer, bytes.as_ptr(), bytes.len())
            })?;
        }
        Ok(memory)
    }

    pub(crate) fn of_bytes(byte: u8, len: usize) -> Result<Memory> {
        let memory = Memory::new(len)?;
        // SAFETY: the block has that many bytes.
        Device::get()?.call("clear memory", |driver| unsafe {
            (driver.cuMemsetD8Async)(memory.pointer, byte, len.max(1), null_mut())
        })?;
        Ok(memory)
    }
}

/// Waits for all that has been launched, and reads.
///
/// # Safety
/// The GPU has that many bytes at `pointer`.
pub(crate) unsafe fn read<T: bytemuck::Pod>(pointer: u64, values: &mut [T]) -> Result<()> {
    let bytes = bytemuck::cast_slice_mut::<T, u8>(values);
    if bytes.is_empty() {
        return Ok(());
    }
    // SAFETY: both sides have that many bytes.
    Device::get()?.call("copy from the GPU", |driver| unsafe {
        (driver.cuMemcpyDtoH_v2)(bytes.as_mut_ptr(), pointer, bytes.len())
    })
}

impl DeviceBuffer {
    fn new(memory: Memory, element: Element, len: usize) -> DeviceBuffer {
        DeviceBuffer { memory: memory.into(), element, len }
    }

    /// Its elements are not defined.
    pub(crate) fn blank(element: Element, len: usize) -> Result<DeviceBuffer> {
        Ok(DeviceBuffer::new(Memory::new(len.saturating_mul(element.size()))?, element, len))
    }

    /// An array of zeros.
    pub fn zeros(element: Element, len: usize) -> Result<DeviceBuffer> {
        let memory = Memory::of_bytes(0, len.saturating_mul(element.size()))?;
        Ok(DeviceBuffer::new(memory, element, len))
    }

    /// An array of equal elements. `scalar` is a pointer to a cell, or else zero and the bits.
    ///
    /// # Safety
    /// The cell is on the GPU.
    pub(crate) unsafe fn filled(
        element: Element,
        len: usize,
        scalar: [u64; 2],
    ) -> Result<DeviceBuffer> {
        if scalar == [0; 2] {
            return DeviceBuffer::zeros(element, len);
        }
        let array = DeviceBuffer::blank(element, len)?;
        let words = [array.pointer(), len as u64, element.size() as u64, scalar[0], scalar[1]];
        // SAFETY: the array has that many elements.
        unsafe { kernel("fill")?.launch(len as u64, &words) }.map(|()| array)
    }

    /// A copy of the host's array.
    pub fn upload(buffer: &Buffer) -> Result<DeviceBuffer> {
        Ok(DeviceBuffer::new(Memory::upload(buffer.bytes())?, buffer.element(), buffer.len()))
    }

    /// A copy on the host.
    pub fn download(&self) -> Result<Buffer<'static>> {
        let mut buffer = Buffer::filled(self.element, self.len, 0)?;
        // SAFETY: the array has that many elements.
        unsafe { read(self.pointer(), buffer.bytes_mut()?) }.map(|()| buffer)
    }

    /// The array itself if it is row-major and of our types, and else a copy on the GPU that is.
    ///
    /// # Safety
    /// The description is true.
    pub unsafe fn borrow(foreign: Foreign) -> Result<DeviceBuffer> {
        let Foreign { pointer, element, item, mut axes, producer } = foreign;
        axes.reverse();
        let (mut len, mut is_packed) = (1, item.size == element.size());
        for &[count, stride] in &axes {
            is_packed &= count == 1 || stride == len;
            len *= count;
        }
        let given = DeviceBuffer::new(Memory::borrowed(pointer, producer), element, len as usize);
        if is_packed || len == 0 {
            return Ok(given);
        }
        // SAFETY: the caller vouches for the axes.
        let memory = unsafe { given.convert(item, &axes, element.size()) }?.into();
        Ok(DeviceBuffer { memory, ..given })
    }

    /// # Safety
    /// `axes`, the last first, stay within this memory.
    unsafe fn convert(&self, from: Item, axes: &[[i64; 2]], size: usize) -> Result<Memory> {
        let (memory, table) = (Memory::new(self.len * size)?, Memory::upload(axes)?);
        let len = self.len as u64;
        let target = [memory.pointer, len, size as u64];
        let source = [self.pointer(), from.size as u64, u64::from(from.is_signed)];
        let words = [&target[..], &source, &[axes.len() as u64, table.pointer]].concat();
        // SAFETY: the result has `len` elements, and the caller vouches for the source.
        unsafe { kernel("convert")?.launch(len, &words) }.map(|()| memory)
    }

    /// For another library: a pointer to elements of `size` bytes, and what keeps them alive. They
    /// are these elements, unless integers have to be narrowed.
    pub fn export(&self, size: usize) -> Result<(u64, Box<dyn Any + Send + Sync>)> {
        let (mut memory, from) =
            (self.memory.clone(), Item { size: self.element.size(), is_signed: false });
        if size != from.size {
            // SAFETY: that is the array's one axis.
            memory = unsafe { self.convert(from, &[[self.len as i64, 1]], size) }?.into();
        }
        memory.is_exported.store(true, Relaxed);
        crate::synchronise(&|| Ok(()))?;
        Ok((memory.pointer, Box::new(memory)))
    }

    /// This array, copied first if anything else can see it.
    pub fn into_unique(self) -> Result<DeviceBuffer> {
        if Arc::strong_count(&self.memory) == 1
            && self.memory.is_ours()
            && !self.memory.is_exported.load(Relaxed)
        {
            return Ok(self);
        }
        let (copy, bytes) =
            (DeviceBuffer::blank(self.element, self.len)?, self.len * self.element.size());
        if bytes > 0 {
            // SAFETY: both have that many bytes.
            Device::get()?.call("copy an array", |driver| unsafe {
                (driver.cuMemcpyDtoDAsync_v2)(copy.pointer(), self.pointer(), bytes, null_mut())
            })?;
        }
        Ok(copy)
    }

    /// Up to a few thousand numbers whose sum is that of the elements, taken as `f64`. They are the
    /// same in every run.
    pub fn partial_sums(&self) -> Result<Vec<f64>> {
        assert_eq!(self.element.size(), 8);
        let mut sums = vec![0.0; self.len.min(4096)];
        let (there, count) = (Memory::new(8 * sums.len())?, sums.len() as u64);
        let words = [there.pointer, count, self.pointer(), self.len as u64];
        // SAFETY: both arrays have the lengths that are given.
        unsafe {
            kernel("add_up")?.launch(count, &words)?;
            read(there.pointer, &mut sums)?;
        }
        Ok(sums)
    }

    /// The same bits as elements of another type of their size.
    pub fn reinterpreted(&self, element: Element) -> DeviceBuffer {
        assert_eq!(element.size(), self.element.size());
        DeviceBuffer { element, ..self.clone() }
    }

    /// The type of the elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn pointer(&self) -> u64 {
        self.memory.pointer
    }
}
