//! Arrays on the GPU.

use std::path::PathBuf;

use arbelos_array::{Spec, display_shape};
use arbelos_cuda::DeviceBuffer;
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::PyTuple;

use crate::errors::{Outcome, Returned};
use crate::ndarray::{descriptor, from_buffer};
use crate::{Object, dlpack, methods};

const NO_OPERATORS: &str = "an array on the GPU has no operators. Use np.asarray or from_dlpack.";

/// Fails unless there are a GPU and NVRTC, which is looked for in these folders first.
#[pyfunction]
pub(crate) fn open_device(py: Python, folders: Vec<PathBuf>) -> Outcome<()> {
    arbelos_cuda::search_in(folders);
    Ok(py.detach(arbelos_cuda::check_available)?)
}

/// An array on the GPU. Another library's `from_dlpack` takes it with no copy, and `np.asarray`
/// copies it to the host. `DeviceArray(x)` views an array on the GPU, and copies any other there.
#[pyclass(frozen, module = "arbelos")]
#[derive(Clone)]
pub(crate) struct DeviceArray {
    pub spec: Spec,
    pub array: DeviceBuffer,
}

impl DeviceArray {
    /// A view of a value that is on the GPU.
    pub fn view(value: &Object) -> Outcome<Option<DeviceArray>> {
        if let Ok(own) = value.cast_exact::<DeviceArray>() {
            return Ok(Some(own.get().clone()));
        }
        let found = dlpack::is_on_device(value)?.then(|| dlpack::import(value)).transpose()?;
        Ok(found.map(|(spec, array)| DeviceArray { spec, array }))
    }

    pub fn download<'py>(&self, py: Python<'py>) -> Returned<'py> {
        from_buffer(py, &self.spec, py.detach(|| self.array.download())?)
    }
}

methods!(DeviceArray {
    #[new]
    new(value: &Object) -> DeviceArray = match DeviceArray::view(value)? {
        Some(view) => view,
        None => {
            let numbers = crate::operand::concrete(std::slice::from_ref(value))?.remove(0);
            DeviceArray { spec: numbers.spec(), array: DeviceBuffer::upload(&numbers.buffer())? }
        }
    };
    /// The length of each axis.
    #[getter]
    shape<'py>(&self, py: Python<'py>) -> Bound<'py, PyTuple> = PyTuple::new(py, &self.spec.shape)?;
    /// The type of the elements.
    #[getter]
    dtype<'py>(&self, py: Python<'py>) -> Bound<'py, PyArrayDescr> =
        descriptor(py, self.spec.dtype);

    __float__(&self, py: Python) -> f64 = self.download(py)?.extract()?;
    __int__<'py>(&self, py: Python<'py>) -> Object<'py> =
        self.download(py)?.call_method0("__int__")?;
    __bool__(&self, py: Python) -> bool = self.download(py)?.is_truthy()?;
    __len__(&self) -> usize =
        *self.spec.shape.first().ok_or_else(|| PyTypeError::new_err("len() of unsized object"))?;
    /// Python would compare identities.
    __richcmp__(&self, _other: &Object, _op: CompareOp) -> bool =
        Err(PyTypeError::new_err(NO_OPERATORS))?;
    __reduce__<'py>(&self, py: Python<'py>) -> (Object<'py>, (Object<'py>,)) =
        (py.get_type::<DeviceArray>().into_any(), (self.download(py)?,));
    __repr__(&self) -> String =
        format!("<{} of shape {} on the GPU>", self.spec.dtype, display_shape(&self.spec.shape));

    #[pyo3(signature = (dtype = None, copy = None))]
    __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Object<'py>>,
        copy: Option<bool>,
    ) -> Object<'py> = {
        if copy == Some(false) {
            return Err(PyValueError::new_err("an array leaves the GPU only as a copy").into());
        }
        let array = self.download(py)?;
        dtype.map_or(Ok(array.clone()), |dtype| array.call_method1("astype", (dtype,)))?
    };

    __dlpack_device__(&self) -> (i32, i32) = dlpack::DEVICE;
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Object>,
        max_version: Option<Object>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Object<'py> = {
        let _ = (stream, max_version);
        if dl_device.is_some_and(|device| device != dlpack::DEVICE) {
            let message = "this array is on the first GPU. Use np.asarray for a copy on the host.";
            return Err(PyBufferError::new_err(message).into());
        }
        let array = self.array.clone();
        let array = if copy == Some(true) { array.into_unique()? } else { array };
        dlpack::export(py, &self.spec, &array)?
    };
});

/// The leaves of a call that are on the GPU, each with its position among all leaves.
pub(crate) type Resident = Vec<(usize, DeviceBuffer)>;
