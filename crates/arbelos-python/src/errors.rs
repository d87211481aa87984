//! Errors on their way between Rust and Python.

use std::error::Error as _;

use arbelos_ir::{Error, ErrorKind};
use pyo3::prelude::*;

use crate::python;

/// Either side's error, so that `?` takes both.
pub(crate) struct Raised(PyErr);

pub(crate) type Outcome<T> = Result<T, Raised>;

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Raised {
        Raised(error)
    }
}

impl From<Raised> for PyErr {
    fn from(raised: Raised) -> PyErr {
        raised.0
    }
}

impl From<Raised> for Error {
    fn from(raised: Raised) -> Error {
        match Python::attach(|py| raised.0.is_instance_of::<pyo3::exceptions::PyException>(py)) {
            true => Error::caused(
                ErrorKind::Foreign,
                format!("a callback raised {}", raised.0),
                raised.0,
            ),
            false => Error::caused(ErrorKind::Interrupted, "interrupted", raised.0),
        }
    }
}

impl From<Error> for Raised {
    fn from(error: Error) -> Raised {
        Raised(Python::attach(|py| {
            if let Some(own) = error.source().and_then(|source| source.downcast_ref::<PyErr>()) {
                return own.clone_ref(py);
            }
            if let Some(cause) =
                error.source().and_then(|source| source.downcast_ref::<std::io::Error>())
            {
                return std::io::Error::new(cause.kind(), error.to_string()).into();
            }
            let made = python!(py, "arbelos._refusals", "native_error").and_then(|make| {
                make.call1((format!("{:?}", error.kind()), error.to_string(), error.site().0))
            });
            let made = made.map_or_else(|failure| failure, PyErr::from_value);
            if let Some(cause) = error.source().and_then(|source| source.downcast_ref::<Error>()) {
                made.set_cause(py, Some(Raised::from(cause.clone()).0));
            }
            made
        }))
    }
}

/// An error of the given kind, as Python raises it.
pub(crate) fn raise<T>(kind: ErrorKind, message: impl Into<String>) -> Outcome<T> {
    Err(Error::new(kind, message).into())
}

/// Runs Python code from inside the array layer, which carries its exception back out.
pub(crate) fn carry<T>(body: impl FnOnce() -> Outcome<T>) -> arbelos_ir::Result<T> {
    Ok(body()?)
}
