//! A solver's way to its model, from the caller's thread or from one of its own.
//!
//! Nothing can stop a library's factorisation. So a large problem is solved on another thread, which
//! hands each call of the model back to the caller's. After Ctrl-C the caller leaves at once, and the
//! solver ends at its next call, which is refused.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use arbelos_array::Pattern;
use arbelos_ir::{Result, fail};
use arbelos_solve::nlp::{Attempt, Evaluator, Quantity, Solution, Status};

use super::multipliers;

/// The matrix of up to this many variables and constraints is factorised within about a second.
const MAX_QUICK_ORDER: usize = 3000;
/// How often the caller polls.
const INTERVAL: Duration = Duration::from_millis(20);
/// That of a main thread, which the libraries expect.
const STACK_BYTES: usize = 8 << 20;

type Call<'c> = Box<dyn FnOnce(&mut Evaluator) + Send + 'c>;

enum Way {
    /// [`run`] holds the evaluator for as long as this is in use.
    Direct(*mut Evaluator<'static, 'static>),
    Remote(Sender<Call<'static>>),
    Closed,
}

/// It borrows nothing, since the libraries' models must not.
pub(super) struct Link(Way);

impl Link {
    /// What `call` makes of the evaluator, unless the solve has been given up.
    pub fn with<T: Send>(&mut self, call: impl FnOnce(&mut Evaluator) -> T + Send) -> Option<T> {
        match &self.0 {
            // SAFETY: `run` leaves the evaluator alone until its solver returns, by when this is
            // dropped or closed. `call` can keep nothing that the evaluator borrows.
            Way::Direct(evaluator) => Some(call(unsafe { &mut **evaluator })),
            Way::Remote(calls) => {
                let (sender, answer) = mpsc::channel();
                // A tuple drops in order, so `answer` hears nothing until `call` is gone.
                let parts = (call, sender);
                let call: Call = Box::new(move |evaluator| {
                    let parts = parts;
                    drop(parts.1.send(parts.0(evaluator)));
                });
                // SAFETY: only the lifetime changes. This thread waits below until the call has
                // run or has been dropped, so all that it borrows outlives it.
                drop(calls.send(unsafe { std::mem::transmute::<Call, Call<'static>>(call) }));
                answer.recv().ok()
            }
            Way::Closed => None,
        }
    }

    /// Whether a call of the model succeeds.
    pub fn holds(&mut self, call: impl FnOnce(&mut Evaluator) -> bool + Send) -> bool {
        self.with(call).unwrap_or(false)
    }

    /// As [`Evaluator::evaluate`].
    pub fn evaluate(
        &mut self,
        quantity: Quantity,
        variables: &[&[f64]],
        values: &mut [f64],
    ) -> bool {
        self.holds(|evaluator| evaluator.evaluate(quantity, variables, values))
    }

    /// The numbers of constraints and variables, and of entries in the Jacobian and the Hessian.
    pub fn sizes(&mut self) -> Option<[usize; 4]> {
        self.with(|evaluator| {
            let ([m, n], len) = (evaluator.jacobian.shape(), |all: &Pattern| all.columns().len());
            [m, n, len(evaluator.jacobian), evaluator.hessian.map_or(0, len)]
        })
    }

    /// Writes the row and the column of each entry of a matrix, if there is one.
    pub fn structure(&mut self, matrix: Quantity, rows: &mut [i32], columns: &mut [i32]) -> bool {
        self.holds(|evaluator| {
            let is_hessian = matrix == Quantity::Hessian;
            let pattern = if is_hessian { evaluator.hessian } else { Some(evaluator.jacobian) };
            let entries = pattern.into_iter().flat_map(Pattern::entries);
            for ((row, column), entry) in rows.iter_mut().zip(columns).zip(entries) {
                (*row, *column) = (entry.0 as i32, entry.1 as i32);
            }
            pattern.is_some()
        })
    }

    /// A solver that leaves the link with its library must close it before it returns.
    pub fn close(&mut self) {
        self.0 = Way::Closed;
    }
}

/// The end of an attempt that was interrupted. The evaluator has the error.
pub(super) fn stopped(attempt: &Attempt) -> Solution {
    let [lam_g, lam_x, _] = multipliers(attempt);
    Solution::new([attempt.start.clone(), lam_g, lam_x], Status::STOPPED, 0)
}

/// Runs `solve`, on a thread of its own if the problem is large and it `cannot_poll`.
pub(super) fn run(
    evaluator: &mut Evaluator,
    attempt: &Attempt,
    cannot_poll: bool,
    solve: impl FnOnce(Link, &Attempt) -> Result<Solution> + Send + 'static,
) -> Result<Solution> {
    let [m, n] = evaluator.jacobian.shape();
    if !cannot_poll || m + n <= MAX_QUICK_ORDER {
        return solve(Link(Way::Direct((&raw mut *evaluator).cast())), attempt);
    }
    let ((sender, calls), own) = (mpsc::channel(), attempt.clone());
    let thread = std::thread::Builder::new().name("arbelos-job".into()).stack_size(STACK_BYTES);
    let Ok(thread) = thread.spawn(move || solve(Link(Way::Remote(sender)), &own)) else {
        fail!(Limit, "there is no memory for another thread");
    };
    loop {
        match calls.recv_timeout(INTERVAL) {
            Ok(call) => call(evaluator),
            Err(RecvTimeoutError::Timeout) if evaluator.poll() => {}
            Err(RecvTimeoutError::Timeout) => return Ok(stopped(attempt)),
            Err(RecvTimeoutError::Disconnected) => {
                return thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            }
        }
    }
}
