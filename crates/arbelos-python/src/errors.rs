//! Errors on their way between Rust and Python.

use std::error::Error as _;

use arbelos_ir::{Error, ErrorKind};
use pyo3::prelude::*;

use crate::python;

/// Either side's error, so that `?` takes both.
pub(crate) struct Raised(PyErr);

pub(crate) type Outcome<T> = Result<T, Raised>;
pub(crate) type Returned<'py> = Outcome<crate::Object<'py>>;

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Raised {
        Raised(error)
    }
}

impl From<pyo3::CastError<'_, '_>> for Raised {
    fn from(error: pyo3::CastError) -> Raised {
        Raised(error.into())
    }
}

impl From<pyo3::CastIntoError<'_>> for Raised {
    fn from(error: pyo3::CastIntoError) -> Raised {
        Raised(error.into())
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
            true => {
                let message = format!("a callback raised {}", raised.0);
                Error::caused(ErrorKind::Foreign, message, raised.0)
            }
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

/// As `fail!`, in a function that returns an [`Outcome`].
macro_rules! raise {
    ($kind:ident, $($message:tt)*) => {{
        let error = arbelos_ir::Error::new(arbelos_ir::ErrorKind::$kind, format!($($message)*));
        return Err($crate::errors::Raised::from(error));
    }};
}
pub(crate) use raise;

/// Runs Python code from inside the array layer, which carries its exception back out.
pub(crate) fn carry<T>(body: impl FnOnce() -> Outcome<T>) -> arbelos_ir::Result<T> {
    Ok(body()?)
}
