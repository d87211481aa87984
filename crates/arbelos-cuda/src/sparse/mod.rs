//! Symmetric block-sparse systems on the GPU.

mod matrix;
mod system;
mod tape;

use std::sync::OnceLock;

use arbelos_ir::Result;

use crate::module::{Entry, Module};
pub use matrix::DeviceMatrix;
pub use system::{DevicePcg, DeviceSystem};
pub use tape::{OUTSIDE, Stage, Tape};

fn kernel(name: &str) -> Result<Entry> {
    static MODULE: OnceLock<Module> = OnceLock::new();
    Module::own(&MODULE, include_str!("../kernels/sparse.cu"))?.entry(name)
}
