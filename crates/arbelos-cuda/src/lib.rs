//! Running programs on an NVIDIA GPU, with nothing of CUDA needed to build.
//!
//! A program is cut into kernels, which the printer of C writes (`program`). NVRTC compiles them
//! (`compiler`), unless the disk has them. The driver and NVRTC are loaded when first needed.
//! All work goes to the legacy default stream of the first GPU's primary context, in order.
//!
//! ```no_run
//! use arbelos_cuda::{DeviceProgram, DeviceValue};
//! use arbelos_ir::{Builder, Element, Type};
//!
//! let b = Builder::new();
//! let x = b.val(b.param(Type::scalar(Element::F64)));
//! let square = DeviceProgram::new(&b.finish(&[(x * x).id]))?;
//! let results = square.run(vec![DeviceValue::Scalar(3f64.to_bits())], &|| Ok(()))?;
//! assert!(matches!(results[0], DeviceValue::Scalar(bits) if bits == 9f64.to_bits()));
//! # Ok::<(), arbelos_ir::Error>(())
//! ```

mod array;
mod compiler;
mod driver;
mod memory;
mod module;
mod program;
mod sparse;

pub use array::{DeviceBuffer, Foreign, Item};
pub use compiler::search_in;
use driver::synchronise;
pub use program::{DeviceProgram, DeviceValue};
pub use sparse::{DeviceMatrix, DevicePcg, DeviceSystem};

/// Fails, and says what to install, unless there are a GPU and a compiler for it.
pub fn check_available() -> arbelos_ir::Result<()> {
    compiler::Compiler::get().map(drop)
}

/// Declares the functions of a library that is loaded at run time. Each returns zero or an error.
macro_rules! library {
    ($name:ident { $($function:ident($($argument:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub(crate) struct $name {
            $(pub $function: unsafe extern "C" fn($($argument),*) -> std::ffi::c_int,)*
            _library: libloading::Library,
        }

        impl $name {
            fn open(path: &std::ffi::OsStr) -> Result<$name, libloading::Error> {
                // SAFETY: these are the signatures in NVIDIA's headers, and the library stays loaded.
                unsafe {
                    let library = libloading::Library::new(path)?;
                    Ok($name { $($function: *library.get(stringify!($function))?,)* _library: library })
                }
            }
        }
    };
}
use library;
