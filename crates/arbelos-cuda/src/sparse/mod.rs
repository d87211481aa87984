//! Symmetric block-sparse systems on the GPU.

mod cycle;
mod matrix;
mod system;

use std::sync::OnceLock;

use arbelos_ir::Result;

use crate::module::{Entry, Module};
pub use matrix::DeviceMatrix;
pub use system::{DevicePcg, DeviceSystem};

fn kernel(name: &str) -> Result<Entry> {
    static MODULE: OnceLock<Module> = OnceLock::new();
    Module::own(&MODULE, include_str!("../kernels/sparse.cu"))?.entry(name)
}
