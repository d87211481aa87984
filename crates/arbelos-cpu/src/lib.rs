//! Running programs on the processor.
//!
//! A program is cut into kernels (`schedule`). Each is lowered to linear code over lanes (`lower`),
//! which one pass turns into machine code (`allocate`, and `x86` or `aarch64`). What is left between
//! the kernels, and everything on a processor with no emitter, runs on the reference interpreter.
//!
//! ```
//! use arbelos_cpu::{Backend, Executable, Values};
//! use arbelos_ir::{Builder, Element, Op, Type};
//!
//! let b = Builder::new();
//! let x = b.val(b.param(Type::scalar(Element::F64)));
//! let f = b.finish(&[(x.apply(Op::Exp) + x).id]);
//!
//! let mut values = Values { scalars: vec![0f64.to_bits()], arrays: vec![] };
//! Executable::new(&f, Backend::from_environment()?)?.run(&mut values, &|| Ok(()))?;
//! assert_eq!(values.scalars, [1f64.to_bits()]);
//! # Ok::<(), arbelos_ir::Error>(())
//! ```

mod aarch64;
mod allocate;
mod backend;
mod emitted;
mod instances;
mod kernel;
mod limits;
mod linear;
mod lower;
mod map;
mod point;
mod pool;
mod schedule;
mod threads;
mod tiles;
mod workspace;
mod x86;

use std::sync::Arc;

use arbelos_ir::{Buffer, Function, Poll, Result, Type, Value, fail, interpret};

pub use backend::{Backend, InstructionSet};
pub use limits::interruptibly;
pub use threads::for_each;
pub use tiles::{TILE, Tile, add_rows, load_rows, prefetch};
pub use workspace::{Plan, Workspace};

/// Arguments or results: the scalars' bits in order, and the arrays in order.
#[derive(Clone, Debug, Default)]
pub struct Values<'a> {
    /// The scalars.
    pub scalars: Vec<u64>,
    /// The arrays.
    pub arrays: Vec<Buffer<'a>>,
}

impl<'a> Values<'a> {
    /// Adds an array, as one scalar per element if it has up to `max_unrolled` of them.
    #[inline]
    pub fn push(&mut self, array: Buffer<'a>, max_unrolled: usize) {
        match (array.len() <= max_unrolled, array.element().size()) {
            (true, 8) => self
                .scalars
                .extend(array.bytes().as_chunks().0.iter().copied().map(u64::from_ne_bytes)),
            (true, _) => self.scalars.extend(array.iter()),
            (false, _) => self.arrays.push(array),
        }
    }

    fn split(values: Vec<Value<'a>>) -> Self {
        let mut split = Values::default();
        for value in values {
            match value {
                Value::Scalar(bits) => split.scalars.push(bits),
                Value::Array(buffer) => split.arrays.push(buffer),
            }
        }
        split
    }

    fn join(self, types: &[Type]) -> Vec<Value<'a>> {
        let (mut scalars, mut arrays) = (
            self.scalars.into_iter().map(Value::Scalar),
            self.arrays.into_iter().map(Value::Array),
        );
        types
            .iter()
            .filter_map(|ty| if ty.is_array() { arrays.next() } else { scalars.next() })
            .collect()
    }
}

/// A function ready to run. It can run on many threads at once.
pub struct Executable {
    program: Strategy,
    scalars: usize,
    arrays: Vec<Type>,
    work: f64,
}

enum Strategy {
    /// One kernel does it all.
    Point(point::Point),
    /// The interpreter runs it, and any kernels are its external steps.
    Steps(Arc<Function>),
}

impl Executable {
    /// Compiles a verified function.
    pub fn new(f: &Arc<Function>, backend: Backend) -> Result<Executable> {
        interruptibly(f, move |f| Executable::of_prepared(&arbelos_transform::prepare(f), backend))
    }

    fn of_prepared(f: &Arc<Function>, backend: Backend) -> Result<Executable> {
        let arrays: Vec<Type> = f.params().iter().copied().filter(|ty| ty.is_array()).collect();
        Ok(Executable {
            program: schedule::schedule(f, backend)?,
            scalars: f.params().len() - arrays.len(),
            arrays,
            work: f.cost().work,
        })
    }

    /// An estimate of the machine operations in one run.
    pub fn work(&self) -> f64 {
        self.work
    }

    /// Replaces the arguments in `values` by the results. A long run calls `poll` now and then.
    pub fn run(&self, values: &mut Values, poll: Poll) -> Result<()> {
        let fits = |(array, ty): (&Buffer, &Type)| {
            array.element() == ty.element && ty.fixed_len().is_none_or(|len| len == array.len())
        };
        let counted =
            values.scalars.len() == self.scalars && values.arrays.len() == self.arrays.len();
        if !counted || !values.arrays.iter().zip(&self.arrays).all(fits) {
            fail!(Signature, "the arguments do not have the types of the function's parameters");
        }
        match &self.program {
            Strategy::Point(point) => point.call(values, poll),
            Strategy::Steps(f) => {
                *values =
                    Values::split(interpret(f, std::mem::take(values).join(f.params()), poll)?);
                Ok(())
            }
        }
    }
}
