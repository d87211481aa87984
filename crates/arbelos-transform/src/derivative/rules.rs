//! The derivative rules of external steps, as the sweeps use them.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{Derivative, Function, Result};

thread_local! {
    /// Whether a sweep is going through a tangent rule, in which only the tangents vary.
    static IS_WITHIN: Cell<bool> = const { Cell::new(false) };
}

/// A [`Derivative`] that applies where the sweep now is.
pub(super) enum Rule {
    Body,
    Tangent(Arc<Function>),
    Transpose(Range<usize>, Arc<Function>),
}

impl Rule {
    pub fn new(derivative: Derivative) -> Result<Rule> {
        Ok(match derivative {
            Derivative::WithinRule(error) if !IS_WITHIN.get() => return Err(error),
            Derivative::Body | Derivative::WithinRule(_) => Rule::Body,
            Derivative::Tangent(rule) => Rule::Tangent(rule),
            Derivative::Transpose(linear, transpose) => Rule::Transpose(linear, transpose),
        })
    }
}

/// Runs a sweep through a tangent rule.
pub(super) fn within<T>(sweep: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_WITHIN.set(self.0);
        }
    }
    let _outer = Restore(IS_WITHIN.replace(true));
    sweep()
}
