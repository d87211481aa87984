//! The classes that are containers.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyType};

use crate::errors::{Outcome, raise};

/// How the instances of a registered class come apart. It is kept for good, and its class too.
#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Registration {
    pub(super) class: Py<PyType>,
    pub(super) method: Method,
}

pub(super) enum Method {
    /// A struct: its children are the attributes `data`, and its other fields are `statics`.
    Fields {
        data: Vec<Py<PyString>>,
        statics: Vec<Py<PyString>>,
        has_post_init: bool,
    },
    Functions {
        to_iter: Py<PyAny>,
        from_iter: Py<PyAny>,
    },
}

pub(super) fn registry(py: Python<'_>) -> &Bound<'_, PyDict> {
    static REGISTRY: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    REGISTRY.get_or_init(py, || PyDict::new(py).unbind()).bind(py)
}

fn register(class: Bound<PyType>, method: Method) -> Outcome<()> {
    let registry = registry(class.py());
    if registry.contains(&class)? {
        raise!(Value, "{class} is already registered as a tree node");
    }
    Ok(registry.set_item(&class, Registration { class: class.clone().unbind(), method })?)
}

#[pyfunction]
pub(crate) fn register_fields(
    class: Bound<PyType>,
    data: Vec<String>,
    statics: Vec<String>,
    has_post_init: bool,
) -> Outcome<()> {
    let intern = |names: Vec<String>| {
        names.iter().map(|name| PyString::intern(class.py(), name).unbind()).collect()
    };

    let method = Method::Fields { data: intern(data), statics: intern(statics), has_post_init };
    register(class, method)
}

#[pyfunction]
pub(crate) fn register_node(
    class: Bound<PyType>,
    to_iter: Py<PyAny>,
    from_iter: Py<PyAny>,
) -> Outcome<()> {
    register(class, Method::Functions { to_iter, from_iter })
}

/// Each registered class, with the names of its data and its static fields if it is a struct.
#[pyfunction]
pub(crate) fn registered(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let all = PyDict::new(py);
    for (class, registration) in registry(py) {
        match &registration.cast::<Registration>()?.get().method {
            Method::Fields { data, statics, .. } => all.set_item(class, (data, statics))?,
            Method::Functions { .. } => all.set_item(class, py.None())?,
        }
    }
    Ok(all)
}
