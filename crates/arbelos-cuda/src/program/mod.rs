//! A program on the GPU.

mod run;
mod target;

use std::sync::Arc;

use arbelos_ir::{Function, Poll, Result, Type, fail};
use arbelos_plan::{Plan, PlanSlot};
use arbelos_source::c::cuda;

use crate::DeviceBuffer;
use crate::module::{Entry, Module};
use target::Gpu;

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
    results: Vec<Type>,
    plan: Plan<Gpu>,
    kernels: Vec<LoadedKernel>,
    tables: Vec<(PlanSlot, DeviceBuffer)>,
    _module: Module,
}

impl DeviceProgram {
    /// Compiles a verified function.
    pub fn new(f: &Arc<Function>) -> Result<DeviceProgram> {
        let (prepared, mut gpu) = (cuda::prepare(f)?, Gpu::default());
        let mut plan = Plan::new(&prepared, &mut gpu)?;
        let sources: String =
            gpu.0.iter_mut().map(|kernel| std::mem::take(&mut kernel.source)).collect();
        let module = Module::new(&cuda::module(&sources))?;
        let kernel = |(printed, k): (cuda::KernelSource, usize)| {
            Ok(LoadedKernel {
                entry: module.entry(&format!("k{k}"))?,
                tables: printed.tables.iter().map(DeviceBuffer::upload).collect::<Result<_>>()?,
                printed,
            })
        };
        let kernels = gpu.0.into_iter().zip(0..).map(kernel).collect::<Result<_>>()?;
        let upload = |(slot, table)| Ok((slot, DeviceBuffer::upload(&table)?));
        let tables = plan.tables.drain(..).map(upload).collect::<Result<_>>()?;
        let (params, results) = (f.params().to_vec(), f.result_types());
        Ok(DeviceProgram { params, results, plan, kernels, tables, _module: module })
    }

    /// Returns when the results are there.
    pub fn run(&self, args: Vec<DeviceValue>, poll: Poll) -> Result<Vec<DeviceValue>> {
        let fits = |(arg, ty): (&DeviceValue, &Type)| match arg {
            DeviceValue::Scalar(_) => !ty.is_array(),
            DeviceValue::Array(array) => ty.holds_array(array.element(), array.len()),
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
        let results = self.run(args.into_iter().map(DeviceValue::Array).collect(), poll)?;
        Ok(results.into_iter().filter_map(array).collect())
    }
}
