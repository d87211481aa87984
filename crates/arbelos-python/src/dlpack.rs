//! The DLPack protocol, in the form that every library reads and writes.

use std::any::Any;
use std::ffi::{CStr, c_void};

use arbelos_array::Spec;
use arbelos_cuda::{DeviceBuffer, Foreign, Item};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::Object;
use crate::errors::{Outcome, Returned, raise};
use crate::ndarray::{descriptor, dtype_of};

/// The kind of device and its number.
pub(crate) const DEVICE: (i32, i32) = (2, 0);
/// The kind of memory that the driver moves between the host and a GPU.
const MANAGED: i32 = 13;
/// The legacy default stream.
const STREAM: i32 = 1;
const NAME: &CStr = c"dltensor";
/// The code of each kind of NumPy's.
const KINDS: [(u8, u8); 5] = [(0, b'i'), (1, b'u'), (2, b'f'), (5, b'c'), (6, b'b')];

/// A `DLManagedTensor`.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    owner: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Tensor)>,
}

/// The address of a tensor that we have taken out of its capsule.
struct Taken(usize);

impl Drop for Taken {
    fn drop(&mut self) {
        let tensor = self.0 as *mut Tensor;
        // SAFETY: the tensor is ours until its deleter, which any thread may call, has run once.
        unsafe { (*tensor).deleter.into_iter().for_each(|delete| delete(tensor)) }
    }
}

/// Whether a value is some library's array in a GPU's memory.
#[pyfunction]
pub(crate) fn is_on_device(value: &Object) -> Outcome<bool> {
    if !value.get_type().hasattr("__dlpack_device__")? {
        return Ok(false);
    }
    let (kind, _): (i32, i32) = value.call_method0("__dlpack_device__")?.extract()?;
    Ok([DEVICE.0, MANAGED].contains(&kind))
}

/// The array of a value that [`is_on_device`]. Its library has our stream wait for it.
pub(crate) fn import(value: &Object) -> Outcome<(Spec, DeviceBuffer)> {
    let py = value.py();
    let options = [("stream", STREAM)].into_py_dict(py)?;
    let capsule = value.call_method("__dlpack__", (), Some(&options))?;
    // SAFETY: a capsule of this name holds a tensor, and the new name makes that ours.
    let (tensor, taken) = unsafe {
        let tensor = ffi::PyCapsule_GetPointer(capsule.as_ptr(), NAME.as_ptr()).cast::<Tensor>();
        if tensor.is_null() {
            return Err(PyErr::fetch(py).into());
        }
        ffi::PyCapsule_SetName(capsule.as_ptr(), c"used_dltensor".as_ptr());
        (&*tensor, Taken(tensor as usize))
    };
    if tensor.device != [DEVICE.0, DEVICE.1] && tensor.device[0] != MANAGED {
        let message = format!(
            "an array is on GPU {}, and only the first is used.\nMove it there, or choose the GPU with CUDA_VISIBLE_DEVICES.",
            tensor.device[1]
        );
        raise!(Device, "{message}");
    }
    let Some(&(_, kind)) = KINDS.iter().find(|each| (each.0, 1) == (tensor.code, tensor.lanes))
    else {
        raise!(
            Trace,
            "the dtype of an array on the GPU is not supported.\nConvert to float64, float32, int64 or bool."
        );
    };
    let item = Item { size: usize::from(tensor.bits / 8), is_signed: kind == b'i' };
    let dtype = dtype_of(&PyArrayDescr::new(py, format!("{}{}", kind as char, item.size))?)?;
    let (mut axes, mut packed) = (vec![[0; 2]; tensor.ndim as usize], 1);
    for (k, axis) in axes.iter_mut().enumerate().rev() {
        // SAFETY: each list that is there has an entry for each axis.
        *axis = unsafe {
            let stride = if tensor.strides.is_null() { packed } else { *tensor.strides.add(k) };
            [*tensor.shape.add(k), stride]
        };
        packed *= axis[0];
    }
    let spec = Spec::new(&Vec::from_iter(axes.iter().map(|axis| axis[0] as usize)), dtype);
    let (pointer, element) = (tensor.data as u64 + tensor.byte_offset, dtype.element());
    // SAFETY: the description is the producer's own.
    let array = unsafe {
        DeviceBuffer::borrow(Foreign { pointer, element, item, axes, producer: Box::new(taken) })
    };
    Ok((spec, array?))
}

#[repr(C)]
struct Lent {
    tensor: Tensor,
    /// The shape and the strides.
    lists: [Vec<i64>; 2],
    memory: Box<dyn Any + Send + Sync>,
}

unsafe extern "C" fn delete(tensor: *mut Tensor) {
    // SAFETY: the tensor is the start of a box, and is deleted once.
    drop(unsafe { Box::from_raw(tensor.cast::<Lent>()) });
}

unsafe extern "C" fn delete_unless_taken(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has our name still owns its tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, NAME.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast());
        }
    }
}

/// A capsule that is ready for any stream, since all our work has ended.
pub(crate) fn export<'py>(py: Python<'py>, spec: &Spec, array: &DeviceBuffer) -> Returned<'py> {
    let dtype = descriptor(py, spec.dtype);
    let (kind, size) = (dtype.kind(), dtype.itemsize());
    let (pointer, memory) = py.detach(|| array.export(size))?;
    let shape: Vec<i64> = spec.shape.iter().map(|&len| len as i64).collect();
    let strides: Vec<i64> = (1..=shape.len()).map(|k| shape[k..].iter().product()).collect();
    let tensor = Tensor {
        data: pointer as *mut c_void,
        device: DEVICE.into(),
        ndim: shape.len() as i32,
        code: KINDS.iter().find(|each| each.1 == kind).map_or(0, |each| each.0),
        bits: 8 * size as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
        owner: std::ptr::null_mut(),
        deleter: Some(delete),
    };
    let lent = Box::into_raw(Box::new(Lent { tensor, lists: [shape, strides], memory }));
    // SAFETY: the capsule owns the box, until a consumer renames it.
    unsafe {
        let capsule = ffi::PyCapsule_New(lent.cast(), NAME.as_ptr(), Some(delete_unless_taken));
        Ok(Bound::from_owned_ptr_or_err(py, capsule)?)
    }
}
