//! Rows of numbers, wherever they are needed.

use std::sync::{Arc, OnceLock};

use arbelos_cuda::DeviceBuffer;
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Buffer, Result};

/// Eight bytes an element, on the host or on the GPU. Each side copies the other's when it first
/// needs them.
#[derive(Clone)]
pub(crate) struct MirroredBuffer(Arc<(OnceLock<Buffer<'static>>, OnceLock<DeviceBuffer>)>);

impl From<Buffer<'static>> for MirroredBuffer {
    fn from(buffer: Buffer<'static>) -> MirroredBuffer {
        MirroredBuffer(Arc::new((buffer.into(), OnceLock::new())))
    }
}

impl From<DeviceBuffer> for MirroredBuffer {
    fn from(array: DeviceBuffer) -> MirroredBuffer {
        MirroredBuffer(Arc::new((OnceLock::new(), array.into())))
    }
}

impl MirroredBuffer {
    pub fn is_same(&self, other: &MirroredBuffer) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn on_host(&self) -> Result<&Buffer<'static>> {
        get_or_make(&self.0.0, || self.on_device()?.download())
    }

    pub fn on_device(&self) -> Result<&DeviceBuffer> {
        get_or_make(&self.0.1, || DeviceBuffer::upload(self.on_host()?))
    }

    /// The bits of each, on the host.
    pub fn bits(&self) -> Result<&[u64]> {
        Ok(bytemuck::cast_slice(self.on_host()?.bytes()))
    }
}
