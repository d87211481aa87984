//! Running programs on the processor.
//!
//! `arbelos-plan` cuts a program into kernels, by the thresholds in `target`. Each is lowered to
//! linear code over lanes (`lower`), which one pass turns into machine code (`allocate`, and `x86` or
//! `aarch64`). `run` follows the plan. A processor with no emitter runs the reference interpreter.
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
mod arrays;
mod backend;
mod emitted;
mod kernel;
mod lanes;
mod limits;
mod linear;
mod lower;
mod map;
mod point;
mod pool;
mod run;
mod target;
mod threads;
mod tiles;
mod workspace;
mod x86;

use std::sync::{Arc, Mutex};

use arbelos_ir::sync::lock;
use arbelos_ir::{
    Buffer, Builder, External, Function, Poll, Result, Step, StepKind, Type, Value, fail,
};
use arbelos_plan::{Machine, Plan, Store, Task};

use arrays::HostArray;
use run::{Memory, Run};
use target::Processor;

pub use backend::{Backend, InstructionSet};
pub use limits::interruptibly;
pub use threads::for_each;
pub use tiles::{TILE, Tile, add_rows, load_rows, prefetch};
pub use workspace::Workspace;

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

/// Between calls, an executable keeps dead arrays of up to this many bytes for each thread.
const MAX_IDLE_BYTES: usize = 1 << 18;

/// A function ready to run. It can run on many threads at once.
pub struct Executable {
    plan: Plan<Processor>,
    /// The number of scalar parameters, and the types of the others.
    scalars: usize,
    arrays: Vec<Type>,
    results: Vec<Type>,
    threads: usize,
    /// Whether the plan is one kernel from the scalar arguments to the scalar results.
    is_direct: bool,
    #[expect(clippy::vec_box, reason = "each is moved out and back at every call")]
    idle: Mutex<Vec<Box<Memory>>>,
}

/// A step that runs its body on the reference interpreter.
struct Interpreted;

impl External for Interpreted {
    fn describe(&self) -> String {
        "interpreted".into()
    }
}

impl Executable {
    /// Compiles a verified function.
    pub fn new(f: &Arc<Function>, backend: Backend) -> Result<Executable> {
        interruptibly(f, move |f| Executable::of_prepared(arbelos_transform::prepare(f), backend))
    }

    /// The same, for a function that has been through `prepare`.
    pub fn of_prepared(mut f: Arc<Function>, backend: Backend) -> Result<Executable> {
        if backend.instructions == InstructionSet::Interpreter {
            let (b, step) = (Builder::new(), StepKind::External(Arc::new(Interpreted)));
            f = b.finish(&b.step(Step::new(step, f.clone()), &b.params(f.params())));
        }
        if backend.instructions.lanes() > 1 {
            f = arbelos_transform::vectorise(&f);
        }
        let plan = Plan::new(&f, &mut Processor(backend.instructions))?;
        let arrays: Vec<Type> = f.params().iter().copied().filter(|ty| ty.is_array()).collect();
        let main = &plan.main;
        let is_direct = matches!(&main.actions[..], [only]
            if matches!(only.task, Task::Kernel(_))
                && arrays.is_empty()
                && main.results.arrays.is_empty()
                && main.params.scalars.clone().eq(only.operands.scalars.iter().copied())
                && only.results.scalars.clone().eq(main.results.scalars.iter().copied()));
        Ok(Executable {
            plan,
            scalars: f.params().len() - arrays.len(),
            arrays,
            results: f.result_types(),
            threads: backend.threads,
            is_direct,
            idle: Mutex::default(),
        })
    }

    /// An estimate of the machine operations in one run.
    pub fn work(&self) -> f64 {
        self.plan.main.work
    }

    /// The tree of its actions, such as `kernel for(fill map kernel)`.
    pub fn outline(&self) -> String {
        self.plan.main.to_string()
    }

    fn take_memory(&self) -> Box<Memory> {
        let idle = lock(&self.idle).pop();
        idle.unwrap_or_else(|| {
            let mut store = Store::new(&self.plan);
            for (slot, table) in &self.plan.tables {
                store.arrays[*slot] = Some(HostArray::of(table.clone()));
            }
            Box::new(Memory { store, spares: Default::default(), words: Vec::new() })
        })
    }

    fn give_memory(&self, mut memory: Box<Memory>) {
        memory.spares.trim(MAX_IDLE_BYTES);
        lock(&self.idle).push(memory);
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
        match self.plan.main.actions.first().map(|first| &first.task) {
            Some(Task::Kernel(point)) if self.is_direct => {
                point.call(&mut values.scalars, self.results.len(), poll)
            }
            _ => self.follow(values, poll),
        }
    }

    #[inline(never)]
    fn follow(&self, values: &mut Values, poll: Poll) -> Result<()> {
        let (main, mut memory) = (&self.plan.main, self.take_memory());
        memory.store.scalars[..self.scalars].copy_from_slice(&values.scalars);
        for (slot, array) in memory.store.arrays.iter_mut().zip(&values.arrays) {
            *slot = Some(HostArray::lent(array));
        }
        Run::new(self, &mut memory, poll).follow(main)?;
        let store = &mut memory.store;
        values.scalars.clear();
        values.scalars.extend(main.results.scalars.iter().map(|&slot| store.scalars[slot]));
        // SAFETY: a run that succeeds has written its results, and the arguments are still alive.
        let result = |&operand| unsafe { store.take(operand).into_buffer() };
        values.arrays = main.results.arrays.iter().map(result).collect::<Result<_>>()?;
        self.give_memory(memory);
        Ok(())
    }
}
