//! Keeping a panic inside a solver's library from reaching the user.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arbelos_ir::{Result, fail};

/// `run()`, with a panic as its error. The caller must drop whatever `run` was changing.
pub(crate) fn contained<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        fail!(Solver, "the solver broke down: {}", text.unwrap_or("no cause was given"))
    })
}
