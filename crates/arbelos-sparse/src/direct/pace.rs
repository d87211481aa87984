//! Letting Ctrl-C end the wait for a library's factorisation, at no cost to quick ones.

use std::time::{Duration, Instant};

use arbelos_ir::{Result, interrupt};

/// A matrix of up to this order is factorised in a moment, even if it fills in wholly.
const MAX_QUICK_ORDER: usize = 1500;
const MAX_QUICK_TIME: Duration = Duration::from_millis(30);

/// Whether the next factorisation of one pattern may take long.
pub(super) struct Pace {
    may_be_long: bool,
}

impl Pace {
    /// For a matrix of order `n` that has not been factorised yet.
    pub fn new(n: usize) -> Pace {
        Pace { may_be_long: n > MAX_QUICK_ORDER }
    }

    /// `factor()`, as [`interrupt::abandonable`] runs it unless the last was quick.
    pub fn run<T: Send + 'static>(
        &mut self,
        factor: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let started = Instant::now();
        let found = interrupt::abandonable(self.may_be_long, factor)?;
        self.may_be_long = started.elapsed() > MAX_QUICK_TIME;
        Ok(found)
    }
}
