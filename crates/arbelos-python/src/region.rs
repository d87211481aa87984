//! Regions, and the questions about arrays that `arbelos._rewrite` joins and carries them by.

use std::sync::Arc;

use arbelos_array::{Failure, MAX_UNROLLED, Slot, Spec, TracedArray};
use arbelos_cpu::{Backend, Executable, Values};
use arbelos_ir::{Buffer, Error, Function, Result, Value, Write, interpret};
use pyo3::prelude::*;

use crate::errors::{Outcome, raise};
use crate::ndarray::from_buffer;
use crate::operand::{DtypeLike, Operand};
use crate::signals::watching;
use crate::traced::Tracer;
use crate::{Object, functions, methods};

/// A constant with up to this much work takes less time to interpret than to compile.
const MAX_INTERPRETED_WORK: f64 = 2e4;

/// A shape, a type, whether it is a Python number, and whether it is held as a buffer.
type Given = (Vec<usize>, DtypeLike, bool, bool);

fn slot((shape, dtype, weak, is_buffer): Given) -> Slot {
    Slot { spec: Spec { weak, ..Spec::new(&shape, dtype.0) }, is_buffer }
}

type Optional = Vec<Option<Operand>>;

fn optional(operands: Optional) -> Vec<Option<TracedArray>> {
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
        raise!(Signature, "a concrete value is not like its array");
    }
    Ok(x.array.set_concrete(given.buffer().into_owned()?)?)
}

/// A trace that is entered with `with`.
#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Region(arbelos_array::Region);

methods!(Region {
    #[new]
    new() -> Region = Region(Default::default());
    #[staticmethod]
    current() -> Region = match arbelos_array::Region::current() {
        Some(current) => Region(current),
        None => raise!(Trace, "no function is being traced"),
    };
    __enter__(&self) -> () = self.0.enter()?;
    #[pyo3(signature = (*_details))]
    __exit__(&self, _details: &Object) -> () = self.0.leave();
    owns(&self, x: &Tracer) -> bool = self.0.owns(&x.array);
    written(&self) -> Vec<Tracer> = arrays(self.0.written());
    input(&self, given: Given) -> Tracer = Tracer::array(self.0.input(&slot(given))?);
    close(&self, slots: Vec<Given>, results: Optional) -> Body =
        Body(self.0.close(&Vec::from_iter(slots.into_iter().map(slot).zip(optional(results))))?);
});

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Body(pub arbelos_array::Body);

methods!(Body {
    is_callable(&self) -> bool = self.0.is_callable();
    reads(&self, count: usize) -> Vec<bool> = self.0.reads(count);
    call(&self, args: Optional) -> Vec<Tracer> = arrays(self.0.call(&optional(args))?);
    branch(&self, other: &Body, condition: Operand) -> Vec<Tracer> =
        arrays(self.0.branch(&other.0, &condition.0)?);
    repeat(&self, count: Operand, starts: Optional) -> Vec<Tracer> =
        arrays(self.0.repeat(&count.0, &optional(starts))?);
    repeat_while(&self, first: Operand, limit: Option<i64>, starts: Optional) -> Vec<Tracer> =
        arrays(self.0.repeat_while(&first.0, limit, &optional(starts))?);
    sweep(&self, extents: Vec<(Operand, usize)>, mode: &str, target: &Tracer) -> () = {
        let extents: Vec<_> = extents.into_iter().map(|(count, limit)| (count.0, limit)).collect();
        self.0.sweep(&extents, write_mode(mode), &target.array)?
    };
});

/// "set", "add", or "put" for a target that holds only constants.
fn write_mode(name: &str) -> Write {
    match name {
        "add" => Write::Add,
        "put" => Write::Put,
        _ => Write::Set,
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

/// The kind of error or the step's description, and the site, of all that can fail since a mark.
#[pyfunction]
pub(crate) fn failures(mark: usize) -> Outcome<Vec<(String, u32)>> {
    let describe = |failure| match failure {
        Failure::Check(fault, site) => (format!("{:?}", Error::from(fault).kind()), site.0),
        Failure::Step(description, site) => (description, site.0),
    };
    Ok(Failure::since(mark)?.into_iter().map(describe).collect())
}

functions! {
    is_constant(x: &Tracer) -> bool = x.array.is_constant()?;
    trace_size() -> u64 = arbelos_array::trace_size()?;
    mark() -> usize = Failure::mark()?;
    require(x: Operand, holds: Operand) -> Tracer = Tracer::value(x.0.require(&holds.0)?);
    distance(a: Operand, b: Operand) -> Option<i64> = a.0.distance(&b.0)?;
    range_of(x: Operand) -> (i64, i64) = x.0.range()?;
    promise_range(x: Operand, low: i64, high: i64) -> () = x.0.promise_range(low, high)?;
    blank(len: usize, dtype: DtypeLike) -> Tracer = Tracer::array(TracedArray::blank(len, dtype.0)?);
    strided(x: &Tracer) -> (Tracer, Tracer, Vec<i64>) = {
        let (base, first, strides) = x.array.strided()?;
        (Tracer::array(base), Tracer::value(first), strides)
    };
    restrided(base: &Tracer, shape: Vec<usize>, first: Operand, strides: Vec<i64>) -> Tracer =
        Tracer::array(base.array.restrided(&shape, &first.0, &strides)?);
    add_in_place(x: &Tracer, value: Operand, is_subtracted: bool) -> bool =
        x.array.add_in_place(&value.0, is_subtracted)?;
    storage_key(x: &Tracer) -> (usize, usize) = x.array.key();
    base(x: &Tracer) -> Tracer = Tracer::array(x.array.base()?);
    version(x: &Tracer) -> ((usize, usize), u64) = x.array.version()?;
    is_buffer(x: &Tracer) -> bool = x.array.is_buffer()?;
    is_stale(x: &Tracer) -> bool = x.array.is_stale()?;
    restore(x: &Tracer, contents: Option<Operand>) -> () =
        x.array.restore(contents.as_ref().map(|contents| &contents.0))?;
    link(a: &Tracer, b: &Tracer) -> () = a.array.link(&b.array)?;
    partners(x: &Tracer) -> Vec<Tracer> = arrays(x.array.partners()?);
    placement(x: &Tracer) -> Option<(i64, Vec<i64>)> = x.array.placement();
    placed(x: &Tracer, shape: Vec<usize>, offset: i64, strides: Vec<i64>) -> Tracer =
        Tracer::array(x.array.placed(&shape, (offset, &strides), None)?);
    window(x: Operand, axis: usize, start: Operand, len: usize) -> Tracer =
        Tracer::array(x.0.window(axis, &start.0, len)?);
}
