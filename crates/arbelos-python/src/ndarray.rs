//! Reading NumPy arrays and Python numbers, and making NumPy arrays.

use std::ffi::c_int;
use std::ptr::null_mut;

use arbelos_array::{Dtype, Pattern, Spec};
use arbelos_ir::{Buffer, Element};
use numpy::PyArray1;
use numpy::npyffi::{self, NPY_TYPES, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};

use crate::errors::{Outcome, Raised, Returned, raise};
use crate::{Object, python};

/// Each type with NumPy's kind, size and number for it.
const TYPES: [(Dtype, u8, usize, NPY_TYPES); 11] = {
    use NPY_TYPES::*;
    let is_long = size_of::<std::ffi::c_long>() == 8;
    [
        (Dtype::F64, b'f', 8, NPY_DOUBLE),
        (Dtype::I64, b'i', 8, if is_long { NPY_LONG } else { NPY_LONGLONG }),
        (Dtype::F32, b'f', 4, NPY_FLOAT),
        (Dtype::Bool, b'b', 1, NPY_BOOL),
        (Dtype::I32, b'i', 4, NPY_INT),
        (Dtype::U32, b'u', 4, NPY_UINT),
        (Dtype::I16, b'i', 2, NPY_SHORT),
        (Dtype::U16, b'u', 2, NPY_USHORT),
        (Dtype::I8, b'i', 1, NPY_BYTE),
        (Dtype::U8, b'u', 1, NPY_UBYTE),
        (Dtype::U64, b'u', 8, if is_long { NPY_ULONG } else { NPY_ULONGLONG }),
    ]
};

fn type_number(dtype: Dtype) -> c_int {
    TYPES.iter().find(|entry| entry.0 == dtype).map_or(-1, |entry| entry.3 as c_int)
}

/// The type that holds `dtype` at run time.
fn storage(dtype: Dtype) -> Dtype {
    if dtype.element() == Element::I64 { Dtype::I64 } else { dtype }
}

pub(crate) fn descriptor(py: Python<'_>, dtype: Dtype) -> Bound<'_, PyArrayDescr> {
    // SAFETY: NumPy returns a new reference to the descriptor of a built-in type.
    unsafe {
        let descriptor = PY_ARRAY_API.PyArray_DescrFromType(py, type_number(dtype));
        Bound::from_owned_ptr(py, descriptor.cast()).cast_into_unchecked()
    }
}

pub(crate) fn dtype_of(descriptor: &Bound<PyArrayDescr>) -> Outcome<Dtype> {
    let (kind, size) = (descriptor.kind(), descriptor.itemsize());
    match TYPES.iter().find(|entry| (entry.1, entry.2) == (kind, size)) {
        Some(entry) => Ok(entry.0),
        None if kind == b'c' => raise!(
            Trace,
            "complex numbers are not supported here.\nKeep the real and imaginary parts in separate arrays."
        ),
        None => raise!(
            Trace,
            "the dtype {descriptor} is not supported.\nConvert to float64, float32, int64 or bool."
        ),
    }
}

/// Numbers that are there now.
pub(crate) struct Concrete<'py> {
    pub dtype: Dtype,
    pub form: Form,
    data: Data<'py>,
}

enum Data<'py> {
    Bits(u64),
    /// In C order, and of the type that holds `dtype`.
    Array(Bound<'py, PyUntypedArray>),
}

/// The kinds of value that NumPy treats differently.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// A Python number, which takes the type of the array beside it.
    Weak,
    /// A NumPy scalar, which `+=` replaces.
    Scalar,
    /// An array, which `+=` changes.
    Array,
}

impl<'py> Concrete<'py> {
    /// A Python number, or an array of exactly NumPy's class that holds no objects.
    #[inline]
    pub fn plain(value: &Object<'py>) -> Outcome<Option<Self>> {
        let weak =
            |dtype, bits| Ok(Some(Concrete { dtype, form: Form::Weak, data: Data::Bits(bits) }));
        if let Ok(number) = value.cast_exact::<PyFloat>() {
            weak(Dtype::F64, number.value().to_bits())
        } else if let Ok(array) = value.cast_exact::<PyUntypedArray>() {
            Self::array(array, Form::Array)
        } else if value.is_exact_instance_of::<PyInt>() {
            match value.extract::<i64>() {
                Ok(number) => weak(Dtype::I64, number as u64),
                Err(_) => raise!(Overflow, "a Python integer is too large for int64"),
            }
        } else if let Ok(truth) = value.cast_exact::<PyBool>() {
            weak(Dtype::Bool, truth.is_true().into())
        } else if value.get_type().is(python!(value.py(), "numpy", "float64")?) {
            let data = Data::Bits(value.extract::<f64>()?.to_bits());
            Ok(Some(Concrete { dtype: Dtype::F64, form: Form::Scalar, data }))
        } else if value.is_instance(python!(value.py(), "numpy", "generic")?)? {
            let array = python!(value.py(), "numpy", "asarray")?.call1((value,))?;
            Self::array(array.cast()?, Form::Scalar)
        } else {
            Ok(None)
        }
    }

    #[inline]
    fn array(array: &Bound<'py, PyUntypedArray>, form: Form) -> Outcome<Option<Self>> {
        let given = array.dtype();
        if given.kind() == b'O' {
            return Ok(None);
        }
        let dtype = dtype_of(&given)?;
        let is_ready = array.is_c_contiguous() && given.is_native_byteorder() != Some(false);
        let array = match is_ready && storage(dtype) == dtype {
            true => array.clone(),
            false if dtype == Dtype::F64 && is_complex_part(array) => gathered(array)?,
            false => python!(array.py(), "numpy", "asarray")?
                .call1((array, descriptor(array.py(), storage(dtype)), "C"))?
                .cast_into()?,
        };
        let concrete = Concrete { dtype, form, data: Data::Array(array) };
        if dtype == Dtype::U64 && concrete.buffer().iter().any(|bits| (bits as i64) < 0) {
            raise!(Trace, "a uint64 of 2**63 or more is not supported.\nConvert to float64.");
        }
        Ok(Some(concrete))
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        match &self.data {
            Data::Bits(_) => &[],
            Data::Array(array) => array.shape(),
        }
    }

    pub fn spec(&self) -> Spec {
        Spec::new(self.shape(), self.dtype)
    }

    /// The elements, without a copy.
    #[inline]
    pub fn buffer(&self) -> Buffer<'_> {
        let element = self.dtype.element();
        let bytes = match &self.data {
            Data::Bits(bits) if element == Element::Bool => &[0, 1][*bits as usize..][..1],
            Data::Bits(bits) => bytemuck::bytes_of(bits),
            Data::Array(array) if array.is_empty() => &[],
            // SAFETY: the array is contiguous, and our reference keeps its memory from being freed.
            Data::Array(array) => unsafe {
                let data = (*array.as_array_ptr()).fields.data;
                std::slice::from_raw_parts(data.cast(), array.len() * element.size())
            },
        };
        Buffer::borrowed(element, bytes)
    }
}

#[inline]
pub(crate) fn is_complex_array(value: &Object) -> bool {
    value.cast_exact::<PyUntypedArray>().is_ok_and(|array| array.dtype().kind() == b'c')
}

/// Whether an array of `float64` lies as a part of a complex one in C order does.
fn is_complex_part(array: &Bound<PyUntypedArray>) -> bool {
    let mut axes = array.shape().iter().zip(array.strides()).rev();
    let fits = |step: usize, (&len, &stride): (&usize, &isize)| {
        (len > 0 && stride == step as isize).then(|| step * len)
    };
    axes.try_fold(16, fits).is_some() && array.dtype().is_native_byteorder() != Some(false)
}

/// A contiguous copy of such a part. A call of NumPy would take longer than a short transform does.
fn gathered<'py>(part: &Bound<'py, PyUntypedArray>) -> Outcome<Bound<'py, PyUntypedArray>> {
    // SAFETY: the array is live, has elements, and they lie 16 bytes apart.
    let words = unsafe {
        let data = (*part.as_array_ptr()).fields.data.cast::<u64>();
        (0..part.len()).map(move |k| data.add(2 * k).read_unaligned())
    };
    let mut copy = Buffer::filled(Element::F64, part.len(), 0)?;
    let targets: &mut [u64] = bytemuck::cast_slice_mut(copy.bytes_mut()?);
    targets.iter_mut().zip(words).for_each(|(target, word)| *target = word);
    Ok(from_buffer(part.py(), &Spec::new(part.shape(), Dtype::F64), copy)?.cast_into()?)
}

/// The complex array with these parts, if they are arrays of `float64` that have one shape.
#[pyfunction]
pub(crate) fn interleaved<'py>(
    real: &Object<'py>,
    imag: &Object<'py>,
) -> Outcome<Option<Object<'py>>> {
    let part = |value| {
        let numbers = Concrete::plain(value).ok().flatten();
        numbers.filter(|numbers| numbers.dtype == Dtype::F64 && numbers.form == Form::Array)
    };
    let both = part(real).zip(part(imag)).filter(|(re, im)| re.shape() == im.shape());
    let Some((re, im)) = both else { return Ok(None) };
    let (first, second) = (re.buffer(), im.buffer());
    let mut buffer = Buffer::filled(Element::F64, 2 * first.len(), 0)?;
    let pairs: &mut [[[u8; 8]; 2]] = bytemuck::cast_slice_mut(buffer.bytes_mut()?);
    let parts = first.bytes().as_chunks().0.iter().zip(second.bytes().as_chunks().0);
    pairs.iter_mut().zip(parts).for_each(|(pair, (&re, &im))| *pair = [re, im]);
    Ok(Some(
        owning(real.py(), re.shape(), numpy::dtype::<numpy::Complex64>(real.py()), buffer)?
            .into_any(),
    ))
}

/// A new array over `data`, or over memory of its own that is still to be written.
///
/// # Safety
/// `data` is null, or holds the elements for as long as the array lives.
#[inline]
unsafe fn new_array<'py>(
    py: Python<'py>,
    shape: &[usize],
    dtype: Bound<'py, PyArrayDescr>,
    data: *mut u8,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let flags = if data.is_null() { 0 } else { npyffi::NPY_ARRAY_WRITEABLE };
    // SAFETY: NumPy takes the descriptor's reference, and only reads the lengths, which fit `isize`.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, npyffi::NpyTypes::PyArray_Type),
            dtype.into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_ptr().cast_mut().cast(),
            null_mut(),
            data.cast(),
            flags,
            null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

#[inline]
fn narrowed<'py>(array: Bound<'py, PyUntypedArray>, dtype: Dtype) -> Returned<'py> {
    if storage(dtype) == dtype {
        return Ok(array.into_any());
    }
    Ok(array.call_method1("astype", (descriptor(array.py(), dtype),))?)
}

/// An array of these scalars, of which there is one for each element.
#[inline]
pub(crate) fn from_scalars<'py>(py: Python<'py>, spec: &Spec, scalars: &[u64]) -> Returned<'py> {
    // SAFETY: NumPy allocates the elements, aligned, and nothing else can see them yet.
    let array = unsafe {
        let array = new_array(py, &spec.shape, descriptor(py, storage(spec.dtype)), null_mut())?;
        let data = (*array.as_array_ptr()).fields.data;
        let (words, scalars) = (scalars.as_ptr(), scalars[..spec.size()].iter().enumerate());
        match spec.dtype.element().size() {
            8 => data.cast::<u64>().copy_from_nonoverlapping(words, scalars.len()),
            4 => scalars.for_each(|(k, &bits)| data.cast::<u32>().add(k).write(bits as u32)),
            _ => scalars.for_each(|(k, &bits)| data.cast::<u8>().add(k).write(bits as u8)),
        }
        array
    };
    narrowed(array, spec.dtype)
}

/// NumPy's scalar in place of an array of no axes.
#[inline]
pub(crate) fn as_scalar(array: Object<'_>) -> Outcome<Object<'_>> {
    let py = array.py();
    // SAFETY: NumPy takes the reference to the array, and returns a new one.
    unsafe {
        let scalar = PY_ARRAY_API.PyArray_Return(py, array.into_ptr().cast());
        Ok(Bound::from_owned_ptr_or_err(py, scalar)?)
    }
}

/// The memory of a large result.
#[pyclass(frozen, module = "arbelos._core")]
struct Memory(#[expect(dead_code, reason = "NumPy reads it")] Buffer<'static>);

/// An array that takes over a buffer's memory, or a copy of it if anything else can see it.
pub(crate) fn from_buffer<'py>(py: Python<'py>, spec: &Spec, buffer: Buffer) -> Returned<'py> {
    assert_eq!((buffer.element(), buffer.len()), (spec.dtype.element(), spec.size()));
    let dtype = descriptor(py, storage(spec.dtype));
    narrowed(owning(py, &spec.shape, dtype, buffer.into_owned()?)?, spec.dtype)
}

/// An array over a buffer that has just the bytes of its elements.
fn owning<'py>(
    py: Python<'py>,
    shape: &[usize],
    dtype: Bound<'py, PyArrayDescr>,
    mut buffer: Buffer<'static>,
) -> Outcome<Bound<'py, PyUntypedArray>> {
    let data = buffer.bytes_mut()?.as_mut_ptr();
    let memory = Bound::new(py, Memory(buffer))?;
    // SAFETY: `memory` owns the elements, never touches them, and becomes the array's base.
    unsafe {
        let array = new_array(py, shape, dtype, data)?;
        PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), memory.into_ptr());
        Ok(array)
    }
}

/// Where each row starts and the entries' columns, in the type that SciPy keeps them in.
pub(crate) fn from_pattern<'py>(py: Python<'py>, pattern: &Pattern) -> [Object<'py>; 2] {
    let starts = PyArray1::from_iter(py, pattern.starts().iter().map(|&start| start as i32));
    let columns = PyArray1::from_iter(py, pattern.columns().iter().map(|&column| column as i32));
    [starts.into_any(), columns.into_any()]
}

/// An argument that is an array of `float64`, by its elements.
pub(crate) struct Vector(pub Vec<f64>);

impl<'py> FromPyObject<'_, 'py> for Vector {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Vector> {
        let numbers = Concrete::plain(&value)?.filter(|numbers| numbers.dtype == Dtype::F64);
        let numbers = numbers.map_or_else(|| raise!(Type, "expected float64 numbers"), Ok)?;
        Ok(Vector(bytemuck::pod_collect_to_vec(numbers.buffer().bytes())))
    }
}

pub(crate) fn vector(py: Python<'_>, numbers: Vec<f64>) -> Object<'_> {
    PyArray1::from_vec(py, numbers).into_any()
}

/// A copy of a NumPy array.
pub(crate) struct Copied(pub Spec, pub Buffer<'static>);

impl<'py> FromPyObject<'_, 'py> for Copied {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Copied> {
        let Some(numbers) = Concrete::plain(&value)? else {
            return Err(PyTypeError::new_err("expected an array of numbers"));
        };
        Ok(Copied(numbers.spec(), numbers.buffer().into_owned().map_err(Raised::from)?))
    }
}
