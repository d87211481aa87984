//! Sharing between threads, where a failure spoils nothing.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::Result;

/// Locks a mutex, even one whose last holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a cell holds, which is made if need be. No thread waits for another, so two may both make it.
#[inline]
pub fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(known) => Ok(known),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
