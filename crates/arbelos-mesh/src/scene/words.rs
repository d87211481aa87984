//! Rows of numbers, wherever they are needed.

use std::sync::{Arc, OnceLock};

use arbelos_cuda::Array;
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Buffer, Result};

/// Eight bytes an element, on the host or on the card. Each side copies the other's when it first
/// needs them.
#[derive(Clone)]
pub(crate) struct Words(Arc<(OnceLock<Buffer<'static>>, OnceLock<Array>)>);

impl From<Buffer<'static>> for Words {
    fn from(buffer: Buffer<'static>) -> Words {
        Words(Arc::new((buffer.into(), OnceLock::new())))
    }
}

impl From<Array> for Words {
    fn from(array: Array) -> Words {
        Words(Arc::new((OnceLock::new(), array.into())))
    }
}

impl Words {
    pub fn on_host(&self) -> Result<&Buffer<'static>> {
        get_or_make(&self.0.0, || self.on_card()?.download())
    }

    pub fn on_card(&self) -> Result<&Array> {
        get_or_make(&self.0.1, || Array::upload(self.on_host()?))
    }

    /// The bits of each, on the host.
    pub fn bits(&self) -> Result<&[u64]> {
        Ok(bytemuck::cast_slice(self.on_host()?.bytes()))
    }
}
