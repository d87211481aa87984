//! The traced array of Python, with its operators. Its methods are added by `arbelos._methods`.

#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "PyO3 generates such calls for operators made by a macro"
)]

use arbelos_array::{Index, TracedArray, Ufunc, in_kept_order, strict_matmul};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyTuple};
use smallvec::SmallVec;

use crate::errors::{Outcome, Returned, raise};
use crate::ndarray::{Form, descriptor};
use crate::operand::{Subscript, operand, operands};
use crate::{Object, python};

/// An array whose values are not known yet. Operations on it are recorded.
#[pyclass(name = "TracedArray", frozen, mapping, module = "arbelos")]
pub(crate) struct Tracer {
    pub array: TracedArray,
    is_scalar: bool,
}

impl Tracer {
    /// The result of a computation, which NumPy gives as a scalar if it has no axes.
    pub fn value(array: TracedArray) -> Tracer {
        Tracer { is_scalar: array.ndim() == 0, array }
    }

    /// An array that can be changed in place.
    pub fn array(array: TracedArray) -> Tracer {
        Tracer { is_scalar: array.is_weak(), array }
    }

    pub fn form(&self) -> Form {
        match (self.array.is_weak(), self.is_scalar) {
            (true, _) => Form::Weak,
            (_, true) => Form::Scalar,
            _ => Form::Array,
        }
    }
}

pub(crate) fn ufunc_named(name: &Object) -> Outcome<Option<Ufunc>> {
    static POSITIONS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = name.py();
    let positions = POSITIONS.get_or_try_init(py, || {
        let positions = PyDict::new(py);
        let mut all = Ufunc::ALL.iter().enumerate();
        all.try_for_each(|(k, ufunc)| positions.set_item(ufunc.name(), k))?;
        PyResult::Ok(positions.unbind())
    })?;
    let position = positions.bind(py).get_item(name)?;
    position.map(|position| Ok(Ufunc::ALL[position.extract::<usize>()?])).transpose()
}

/// The function that a ufunc is, if it is NumPy's or SciPy's own and not just named like it.
fn native_ufunc(ufunc: &Object) -> Outcome<Option<Ufunc>> {
    let known = python!(ufunc.py(), "arbelos._numpy.ufuncs", "GENUINE")?;
    match known.contains(ufunc)? {
        true => ufunc_named(&ufunc.getattr(pyo3::intern!(ufunc.py(), "__name__"))?),
        false => Ok(None),
    }
}

pub(crate) fn apply(ufunc: Ufunc, values: &[Object]) -> Outcome<Tracer> {
    let operands = operands(values)?;
    let operands: SmallVec<[_; 2]> = operands.iter().collect();
    Ok(Tracer::value(in_kept_order(&operands, |x| ufunc.apply(x))?))
}

/// Whether `other` asks NumPy's operators to leave the operation to it.
fn is_aloof(other: &Object) -> Outcome<bool> {
    let is_numbers = other.is_exact_instance_of::<Tracer>()
        || other.is_instance_of::<pyo3::types::PyFloat>()
        || other.is_instance_of::<pyo3::types::PyInt>()
        || other.is_instance_of::<numpy::PyUntypedArray>();
    Ok(!is_numbers
        && python!(other.py(), "arbelos._conversion", "is_aloof")?.call1((other,))?.is_truthy()?)
}

/// Whether `sequence * count` is Python's repetition, as it is for NumPy's integer scalars too.
fn is_repeat(sequence: &Object, count: &Object) -> bool {
    (sequence.is_instance_of::<PyList>() || sequence.is_instance_of::<PyTuple>())
        && count
            .cast_exact::<Tracer>()
            .is_ok_and(|count| count.get().is_scalar && count.get().array.dtype().range().is_some())
}

/// `left op right`, where `None` stands for `@`.
fn operate<'py>(ufunc: Option<Ufunc>, left: &Object<'py>, right: &Object<'py>) -> Returned<'py> {
    let py = left.py();
    let repeats =
        ufunc == Some(Ufunc::Multiply) && (is_repeat(left, right) || is_repeat(right, left));
    if repeats || is_aloof(left)? || is_aloof(right)? {
        return Ok(py.NotImplemented().into_bound(py));
    }
    let x = operands(&[left.clone(), right.clone()])?;
    let result = match ufunc {
        Some(ufunc) => in_kept_order(&[&x[0], &x[1]], |x| ufunc.operate(x))?,
        None => strict_matmul(&x[0], &x[1])?,
    };
    Ok(Bound::new(py, Tracer::value(result))?.into_any())
}

fn power<'py>(base: &Object<'py>, exponent: &Object<'py>, modulus: &Object) -> Returned<'py> {
    if !modulus.is_none() {
        raise!(Type, "pow() of an array takes no modulus");
    }
    operate(Some(Ufunc::Power), base, exponent)
}

macro_rules! operators {
    ($($plain:ident $reflected:ident $ufunc:expr;)* => $($unary:ident $own:ident;)* => $($rest:tt)*) => {
        #[pymethods]
        impl Tracer {
            $(fn $plain<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> Returned<'py> {
                operate($ufunc, this, other)
            }

            fn $reflected<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> Returned<'py> {
                operate($ufunc, other, this)
            })*

            $(fn $unary(&self) -> Outcome<Self> {
                Ok(Self::value(in_kept_order(&[&self.array], |x| Ufunc::$own.operate(x))?))
            })*

            $($rest)*
        }
    };
}

operators! {
    __add__ __radd__ Some(Ufunc::Add);
    __sub__ __rsub__ Some(Ufunc::Subtract);
    __mul__ __rmul__ Some(Ufunc::Multiply);
    __truediv__ __rtruediv__ Some(Ufunc::Divide);
    __floordiv__ __rfloordiv__ Some(Ufunc::FloorDivide);
    __mod__ __rmod__ Some(Ufunc::Remainder);
    __and__ __rand__ Some(Ufunc::BitwiseAnd);
    __or__ __ror__ Some(Ufunc::BitwiseOr);
    __xor__ __rxor__ Some(Ufunc::BitwiseXor);
    __lshift__ __rlshift__ Some(Ufunc::LeftShift);
    __rshift__ __rrshift__ Some(Ufunc::RightShift);
    __matmul__ __rmatmul__ None;
    =>
    __neg__ Negative;
    __pos__ Positive;
    __abs__ Absolute;
    __invert__ Invert;
    =>
    fn __pow__<'py>(this: &Bound<'py, Self>, other: &Object<'py>, modulus: &Object) -> Returned<'py> {
        power(this, other, modulus)
    }

    fn __rpow__<'py>(this: &Bound<'py, Self>, other: &Object<'py>, modulus: &Object) -> Returned<'py> {
        power(other, this, modulus)
    }

    fn __richcmp__<'py>(this: &Bound<'py, Self>, other: &Object<'py>, op: CompareOp) -> Returned<'py> {
        let ufunc = match op {
            CompareOp::Lt => Ufunc::Less,
            CompareOp::Le => Ufunc::LessEqual,
            CompareOp::Eq => Ufunc::Equal,
            CompareOp::Ne => Ufunc::NotEqual,
            CompareOp::Gt => Ufunc::Greater,
            CompareOp::Ge => Ufunc::GreaterEqual,
        };
        operate(Some(ufunc), this, other)
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, key: &Object<'py>) -> Returned<'py> {
        let (py, own, Subscript { indices, copies }) = (this.py(), this.get(), Subscript::new(key)?);
        if indices.first().map_or(Ok(false), Index::is_traced_mask)? {
            return Ok(python!(py, "arbelos._masks", "pick")?.call1((this, key))?);
        }
        let picked = own.array.get(&indices)?;
        let is_scalar = picked.ndim() == 0 && !indices.iter().any(|index| matches!(index, Index::Ellipsis));
        let array = if is_scalar || copies || own.is_scalar { picked.copy()? } else { picked };
        Ok(Bound::new(py, Tracer { array, is_scalar })?.into_any())
    }

    fn __setitem__(this: &Bound<Self>, key: &Object, value: &Object) -> Outcome<()> {
        if this.get().is_scalar {
            raise!(Type, "a scalar does not support item assignment");
        }
        let indices = Subscript::new(key)?.indices;
        if indices.first().map_or(Ok(false), Index::is_traced_mask)?
            && python!(this.py(), "arbelos._masks", "assign")?.call1((this, key, value))?.is_truthy()?
        {
            return Ok(());
        }
        Ok(this.get().array.set(&indices, &operand(value)?)?)
    }

    fn __hash__(this: &Bound<Self>) -> PyResult<isize> {
        python!(this.py(), "arbelos._concrete", "as_key")?.call1((this,))?.hash()
    }

    fn __len__(&self) -> Outcome<usize> {
        self.array.shape().first().map_or_else(|| raise!(Type, "len() of unsized object"), |&len| Ok(len))
    }

    #[pyo3(signature = (ufunc, method, *inputs, **options))]
    fn __array_ufunc__<'py>(
        &self,
        ufunc: &Object<'py>,
        method: &str,
        inputs: &Bound<'py, PyTuple>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> Returned<'py> {
        let py = ufunc.py();
        if method != "at" && inputs.iter().any(|input| is_aloof(&input).unwrap_or(false)) {
            return Ok(py.NotImplemented().into_bound(py));
        }
        if method == "__call__"
            && options.is_none_or(|options| options.is_empty())
            && let Some(ufunc) = native_ufunc(ufunc)?
        {
            let inputs: SmallVec<[Object; 2]> = inputs.iter().collect();
            return Ok(Bound::new(py, apply(ufunc, &inputs)?)?.into_any());
        }
        Ok(python!(py, "arbelos._numpy.ufuncs", "dispatch")?.call((ufunc, method, inputs), options)?)
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.array.shape())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.array.ndim()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.array.size()
    }

    /// The type of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Bound<'py, PyArrayDescr> {
        descriptor(py, self.array.dtype())
    }

    #[getter]
    fn _is_scalar(&self) -> bool {
        self.is_scalar
    }
}
