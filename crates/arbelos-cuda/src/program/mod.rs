//! A program on the card.

mod plan;
mod run;

use std::sync::Arc;

use arbelos_ir::{Function, Poll, Result, Type, fail};
use arbelos_source::c::cuda;

use crate::Array;
use crate::module::{Entry, Module};
use plan::{Block, Plan};

/// An argument or a result.
#[derive(Clone)]
pub enum Value {
    /// A scalar on the host, by its bits.
    Scalar(u64),
    /// An array on the card. It is written in place if nothing else holds it.
    Array(Array),
}

struct Kernel {
    entry: Entry,
    printed: cuda::Kernel,
    tables: Vec<Array>,
}

/// A function ready to run. It can run on many threads at once.
pub struct Executable {
    params: Vec<Type>,
    block: Arc<Block>,
    kernels: Vec<Kernel>,
    tables: Vec<Array>,
    _module: Module,
}

impl Executable {
    /// Compiles a verified function.
    pub fn new(f: &Arc<Function>) -> Result<Executable> {
        let (prepared, mut plan) = (cuda::prepare(f)?, Plan::default());
        let block = plan.block(&prepared)?;
        let sources: String =
            plan.kernels.iter_mut().map(|kernel| std::mem::take(&mut kernel.source)).collect();
        let module = Module::new(&cuda::module(&sources))?;
        let upload = |tables: &[_]| tables.iter().map(Array::upload).collect::<Result<Vec<_>>>();
        let kernel = |(printed, k): (cuda::Kernel, usize)| {
            Ok(Kernel {
                entry: module.entry(&format!("k{k}"))?,
                tables: upload(&printed.tables)?,
                printed,
            })
        };
        let kernels = plan.kernels.into_iter().zip(0..).map(kernel).collect::<Result<_>>()?;
        Ok(Executable {
            params: f.params().to_vec(),
            block,
            kernels,
            tables: upload(&plan.tables)?,
            _module: module,
        })
    }

    /// Returns when the results are there.
    pub fn run(&self, args: Vec<Value>, poll: Poll) -> Result<Vec<Value>> {
        let fits = |(arg, ty): (&Value, &Type)| match arg {
            Value::Scalar(_) => !ty.is_array(),
            Value::Array(array) => {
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
    pub fn call(&self, args: Vec<Array>, poll: Poll) -> Result<Vec<Array>> {
        let array = |result| if let Value::Array(array) = result { Some(array) } else { None };
        Ok(self
            .run(args.into_iter().map(Value::Array).collect(), poll)?
            .into_iter()
            .filter_map(array)
            .collect())
    }
}
