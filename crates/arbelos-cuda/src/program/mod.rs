//! A program on the GPU.

mod plan;
mod run;

use std::sync::Arc;

use arbelos_ir::{Function, Poll, Result, Type, fail};
use arbelos_source::c::cuda;

use crate::DeviceBuffer;
use crate::module::{Entry, Module};
use plan::{Block, Plan};

/// An argument or a result.
#[derive(Clone)]
pub enum DeviceValue {
    /// A scalar on the host, by its bits.
    Scalar(u64),
    /// An array on the GPU. It is written in place if nothing else holds it.
    Array(DeviceBuffer),
}

struct LoadedKernel {
    entry: Entry,
    printed: cuda::KernelSource,
    tables: Vec<DeviceBuffer>,
}

/// A function ready to run. It can run on many threads at once.
pub struct DeviceProgram {
    params: Vec<Type>,
    block: Arc<Block>,
    kernels: Vec<LoadedKernel>,
    tables: Vec<DeviceBuffer>,
    _module: Module,
}

impl DeviceProgram {
    /// Compiles a verified function.
    pub fn new(f: &Arc<Function>) -> Result<DeviceProgram> {
        let (prepared, mut plan) = (cuda::prepare(f)?, Plan::default());
        let block = plan.block(&prepared)?;
        let sources: String =
            plan.kernels.iter_mut().map(|kernel| std::mem::take(&mut kernel.source)).collect();
        let module = Module::new(&cuda::module(&sources))?;
        let upload =
            |tables: &[_]| tables.iter().map(DeviceBuffer::upload).collect::<Result<Vec<_>>>();
        let kernel = |(printed, k): (cuda::KernelSource, usize)| {
            Ok(LoadedKernel {
                entry: module.entry(&format!("k{k}"))?,
                tables: upload(&printed.tables)?,
                printed,
            })
        };
        let kernels = plan.kernels.into_iter().zip(0..).map(kernel).collect::<Result<_>>()?;
        Ok(DeviceProgram {
            params: f.params().to_vec(),
            block,
            kernels,
            tables: upload(&plan.tables)?,
            _module: module,
        })
    }

    /// Returns when the results are there.
    pub fn run(&self, args: Vec<DeviceValue>, poll: Poll) -> Result<Vec<DeviceValue>> {
        let fits = |(arg, ty): (&DeviceValue, &Type)| match arg {
            DeviceValue::Scalar(_) => !ty.is_array(),
            DeviceValue::Array(array) => {
                ty.is_array()
                    && array.element() == ty.element
                    && ty.fixed_len().is_none_or(|len| len == array.len())
            }
        };
        if args.len() != self.params.len() || !args.iter().zip(&self.params).all(fits) {
            fail!(Signature, "the arguments do not have the types of the function's parameters");
        }
        run::run(self, args, poll)
    }

    /// Runs a function from arrays to arrays.
    pub fn call(&self, args: Vec<DeviceBuffer>, poll: Poll) -> Result<Vec<DeviceBuffer>> {
        let array =
            |result| if let DeviceValue::Array(array) = result { Some(array) } else { None };
        Ok(self
            .run(args.into_iter().map(DeviceValue::Array).collect(), poll)?
            .into_iter()
            .filter_map(array)
            .collect())
    }
}
