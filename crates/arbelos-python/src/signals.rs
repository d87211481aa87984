//! Ctrl-C during a long run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use arbelos_ir::{Error, ErrorKind, Poll, Result};
use pyo3::prelude::*;

/// Looking for signals takes the GIL, and so may wait for another thread.
const INTERVAL: Duration = Duration::from_millis(50);

/// `run`, with a poll that fails once a signal handler has raised.
#[inline]
pub(crate) fn watching<T>(run: impl FnOnce(Poll) -> Result<T>) -> Result<T> {
    let next = Cell::new(None);
    run(&|| {
        let now = Instant::now();
        if next.get().is_some_and(|next| now < next) {
            return Ok(());
        }
        match next.replace(Some(now + INTERVAL)) {
            Some(_) => Python::attach(|py| py.check_signals())
                .map_err(|error| Error::caused(ErrorKind::Interrupted, "interrupted", error)),
            None => Ok(()),
        }
    })
}
