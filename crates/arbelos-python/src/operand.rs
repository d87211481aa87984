//! Python values as operands and indices of the array layer.

use arbelos_array::{Dtype, Index, Spec, TracedArray};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PySlice, PyTuple};
use smallvec::SmallVec;

use crate::errors::{Outcome, Returned, raise};
use crate::ndarray::{Concrete, Form, dtype_of, from_buffer};
use crate::region::evaluate;
use crate::traced::Tracer;
use crate::{Object, python};

/// Numbers, traced or not.
pub(crate) enum Leaf<'py> {
    Concrete(Concrete<'py>),
    Traced(Bound<'py, Tracer>),
}

pub(crate) type Leaves<'py> = SmallVec<[Leaf<'py>; 16]>;

impl<'py> Leaf<'py> {
    /// The numbers as an array.
    pub fn object(&self, py: Python<'py>) -> Returned<'py> {
        match self {
            Leaf::Traced(traced) => Ok(traced.clone().into_any()),
            Leaf::Concrete(numbers) => from_buffer(py, &numbers.spec(), numbers.buffer()),
        }
    }

    /// The numbers in a value that needs no conversion.
    #[inline]
    pub fn plain(value: &Object<'py>) -> Outcome<Option<Self>> {
        match value.cast_exact::<Tracer>() {
            Ok(traced) => Ok(Some(Leaf::Traced(traced.clone()))),
            Err(_) => Ok(Concrete::plain(value)?.map(Leaf::Concrete)),
        }
    }

    /// The numbers in anything that NumPy would make an array of.
    pub fn of(value: &Object<'py>) -> Outcome<Self> {
        if let Some(leaf) = Leaf::plain(value)? {
            return Ok(leaf);
        }
        let converted = python!(value.py(), "arbelos._conversion", "numbers")?.call1((value,))?;
        Leaf::plain(&converted)?.map_or_else(|| raise!(Type, "expected numbers"), Ok)
    }

    #[inline]
    pub fn describe(&self) -> (&[usize], Dtype, Form) {
        match self {
            Leaf::Concrete(concrete) => (concrete.shape(), concrete.dtype, concrete.form),
            Leaf::Traced(traced) => {
                let traced = traced.get();
                (traced.array.shape(), traced.array.dtype(), traced.form())
            }
        }
    }

    pub fn spec(&self) -> Spec {
        let (shape, dtype, form) = self.describe();
        Spec { weak: form == Form::Weak, ..Spec::new(shape, dtype) }
    }

    pub fn array(&self) -> Outcome<TracedArray> {
        match self {
            Leaf::Traced(traced) => Ok(traced.get().array.clone()),
            Leaf::Concrete(concrete) => {
                let array =
                    TracedArray::constant(concrete.shape(), concrete.dtype, concrete.buffer())?;
                Ok(array.with_weak(concrete.form == Form::Weak))
            }
        }
    }

    /// `array` as a value of this one's form.
    pub fn tracer(&self, array: TracedArray) -> Tracer {
        if self.describe().2 == Form::Array { Tracer::array(array) } else { Tracer::value(array) }
    }
}

pub(crate) fn operand(value: &Object) -> Outcome<TracedArray> {
    Leaf::of(value)?.array()
}

/// Values that must be numbers now.
pub(crate) fn concrete<'py>(values: &[Object<'py>]) -> Outcome<Vec<Concrete<'py>>> {
    let numbers = |value| match Leaf::of(value)? {
        Leaf::Concrete(numbers) => Ok(numbers),
        Leaf::Traced(_) => raise!(
            Trace,
            "a solve outside a compiled function is given a traced value.\nPass numbers instead."
        ),
    };
    values.iter().map(numbers).collect()
}

/// The operands of one function. Beside a float, a Python integer may have any size.
pub(crate) fn operands(values: &[Object]) -> Outcome<SmallVec<[TracedArray; 2]>> {
    let is_float = |value| operand(value).is_ok_and(|array| array.dtype().is_float());
    let convert = |value: &Object| match operand(value) {
        Err(_) if value.is_exact_instance_of::<PyInt>() && values.iter().any(is_float) => {
            Ok(TracedArray::float(value.extract()?)?)
        }
        outcome => outcome,
    };
    values.iter().map(convert).collect()
}

/// An argument that may be anything with numbers in it.
pub(crate) struct Operand(pub TracedArray);

impl<'py> FromPyObject<'_, 'py> for Operand {
    type Error = PyErr;
    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Operand> {
        Ok(Operand(operand(&value)?))
    }
}

pub(crate) fn arrays(operands: Vec<Operand>) -> Vec<TracedArray> {
    operands.into_iter().map(|operand| operand.0).collect()
}

/// An argument that may be anything that `np.dtype` takes.
pub(crate) struct DtypeLike(pub Dtype);

impl<'py> FromPyObject<'_, 'py> for DtypeLike {
    type Error = PyErr;
    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<DtypeLike> {
        let descriptor = python!(value.py(), "numpy", "dtype")?.call1((value,))?;
        Ok(DtypeLike(dtype_of(descriptor.cast::<PyArrayDescr>()?)?))
    }
}

/// What stands between square brackets.
pub(crate) struct Subscript {
    pub indices: SmallVec<[Index; 3]>,
    /// Whether it has an array, even of no axes, so that NumPy would copy.
    pub copies: bool,
}

impl Subscript {
    pub fn new(key: &Object) -> Outcome<Subscript> {
        let mut subscript = Subscript { indices: SmallVec::new(), copies: false };
        match key.cast::<PyTuple>() {
            Ok(entries) => entries.iter().try_for_each(|entry| subscript.push(&entry))?,
            Err(_) => subscript.push(key)?,
        }
        Ok(subscript)
    }

    fn push(&mut self, entry: &Object) -> Outcome<()> {
        let py = entry.py();
        let index = if entry.is_instance_of::<PyInt>() && !entry.is_instance_of::<PyBool>() {
            Index::At(saturated(entry)?)
        } else if entry.is_instance_of::<PySlice>() {
            let names =
                [pyo3::intern!(py, "start"), pyo3::intern!(py, "stop"), pyo3::intern!(py, "step")];
            let [start, stop, step] = names.map(|name| {
                let bound = entry.getattr(name)?;
                (!bound.is_none()).then(|| saturated(&bound)).transpose()
            });
            Index::Slice(start?, stop?, step?)
        } else if entry.is_none() {
            Index::NewAxis
        } else if entry.is(py.Ellipsis()) {
            Index::Ellipsis
        } else {
            let leaf = match entry.is_exact_instance_of::<Tracer>() {
                true => Leaf::of(entry)?,
                false => {
                    Leaf::of(&python!(py, "arbelos._conversion", "positions")?.call1((entry,))?)?
                }
            };
            // A mask that follows from constants gives a shape that is known.
            if let (Leaf::Traced(mask), Dtype::Bool) = (&leaf, leaf.describe().1) {
                evaluate(&mask.get().array)?;
            }
            self.copies |= leaf.describe() == (&[], leaf.describe().1, Form::Array);
            Index::Array(leaf.array()?)
        };
        self.indices.push(index);
        Ok(())
    }
}

/// An integer, cut to a size that is beyond every array and overflows nothing.
fn saturated(value: &Object) -> Outcome<i64> {
    const FAR: i64 = 1 << 62;
    match value.extract::<i64>() {
        Err(_) if value.is_instance_of::<PyInt>() => Ok(if value.gt(0)? { FAR } else { -FAR }),
        number => Ok(number?.clamp(-FAR, FAR)),
    }
}
