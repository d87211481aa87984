//! Ctrl-C during a long run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use arbelos_ir::{Error, ErrorKind, Poll, Result};
use pyo3::prelude::*;

/// Looking for signals takes the GIL, and so may wait for another thread.
const INTERVAL: Duration = Duration::from_millis(50);

/// Runs the handlers of signals that have come, if it is time to look. `next` says when that is.
#[inline]
fn look(next: &Cell<Option<Instant>>) -> Result<()> {
    let now = Instant::now();
    if next.get().is_some_and(|next| now < next) || next.replace(Some(now + INTERVAL)).is_none() {
        return Ok(());
    }
    Python::attach(|py| {
        py.check_signals().map_err(|error| {
            // Code that catches a model's errors must let this one pass, whatever its class.
            _ = error.value(py).setattr("_is_from_signal", true);
            Error::caused(ErrorKind::Interrupted, "interrupted", error)
        })
    })
}

/// Whether an exception stops the program, and so says nothing about the work that it came from.
pub(crate) fn is_interruption(py: Python, error: &PyErr) -> bool {
    !error.is_instance_of::<pyo3::exceptions::PyException>(py)
        || error.value(py).hasattr("_is_from_signal").unwrap_or(false)
}

/// `run`, with a poll that fails once a signal handler has raised.
#[inline]
pub(crate) fn watching<T>(run: impl FnOnce(Poll) -> Result<T>) -> Result<T> {
    let next = Cell::new(None);
    run(&|| look(&next))
}

/// As [`watching`], while other threads of Python run.
pub(crate) fn detached<T: Send>(
    py: Python,
    run: impl FnOnce(Poll) -> Result<T> + Send,
) -> Result<T> {
    py.detach(|| watching(run))
}

/// The same poll, for work that is handed none.
pub(crate) fn hook() -> Result<()> {
    thread_local! {
        static NEXT: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    // A thread that is not Python's gets no signals, and may work for one that holds the GIL.
    // SAFETY: this call needs no GIL, and its result is not followed.
    let is_pythons = !unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null();
    if is_pythons { NEXT.with(look) } else { Ok(()) }
}
