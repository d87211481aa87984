//! The derivative rules of external steps, as the sweeps use them.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{Builder, Derivative, Function, Id, Result, Step};

use super::term;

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

/// The arguments of a step's tangent rule, which are its operands and then a zero for each float.
/// The way in which each operand `varies` goes to that zero.
pub(super) fn arguments<T: Clone + Default>(
    b: &Builder,
    operands: &[Id],
    varies: impl IntoIterator<Item = T>,
) -> (Vec<Id>, Vec<T>) {
    let floats = operands.iter().zip(varies).filter(|(id, _)| b.ty(**id).element.is_float());
    let zeros = floats.map(|(&id, own)| (term::plain(b, None, id), own));
    operands.iter().map(|&id| (id, T::default())).chain(zeros).unzip()
}

/// Adds a step to `b`. Returns its results, each with what its rule has `found` if it is a float.
pub(super) fn results<T: Default>(
    b: &Builder,
    step: &Step,
    operands: &[Id],
    found: Vec<T>,
) -> (Vec<Id>, Vec<T>) {
    let mut found = found.into_iter().peekable();
    let own = |id: Id| (id, found.next_if(|_| b.ty(id).element.is_float()).unwrap_or_default());
    b.step(step.clone(), operands).into_iter().map(own).unzip()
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
