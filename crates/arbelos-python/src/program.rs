//! One specialisation of a function: its trace, and its machine code once it has run.

use std::cell::Cell;
use std::sync::OnceLock;

use arbelos_array::{Spec, Traced, TracedArray, trace};
use arbelos_cpu::{Backend, Executable, InstructionSet, Values};
use arbelos_ir::sync::get_or_make;
use arbelos_ir::{Function, Id, Node, Op, Result};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::cuda::{DeviceArray, Resident};
use crate::errors::{Outcome, Returned, carry, raise};
use crate::ndarray::{Form, as_scalar, descriptor, from_buffer, from_scalars};
use crate::operand::Leaf;
use crate::region::{Body, evaluate};
use crate::signals::{detached, watching};
use crate::traced::Tracer;
use crate::tree::TreeDef;
use crate::{Object, functions};

/// A call with more work than this, some tens of microseconds, lets other threads run.
const MIN_DETACHED_WORK: f64 = 1e5;

thread_local! {
    static SCALARS: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

type Description<'py> = (Vec<usize>, Bound<'py, numpy::PyArrayDescr>, bool);

type Observed = (Option<(String, Vec<f64>, f64, u32)>, Vec<(u32, u64, f64, f64)>);

/// Whether every use of a node converts it to a float, or `None` if it has no use.
fn is_converted(f: &Function, value: Id) -> Option<bool> {
    let mut uses: Vec<bool> =
        f.results().iter().filter(|&&id| id == value).map(|_| false).collect();
    for id in f.ids() {
        for (k, _) in f.operands(id).iter().enumerate().filter(|each| *each.1 == value) {
            match f.node(id) {
                Node::Step(index)
                    if k >= f.step(index).carries().end && !f.step(index).is_opaque() =>
                {
                    let bodies = f.step(index).bodies.iter();
                    uses.extend(bodies.filter_map(|body| is_converted(body, Id(k as u32))))
                }
                node => uses.push(matches!(node, Node::Op(Op::ToF64, _))),
            }
        }
    }
    uses.into_iter().reduce(|a, b| a && b)
}

functions! {
    /// The most threads that one map runs on.
    threads() -> usize = Backend::from_environment()?.threads();
    /// The names of the back ends that this processor can run.
    backends() -> Vec<&'static str> =
        InstructionSet::available().into_iter().map(InstructionSet::name).collect();
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Program {
    pub traced: Traced,
    pub results: Py<TreeDef>,
    /// For each result, whether it is an array and not a scalar.
    mutable: Vec<bool>,
    executable: OnceLock<Executable>,
    on_device: OnceLock<arbelos_cuda::DeviceProgram>,
}

#[pymethods]
impl Program {
    /// Traces `body`, which takes tracers for `leaves` and returns flattened results.
    #[new]
    fn new(leaves: Vec<Object>, body: &Object) -> Outcome<Program> {
        let leaves: Vec<Leaf> = leaves.iter().map(Leaf::of).collect::<Outcome<_>>()?;
        let specs: Vec<Spec> = leaves.iter().map(Leaf::spec).collect();
        let mut returned = None;
        let traced = trace(&specs, |args| {
            let args: Vec<Tracer> =
                leaves.iter().zip(args).map(|(leaf, array)| leaf.tracer(array)).collect();
            carry(|| {
                let (results, structure): (Vec<Object>, Py<TreeDef>) =
                    body.call1((args,))?.extract()?;
                let results: Vec<Leaf> = results.iter().map(Leaf::of).collect::<Outcome<_>>()?;
                let mutable = results.iter().map(|leaf| leaf.describe().2 == Form::Array);
                returned = Some((structure, mutable.collect()));
                results.iter().map(Leaf::array).collect()
            })
        })?;
        let (results, mutable) = returned.expect("the body has run");
        Ok(Program::of(traced, results, mutable))
    }

    /// The program of a body. Results beyond the leaves of `results` are computed and dropped.
    #[staticmethod]
    fn of_body(body: &Body, results: Py<TreeDef>, mutable: Vec<bool>) -> Program {
        Program::of(body.0.traced(), results, mutable)
    }

    /// Runs it node by node. Gives where the first of `count` results to be NaN or infinite became
    /// so, and what ran at each site. The derivative rules stay in unless it is `prepared`.
    fn observe(&self, leaves: Vec<Object>, count: usize, prepared: bool) -> Outcome<Observed> {
        let leaves = crate::operand::concrete(&leaves)?;
        let args = arbelos_array::to_values(leaves.iter().map(|leaf| leaf.buffer()).collect());
        let f = self.traced.function();
        let f = if prepared { arbelos_array::prepare(f) } else { arbelos_ir::simplify(f) };
        let count = self.traced.outputs().iter().take(count).map(Spec::value_count).sum();
        let seen = watching(|poll| arbelos_ir::observe(&f, args, count, poll))?;
        let origin = seen.origin.map(|at| (at.operation, at.operands, at.value, at.site.0));
        let tallies = seen.tallies.into_iter();
        let rows =
            tallies.map(|(at, all)| (at.0, all.operations, all.work, all.time.as_secs_f64()));
        Ok((origin, rows.collect()))
    }

    /// The shape and the type of each argument and of each result, and whether it is a Python number.
    fn specs<'py>(&self, py: Python<'py>) -> [Vec<Description<'py>>; 2] {
        let describe = |spec: &Spec| (spec.shape.to_vec(), descriptor(py, spec.dtype), spec.weak);
        [self.traced.inputs(), self.traced.outputs()].map(|all| all.iter().map(describe).collect())
    }

    /// For each argument, whether it is an integer that is used, and only ever converted to a float.
    fn are_read_as_reals(&self) -> Vec<bool> {
        let (f, mut first) = (arbelos_ir::simplify(self.traced.function()), 0);
        let is_real = |spec: &Spec| {
            let param = Id(first);
            first += spec.value_count() as u32;
            spec.shape.is_empty() && !spec.dtype.is_float() && is_converted(&f, param) == Some(true)
        };
        self.traced.inputs().iter().map(is_real).collect()
    }

    /// The structure of its results, and whether each is an array and not a scalar.
    fn results(&self, py: Python) -> (Py<TreeDef>, Vec<bool>) {
        (self.results.clone_ref(py), self.mutable.clone())
    }

    /// The same code, whose results are given otherwise.
    fn with_results(&self, results: Py<TreeDef>, mutable: Vec<bool>) -> Outcome<Program> {
        if results.get().num_leaves != mutable.len() || mutable.len() > self.traced.outputs().len()
        {
            raise!(File, "the results do not fit their structure");
        }
        Ok(Program::of(self.traced.clone(), results, mutable))
    }

    /// Has it run on the calling thread alone, unless it has run already.
    fn keep_to_one_thread(&self, py: Python) -> Outcome<()> {
        Ok(self.compiled(py, 1).map(drop)?)
    }

    /// Runs it on leaves, or records a call.
    fn __call__<'py>(&self, py: Python<'py>, leaves: Vec<Object<'py>>) -> Returned<'py> {
        let leaves: Vec<Leaf> = leaves.iter().map(Leaf::of).collect::<Outcome<_>>()?;
        let found = leaves.iter().map(Leaf::describe).map(|(shape, dtype, _)| (shape, dtype));
        if !found.eq(self.traced.inputs().iter().map(|spec| (&spec.shape[..], spec.dtype))) {
            raise!(Signature, "the arguments are not like those that were traced");
        }
        self.call(py, &leaves)
    }

    /// Whether it reads no traced value but its arguments.
    #[getter]
    pub fn is_closed(&self) -> bool {
        self.traced.is_closed()
    }

    /// The optimised IR as text, and its arithmetic operations.
    fn describe(&self) -> (String, u64) {
        let function = arbelos_array::optimise(&arbelos_array::batch(self.traced.function()));
        (function.to_string(), function.op_count())
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.results)
    }
}

impl Program {
    pub fn of(traced: Traced, results: Py<TreeDef>, mutable: Vec<bool>) -> Program {
        let (executable, on_device) = Default::default();
        Program { traced, results, mutable, executable, on_device }
    }

    #[inline]
    fn compiled(&self, py: Python, most_threads: usize) -> Result<&Executable> {
        get_or_make(&self.executable, || {
            let backend = Backend::from_environment()?.with_at_most(most_threads);
            py.detach(|| Executable::new(self.traced.function(), backend))
        })
    }

    /// Whether a call has to be recorded, and cannot be run.
    #[inline]
    pub fn is_symbolic(&self, leaves: &[Leaf]) -> bool {
        !self.is_closed() || leaves.iter().any(|leaf| matches!(leaf, Leaf::Traced(_)))
    }

    /// Runs the program, or records a call of it. The leaves are like those it was traced for.
    #[inline]
    pub fn call<'py>(&self, py: Python<'py>, leaves: &[Leaf<'py>]) -> Returned<'py> {
        if self.is_symbolic(leaves) {
            return self.record(py, leaves);
        }
        let mut values = Values { scalars: SCALARS.take(), arrays: Vec::new() };
        values.scalars.clear();
        for leaf in leaves {
            let Leaf::Concrete(concrete) = leaf else { continue };
            values.push(concrete.buffer(), arbelos_array::MAX_UNROLLED);
        }
        self.run(py, &mut values)?;

        let (mut scalars, mut arrays) = (&values.scalars[..], values.arrays.into_iter());
        let mut specs = self.traced.outputs().iter().zip(&self.mutable);
        let results = self.results.get().build(py, || {
            let (spec, &mutable) = specs.next().expect("each leaf is a result");
            if !spec.is_unrolled() {
                let array = arrays.next().expect("each large result is an array");
                return from_buffer(py, spec, array);
            }
            let own;
            (own, scalars) = scalars.split_at(spec.size());
            let array = from_scalars(py, spec, own)?;
            if mutable { Ok(array) } else { as_scalar(array) }
        });
        SCALARS.set(values.scalars);
        results
    }

    #[inline]
    fn run(&self, py: Python, values: &mut Values) -> Result<()> {
        let executable = self.compiled(py, usize::MAX)?;
        let mut run = || watching(|poll| executable.run(values, poll));
        if executable.work() < MIN_DETACHED_WORK { run() } else { py.detach(run) }
    }

    /// Runs it on the GPU. The results stay there if any argument was there.
    pub fn call_on_device<'py>(
        &self,
        py: Python<'py>,
        leaves: &[Leaf<'py>],
        resident: Resident,
    ) -> Returned<'py> {
        let executable = get_or_make(&self.on_device, || {
            let function = self.traced.on_buffers(self.traced.inputs().len());
            py.detach(|| arbelos_cuda::DeviceProgram::new(&function))
        })?;
        let (mut args, stays) = (Vec::new(), !resident.is_empty());
        for leaf in leaves {
            let Leaf::Concrete(numbers) = leaf else { continue };
            args.push(arbelos_cuda::DeviceBuffer::upload(&numbers.buffer())?);
        }
        resident.into_iter().for_each(|(position, array)| args.insert(position, array));
        let results = detached(py, |poll| executable.call(args, poll))?;
        let mut results = results.into_iter().zip(self.traced.outputs()).zip(&self.mutable);
        self.results.get().build(py, || {
            let ((array, spec), &mutable) = results.next().expect("each leaf is a result");
            let result = DeviceArray { spec: Spec::new(&spec.shape, spec.dtype), array };
            match (stays, mutable) {
                (true, _) => Ok(Bound::new(py, result)?.into_any()),
                (false, true) => result.download(py),
                (false, false) => as_scalar(result.download(py)?),
            }
        })
    }

    #[cold]
    fn record<'py>(&self, py: Python<'py>, leaves: &[Leaf<'py>]) -> Returned<'py> {
        let args: Vec<TracedArray> = leaves.iter().map(Leaf::array).collect::<Outcome<_>>()?;
        let mut results = self.traced.call(&args)?.into_iter().zip(&self.mutable);
        self.results.get().build(py, || {
            let (array, &mutable) = results.next().expect("each leaf is a result");
            if !arbelos_array::is_tracing()
                && let Some(known) = evaluate(&array)?
            {
                let known = from_buffer(py, &array.spec(), known)?;
                return if mutable { Ok(known) } else { as_scalar(known) };
            }
            let wrap = if mutable { Tracer::array } else { Tracer::value };
            Ok(Bound::new(py, wrap(array))?.into_any())
        })
    }
}
