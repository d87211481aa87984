//! Regions, and the questions about arrays that `arbelos._rewrite` joins and carries them by.

use std::sync::Arc;

use arbelos_array::{Failure, MAX_UNROLLED, Slot, Spec, TracedArray};
use arbelos_cpu::{Backend, Executable, Values};
use arbelos_ir::{Buffer, Error, ErrorKind, Function, Result, Value, Write, interpret};
use pyo3::prelude::*;

use crate::Object;
use crate::errors::{Outcome, raise};
use crate::ndarray::from_buffer;
use crate::operand::{DtypeLike, Operand};
use crate::signals::watching;
use crate::traced::Tracer;

/// A constant with up to this much work takes less time to interpret than to compile.
const MAX_INTERPRETED_WORK: f64 = 2e4;

/// A shape, a type, whether it is a Python number, and whether it is held as a buffer.
type Given = (Vec<usize>, DtypeLike, bool, bool);

fn slot((shape, dtype, weak, is_buffer): Given) -> Slot {
    Slot { spec: Spec { weak, ..Spec::new(&shape, dtype.0) }, is_buffer }
}

fn optional(operands: Vec<Option<Operand>>) -> Vec<Option<TracedArray>> {
    operands.into_iter().map(|operand| operand.map(|operand| operand.0)).collect()
}

fn arrays(arrays: Vec<TracedArray>) -> Vec<Tracer> {
    arrays.into_iter().map(Tracer::array).collect()
}

/// Runs a function without parameters once. A sum has the order that compiled code gives it.
fn run_once(f: &Arc<Function>) -> Result<Vec<Value<'static>>> {
    if f.cost().work <= MAX_INTERPRETED_WORK {
        let f = if f.cost().depth > 0 { &arbelos_array::prepare(f) } else { f };
        return watching(|poll| interpret(f, vec![], poll));
    }
    let (executable, mut values) =
        (Executable::new(f, Backend::from_environment()?)?, Values::default());
    watching(|poll| executable.run(&mut values, poll))?;
    let scalars = values.scalars.into_iter().map(Value::Scalar);
    Ok(scalars.chain(values.arrays.into_iter().map(Value::Array)).collect())
}

/// The elements of an array that follows from constants alone.
pub(crate) fn evaluate(array: &TracedArray) -> Result<Option<Buffer<'static>>> {
    array.evaluate(run_once)
}

/// The value of an array in the call that is being traced, if that can be told.
#[pyfunction]
pub(crate) fn concrete<'py>(py: Python<'py>, x: &Tracer) -> Outcome<Option<Object<'py>>> {
    // A callback that runs on the way is plain Python.
    let data = x.array.concrete(&|f| arbelos_array::untraced(|| run_once(f)))?;
    data.map(|data| from_buffer(py, &x.array.spec(), data)).transpose()
}

#[pyfunction]
pub(crate) fn set_concrete(x: &Tracer, value: Object) -> Outcome<()> {
    let given = crate::operand::concrete(&[value])?.remove(0);
    if (given.shape(), given.dtype) != (x.array.shape(), x.array.dtype()) {
        return raise(ErrorKind::Signature, "a concrete value is not like its array");
    }
    Ok(x.array.set_concrete(given.buffer().into_owned()?)?)
}

/// A trace that is entered with `with`.
#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Region(arbelos_array::Region);

#[pymethods]
impl Region {
    #[new]
    fn new() -> Region {
        Region(Default::default())
    }

    #[staticmethod]
    fn current() -> Outcome<Region> {
        let current = arbelos_array::Region::current().map(Region);
        current.map_or_else(|| raise(ErrorKind::Trace, "no function is being traced"), Ok)
    }

    fn __enter__(&self) -> Outcome<()> {
        Ok(self.0.enter()?)
    }

    #[pyo3(signature = (*_details))]
    fn __exit__(&self, _details: &Object) {
        self.0.leave();
    }

    fn owns(&self, x: &Tracer) -> bool {
        self.0.owns(&x.array)
    }

    fn written(&self) -> Vec<Tracer> {
        arrays(self.0.written())
    }

    fn input(&self, given: Given) -> Outcome<Tracer> {
        Ok(Tracer::array(self.0.input(&slot(given))?))
    }

    fn close(&self, slots: Vec<Given>, results: Vec<Option<Operand>>) -> Outcome<Body> {
        let results: Vec<_> = slots.into_iter().map(slot).zip(optional(results)).collect();
        Ok(Body(self.0.close(&results)?))
    }
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Body(pub arbelos_array::Body);

type Many = Outcome<Vec<Tracer>>;

#[pymethods]
impl Body {
    fn is_callable(&self) -> bool {
        self.0.is_callable()
    }

    fn reads(&self, count: usize) -> Vec<bool> {
        self.0.reads(count)
    }

    fn call(&self, args: Vec<Option<Operand>>) -> Many {
        Ok(arrays(self.0.call(&optional(args))?))
    }

    fn branch(&self, other: &Body, condition: Operand) -> Many {
        Ok(arrays(self.0.branch(&other.0, &condition.0)?))
    }

    fn repeat(&self, count: Operand, starts: Vec<Option<Operand>>) -> Many {
        Ok(arrays(self.0.repeat(&count.0, &optional(starts))?))
    }

    /// `mode` is "set", "add", or "put" for a target that holds only constants.
    fn sweep(&self, extents: Vec<(Operand, usize)>, mode: &str, target: &Tracer) -> Outcome<()> {
        let mode = match mode {
            "add" => Write::Add,
            "put" => Write::Put,
            _ => Write::Set,
        };
        let extents: Vec<_> = extents.into_iter().map(|(count, limit)| (count.0, limit)).collect();
        Ok(self.0.sweep(&extents, mode, &target.array)?)
    }

    fn repeat_while(
        &self,
        first: Operand,
        limit: Option<i64>,
        starts: Vec<Option<Operand>>,
    ) -> Many {
        Ok(arrays(self.0.repeat_while(&first.0, limit, &optional(starts))?))
    }
}

/// Computes a large array now if it follows from constants, so that no call has to.
#[pyfunction]
pub(crate) fn folded(value: Object) -> Outcome<Object> {
    if let Ok(traced) = value.cast_exact::<Tracer>()
        && traced.get().array.size() > MAX_UNROLLED
    {
        evaluate(&traced.get().array)?;
    }
    Ok(value)
}

/// Calls a function as if nothing were being traced.
#[pyfunction]
pub(crate) fn untraced<'py>(func: &Object<'py>) -> PyResult<Object<'py>> {
    arbelos_array::untraced(|| func.call0())
}

#[pyfunction]
pub(crate) fn is_constant(x: &Tracer) -> Outcome<bool> {
    Ok(x.array.is_constant()?)
}

#[pyfunction]
pub(crate) fn trace_size() -> Outcome<u64> {
    Ok(arbelos_array::trace_size()?)
}

#[pyfunction]
pub(crate) fn mark() -> Outcome<usize> {
    Ok(Failure::mark()?)
}

/// The kind of error or the step's description, and the site, of all that can fail since a mark.
#[pyfunction]
pub(crate) fn failures(mark: usize) -> Outcome<Vec<(String, u32)>> {
    let describe = |failure| match failure {
        Failure::Check(fault, site) => (format!("{:?}", Error::from(fault).kind()), site.0),
        Failure::Step(description, site) => (description, site.0),
    };
    Ok(Failure::since(mark)?.into_iter().map(describe).collect())
}

#[pyfunction]
pub(crate) fn require(x: Operand, holds: Operand) -> Outcome<Tracer> {
    Ok(Tracer::value(x.0.require(&holds.0)?))
}

#[pyfunction]
pub(crate) fn distance(a: Operand, b: Operand) -> Outcome<Option<i64>> {
    Ok(a.0.distance(&b.0)?)
}

#[pyfunction]
pub(crate) fn range_of(x: Operand) -> Outcome<(i64, i64)> {
    Ok(x.0.range()?)
}

#[pyfunction]
pub(crate) fn promise_range(x: Operand, low: i64, high: i64) -> Outcome<()> {
    Ok(x.0.promise_range(low, high)?)
}

#[pyfunction]
pub(crate) fn blank(len: usize, dtype: DtypeLike) -> Outcome<Tracer> {
    Ok(Tracer::array(TracedArray::blank(len, dtype.0)?))
}

#[pyfunction]
pub(crate) fn strided(x: &Tracer) -> Outcome<(Tracer, Tracer, Vec<i64>)> {
    let (base, first, strides) = x.array.strided()?;
    Ok((Tracer::array(base), Tracer::value(first), strides))
}

#[pyfunction]
pub(crate) fn restrided(
    base: &Tracer,
    shape: Vec<usize>,
    first: Operand,
    strides: Vec<i64>,
) -> Outcome<Tracer> {
    Ok(Tracer::array(base.array.restrided(&shape, &first.0, &strides)?))
}

#[pyfunction]
pub(crate) fn add_in_place(x: &Tracer, value: Operand, is_subtracted: bool) -> Outcome<bool> {
    Ok(x.array.add_in_place(&value.0, is_subtracted)?)
}

#[pyfunction]
pub(crate) fn storage_key(x: &Tracer) -> (usize, usize) {
    x.array.key()
}

#[pyfunction]
pub(crate) fn base(x: &Tracer) -> Outcome<Tracer> {
    Ok(Tracer::array(x.array.base()?))
}

#[pyfunction]
pub(crate) fn version(x: &Tracer) -> Outcome<((usize, usize), u64)> {
    Ok(x.array.version()?)
}

#[pyfunction]
pub(crate) fn is_buffer(x: &Tracer) -> Outcome<bool> {
    Ok(x.array.is_buffer()?)
}

#[pyfunction]
pub(crate) fn is_stale(x: &Tracer) -> Outcome<bool> {
    Ok(x.array.is_stale()?)
}

#[pyfunction]
pub(crate) fn restore(x: &Tracer, contents: Option<Operand>) -> Outcome<()> {
    Ok(x.array.restore(contents.as_ref().map(|contents| &contents.0))?)
}

#[pyfunction]
pub(crate) fn link(a: &Tracer, b: &Tracer) -> Outcome<()> {
    Ok(a.array.link(&b.array)?)
}

#[pyfunction]
pub(crate) fn partners(x: &Tracer) -> Many {
    Ok(arrays(x.array.partners()?))
}

#[pyfunction]
pub(crate) fn placement(x: &Tracer) -> Option<(i64, Vec<i64>)> {
    x.array.placement()
}

#[pyfunction]
pub(crate) fn placed(
    x: &Tracer,
    shape: Vec<usize>,
    offset: i64,
    strides: Vec<i64>,
) -> Outcome<Tracer> {
    Ok(Tracer::array(x.array.placed(&shape, (offset, &strides), None)?))
}

#[pyfunction]
pub(crate) fn window(x: Operand, axis: usize, start: Operand, len: usize) -> Outcome<Tracer> {
    Ok(Tracer::array(x.0.window(axis, &start.0, len)?))
}
